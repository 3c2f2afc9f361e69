"""Laws of events and of counts.

With g(r) = r - log(1 + r), R(x) = log Gamma(x) - (x log x - x) and F(y) = log y! - (y log y - y), no large terms are
left to cancel. For a mean m, a size s, a = (y - m) / (s + m) and n = s + y:

    Poisson:              log b = -F(y) - y g(m / y - 1)
    negative binomial:    log b = R(n) - R(s) - F(y) - s g(a) - y g(-a s / y)
"""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_equal, splat, vd, vexp, vfma, vlog, vmax
from hmmcore.base.special cimport Polygamma, deviance, log_gamma_rest, polygamma_rests
from hmmcore.laws.base cimport (
    Column,
    Law,
    Parameter,
    Point,
    Steps,
    has_changed,
    penalty_unless_count,
    positive,
    probability,
    rate,
)


cdef enum:
    MEAN
    SIZE

cdef enum:
    INVERSE_SUM  # of the size and the mean
    LOG_SUM
    SIZE_REST  # R(s)
    SIZE_SCORE  # the part that does not depend on y
    SIZE_INFORMATION  # in a gamma law of that shape
    N_DERIVED

cdef enum:
    INVERSE_VALUE  # these two take a zero for a one
    LOG_VALUE
    FACTORIAL_REST  # F(y)
    N_FEATURES


cdef class Bernoulli(Law):
    def __init__(self):
        self.add(probability())
        self.is_discrete = True

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef vd y
        cdef int t
        for t in range(column.n_steps):
            y = column.values[t]
            column.penalties[t] = if_equal(y, splat(0), splat(0), if_equal(y, splat(1), splat(0), splat(-INFINITY)))

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter chance = point.parameters[MEAN]
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = if_equal(column.values[t], splat(0), chance.log_complement, chance.log)

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter chance = point.parameters[MEAN]
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = if_equal(column.values[t], splat(0), -chance.value, chance.complement)

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[MEAN] = point.parameters[MEAN].value * point.parameters[MEAN].complement


cdef void find_count_features(Column* column) noexcept nogil:
    cdef vd y, log_y
    cdef int t
    for t in range(column.n_steps):
        column.penalties[t] = penalty_unless_count(column.values[t])
        y = vmax(column.values[t], splat(1))
        log_y = vlog(y)
        column.features[INVERSE_VALUE][t] = splat(1) / y
        column.features[LOG_VALUE][t] = log_y
        column.features[FACTORIAL_REST][t] = if_equal(
            column.values[t], splat(0), splat(0), log_gamma_rest(y, log_y) + log_y)


cdef inline vd count_deviance(const Column* column, int t, vd shortfall, vd log_ratio) noexcept nogil:
    """y g(shortfall / y), or its limit at y = 0. `log_ratio` is log(y + shortfall)."""
    cdef vd y = column.values[t]
    cdef vd relative = shortfall * column.features[INVERSE_VALUE][t]
    return if_equal(y, splat(0), shortfall, y * deviance(relative, log_ratio - column.features[LOG_VALUE][t]))


cdef class Poisson(Law):
    def __init__(self):
        self.add(rate())
        self.n_features = N_FEATURES
        self.is_discrete = True
        self.cost = 1

    cdef void find_features(self, Column* column) noexcept nogil:
        find_count_features(column)

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter mean = point.parameters[MEAN]
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = -(column.features[FACTORIAL_REST][t]
                       + count_deviance(column, t, mean.value - column.values[t], mean.log))

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = column.values[t] - point.parameters[MEAN].value

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        out[MEAN] = point.parameters[MEAN].value


cdef class NegativeBinomial(Law):
    def __init__(self):
        self.add(rate())
        self.add(positive(-1))
        self.n_derived = N_DERIVED
        self.n_features = N_FEATURES
        self.is_discrete = True
        self.cost = 4

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        cdef const Parameter* size = &point.parameters[SIZE]
        cdef Polygamma rests
        point.derived[INVERSE_SUM] = splat(1) / (size.value + point.parameters[MEAN].value)
        point.derived[LOG_SUM] = vlog(size.value + point.parameters[MEAN].value)
        if has_changed(changed, SIZE):
            point.derived[SIZE_REST] = log_gamma_rest(size.value, size.log)
        if has_changed(changed, SIZE) and for_scores:
            rests = polygamma_rests(size.value, size.log)
            point.derived[SIZE_SCORE] = rests.first
            point.derived[SIZE_INFORMATION] = rests.second

    cdef void find_features(self, Column* column) noexcept nogil:
        find_count_features(column)

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef Parameter mean = point.parameters[MEAN]
        cdef vd size = point.parameters[SIZE].value
        cdef vd total, log_total, log_ratio, a
        cdef int t
        for t in range(steps.first, steps.end):
            total = size + column.values[t]
            log_total = vlog(total)
            log_ratio = log_total - point.derived[LOG_SUM]
            a = (column.values[t] - mean.value) * point.derived[INVERSE_SUM]
            out[t] = (log_gamma_rest(total, log_total) - point.derived[SIZE_REST] - column.features[FACTORIAL_REST][t]
                      - vfma(size, deviance(a, log_ratio), count_deviance(column, t, -a * size, mean.log + log_ratio)))

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd size = point.parameters[SIZE].value
        cdef vd total, log_total, a
        cdef int t
        for t in range(steps.first, steps.end):
            total = size + column.values[t]
            log_total = vlog(total)
            a = (column.values[t] - point.parameters[MEAN].value) * point.derived[INVERSE_SUM]
            out[MEAN * BLOCK + t] = size * a
            out[SIZE * BLOCK + t] = point.derived[SIZE_SCORE] - size * (
                polygamma_rests(total, log_total).first / total + deviance(a, log_total - point.derived[LOG_SUM]))

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        """The size's has no closed form. This is right for a large size or mean, and at most twice too much."""
        cdef const Parameter* size = &point.parameters[SIZE]
        cdef vd share = point.parameters[MEAN].value * point.derived[INVERSE_SUM]
        cdef vd chance_of_some = 1.0 - vexp(size.value * (size.log - point.derived[LOG_SUM]))
        out[MEAN] = size.value * share
        out[SIZE] = share * share * point.derived[SIZE_INFORMATION] * (size.value + chance_of_some) / (size.value + 1.0)
