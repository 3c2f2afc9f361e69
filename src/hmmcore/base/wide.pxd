# Wide numbers, mantissa * 2^exponent with the exponent in a double of its own, cannot underflow.
# Zero has the exponent -inf. Recursions use them only on steps where a probability falls below SAFE.
from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, largest, sum_states
from hmmcore.base.simd cimport (
    LANES,
    TINY,
    exp_parts,
    exponent_of,
    if_equal,
    if_less,
    mantissa_of,
    power_of_two,
    splat,
    times_power_of_two,
    vd,
    vmax,
    vround,
)


cdef extern from *:
    const double SAFE "0x1p-450"  # a product of two numbers this small is still far from underflow

cdef enum:
    MAX_FIXED_WIDE = 4  # wide rows are twice as long

cdef struct WideRow:
    vd* mantissa
    vd* exponent


cdef inline WideRow row_of(Layout layout, WideRow rows, Py_ssize_t step) noexcept nogil:
    return WideRow(rows.mantissa + step * layout.stride, rows.exponent + step * layout.stride)


cdef inline void normalise(Layout layout, WideRow row) noexcept nogil:
    """Bring each mantissa into [1, 2)."""
    cdef int k
    cdef vd value
    for k in range(layout.n_vectors):
        value = row.mantissa[k]
        row.exponent[k] = if_less(value, splat(TINY), splat(-INFINITY), row.exponent[k] + exponent_of(value))
        row.mantissa[k] = if_less(value, splat(TINY), splat(0), mantissa_of(value))


cdef inline void split_number(vd x, vd* mantissa, vd* exponent) noexcept nogil:
    """Turn a plain number into a wide one exactly, even if it is subnormal."""
    cdef vd boost = if_less(x, splat(TINY), splat(64), splat(0))
    x = x * power_of_two(boost)
    mantissa[0] = mantissa_of(x)
    exponent[0] = if_equal(x, splat(0), splat(-INFINITY), exponent_of(x) - boost)


cdef inline vd plain(WideRow row, int k) noexcept nogil:
    return row.mantissa[k] * power_of_two(row.exponent[k])


cdef inline void flatten(Layout layout, WideRow row) noexcept nogil:
    """Fold the exponents into the mantissas."""
    cdef int k
    for k in range(layout.n_vectors):
        row.mantissa[k] = plain(row, k)
        row.exponent[k] = splat(0)


cdef inline void wide_exp(vd x, WideRow row, int k) noexcept nogil:
    cdef vd n
    row.mantissa[k] = exp_parts(x, False, &n)
    row.exponent[k] = vround(n - 15.0 / 32) if LANES == 8 else n


cdef inline void multiply(Layout layout, WideRow left, WideRow right, WideRow out) noexcept nogil:
    cdef int k
    for k in range(layout.n_vectors):
        out.mantissa[k] = left.mantissa[k] * right.mantissa[k]
        out.exponent[k] = left.exponent[k] + right.exponent[k]


cdef inline vd wide_sum(Layout layout, WideRow row, vd* exponent) noexcept nogil:
    """The sum over states: returns its mantissa, which is positive even if the row is all zero."""
    cdef vd top = largest(layout, row.exponent)
    cdef vd total = splat(0)
    cdef int k
    for k in range(layout.n_vectors):
        total += times_power_of_two(row.mantissa[k], row.exponent[k] - top)
    exponent[0] = top
    return vmax(sum_states(layout, total), splat(SAFE))


cdef inline void divide(Layout layout, WideRow row, vd mantissa, vd exponent) noexcept nogil:
    cdef vd inverse = splat(1.0) / mantissa
    cdef int k
    for k in range(layout.n_vectors):
        row.mantissa[k] = row.mantissa[k] * inverse
        row.exponent[k] = row.exponent[k] - exponent
