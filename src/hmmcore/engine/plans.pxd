from hmmcore.engine.recursion cimport Piece, Recursion


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1
