# Special functions of a vector. Each lane's result depends on that lane alone.
from libc.math cimport M_PI

from hmmcore.base.simd cimport if_less, splat, vabs, vd, vfma, vlog, vround


cdef extern from *:
    const double HALF_LOG_TWO_PI "0.9189385332046727"

cdef struct Polygamma:
    vd first  # x (log x - digamma(x)), which falls from 1 to 1/2
    vd second  # x^2 (trigamma(x) - 1 / x), which does the same

cdef struct Bessel:
    vd log_scaled  # log(I0(x)) - x
    vd ratio  # I1(x) / I0(x)
    vd shortfall  # 1 - ratio

cdef vd log_gamma_rest(vd x, vd log_x) noexcept nogil
cdef Polygamma polygamma_rests(vd x, vd log_x) noexcept nogil
cdef Bessel bessel(vd x) noexcept nogil


cdef inline vd deviance(vd r, vd log_of_one_plus_r) noexcept nogil:
    """r - log(1 + r). Near zero the two terms cancel, and a series takes over."""
    cdef vd series = vfma(vfma(r, splat(-1.0 / 7), splat(1.0 / 6)), r, splat(-0.2))
    series = vfma(vfma(vfma(series, r, splat(0.25)), r, splat(-1.0 / 3)), r, splat(0.5))
    return if_less(vabs(r), splat(2.0 ** -7), series * (r * r), r - log_of_one_plus_r)


cdef inline vd vlog1p(vd x) noexcept nogil:
    """log(1 + x) for a finite x > -1, with the rounding of the sum put back."""
    cdef vd total = x + 1.0
    return vlog(total) + (x - (total - 1.0)) / total


cdef inline vd sine(vd x) noexcept nogil:
    """To within a few roundings of x."""
    cdef vd turns = vround(x * (1 / M_PI))
    cdef vd r = vfma(turns, splat(-1.2246467991473532e-16), vfma(turns, splat(-M_PI), x))
    cdef vd square = r * r
    cdef vd total = splat(1)
    cdef int term
    for term in range(10, 0, -1):
        total = vfma(total, square * (-1.0 / (2 * term * (2 * term + 1))), splat(1))
    cdef vd is_odd = vabs(turns - 2.0 * vround(0.5 * turns))
    return r * total * (1.0 - 2.0 * is_odd)
