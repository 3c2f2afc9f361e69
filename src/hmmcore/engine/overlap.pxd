from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef bint solve_by_overlap(Recursion recursion, Piece* whole, double* statistics, int workers, bint insists,
                           bint could_meet) except -1
cdef bint solve_with_epsilon(Recursion recursion, Piece* whole, int workers, bint insists) except -1
