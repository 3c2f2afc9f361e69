"""The gamma law. With mean m, shape k, r = y / m - 1 and g = r - log(y / m), which is half the deviance:

    log b = (k log k - k - log Gamma(k)) - k g - log y        E[g] = log k - digamma(k)

Both r and g are measured from the mean, so that a narrow state far from zero loses nothing.
"""

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport splat, vd, vfma, vlog
from hmmcore.base.special cimport Polygamma, deviance, log_gamma_rest, polygamma_rests
from hmmcore.laws.base cimport (
    Column,
    Law,
    Parameter,
    Point,
    Steps,
    has_changed,
    penalty_unless_positive,
    positive,
    shape_up_to,
)


cdef enum:
    MEAN
    SHAPE

cdef enum:
    INVERSE_MEAN
    LOG_NORMALISER
    EXPECTED_DEVIANCE  # times the shape
    SHAPE_INFORMATION
    N_DERIVED

cdef enum:
    LOG_VALUE
    N_FEATURES


cdef inline vd residual(const Point* point, const Column* column, int t) noexcept nogil:
    return vfma(column.values[t], point.derived[INVERSE_MEAN], splat(-1))


cdef inline vd scaled_deviance(const Point* point, const Column* column, int t) noexcept nogil:
    cdef vd log_ratio = column.features[LOG_VALUE][t] - point.parameters[MEAN].log
    return point.parameters[SHAPE].value * deviance(residual(point, column, t), log_ratio)


cdef class Gamma(Law):
    def __init__(self):
        self.add(positive(1))
        self.add(shape_up_to(1e16))
        self.n_derived = N_DERIVED
        self.n_features = N_FEATURES

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        cdef const Parameter* shape = &point.parameters[SHAPE]
        cdef Polygamma rests
        point.derived[INVERSE_MEAN] = splat(1) / point.parameters[MEAN].value
        if has_changed(changed, SHAPE):
            point.derived[LOG_NORMALISER] = -log_gamma_rest(shape.value, shape.log)
        if has_changed(changed, SHAPE) and for_scores:
            rests = polygamma_rests(shape.value, shape.log)
            point.derived[EXPECTED_DEVIANCE] = rests.first
            point.derived[SHAPE_INFORMATION] = rests.second

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = penalty_unless_positive(column.values[t])
            column.features[LOG_VALUE][t] = vlog(column.values[t])

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = point.derived[LOG_NORMALISER] - column.features[LOG_VALUE][t] - scaled_deviance(point, column, t)

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef int t
        for t in range(steps.first, steps.end):
            out[MEAN * BLOCK + t] = point.parameters[SHAPE].value * residual(point, column, t)
            out[SHAPE * BLOCK + t] = point.derived[EXPECTED_DEVIANCE] - scaled_deviance(point, column, t)

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[MEAN] = point.parameters[SHAPE].value
        out[SHAPE] = point.derived[SHAPE_INFORMATION]
