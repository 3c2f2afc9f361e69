from hmmcore.recursion cimport Piece, Recursion


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1
cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1
