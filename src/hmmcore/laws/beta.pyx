"""The beta law with mean m and precision p, whose usual shapes are a = m p and b = (1 - m) p.

With R(x) = log Gamma(x) - (x log x - x) and g(r) = r - log(1 + r), which leave no large terms to cancel:

    log b = R(p) - R(a) - R(b) - a g(y / m - 1) - b g((1 - y) / (1 - m) - 1) - log y - log(1 - y)
"""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_less, splat, vd, vlog
from hmmcore.base.special cimport Polygamma, deviance, log_gamma_rest, polygamma_rests, vlog1p
from hmmcore.laws.base cimport Column, Law, Parameter, Point, Steps, fraction, penalty_unless_positive, shape_up_to


cdef enum:
    MEAN
    PRECISION

cdef enum:
    INVERSE_MEAN
    INVERSE_COMPLEMENT
    LOG_NORMALISER
    MEAN_SCORE  # these two are the parts that do not depend on y
    PRECISION_SCORE
    MEAN_INFORMATION
    PRECISION_INFORMATION
    N_DERIVED

cdef enum:
    LOG_VALUE
    LOG_COMPLEMENT
    N_FEATURES


cdef inline vd scaled_deviance(const Point* point, const Column* column, int t) noexcept nogil:
    cdef const Parameter* mean = &point.parameters[MEAN]
    cdef vd residual = column.values[t] - mean.value
    cdef vd lower = deviance(residual * point.derived[INVERSE_MEAN], column.features[LOG_VALUE][t] - mean.log)
    cdef vd upper = deviance(-residual * point.derived[INVERSE_COMPLEMENT],
                             column.features[LOG_COMPLEMENT][t] - mean.log_complement)
    return point.parameters[PRECISION].value * (mean.value * lower + mean.complement * upper)


cdef class Beta(Law):
    def __init__(self):
        self.add(fraction())
        self.add(shape_up_to(1e16))
        self.n_derived = N_DERIVED
        self.n_features = N_FEATURES
        self.cost = 1

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        cdef const Parameter* mean = &point.parameters[MEAN]
        cdef const Parameter* precision = &point.parameters[PRECISION]
        cdef vd a = mean.value * precision.value
        cdef vd b = mean.complement * precision.value
        cdef vd log_a = mean.log + precision.log
        cdef vd log_b = mean.log_complement + precision.log
        point.derived[INVERSE_MEAN] = splat(1) / mean.value
        point.derived[INVERSE_COMPLEMENT] = splat(1) / mean.complement
        if not for_scores:
            point.derived[LOG_NORMALISER] = (log_gamma_rest(precision.value, precision.log) - log_gamma_rest(a, log_a)
                                             - log_gamma_rest(b, log_b))
            return
        cdef Polygamma of_a = polygamma_rests(a, log_a)
        cdef Polygamma of_b = polygamma_rests(b, log_b)
        cdef Polygamma of_sum = polygamma_rests(precision.value, precision.log)
        point.derived[MEAN_SCORE] = mean.complement * of_a.first - mean.value * of_b.first
        point.derived[PRECISION_SCORE] = of_a.first + of_b.first - of_sum.first
        point.derived[MEAN_INFORMATION] = (mean.complement * mean.complement * (of_a.second + a)
                                           + mean.value * mean.value * (of_b.second + b))
        point.derived[PRECISION_INFORMATION] = of_a.second + of_b.second - of_sum.second

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef vd y
        cdef int t
        for t in range(column.n_steps):
            y = column.values[t]
            column.penalties[t] = if_less(y, splat(1), penalty_unless_positive(y), splat(-INFINITY))
            column.features[LOG_VALUE][t] = vlog(y)
            column.features[LOG_COMPLEMENT][t] = vlog1p(-y)

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = (point.derived[LOG_NORMALISER] - scaled_deviance(point, column, t)
                      - (column.features[LOG_VALUE][t] + column.features[LOG_COMPLEMENT][t]))

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef const Parameter* mean = &point.parameters[MEAN]
        cdef vd weight = point.parameters[PRECISION].value * mean.value * mean.complement
        cdef vd log_odds
        cdef int t
        for t in range(steps.first, steps.end):
            log_odds = ((column.features[LOG_VALUE][t] - mean.log)
                        - (column.features[LOG_COMPLEMENT][t] - mean.log_complement))
            out[MEAN * BLOCK + t] = weight * log_odds + point.derived[MEAN_SCORE]
            out[PRECISION * BLOCK + t] = point.derived[PRECISION_SCORE] - scaled_deviance(point, column, t)

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[MEAN] = point.derived[MEAN_INFORMATION]
        out[PRECISION] = point.derived[PRECISION_INFORMATION]
