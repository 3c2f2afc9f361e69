from libc.stdint cimport int64_t

from hmmcore.engine.recursion cimport Recursion


cdef object run_sequences(Recursion recursion, offsets, double* statistics, int workers)
cdef const int64_t[::1] checked_offsets(Recursion recursion, offsets)
