"""Independent gamma columns. With mean m, shape k, r = y / m - 1 and g = r - log(y / m), which is half the deviance:

    log b = (k log k - k - log Gamma(k)) - k g - log y        E[g] = log k - digamma(k)

The statistics are the weighted sums of 1, r and g. They are measured from the state's mean, so that a narrow state
far from zero loses nothing.
"""

from libc.math cimport INFINITY, M_PI, lgamma, log, log1p, sqrt

from hmmcore.base.simd cimport if_less, splat, vabs, vd, vfma, vlog, vmin, vsqrt
from hmmcore.base.estimable cimport SCALE
from hmmcore.emissions.elementwise cimport Column, Elementwise, Estimate

cdef double LARGEST_ESTIMATED_SHAPE = 1e10  # for a state that reads one value: a deviation of 1e-5 of its mean
cdef double SERIES_FROM = 16  # the shape from which the asymptotic series are exact to rounding
cdef double NEAR_THE_MEAN = 2.0 ** -7
cdef double LARGEST_RATIO = 1e290  # of a value to a mean, so that a weight of zero still cancels it


cdef enum Scalar:
    MEAN
    SHAPE

cdef enum Constant:
    INVERSE_MEAN
    LOG_MEAN
    OWN_SHAPE
    LOG_NORMALISER
    EXPECTED_DEVIANCE
    N_CONSTANTS

cdef enum Feature:
    VALUE
    LOG_VALUE
    N_FEATURES

cdef enum Sum:
    WEIGHT
    RESIDUAL
    DEVIANCE
    N_SUMS


cdef double log_normaliser(double k) noexcept nogil:
    """k log k - k - log Gamma(k), whose terms cancel for a large k."""
    if k < SERIES_FROM:
        return k * log(k) - k - lgamma(k)
    cdef double s = 1 / (k * k)
    cdef double stirling = (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s / 1188)))) / k
    return 0.5 * log(k / (2 * M_PI)) - stirling


cdef double expected_deviance(double k) noexcept nogil:
    """log k - digamma(k)."""
    cdef double total = 0
    while k < SERIES_FROM:
        total += 1 / k - log1p(1 / k)
        k += 1
    cdef double s = 1 / (k * k)
    return total + 0.5 / k + s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132))))


cdef double shape_information(double k) noexcept nogil:
    """trigamma(k) - 1 / k, which is minus the derivative of that."""
    cdef double total = 0
    while k < SERIES_FROM:
        total += 1 / (k * k * (k + 1))
        k += 1
    cdef double s = 1 / (k * k)
    return total + s * (0.5 + (1.0 / 6 - s * (1.0 / 30 - s * (1.0 / 42 - s / 30))) / k)


cdef double shape_with_deviance(double deviance) noexcept nogil:
    """The inverse of expected_deviance, by Newton's method in 1 / k from Minka's approximation."""
    if not deviance > 0.5 / LARGEST_ESTIMATED_SHAPE:
        return LARGEST_ESTIMATED_SHAPE
    cdef double k = (3 - deviance + sqrt((deviance - 3) * (deviance - 3) + 24 * deviance)) / (12 * deviance)
    if deviance > 100:  # where that cancels
        k = 1 / deviance
    for _ in range(4):
        k = 1 / (1 / k - (expected_deviance(k) - deviance) / (k * k * shape_information(k)))
    return k


cdef inline vd residual(const vd* constants, const Column* column, int t) noexcept nogil:
    return vmin(vfma(column.features[<int>VALUE][t], constants[<int>INVERSE_MEAN], splat(-1)), splat(LARGEST_RATIO))


cdef inline vd deviance(const vd* constants, const Column* column, int t) noexcept nogil:
    """Near the mean the two terms cancel, and a series takes over."""
    cdef vd r = residual(constants, column, t)
    cdef vd series = vfma(vfma(r, splat(1.0 / 6), splat(-0.2)), r, splat(0.25))
    series = vfma(vfma(series, r, splat(-1.0 / 3)), r, splat(0.5))
    return if_less(vabs(r), splat(NEAR_THE_MEAN), series * (r * r),
                   r - (column.features[<int>LOG_VALUE][t] - constants[<int>LOG_MEAN]))


cdef class Gamma(Elementwise):
    """Gamma(table, sharing), with rows of means and then of shapes."""

    def __init__(self, table, sharing):
        self.describe(table, sharing, [SCALE, SCALE], N_CONSTANTS, N_FEATURES, N_SUMS)

    cdef void constants_of(self, const double* parameters, double* constants) noexcept nogil:
        cdef double mean = parameters[<int>MEAN]
        cdef double shape = parameters[<int>SHAPE]
        constants[<int>INVERSE_MEAN] = 1 / mean
        constants[<int>LOG_MEAN] = log(mean)
        constants[<int>OWN_SHAPE] = shape
        constants[<int>LOG_NORMALISER] = log_normaliser(shape)
        constants[<int>EXPECTED_DEVIANCE] = expected_deviance(shape)

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef vd y
        cdef vd impossible = splat(-INFINITY)
        cdef int t
        for t in range(column.n_steps):
            y = column.values[t]
            column.penalties[t] = if_less(splat(0), y, if_less(y, splat(INFINITY), splat(0), impossible), impossible)
            column.features[<int>VALUE][t] = y
            column.features[<int>LOG_VALUE][t] = vlog(y)

    cdef void log_densities_of(self, const vd* constants, const Column* column, vd* out) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            out[t] = vfma(-constants[<int>OWN_SHAPE], deviance(constants, column, t),
                          constants[<int>LOG_NORMALISER] - column.features[<int>LOG_VALUE][t])

    cdef void add_sums(self, const vd* constants, const Column* column, const vd* weights, vd* sums) noexcept nogil:
        cdef vd most_deviance = splat(0.5 * self.clip * self.clip) / constants[<int>OWN_SHAPE]
        cdef vd most_residual = most_deviance + vsqrt(2 * most_deviance)
        cdef vd residuals = sums[<int>RESIDUAL]
        cdef vd deviances = sums[<int>DEVIANCE]
        cdef int t
        for t in range(column.n_steps):
            residuals = vfma(weights[t], vmin(residual(constants, column, t), most_residual), residuals)
            deviances = vfma(weights[t], vmin(deviance(constants, column, t), most_deviance), deviances)
        sums[<int>RESIDUAL] = residuals
        sums[<int>DEVIANCE] = deviances

    cdef void slopes_of(self, const vd* constants, const vd* sums, vd* out) noexcept nogil:
        out[<int>MEAN] = constants[<int>OWN_SHAPE] * constants[<int>INVERSE_MEAN] * sums[<int>RESIDUAL]
        out[<int>SHAPE] = constants[<int>EXPECTED_DEVIANCE] * sums[<int>WEIGHT] - sums[<int>DEVIANCE]

    cdef void units_of(self, const double* parameters, double* units) noexcept nogil:
        units[<int>MEAN] = parameters[<int>MEAN] / sqrt(parameters[<int>SHAPE])
        units[<int>SHAPE] = 1 / sqrt(shape_information(parameters[<int>SHAPE]))

    cdef Estimate estimate(self, int scalar, const double* old, const double* new, const double* sums,
                           double prior_count) noexcept nogil:
        cdef double count = sums[<int>WEIGHT] + prior_count
        cdef double mean_residual = sums[<int>RESIDUAL] / count
        if scalar == MEAN:
            # A mean that falls further than this has lost its digits in r, and gets there at the next step.
            return Estimate(value=old[<int>MEAN] * max(1 + mean_residual, 1e-8), weight=count * old[<int>SHAPE])
        cdef double at_old_mean = (sums[<int>DEVIANCE] + prior_count * expected_deviance(old[<int>SHAPE])) / count
        cdef double shift = new[<int>MEAN] / old[<int>MEAN] - 1
        cdef double change = log1p(shift) - mean_residual + (mean_residual - shift) / (1 + shift)
        return Estimate(value=at_old_mean + change, weight=count)

    cdef double from_estimate(self, int scalar, double value) noexcept nogil:
        return value if scalar == MEAN else shape_with_deviance(value)
