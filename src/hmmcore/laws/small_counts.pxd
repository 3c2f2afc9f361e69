# Functions of small counts, read from a table that a law has made by its usual formula, and so with the same bits.
from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport LANES, gathered, lane, max_lanes, splat, vd, vmax
from hmmcore.laws.base cimport Column, Steps


cdef struct SmallCounts:
    Steps steps
    int n_vectors  # of a table that has them all
    int entries[BLOCK * 8]  # for each step and lane


cdef inline void fill_in_order(Column* column) noexcept nogil:
    """With 0, 1, 2 and so on, lane by lane. A law's results for this column are such a table."""
    cdef int count
    column.n_steps = BLOCK
    for count in range(BLOCK * LANES):
        (<double*>column.values)[count] = count


cdef inline bint find_small_counts(const Column* column, Steps steps, int most_vectors,
                                   SmallCounts* out) noexcept nogil:
    """Whether a table of so many vectors has them all. What is missing or negative reads the entry for zero."""
    cdef vd counts[BLOCK]
    cdef vd top = splat(0)
    cdef Py_ssize_t t, at
    for t in range(steps.first, steps.end):
        counts[t] = vmax(column.values[t], splat(0))
        top = vmax(top, counts[t])
    cdef double largest = lane(max_lanes(top), 0)
    if largest >= most_vectors * LANES:
        return False
    out.steps = steps
    out.n_vectors = <int>largest // LANES + 1
    for at in range(<Py_ssize_t>steps.first * LANES, <Py_ssize_t>steps.end * LANES):
        out.entries[at] = <int>(<double*>counts)[at]
    return True


cdef inline void look_up(const SmallCounts* counts, const vd* table, vd* out) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(counts.steps.first, counts.steps.end):
        out[t] = gathered(<const double*>table, counts.entries + t * LANES)
