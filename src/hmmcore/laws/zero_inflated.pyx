"""Another law, in place of which a zero is observed with some probability. That is the last parameter."""

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_equal, if_less, splat, vabs, vd, vexp, vlog, vmax
from hmmcore.laws.base cimport MAX_PARAMETERS, Column, Law, Parameter, Point, Steps, probability

cdef double HANDFUL = 4  # observations
cdef double MOSTLY = 0.9


cdef inline vd log_of_sum(vd first, vd second) noexcept nogil:
    """log(exp(first) + exp(second))."""
    return vmax(first, second) + vlog(vexp(-vabs(first - second)) + 1.0)


cdef class ZeroInflated(Law):
    """ZeroInflated(inner). A law of counts has zeros of its own too, and a continuous one has none."""

    cdef Law inner
    cdef int last

    def __init__(self, Law inner not None):
        cdef int parameter
        if inner.n_parameters >= MAX_PARAMETERS:
            raise ValueError("the law has no room for another parameter")
        for parameter in range(inner.n_parameters):
            self.add(inner.roles[parameter])
        self.add(probability())
        self.inner = inner
        self.last = inner.n_parameters
        self.n_derived = inner.n_derived
        self.n_features = inner.n_features
        self.is_discrete = inner.is_discrete
        self.cost = inner.cost + 0.25

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        self.inner.derive(point, changed, for_scores)

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        self.inner.find_features(column)
        for t in range(column.n_steps):
            column.penalties[t] = if_equal(column.values[t], splat(0), splat(0), column.penalties[t])

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter zero = point.parameters[self.last]
        cdef vd at_zero = self.log_chance_of_zero(point)
        cdef int t
        self.inner.log_densities(point, column, steps, out)
        for t in range(steps.first, steps.end):
            out[t] = if_equal(column.values[t], splat(0), at_zero, out[t] + zero.log_complement)

    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil:
        cdef const Parameter* zero = &point.parameters[self.last]
        if not self.is_discrete:
            return zero.log
        return log_of_sum(zero.log, self.inner.log_chance_of_zero(point) + zero.log_complement)

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter zero = point.parameters[self.last]
        cdef vd* own = out + self.last * BLOCK
        cdef vd log_odds, lesser
        cdef vd inflated = splat(1)  # these two are the posterior at a zero
        cdef vd ordinary = splat(0)
        cdef int t, parameter
        if self.is_discrete:
            log_odds = zero.log - (self.inner.log_chance_of_zero(point) + zero.log_complement)
            lesser = vexp(-vabs(log_odds))
            inflated = if_less(log_odds, splat(0), lesser, splat(1)) / (lesser + 1.0)
            ordinary = if_less(log_odds, splat(0), splat(1), lesser) / (lesser + 1.0)
        self.inner.scores(point, column, steps, out)
        for t in range(steps.first, steps.end):
            own[t] = if_equal(column.values[t], splat(0), inflated * zero.complement - ordinary * zero.value,
                              -zero.value)
        for parameter in range(self.last):
            for t in range(steps.first, steps.end):
                out[parameter * BLOCK + t] = if_equal(
                    column.values[t], splat(0), ordinary * out[parameter * BLOCK + t] if self.is_discrete else splat(0),
                    out[parameter * BLOCK + t])

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        """As if it were known which zeros are the inner law's."""
        cdef const Parameter* zero = &point.parameters[self.last]
        cdef int parameter
        self.inner.information(point, out)
        for parameter in range(self.last):
            out[parameter] = out[parameter] * zero.complement
        out[self.last] = zero.value * zero.complement

    cdef double power(self, int parameter, const double* values) noexcept nogil:
        return self.inner.power(parameter, values) if parameter < self.last else 1

    cdef bint may_narrow(self, const double* values, double count) noexcept nogil:
        """A state of zeros can take a value from a neighbour for nothing, and would then collapse onto it."""
        return self.is_discrete or values[self.last] < MOSTLY or count * (1 - values[self.last]) >= HANDFUL
