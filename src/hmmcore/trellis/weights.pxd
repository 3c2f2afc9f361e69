from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, n_pieces, per_piece
from hmmcore.base.simd cimport LANES, if_equal, if_less, splat, vd
from hmmcore.base.wide cimport WideRow, wide_exp
from hmmcore.transitions.views cimport TransitionBlock
from hmmcore.trellis.scores cimport Scores


cdef inline void widen_weight(vd weight, WideRow row, int k) noexcept nogil:
    """Entry k of the row becomes the exponential of a log-weight."""
    wide_exp(weight, row, k)
    row.mantissa[k] = if_less(splat(-INFINITY), weight, row.mantissa[k], splat(0))


cdef inline vd shares_of(const TransitionBlock* block) noexcept nogil:
    """What each piece's moves count for, in a block of the smoother's second pass."""
    cdef double shares[LANES]
    cdef int p
    if (<Scores>block.series).shares == NULL:
        return splat(1)
    for p in range(n_pieces(block.layout)):
        shares[p] = (<Scores>block.series).shares[(<Scores>block.series).sequence_of(block.times[p] - 1)]
    return per_piece(block.layout, shares, 0)


cdef inline vd shared(vd shares, vd value) noexcept nogil:
    """A sequence that is left out may be impossible, and then its values are NaN."""
    return if_equal(shares, splat(0), splat(0), shares * value)


cdef void count_wide_row(Layout layout, WideRow filtered, Py_ssize_t source, const vd* weights, WideRow ratio,
                         vd shares, double* totals) noexcept nogil
