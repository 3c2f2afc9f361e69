"""The Weibull law. With shape k and u = k log(y / scale): log b = log k - log y + u - exp(u)."""

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport splat, vd, vexp, vfma, vlog, vmin
from hmmcore.laws.base cimport Column, Law, Point, Steps, penalty_unless_positive, positive, shape_up_to

cdef double SHAPE_INFORMATION = 1.8236806608528793  # (1 - Euler's constant)^2 + pi^2 / 6


cdef enum:
    SCALE
    SHAPE

cdef enum:
    LOG_VALUE
    N_FEATURES


cdef inline vd log_hazard(const Point* point, const Column* column, int t) noexcept nogil:
    """u, the logarithm of the cumulative hazard, short of where that overflows."""
    cdef vd u = point.parameters[SHAPE].value * (column.features[LOG_VALUE][t] - point.parameters[SCALE].log)
    return vmin(u, splat(700))


cdef class Weibull(Law):
    def __init__(self):
        self.add(positive(1))
        self.add(shape_up_to(1e10))
        self.n_features = N_FEATURES
        self.cost = 1

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = penalty_unless_positive(column.values[t])
            column.features[LOG_VALUE][t] = vlog(column.values[t])

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd u
        cdef int t
        for t in range(steps.first, steps.end):
            u = log_hazard(point, column, t)
            out[t] = (point.parameters[SHAPE].log - column.features[LOG_VALUE][t]) + (u - vexp(u))

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd u, excess
        cdef int t
        for t in range(steps.first, steps.end):
            u = log_hazard(point, column, t)
            excess = vexp(u) - 1.0
            out[SCALE * BLOCK + t] = point.parameters[SHAPE].value * excess
            out[SHAPE * BLOCK + t] = vfma(-u, excess, splat(1))

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[SCALE] = point.parameters[SHAPE].value * point.parameters[SHAPE].value
        out[SHAPE] = splat(SHAPE_INFORMATION)

    cdef double power(self, int parameter, const double* values) noexcept nogil:
        """The scale to the power of the shape is the mean of y to that power."""
        return values[SHAPE] if parameter == SCALE else -1
