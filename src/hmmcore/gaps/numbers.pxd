# Arithmetic that is written once for plain numbers and for dual ones, which carry derivatives in the vector lanes.
from libc.math cimport INFINITY

from hmmcore.base.simd cimport LANES, LOWEST, splat, vd, vexp, vfma, vlog


cdef enum:
    N_SLOPES = 16  # a whole number of vectors in every instruction set

cdef struct Dual:
    double value
    double slopes[N_SLOPES]

ctypedef fused number:
    double
    Dual


cdef inline double value_of(number x) noexcept nogil:
    if number is double:
        return x
    else:
        return x.value


cdef inline number constant(number like, double value) noexcept nogil:
    """A number of the same kind as `like`, with no slopes."""
    cdef int k
    if number is double:
        return value
    else:
        like.value = value
        for k in range(N_SLOPES // LANES):
            (<vd*>like.slopes)[k] = splat(0)
        return like


cdef inline number chained(number x, double value, double slope) noexcept nogil:
    """f(x), given the value and the slope of f there."""
    cdef int k
    if number is double:
        return value
    else:
        x.value = value
        for k in range(N_SLOPES // LANES):
            (<vd*>x.slopes)[k] = (<vd*>x.slopes)[k] * slope
        return x


cdef inline number scaled(number x, double factor) noexcept nogil:
    return chained(x, value_of(x) * factor, factor)


cdef inline number reciprocal(number x) noexcept nogil:
    cdef double inverse = 1 / value_of(x)
    # In two steps, since the square of the inverse may be out of range.
    return chained(chained(x, 1, inverse), inverse, -inverse)


cdef inline number plus_multiple(number total, number x, double factor) noexcept nogil:
    """total + x * factor."""
    cdef int k
    if number is double:
        return total + x * factor
    else:
        total.value += x.value * factor
        for k in range(N_SLOPES // LANES):
            (<vd*>total.slopes)[k] = vfma((<vd*>x.slopes)[k], splat(factor), (<vd*>total.slopes)[k])
        return total


cdef inline number plus(number x, number y) noexcept nogil:
    return plus_multiple(x, y, 1)


cdef inline number minus(number x, number y) noexcept nogil:
    return plus_multiple(x, y, -1)


cdef inline number times(number x, number y) noexcept nogil:
    cdef int k
    if number is double:
        return x * y
    else:
        for k in range(N_SLOPES // LANES):
            (<vd*>x.slopes)[k] = vfma((<vd*>x.slopes)[k], splat(y.value), (<vd*>y.slopes)[k] * x.value)
        x.value *= y.value
        return x


cdef inline number dot(const number* left, const number* right, Py_ssize_t size, number total) noexcept nogil:
    """total + left . right."""
    cdef Py_ssize_t i
    for i in range(size):
        total = plus(total, times(left[i], right[i]))
    return total


cdef inline void take_logarithms(const number* values, Py_ssize_t size, double* spare, number* out) noexcept nogil:
    """`spare` has room for `size` doubles, padded to whole vectors. `out` may be `values`."""
    cdef Py_ssize_t i
    for i in range(size):
        spare[i] = value_of(values[i])
    for i in range((size + LANES - 1) // LANES):
        (<vd*>spare)[i] = vlog((<vd*>spare)[i])
    for i in range(size):
        if value_of(values[i]) == 0:
            out[i] = constant(values[i], -INFINITY)
        else:
            out[i] = chained(values[i], spare[i], 1 / value_of(values[i]))


cdef inline void log_sum_exp(const number* terms, Py_ssize_t n_rows, Py_ssize_t n_columns, double* spare,
                             number* totals, number* shares) noexcept nogil:
    """Sum each column of a matrix of logarithms. `shares` receives each term's part of its column, or 0 if it has none.

    `spare` has room for n_columns doubles and then the matrix, padded to whole vectors. `shares` may be `terms`.
    """
    cdef Py_ssize_t row, column, at
    cdef double* largest = spare
    cdef double* powers = spare + n_columns
    cdef double top
    cdef number total
    cdef number zero = constant(terms[0], 0)
    if n_rows == 1:
        for column in range(n_columns):
            totals[column] = terms[column]
            shares[column] = constant(zero, value_of(totals[column]) > -INFINITY)
        return
    for column in range(n_columns):
        top = LOWEST
        for row in range(n_rows):
            top = max(value_of(terms[row * n_columns + column]), top)
        for row in range(n_rows):
            powers[row * n_columns + column] = value_of(terms[row * n_columns + column]) - top
        largest[column] = top
    for at in range((n_rows * n_columns + LANES - 1) // LANES):
        (<vd*>powers)[at] = vexp((<vd*>powers)[at])
    for column in range(n_columns):
        total = zero
        for row in range(n_rows):
            at = row * n_columns + column
            # The slopes of an impossible term may have overflowed.
            shares[at] = chained(terms[at], powers[at], powers[at]) if powers[at] > 0 else zero
            total = plus(total, shares[at])
        totals[column] = total
        if value_of(total) > 0:
            total = reciprocal(total)
        for row in range(n_rows):
            shares[row * n_columns + column] = times(shares[row * n_columns + column], total)
    take_logarithms(totals, n_columns, powers, totals)
    for column in range(n_columns):
        totals[column] = chained(totals[column], value_of(totals[column]) + largest[column], 1)
