"""log(y!) for a column of counts."""

from libc.math cimport INFINITY, M_PI, floor, lgamma, log

from hmmcore.base.layout cimport n_pieces
from hmmcore.base.simd cimport LANES, all_less, if_equal, if_less, lane, lookup, splat, vd, vfma, vlog, vmax, vround


cdef enum:
    N_TABULATED = 2048

cdef double[N_TABULATED] TABLE = [lgamma(count + 1) for count in range(N_TABULATED)]


cdef double stirling_remainder(double count) noexcept nogil:
    """log(y!) - (y log y - y), for a count y."""
    if count < N_TABULATED:
        return TABLE[<int>count] + count * (1 - log(count)) if count > 0 else 0
    return 0.5 * log(2 * M_PI * count) + (1 - 1 / (30 * count * count)) / (12 * count)


cdef inline vd by_stirling(vd y) noexcept nogil:
    cdef vd inverse = splat(1) / y
    return vfma(y + 0.5, vlog(y), inverse * (1.0 - inverse * inverse * (1.0 / 30)) * (1.0 / 12) - y) + log(2 * M_PI) / 2


cdef inline double log_factorial(double count, double limit) noexcept nogil:
    if 0 <= count < N_TABULATED:
        return TABLE[<int>count] if <int>count == count else INFINITY
    if count != count:
        return 0
    if count < 0 or count == INFINITY or count != floor(count):
        return INFINITY
    return lane(by_stirling(splat(count)), 0) if count < limit else 0


cdef bint log_factorials(Block block, Py_ssize_t column, double limit, double* out) noexcept nogil:
    """An entry for each step and piece: infinite for what is no count, and zero if it is missing or at least `limit`.

    Returns whether any is at least `limit`.
    """
    cdef Py_ssize_t t, p
    cdef Py_ssize_t pieces = n_pieces(block.layout)
    cdef Py_ssize_t pitch = block.n_columns * pieces
    cdef const double* counts = block.observed + column * pieces
    cdef vd y, index
    cdef vd value = splat(0)
    cdef vd top = splat(0)
    cdef bint any_large = False
    if block.layout.by_lane:
        for t in range(block.n_steps):
            top = vmax((<const vd*>(counts + t * pitch))[0], top)
    if not block.layout.by_lane or not all_less(top, splat(min(limit, 2.0**51))):
        for t in range(block.n_steps):
            for p in range(pieces):
                out[t * pieces + p] = log_factorial(counts[t * pitch + p], limit)
                any_large |= counts[t * pitch + p] >= limit
        return any_large
    cdef bint is_short = all_less(top, splat(2 * LANES - 1))
    cdef bint is_tabulated = all_less(top, splat(N_TABULATED))
    for t in range(block.n_steps):
        y = (<const vd*>(counts + t * pitch))[0]
        y = if_equal(y, y, y, splat(0))
        index = vmax(vround(y), splat(0))
        if is_short:
            value = lookup(TABLE, index)
        else:
            for p in range(LANES):
                (<double*>&value)[p] = TABLE[<int>lane(if_less(index, splat(N_TABULATED), index, splat(0)), p)]
            if not is_tabulated:
                value = if_less(index, splat(N_TABULATED), value, by_stirling(index))
        (<vd*>out)[t] = if_equal(index, y, value, splat(INFINITY))
    return False
