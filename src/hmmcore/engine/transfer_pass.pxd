from hmmcore.engine.pieces cimport N_SEAMS, Piece
from hmmcore.engine.recursion cimport Recursion
from hmmcore.transitions.step cimport Matrix


cdef class TransferPass(Recursion):
    cdef Recursion served
    cdef const Matrix* matrices[2]
    cdef bint against
    cdef bint is_inexact

cdef TransferPass transfer_pass_of(Recursion served, bint against)


cdef inline Py_ssize_t room_for(int n_states, int n_rows) noexcept nogil:
    """The doubles of a piece's seams, and of this many rows of its matrix."""
    return N_SEAMS * 2 * n_states + n_rows * (2 * n_states + 1)


cdef inline double* row_at(const Piece* piece, int n_states, int state) noexcept nogil:
    """A vector, and then the level that was taken off it."""
    return piece.seams + room_for(n_states, state)
