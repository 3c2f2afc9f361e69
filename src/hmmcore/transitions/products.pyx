"""Baum-Welch's sum over steps and pieces for a constant matrix: totals[i, j] += filtered[i] ratios[j].

That is d log L / d Q, and times Q it is the expected number of each move. The totals are N padded rows.
"""

from hmmcore.base.layout cimport deposit, padded, per_piece, specialise_briefly
from hmmcore.base.simd cimport LANES, vfma, vmin


cdef struct Products:
    int n_steps
    const vd* filtered
    const vd* ratios
    const Matrix* tiles
    double* totals
    Py_ssize_t width


cdef inline void add_tile(Layout layout, const Products* job, int source, int n_sources, int target,
                          int n_targets) noexcept nogil:
    """Up to four sources by four vectors of targets, whose sums stay in registers."""
    cdef const vd* filtered = job.filtered
    cdef const vd* ratio = job.ratios + target
    cdef vd total[4][4]
    cdef vd value
    cdef int _t, i, k
    for i in range(n_sources):
        for k in range(n_targets):
            total[i][k] = splat(0)
    for _t in range(job.n_steps):
        for i in range(n_sources):
            value = per_piece(layout, <const double*>filtered, source + i)
            for k in range(n_targets):
                total[i][k] = vfma(value, ratio[k], total[i][k])
        filtered += layout.stride
        ratio += layout.stride
    for i in range(n_sources):
        for k in range(n_targets):
            deposit(layout, job.totals + (source + i) * job.width, target + k, total[i][k])


cdef inline void add_rows(Layout layout, const Products* job, int source, int n_sources) noexcept nogil:
    cdef int target = 0
    cdef int span = 4 if LANES == 8 else 2  # as many as the registers hold
    while target + span <= layout.n_vectors:
        add_tile(layout, job, source, n_sources, target, span)
        target += span
    if span > 2 and target + 2 <= layout.n_vectors:
        add_tile(layout, job, source, n_sources, target, 2)
        target += 2
    if target < layout.n_vectors:
        add_tile(layout, job, source, n_sources, target, 1)


cdef inline void add_every_entry(Layout layout, void* argument) noexcept nogil:
    cdef const Products* job = <Products*>argument
    cdef int source = 0
    while source + 4 <= layout.n_states:
        add_rows(layout, job, source, 4)
        source += 4
    if source + 2 <= layout.n_states:
        add_rows(layout, job, source, 2)
    if layout.n_states % 2:
        add_rows(layout, job, layout.n_states - 1, 1)


cdef inline void add_tiled_entries(Layout layout, void* argument) noexcept nogil:
    cdef const Products* job = <Products*>argument
    cdef const Matrix* matrix = job.tiles
    cdef int index, entry, target, end
    for index in range(matrix.n_tiles):
        end = min((index + 1) * matrix.width, layout.n_vectors)
        for entry in range(matrix.tile_starts[index], matrix.tile_starts[index + 1]):
            target = index * matrix.width
            while target + 4 <= end:
                add_tile(layout, job, matrix.sources[entry], 1, target, 4)
                target += 4
            while target < end:
                add_tile(layout, job, matrix.sources[entry], 1, target, 1)
                target += 1


cdef void add_products(Layout layout, int n_steps, const vd* filtered, const vd* ratios, const Matrix* tiles,
                       double* totals) noexcept nogil:
    """Over a block, with a row for each step. Given a forward matrix's `tiles`, only for the entries in them."""
    cdef Products job = Products(n_steps=n_steps, filtered=filtered, ratios=ratios, tiles=tiles, totals=totals,
                                 width=padded(layout.n_states))
    if tiles == NULL:
        specialise_briefly(add_every_entry, layout, &job)
    else:
        specialise_briefly(add_tiled_entries, layout, &job)


cdef void add_wide_product(Layout layout, WideRow filtered, WideRow ratio, double* totals) noexcept nogil:
    """For one step, in wide numbers."""
    cdef Py_ssize_t width = padded(layout.n_states)
    cdef vd mantissa, exponent
    cdef int i, k
    for k in range(layout.n_vectors):
        for i in range(layout.n_states):
            mantissa = per_piece(layout, <double*>filtered.mantissa, i) * ratio.mantissa[k]
            exponent = per_piece(layout, <double*>filtered.exponent, i) + ratio.exponent[k]
            deposit(layout, totals + i * width, k, mantissa * power_of_two(vmin(exponent, splat(LARGEST_EXPONENT))))
