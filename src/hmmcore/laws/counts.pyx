"""Laws of events and of counts.

With g(r) = r - log(1 + r), R(x) = log Gamma(x) - (x log x - x) and F(y) = log y! - (y log y - y), no large terms are
left to cancel. For a mean m, a size s, a = (y - m) / (s + m) and n = s + y:

    Poisson:              log b = -F(y) - y g(m / y - 1)
    negative binomial:    log b = R(n) - R(s) - F(y) - s g(a) - y g(-a s / y)
"""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_equal, lanes_less, max_lanes, splat, vd, vexp, vfma, vlog, vmax
from hmmcore.base.special cimport Polygamma, deviance, log_gamma_rest, polygamma_rests, vlog1p
from hmmcore.laws.base cimport (
    Column,
    Law,
    Parameter,
    Point,
    Steps,
    has_changed,
    penalty_unless_count,
    probability,
    rate,
    shape_up_to,
)
from hmmcore.laws.small_counts cimport SmallCounts, fill_in_order, find_small_counts, look_up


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

    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil:
        return point.parameters[MEAN].log_complement


cdef void compute_count_features(Column* column) noexcept nogil:
    cdef vd y, log_y
    cdef int t
    for t in range(column.n_steps):
        y = vmax(column.values[t], splat(1))
        log_y = vlog(y)
        column.features[INVERSE_VALUE][t] = splat(1) / y
        column.features[LOG_VALUE][t] = log_y
        column.features[FACTORIAL_REST][t] = if_equal(
            column.values[t], splat(0), splat(0), log_gamma_rest(y, log_y) + log_y)


cdef Column IN_ORDER
fill_in_order(&IN_ORDER)
compute_count_features(&IN_ORDER)


cdef void find_count_features(Column* column) noexcept nogil:
    cdef SmallCounts counts
    cdef int t, feature
    for t in range(column.n_steps):
        column.penalties[t] = penalty_unless_count(column.values[t])
    if find_small_counts(column, Steps(0, column.n_steps), BLOCK, &counts):
        for feature in range(N_FEATURES):
            look_up(&counts, IN_ORDER.features[feature], column.features[feature])
    else:
        compute_count_features(column)


cdef inline bint is_worth_a_table(const Point* point, const Column* column, Steps steps,
                                  SmallCounts* counts) noexcept nogil:
    """Whether all lanes have the same negative binomial law, and it is less work to take each count just once."""
    cdef vd mean = point.parameters[MEAN].value
    cdef vd size = point.parameters[SIZE].value
    if steps.end - steps.first < 4 or lanes_less(mean, max_lanes(mean)) or lanes_less(size, max_lanes(size)):
        return False
    return find_small_counts(column, steps, 3 * (steps.end - steps.first) // 4, counts)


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

    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil:
        return -point.parameters[MEAN].value


cdef class NegativeBinomial(Law):
    def __init__(self):
        self.add(rate())
        self.add(shape_up_to(1e12))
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
        cdef SmallCounts counts
        cdef vd table[BLOCK]
        cdef int t
        if is_worth_a_table(point, column, steps, &counts):
            self.log_densities(point, &IN_ORDER, Steps(0, counts.n_vectors), table)
            look_up(&counts, table, out)
            return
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
        cdef SmallCounts counts
        cdef vd table[2 * BLOCK]
        cdef int t
        if is_worth_a_table(point, column, steps, &counts):
            self.scores(point, &IN_ORDER, Steps(0, counts.n_vectors), table)
            for t in range(2):
                look_up(&counts, table + t * BLOCK, out + t * BLOCK)
            return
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
        cdef vd chance_of_some = 1.0 - vexp(self.log_chance_of_zero(point))
        out[MEAN] = size.value * share
        out[SIZE] = share * share * point.derived[SIZE_INFORMATION] * (size.value + chance_of_some) / (size.value + 1.0)

    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil:
        return -point.parameters[SIZE].value * vlog1p(point.parameters[MEAN].value / point.parameters[SIZE].value)
