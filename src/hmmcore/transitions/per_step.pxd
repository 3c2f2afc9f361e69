from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport LANES, vd


cdef struct Varying:
    # Transitions that change over time, as one block of a group sees them.
    const double* values  # (T, N, N): entry t leads into step t
    Py_ssize_t last  # T - 1
    Py_ssize_t times[LANES]  # of each piece's first step in the block; any at all for an idle piece
    vd* rows  # room for 2 N rows


cdef inline const double* matrix_at(Layout layout, const Varying* varying, int piece, int t) noexcept nogil:
    """The matrix that leads into step t of the block. What lies past the ends is never used, and so may be any."""
    return varying.values + min(max(varying.times[piece] + t, 0), varying.last) * layout.n_states * layout.n_states


cdef void gather_matrix(Layout layout, const Varying* varying, int t, bint transposed) noexcept nogil
