from hmmcore.engine.pieces cimport Piece, seams_size
from hmmcore.engine.recursion cimport Recursion


cdef class TransferPass(Recursion):
    cdef Recursion served
    cdef bint against  # it carries what the served recursion's second pass does, and so runs the other way
    cdef bint is_inexact  # some score or exponent has grown too large for its sums to be exact

cdef TransferPass transfer_pass_of(Recursion served, bint against)


cdef inline Py_ssize_t room_for(int n_states, int n_rows) noexcept nogil:
    """The doubles of a piece's seams, and of this many rows of its matrix."""
    return seams_size(n_states) + n_rows * (2 * n_states + 1)


cdef inline double* row_at(const Piece* piece, int n_states, int state) noexcept nogil:
    """A row of a piece's matrix: a vector, and then the level that was taken off it."""
    return piece.seams + room_for(n_states, state)
