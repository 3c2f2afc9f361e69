"""The normal law, of an observation or of its logarithm; and Student's t, its heavy-tailed kin."""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport splat, vd, vfma, vlog, vmin
from hmmcore.base.special cimport HALF_LOG_TWO_PI, log_gamma_rest, polygamma_rests, vlog1p
from hmmcore.laws.base cimport (
    SPREAD,
    Column,
    Law,
    Point,
    Steps,
    has_changed,
    location,
    penalty_unless_finite,
    penalty_unless_positive,
    positive,
    shape_up_to,
)

cdef double LOG_TWO = 0.6931471805599453


cdef enum:
    MEAN = 0  # then the SPREAD, which is the normal law's variance or the t's scale
    DEGREES = 2

cdef enum:
    INVERSE_SPREAD
    INVERSE_DEGREES
    LOG_NORMALISER  # these two are the parts that depend on the degrees alone
    DEGREES_SCORE
    N_DERIVED

cdef enum:
    VALUE
    LOG_JACOBIAN
    N_FEATURES


cdef class Normal(Law):
    def __init__(self):
        self.add(location(INFINITY))
        self.add(positive(1))
        self.n_derived = 1
        self.n_features = N_FEATURES

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        if has_changed(changed, SPREAD):
            point.derived[INVERSE_SPREAD] = splat(1) / point.parameters[SPREAD].value

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = penalty_unless_finite(column.values[t])
            column.features[VALUE][t] = column.values[t]
            column.features[LOG_JACOBIAN][t] = splat(0)

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd normaliser = vfma(splat(-0.5), point.parameters[SPREAD].log, splat(-HALF_LOG_TWO_PI))
        cdef vd residual
        cdef int t
        for t in range(steps.first, steps.end):
            residual = column.features[VALUE][t] - point.parameters[MEAN].value
            out[t] = vfma(-0.5 * residual, residual * point.derived[INVERSE_SPREAD],
                          normaliser + column.features[LOG_JACOBIAN][t])

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd residual
        cdef int t
        for t in range(steps.first, steps.end):
            residual = column.features[VALUE][t] - point.parameters[MEAN].value
            out[MEAN * BLOCK + t] = residual * point.derived[INVERSE_SPREAD]
            out[SPREAD * BLOCK + t] = vfma(0.5 * residual, out[MEAN * BLOCK + t], splat(-0.5))

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[MEAN] = point.derived[INVERSE_SPREAD]
        out[SPREAD] = splat(0.5)


cdef class LogNormal(Normal):
    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = penalty_unless_positive(column.values[t])
            column.features[VALUE][t] = vlog(column.values[t])
            column.features[LOG_JACOBIAN][t] = -column.features[VALUE][t]


cdef inline vd deviate(const Point* point, const Column* column, int t) noexcept nogil:
    return (column.values[t] - point.parameters[MEAN].value) * point.derived[INVERSE_SPREAD]


cdef inline vd relative_square(const Point* point, vd z) noexcept nogil:
    return vmin(z * z * point.derived[INVERSE_DEGREES], splat(1e305))


cdef class StudentT(Law):
    """With z = (y - mean) / scale and v degrees of freedom: log b = c(v) - log scale - (v + 1) / 2 log(1 + z^2 / v)."""

    def __init__(self):
        self.add(location(INFINITY))
        self.add(positive(2))
        self.add(shape_up_to(1e10))
        self.n_derived = N_DERIVED
        self.cost = 1.5

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        if has_changed(changed, SPREAD):
            point.derived[INVERSE_SPREAD] = splat(1) / point.parameters[SPREAD].value
        if not has_changed(changed, DEGREES):
            return
        cdef vd inverse = splat(1) / point.parameters[DEGREES].value
        cdef vd lower = 0.5 * point.parameters[DEGREES].value
        cdef vd upper = lower + 0.5
        cdef vd log_lower = point.parameters[DEGREES].log - LOG_TWO
        cdef vd log_upper = vlog(upper)
        cdef vd log_ratio = vlog1p(inverse)
        point.derived[INVERSE_DEGREES] = inverse
        point.derived[LOG_NORMALISER] = (log_gamma_rest(upper, log_upper) - log_gamma_rest(lower, log_lower)
                                         + vfma(upper, log_ratio, splat(-0.5 - HALF_LOG_TWO_PI)))
        if for_scores:
            point.derived[DEGREES_SCORE] = (polygamma_rests(lower, log_lower).first - 0.5
                                            + lower * (log_ratio - polygamma_rests(upper, log_upper).first / upper))

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = penalty_unless_finite(column.values[t])

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd normaliser = point.derived[LOG_NORMALISER] - point.parameters[SPREAD].log
        cdef vd exponent = -0.5 * (point.parameters[DEGREES].value + 1.0)
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = vfma(exponent, vlog1p(relative_square(point, deviate(point, column, t))), normaliser)

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd degrees = point.parameters[DEGREES].value
        cdef vd z, square, share, weighted_square
        cdef int t
        for t in range(steps.first, steps.end):
            z = deviate(point, column, t)
            square = relative_square(point, z)
            share = (degrees + 1.0) / (square + 1.0)
            weighted_square = share * square
            out[MEAN * BLOCK + t] = share * z * point.derived[INVERSE_DEGREES] * point.derived[INVERSE_SPREAD]
            out[SPREAD * BLOCK + t] = weighted_square - 1.0
            out[DEGREES * BLOCK + t] = point.derived[DEGREES_SCORE] + 0.5 * (weighted_square - degrees * vlog1p(square))

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        cdef vd degrees = point.parameters[DEGREES].value
        cdef vd inverse = splat(1) / (degrees + 3.0)
        out[MEAN] = (degrees + 1.0) * inverse * point.derived[INVERSE_SPREAD] * point.derived[INVERSE_SPREAD]
        out[SPREAD] = 2.0 * degrees * inverse
        # Within 3% of the true value, whose terms cancel.
        out[DEGREES] = splat(1) / vfma(degrees, vfma(degrees, splat(1 / 3.5), splat(1)), splat(1))
