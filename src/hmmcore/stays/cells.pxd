# Sums over one state's stays that are under way, with their ages in the lanes. See hmmcore.stays.sums.
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LANES, LOWEST, lane, max_lanes, splat, sum_lanes, times_power_of_two, vd, vfma, vmax
from hmmcore.stays.laws cimport LEAP, Stay
from hmmcore.stays.numbers cimport (
    Wide,
    Wides,
    first_lanes,
    later,
    normal,
    plus,
    times,
    vector_at,
    whole_vectors,
    zero,
)


cdef struct Window:
    # Cell k is the stay for which the coming step is number k + 1.
    Wides cells  # the pointers move down by one at each step
    Py_ssize_t n_live  # the older cells count as zero
    Wide scale  # by which every cell is to be multiplied
    double* floor  # where the mantissas' memory begins
    double* end  # of the exponents' memory
    double* top  # where they lie when they have been moved up


cdef inline Py_ssize_t first_to_exit(const Stay* stay, Py_ssize_t n_steps) noexcept nogil:
    """The youngest cell that may end within so many steps."""
    return max(stay.minimum - n_steps, 0)


cdef inline vd products_at(Wides cells, Wides table, Wide factor, Py_ssize_t index) noexcept nogil:
    """A vector of cells times their entries of a table, times a factor that makes them at most about one."""
    return times_power_of_two(vector_at(cells.mantissas, index) * vector_at(table.mantissas, index) * factor.mantissa,
                              vector_at(cells.exponents, index) + vector_at(table.exponents, index) + factor.exponent)


cdef inline void write_products(Wides cells, Wides table, Wide factor, Py_ssize_t count, double* out) noexcept nogil:
    """Zeros follow, up to a vector's length."""
    cdef Py_ssize_t index
    for index in range(padded(count) // LANES):
        (<vd*>out)[index] = first_lanes(count - index * LANES, products_at(cells, table, factor, index * LANES), 0)


cdef inline void write_scaled(Wides cells, Wide factor, Py_ssize_t count, double* out) noexcept nogil:
    """The same without a table."""
    cdef Py_ssize_t index
    for index in range(padded(count) // LANES):
        (<vd*>out)[index] = first_lanes(count - index * LANES, times_power_of_two(
            vector_at(cells.mantissas, index * LANES) * factor.mantissa,
            vector_at(cells.exponents, index * LANES) + factor.exponent), 0)


cdef inline Wide dot(Wides cells, Wides table, Py_ssize_t count) noexcept nogil:
    """With the largest term's exponent, or LOWEST."""
    if count <= 0:
        return Wide(0, LOWEST)
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef vd top = first_lanes(count - last, vector_at(cells.exponents, last) + vector_at(table.exponents, last), LOWEST)
    cdef vd other = splat(LOWEST)
    for index in range(last // LANES):
        top, other = other, vmax(vector_at(cells.exponents, index * LANES) + vector_at(table.exponents, index * LANES),
                                 top)
    cdef Wide factor = Wide(1, -lane(max_lanes(vmax(top, other)), 0))
    cdef vd total = first_lanes(count - last, products_at(cells, table, factor, last), 0)
    other = splat(0)
    for index in range(last // LANES):
        total, other = other, total + products_at(cells, table, factor, index * LANES)
    return Wide(lane(sum_lanes(total + other), 0), -factor.exponent)


cdef inline double top_exponent(Wides cells, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    cdef vd top = splat(LOWEST)
    for index in range(padded(count) // LANES):
        top = vmax(first_lanes(count - index * LANES, vector_at(cells.exponents, index * LANES), LOWEST), top)
    return lane(max_lanes(top), 0)


cdef inline Wide wide_sum(Wides cells, Py_ssize_t count) noexcept nogil:
    if count <= 0:
        return zero()
    cdef Py_ssize_t index
    cdef double top = top_exponent(cells, count)
    cdef vd total = splat(0)
    for index in range(padded(count) // LANES):
        total += first_lanes(count - index * LANES, times_power_of_two(
            vector_at(cells.mantissas, index * LANES), vector_at(cells.exponents, index * LANES) - top), 0)
    return normal(Wide(lane(sum_lanes(total), 0), top))


cdef inline double flatten(Wides cells, Py_ssize_t count, double* out) noexcept nogil:
    """Write them in plain numbers, and at least LEAP zeros after them. Returns the exponent that is left out."""
    cdef Py_ssize_t index
    cdef double top = top_exponent(cells, count)
    write_scaled(cells, Wide(1, -top), count, out)
    for index in range(LEAP // LANES):
        (<vd*>(out + padded(count)))[index] = splat(0)
    return top


cdef inline void convolve(const double* flat, Py_ssize_t count, const double* table, vd* out) noexcept nogil:
    """Entry t of `out`, which has LEAP, is the sum of flat[k] table[k + t]."""
    cdef vd totals[4]
    cdef Py_ssize_t part, group, k
    for part in range(LEAP // LANES):
        for k in range(4):
            totals[k] = splat(0)
        for group in range((count + 3) // 4):
            for k in range(4):
                totals[k] = vfma(splat(flat[4 * group + k]), vector_at(table, 4 * group + k + part * LANES), totals[k])
        out[part] = (totals[0] + totals[1]) + (totals[2] + totals[3])


cdef inline Wide mass_of(const Window* window, const Stay* stay) noexcept nogil:
    """The weight of being in the state at the coming step."""
    cdef Py_ssize_t n_young = min(stay.minimum - 1, window.n_live)
    cdef Wide mature = normal(dot(later(window.cells, n_young), stay.survivals, window.n_live - n_young))
    return times(plus(wide_sum(window.cells, n_young), mature), window.scale)


cdef inline void write_masses(const Window* window, const Stay* stay, Wide factor, double* out) noexcept nogil:
    """Each cell's part of that, times a factor, in plain numbers. Zeros follow, up to a vector's length."""
    cdef Py_ssize_t n_young = min(stay.minimum - 1, window.n_live)
    factor = times(factor, window.scale)
    write_scaled(window.cells, factor, n_young, out)
    write_products(later(window.cells, n_young), stay.survivals, factor, window.n_live - n_young, out + n_young)
