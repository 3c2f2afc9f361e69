from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef bint solve_by_transfer(Recursion recursion, Piece* whole, bint by_matrices, double* statistics,
                            int workers) except -1
cdef bint solve_by_meeting(Recursion recursion, Piece* whole, int workers) except -1
