"""The gamma function and its derivatives, less their leading terms; and the Bessel functions of the von Mises law.

Densities are differences of such leading terms, which cancel for a large argument. So the families cancel them on
paper, and ask only for the rest.
"""

from hmmcore.base.simd cimport all_less, vmax, vmin


cdef enum:
    SHIFT = 8  # from here up the asymptotic series are exact to rounding, and a smaller argument is raised by this much
    BESSEL_SERIES_FROM = 20  # below it, the power series
    N_POWER_TERMS = 36
    N_ASYMPTOTIC_TERMS = 24

cdef double[8] BERNOULLI = [1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510]
cdef double[8] OF_DIGAMMA = [BERNOULLI[term] / (2 * term + 2) for term in range(8)]
cdef double[8] OF_LOG_GAMMA = [OF_DIGAMMA[term] / (2 * term + 1) for term in range(8)]


cdef inline vd asymptotic(const double* coefficients, vd inverse) noexcept nogil:
    """The sum over k of coefficients[k] / x^(2 k + 1)."""
    cdef vd square = inverse * inverse
    cdef vd total = splat(coefficients[7])
    cdef int k
    for k in range(6, -1, -1):
        total = vfma(total, square, splat(coefficients[k]))
    return total * inverse


cdef vd log_gamma_rest(vd x, vd log_x) noexcept nogil:
    """log Gamma(x) - (x log x - x), for x > 0."""
    cdef vd shifted = if_less(x, splat(SHIFT), x + <double>SHIFT, x)
    cdef vd series = asymptotic(OF_LOG_GAMMA, splat(1) / shifted) + HALF_LOG_TWO_PI
    cdef vd large = vfma(splat(-0.5), log_x, series)
    if all_less(splat(SHIFT), x):
        return large
    cdef vd product = x + 1.0
    cdef int i
    for i in range(2, SHIFT):
        product = product * (x + <double>i)
    cdef vd small = vfma(shifted - 0.5, vlog(shifted), series - <double>SHIFT) - vfma(x + 1.0, log_x, vlog(product))
    return if_less(x, splat(SHIFT), small, large)


cdef Polygamma polygamma_rests(vd x, vd log_x) noexcept nogil:
    """For x > 0."""
    cdef vd shifted = if_less(x, splat(SHIFT), x + <double>SHIFT, x)
    cdef vd inverse = splat(1) / shifted
    cdef Polygamma large = Polygamma(first=asymptotic(OF_DIGAMMA, inverse) + 0.5,
                                     second=asymptotic(BERNOULLI, inverse) + 0.5)
    if all_less(splat(SHIFT), x):
        return large
    # The sums of 1 / (x + i) and of its square follow from the product of the x + i and its two derivatives.
    cdef vd product = splat(1)
    cdef vd slope = splat(0)
    cdef vd bend = splat(0)
    cdef int i
    for i in range(1, SHIFT):
        bend = vfma(bend, x + <double>i, 2.0 * slope)
        slope = vfma(slope, x + <double>i, product)
        product = product * (x + <double>i)
    cdef vd inverses = slope / product
    cdef vd squares = inverses * inverses - bend / product
    cdef vd first = vfma(x, vfma(large.first, inverse, inverses) + (log_x - vlog(shifted)), splat(1))
    cdef vd second = vfma(x * x, vfma(vfma(large.second, inverse, splat(1)), inverse, squares), 1.0 - x)
    return Polygamma(first=if_less(x, splat(SHIFT), first, large.first),
                     second=if_less(x, splat(SHIFT), second, large.second))


cdef inline Bessel by_powers(vd x) noexcept nogil:
    cdef vd quarter_square = 0.25 * x * x
    cdef vd zeroth = splat(1)
    cdef vd first = splat(1)
    cdef int k
    for k in range(N_POWER_TERMS, 0, -1):
        zeroth = vfma(zeroth, quarter_square * (1.0 / (k * k)), splat(1))
        first = vfma(first, quarter_square * (1.0 / (k * (k + 1))), splat(1))
    cdef vd ratio = 0.5 * x * first / zeroth
    return Bessel(log_scaled=vlog(zeroth) - x, ratio=ratio, shortfall=1.0 - ratio)


cdef inline Bessel asymptotically(vd x) noexcept nogil:
    cdef vd inverse = splat(0.125) / x
    cdef vd zeroth_term = splat(1)
    cdef vd first_term = splat(1)
    cdef vd zeroth = splat(1)
    cdef vd difference = splat(0)
    cdef int k
    for k in range(1, N_ASYMPTOTIC_TERMS):
        zeroth_term = zeroth_term * inverse * (<double>((2 * k - 1) * (2 * k - 1)) / k)
        first_term = first_term * inverse * (<double>((2 * k - 1) * (2 * k - 1) - 4) / k)
        zeroth += zeroth_term
        difference += zeroth_term - first_term
    cdef vd shortfall = difference / zeroth
    return Bessel(log_scaled=0.5 * vlog(zeroth * zeroth / x) - HALF_LOG_TWO_PI, ratio=1.0 - shortfall,
                  shortfall=shortfall)


cdef Bessel bessel(vd x) noexcept nogil:
    """For x >= 0."""
    cdef vd limit = splat(BESSEL_SERIES_FROM)
    cdef Bessel small = by_powers(vmin(x, limit))
    if all_less(x, limit):
        return small
    cdef Bessel large = asymptotically(vmax(x, limit))
    return Bessel(log_scaled=if_less(x, limit, small.log_scaled, large.log_scaled),
                  ratio=if_less(x, limit, small.ratio, large.ratio),
                  shortfall=if_less(x, limit, small.shortfall, large.shortfall))
