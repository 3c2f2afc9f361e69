from hmmcore.engine.recursion cimport Recursion


cdef object run_whole(Recursion recursion, offsets, const double* entry, int workers)
