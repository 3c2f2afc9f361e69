# One wide number, as hmmcore.base.wide has them in rows; and sums over part of a vector.
from libc.math cimport INFINITY, log

from hmmcore.base.simd cimport (
    LANES,
    LN2,
    LOWEST,
    exponent_of,
    if_less,
    lane,
    mantissa_of,
    power_of_two,
    splat,
    vd,
)
from hmmcore.base.wide cimport WideRow, split_number


cdef extern from *:
    """
    static const double LANE_NUMBERS[8] __attribute__((unused)) = {0, 1, 2, 3, 4, 5, 6, 7};
    """
    const double* LANE_NUMBERS

cdef struct Wide:
    double mantissa  # finite, even where the exponent is -inf
    double exponent

cdef struct Wides:
    double* mantissas
    double* exponents


cdef inline Wide zero() noexcept nogil:
    return Wide(1, -INFINITY)


cdef inline Wide wide(double value) noexcept nogil:
    cdef vd mantissa, exponent
    split_number(splat(value), &mantissa, &exponent)
    return Wide(lane(mantissa, 0), lane(exponent, 0)) if value > 0 else zero()


cdef inline Wide normal(Wide x) noexcept nogil:
    """With its mantissa in [1, 2)."""
    if not x.mantissa > 0:
        return zero()
    return Wide(lane(mantissa_of(splat(x.mantissa)), 0), x.exponent + lane(exponent_of(splat(x.mantissa)), 0))


cdef inline double plain(Wide x) noexcept nogil:
    return x.mantissa * lane(power_of_two(splat(x.exponent)), 0)


cdef inline double log_of(Wide x) noexcept nogil:
    return log(x.mantissa) + x.exponent * LN2


cdef inline Wide times(Wide x, Wide y) noexcept nogil:
    return Wide(x.mantissa * y.mantissa, x.exponent + y.exponent)


cdef inline Wide over(Wide x, Wide y) noexcept nogil:
    """For a share of a whole, which is zero if that is."""
    return Wide(x.mantissa / y.mantissa, x.exponent - y.exponent) if y.exponent > LOWEST else zero()


cdef inline double share_of(Wide part, Wide whole) noexcept nogil:
    return plain(over(part, whole))


cdef inline Wide plus(Wide x, Wide y) noexcept nogil:
    cdef double top = max(max(x.exponent, y.exponent), LOWEST)
    x.exponent -= top
    y.exponent -= top
    return normal(Wide(plain(x) + plain(y), top))


cdef inline Wide entry_of(Wides row, Py_ssize_t index) noexcept nogil:
    return Wide(row.mantissas[index], row.exponents[index])


cdef inline void set_entry(Wides row, Py_ssize_t index, Wide x) noexcept nogil:
    row.mantissas[index] = x.mantissa
    row.exponents[index] = x.exponent


cdef inline Wides later(Wides row, Py_ssize_t count) noexcept nogil:
    return Wides(row.mantissas + count, row.exponents + count)


cdef inline Wides as_wides(WideRow row) noexcept nogil:
    return Wides(<double*>row.mantissa, <double*>row.exponent)


cdef inline WideRow as_rows(Wides numbers) noexcept nogil:
    return WideRow(<vd*>numbers.mantissas, <vd*>numbers.exponents)


cdef inline vd vector_at(const double* values, Py_ssize_t index) noexcept nogil:
    return (<const vd*>(values + index))[0]


cdef inline vd first_lanes(Py_ssize_t count, vd values, double otherwise) noexcept nogil:
    """The values in the first `count` lanes, which may be all."""
    return if_less(vector_at(LANE_NUMBERS, 0), splat(count), values, splat(otherwise))


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    """The entries before the last vector that holds any."""
    return (count - 1) // LANES * LANES
