from libc.stdint cimport int64_t

from hmmcore.engine.recursion cimport Recursion


cdef object run_sequences(Recursion recursion, offsets, double* statistics, int workers)
cdef const int64_t[::1] checked_offsets(Recursion recursion, offsets)
cdef object longest_first(const int64_t[::1] offsets, Py_ssize_t first, Py_ssize_t end)
