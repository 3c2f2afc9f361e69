from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1
