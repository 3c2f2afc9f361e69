# One step of the mixture filter. Its formulas are in the header of mixture.pyx.
#
# Arrays behind `void*` hold plain or dual numbers. A function learns which from its argument `zero`.
from libc.math cimport INFINITY, isinf, isnan

from hmmcore.gaps.numbers cimport (
    constant,
    dot,
    log_sum_exp,
    minus,
    number,
    plus,
    plus_multiple,
    reciprocal,
    scaled,
    take_logarithms,
    times,
    value_of,
)


cdef extern from *:
    const double LOG_TWO_PI "1.8378770664093453"
    const double VAGUE "1e4"  # in units of the noise: the variance of a missing value that has fewer than p before it
    const double ROUNDING "0x1p-49"  # of a variance: what subtracting from it may have lost
    const double SHRINKAGE "0x1p-32"  # for a deviation that an explosive state has taken near to overflow

cdef enum Origin:
    # Where a step's predicted law comes from.
    CARRIED  # the filtered law of the step before
    UNIFORM  # a uniform law for the step before
    GIVEN  # the initial law, or the caller's

cdef struct Model:
    Py_ssize_t n_states, order
    double largest_variance
    void* intercepts  # (N,)
    void* coefficients  # (p, N)
    void* variances  # (N,)
    void* log_transition  # (N, N), into the present step

cdef struct Step:
    Py_ssize_t time
    Py_ssize_t slot  # among the gap steps, or -1
    const double* value  # in the series, so that lag l is value[-l * stride]
    Py_ssize_t stride
    Py_ssize_t known_state  # or -1
    Origin origin
    bint has_lags  # p steps have passed since the sequence's first observed value
    bint is_observed
    bint is_counted  # it is observed, and the likelihood does not condition on it
    bint adds_unknown  # it is missing, and later steps will need it
    Py_ssize_t n_parents, n_components  # before and after
    Py_ssize_t n_unknown_before, n_unknown  # the missing values among the lags

cdef struct Frame:
    # All that one step works out. There are C components, B branches and k unknown lags.
    Step step
    int* lags  # (k,): which lags of the next step are unknown, the latest first
    void* log_filtered  # (N,), up to a constant
    void* log_weights  # (C,), up to the same constant
    void* means  # (C, k)
    void* covariances  # (C, k, k)
    # Only the above is needed by the next step.
    void* log_predicted  # (N,)
    void* log_densities  # (N,)
    void* transition_shares  # (N, N): the law of the state before, given this one
    void* log_priors  # (B,)
    void* forecast_means  # (B,)
    void* forecast_variances  # (B,)
    void* cross_covariances  # (B, k before): of the unknown lags with this step's value
    void* branch_means  # (B, k)
    void* branch_covariances  # (B, k, k)
    void* branch_scales  # (B,): 1, or SHRINKAGE
    void* branch_shares  # (B,): each branch's part of its component
    void* component_shares  # (C,): each component's part of its latest state

cdef struct Spare:
    void* numbers  # room for k
    double* doubles  # room for 2 max(N^2, B), and a vector more


cdef inline void predict_states(const Model* model, const Frame* before, Frame* frame, Spare spare,
                                number zero) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = model.n_states
    cdef const number* log_transition = <number*>model.log_transition
    cdef number* terms = <number*>frame.transition_shares
    cdef number log_filtered = zero
    for i in range(n):
        if frame.step.origin == CARRIED:
            log_filtered = (<number*>before.log_filtered)[i]
        for j in range(n):
            terms[i * n + j] = plus(log_filtered, log_transition[i * n + j])
    log_sum_exp(terms, n, n, spare.doubles, <number*>frame.log_predicted, terms)


cdef inline void predict_branches(const Model* model, const Frame* before, Frame* frame, number zero) noexcept nogil:
    cdef Py_ssize_t parent, j
    cdef Py_ssize_t state = 0
    cdef Py_ssize_t n = model.n_states
    cdef number* log_priors = <number*>frame.log_priors
    if frame.step.n_unknown_before == 0:
        for j in range(n):
            log_priors[j] = (<number*>frame.log_predicted)[j]
        return
    for parent in range(frame.step.n_parents):
        for j in range(n):
            log_priors[parent * n + j] = plus((<number*>before.log_weights)[parent],
                                              (<number*>model.log_transition)[state * n + j])
        state = state + 1 if state + 1 < n else 0


cdef inline void forecast_vaguely(const Model* model, Frame* frame, number zero) noexcept nogil:
    """With fewer than p steps before it, a value is only taken to be somewhere near the last that was observed."""
    cdef Py_ssize_t branch, u
    cdef Py_ssize_t k = frame.step.n_unknown_before
    cdef const double* latest = frame.step.value
    while frame.step.adds_unknown and isnan(latest[0]):
        latest -= frame.step.stride
    for branch in range(frame.step.n_parents * model.n_states):
        (<number*>frame.forecast_means)[branch] = constant(zero, latest[0])
        (<number*>frame.forecast_variances)[branch] = scaled((<number*>model.variances)[branch % model.n_states], VAGUE)
        for u in range(k):
            (<number*>frame.cross_covariances)[branch * k + u] = zero


cdef inline void forecast(const Model* model, const Frame* before, Frame* frame, Spare spare,
                          number zero) noexcept nogil:
    """Each branch's normal law for this step's value."""
    cdef Py_ssize_t j, lag, parent, branch, u
    cdef Py_ssize_t n = model.n_states
    cdef Py_ssize_t k = frame.step.n_unknown_before
    cdef number* on_unknown = <number*>spare.numbers
    cdef const number* coefficients
    cdef const number* covariance
    cdef number* cross
    cdef number known_part, spread
    cdef double value
    for j in range(n):
        coefficients = <number*>model.coefficients + j
        known_part = (<number*>model.intercepts)[j]
        for lag in range(1, model.order + 1):
            value = frame.step.value[-lag * frame.step.stride]
            known_part = plus_multiple(known_part, coefficients[(lag - 1) * n], 0 if isnan(value) else value)
        for u in range(k):
            on_unknown[u] = coefficients[(before.lags[u] - 1) * n]
        for parent in range(frame.step.n_parents):
            branch = parent * n + j
            covariance = <number*>before.covariances + parent * k * k
            cross = <number*>frame.cross_covariances + branch * k
            for u in range(k):
                cross[u] = dot(covariance + u * k, on_unknown, k, zero)
            spread = dot(cross, on_unknown, k, zero)
            if value_of(spread) < 0:  # by rounding
                spread = zero
            (<number*>frame.forecast_variances)[branch] = plus((<number*>model.variances)[j], spread)
            (<number*>frame.forecast_means)[branch] = dot(<number*>before.means + parent * k, on_unknown, k, known_part)


cdef inline void weigh(const Model* model, Frame* frame, Spare spare, number zero) noexcept nogil:
    """Bayes's rule on the branches, and then their sums by component and by state."""
    cdef Py_ssize_t branch, j
    cdef Py_ssize_t n = model.n_states
    cdef Py_ssize_t n_branches = frame.step.n_parents * n
    cdef Py_ssize_t n_components = frame.step.n_components
    cdef const number* log_priors = <number*>frame.log_priors
    cdef const number* variances = <number*>frame.forecast_variances
    cdef number* log_joint = <number*>frame.branch_shares
    cdef number* log_filtered = <number*>frame.log_filtered
    cdef number residual, misfit, log_predicted
    if frame.step.is_counted:
        take_logarithms(variances, n_branches, spare.doubles, log_joint)
        for branch in range(n_branches):
            residual = minus(constant(zero, frame.step.value[0]), (<number*>frame.forecast_means)[branch])
            misfit = times(times(residual, reciprocal(variances[branch])), residual)
            misfit = plus(plus(log_joint[branch], constant(zero, LOG_TWO_PI)), misfit)
            log_joint[branch] = plus_multiple(log_priors[branch], misfit, -0.5)
    else:
        for branch in range(n_branches):
            log_joint[branch] = log_priors[branch]
    if frame.step.known_state >= 0:
        for branch in range(n_branches):
            if branch % n != frame.step.known_state:
                log_joint[branch] = constant(zero, -INFINITY)
    log_sum_exp(log_joint, n_branches // n_components, n_components, spare.doubles, <number*>frame.log_weights,
                <number*>frame.branch_shares)
    log_sum_exp(<number*>frame.log_weights, n_components // n, n, spare.doubles, log_filtered,
                <number*>frame.component_shares)
    for j in range(n):
        log_predicted = (<number*>frame.log_predicted)[j]
        if not frame.step.is_counted and not isinf(frame.step.value[0]):
            (<number*>frame.log_densities)[j] = zero
        elif frame.step.is_counted and value_of(log_filtered[j]) > -INFINITY and value_of(log_predicted) > -INFINITY:
            (<number*>frame.log_densities)[j] = minus(log_filtered[j], log_predicted)
        else:
            (<number*>frame.log_densities)[j] = constant(zero, -INFINITY)


cdef inline void normalise(const Model* model, Frame* frame, number zero) noexcept nogil:
    """Give the likeliest state a weight of one."""
    cdef Py_ssize_t i
    cdef number* log_filtered = <number*>frame.log_filtered
    cdef number* log_weights = <number*>frame.log_weights
    cdef number top = log_filtered[0]
    for i in range(1, model.n_states):
        if value_of(log_filtered[i]) > value_of(top):
            top = log_filtered[i]
    if not value_of(top) > -INFINITY:
        return
    for i in range(model.n_states):
        log_filtered[i] = minus(log_filtered[i], top)
    for i in range(frame.step.n_components):
        log_weights[i] = minus(log_weights[i], top)


cdef inline void condition(const Frame* before, Frame* frame, Py_ssize_t parent, Py_ssize_t branch,
                           number zero) noexcept nogil:
    """Kalman's update of the unknown lags, by an observed value."""
    cdef Py_ssize_t u, w
    cdef Py_ssize_t k = frame.step.n_unknown
    cdef Py_ssize_t k_before = frame.step.n_unknown_before
    cdef const number* prior = <number*>before.covariances + parent * k_before * k_before
    cdef const number* cross = <number*>frame.cross_covariances + branch * k_before
    cdef number* mean = <number*>frame.branch_means + branch * k
    cdef number* covariance = <number*>frame.branch_covariances + branch * k * k
    cdef number residual = minus(constant(zero, frame.step.value[0]), (<number*>frame.forecast_means)[branch])
    cdef number gain
    cdef number precision = reciprocal((<number*>frame.forecast_variances)[branch])
    for u in range(k):
        gain = times(cross[u], precision)
        mean[u] = plus((<number*>before.means)[parent * k_before + u], times(gain, residual))
        for w in range(u + 1):
            covariance[u * k + w] = minus(prior[u * k_before + w], times(gain, cross[w]))
        # After a long gap in a series that wanders, rounding could leave a variance negative.
        covariance[u * k + u] = plus_multiple(covariance[u * k + u], prior[u * k_before + u], ROUNDING)
    (<number*>frame.branch_scales)[branch] = constant(zero, 1)


cdef inline void extend(const Model* model, const Frame* before, Frame* frame, Py_ssize_t parent, Py_ssize_t branch,
                        number zero) noexcept nogil:
    """A missing value becomes the first of the unknown lags."""
    cdef Py_ssize_t u, w
    cdef Py_ssize_t k = frame.step.n_unknown
    cdef Py_ssize_t k_before = frame.step.n_unknown_before
    cdef const number* prior = <number*>before.covariances + parent * k_before * k_before
    cdef number* mean = <number*>frame.branch_means + branch * k
    cdef number* covariance = <number*>frame.branch_covariances + branch * k * k
    cdef double scale = 1
    mean[0] = (<number*>frame.forecast_means)[branch]
    covariance[0] = (<number*>frame.forecast_variances)[branch]
    for u in range(1, k):
        mean[u] = (<number*>before.means)[parent * k_before + u - 1]
        covariance[u * k] = (<number*>frame.cross_covariances)[branch * k_before + u - 1]
        for w in range(1, u + 1):
            covariance[u * k + w] = prior[(u - 1) * k_before + w - 1]
    if value_of(covariance[0]) > model.largest_variance:
        scale = SHRINKAGE
        for u in range(k):
            mean[u] = scaled(mean[u], scale)
            for w in range(u + 1):
                covariance[u * k + w] = scaled(covariance[u * k + w], scale * scale)
    (<number*>frame.branch_scales)[branch] = constant(zero, scale)


cdef inline void merge(const Model* model, Frame* frame, number zero) noexcept nogil:
    """Give each component the mean and covariance of its branches together. Theirs are lower triangles."""
    cdef Py_ssize_t component, branch, u, w
    cdef Py_ssize_t k = frame.step.n_unknown
    cdef Py_ssize_t n_components = frame.step.n_components
    cdef Py_ssize_t n_branches = frame.step.n_parents * model.n_states
    cdef const number* shares = <number*>frame.branch_shares
    cdef const number* means = <number*>frame.branch_means
    cdef const number* covariances = <number*>frame.branch_covariances
    cdef number* mean
    cdef number* covariance
    cdef number total, product
    for component in range(n_components):
        mean = <number*>frame.means + component * k
        covariance = <number*>frame.covariances + component * k * k
        for u in range(k):
            total = zero
            branch = component
            while branch < n_branches:
                total = plus(total, times(shares[branch], means[branch * k + u]))
                branch += n_components
            mean[u] = total
            for w in range(u + 1):
                total = zero
                branch = component
                while branch < n_branches:
                    product = times(shares[branch], minus(means[branch * k + u], mean[u]))
                    product = times(product, minus(means[branch * k + w], mean[w]))
                    total = plus(total, plus(times(shares[branch], covariances[(branch * k + u) * k + w]), product))
                    branch += n_components
                covariance[u * k + w] = total
                covariance[w * k + u] = total


cdef inline void take_step(const Model* model, const Frame* before, Frame* frame, Spare spare,
                           number zero) noexcept nogil:
    """Fill a frame whose `step` and `lags` are set; and its `log_predicted`, if that is GIVEN."""
    cdef Py_ssize_t parent, branch
    cdef Py_ssize_t n = model.n_states
    if frame.step.origin != GIVEN:
        predict_states(model, before, frame, spare, zero)
    predict_branches(model, before, frame, zero)
    if frame.step.has_lags:
        forecast(model, before, frame, spare, zero)
    else:
        forecast_vaguely(model, frame, zero)
    weigh(model, frame, spare, zero)
    normalise(model, frame, zero)
    if frame.step.n_unknown == 0:
        return
    for parent in range(frame.step.n_parents):
        for branch in range(parent * n, (parent + 1) * n):
            if frame.step.adds_unknown:
                extend(model, before, frame, parent, branch, zero)
            else:
                condition(before, frame, parent, branch, zero)
    merge(model, frame, zero)
