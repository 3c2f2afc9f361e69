"""An autoregression's step that lacks a value or a lag, judged from a window of the steps before it.

If one state held through the window, its cells are jointly normal. The missing ones then have a normal law given the
rest, found here from their information matrix, and the present step has a normal forecast. The window goes back to the
latest p complete steps in a row. If it has none, the series is taken to have been at rest before its oldest reading:
that step stands in for its own lags.

The state may not have held, and a forecast that trusted it would blame the error on the noise. So the density is a
mixture of two cases, in the second of which the missing cells are far less certain.

The lanes hold states, since each step has a pattern of its own.
"""

from libc.math cimport INFINITY, log, sqrt

from hmmcore.base.simd cimport LOWEST, clamp, if_equal, splat, vexp, vfma, vlog, vmax, vmin, vsqrt
from hmmcore.base.triangles cimport LOG_TWO_PI, STEEPEST, factorise, invert, symmetric, triangle


# Where regimes lie far apart, one case alone doubles the fitted variances with a fifth of the steps missing. More
# doubt than this biases chains that seldom switch. bench/autoregression_gaps.py measures both.
cdef double DOUBT = 0.02  # the prior probability of the second case
cdef double WIDENING = 100  # of the missing cells' covariance in that case
cdef double LEAST_INFORMATION = 1e-12  # of the noise's: with a unit root, a series that is never seen has no level
cdef double DAMPING = 0.05  # of an earlier step's weight: without it, a state with few steps could move without bound

CASES = ((1 - DOUBT, 1.0), (DOUBT, WIDENING))
"""The prior probability of each, and its widening."""


cdef inline Py_ssize_t spare_size(Py_ssize_t size, Py_ssize_t order, Py_ssize_t depth) noexcept nogil:
    """Enough for infer_lags(), weigh_step() or add_statistics()."""
    cdef Py_ssize_t n_entries = 1 + (order + 1) * size
    return n_entries * (size + 1) + 3 * size * size + 3 * size + 2 * depth * size


cdef Py_ssize_t window_size(Py_ssize_t size, Py_ssize_t order, Py_ssize_t depth) noexcept nogil:
    """In vectors, for rows of `depth` lags."""
    return (5 * (depth + 1) * size + triangle(depth * size) + depth * size * size + N_CASES * (triangle(size) + size)
            + spare_size(size, order, depth))


cdef Window new_window(vd* memory, Py_ssize_t size, Py_ssize_t order, Py_ssize_t depth) noexcept nogil:
    cdef Window window
    cdef Py_ssize_t index
    cdef Py_ssize_t n_cells = (depth + 1) * size
    window.size = size
    window.order = order
    window.depth = depth
    window.readings = <double*>memory
    window.unknowns = <Py_ssize_t*>(memory + n_cells)
    window.seen = <Py_ssize_t*>(memory + 2 * n_cells)
    window.members = <Py_ssize_t*>(memory + 3 * n_cells)
    window.values = memory + 4 * n_cells
    window.covariance = memory + 5 * n_cells
    window.links = window.covariance + triangle(depth * size)
    memory = window.links + depth * size * size
    for index in range(N_CASES):
        window.cases[index].widening = WIDENING if index else 1
        window.cases[index].root = memory
        window.cases[index].pull = memory + triangle(size)
        memory += triangle(size) + size
    window.spare = memory
    return window


cdef bint read_window(Window* window, const double* row, Py_ssize_t stride) noexcept nogil:
    """Find what a row lacks. False if it has nothing from p or more steps ago, as at the start of a sequence."""
    cdef Py_ssize_t lag, cell, count
    cdef Py_ssize_t size = window.size
    cdef Py_ssize_t n_complete = 0  # steps in a row
    window.n_seen = window.n_unknown = window.n_blank = window.oldest = 0
    for cell in range(size):
        window.readings[cell] = row[cell * stride]
        window.seen[window.n_seen] = cell
        window.n_seen += window.readings[cell] == window.readings[cell]
    for lag in range(1, window.depth + 1):
        count = 0
        for cell in range(lag * size, (lag + 1) * size):
            window.readings[cell] = row[cell * stride]
            count += window.readings[cell] == window.readings[cell]
        if count > 0:
            window.oldest = lag
        elif window.oldest == 0:
            window.n_blank = lag
        n_complete = n_complete + 1 if count == size else 0
        if n_complete == window.order:
            break
    window.n_terms = window.oldest - window.order if n_complete == window.order else window.oldest
    for cell in range(size, (window.oldest + 1) * size):
        window.unknowns[cell] = -1 if window.readings[cell] == window.readings[cell] else window.n_unknown
        window.n_unknown += window.unknowns[cell] >= 0
    return window.oldest >= window.order


cdef inline Py_ssize_t lagged_cell(const Window* window, Py_ssize_t lag, Py_ssize_t j) noexcept nogil:
    """The cell that is entry j of x, for the step `lag` steps ago."""
    cdef Py_ssize_t cell = (lag + 1) * window.size + j
    while cell >= (window.oldest + 1) * window.size:
        cell -= window.size
    return cell


cdef inline vd coefficient(const Window* window, const Dynamics* dynamics, Py_ssize_t j,
                           Py_ssize_t column) noexcept nogil:
    """Of entry j of x, in the equation of one column."""
    return dynamics.coefficients[((1 + j) * window.size + column) * dynamics.pitch]


cdef inline vd residual(const Window* window, const Dynamics* dynamics, Py_ssize_t lag,
                        Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t j
    cdef vd rest = window.values[lag * window.size + column] - dynamics.coefficients[column * dynamics.pitch]
    for j in range(window.order * window.size):
        rest = vfma(-coefficient(window, dynamics, j, column), window.values[lagged_cell(window, lag, j)], rest)
    return rest


cdef inline vd dot(Py_ssize_t count, const vd* left, const vd* right) noexcept nogil:
    cdef Py_ssize_t i
    cdef vd total = splat(0)
    for i in range(count):
        total = vfma(left[i], right[i], total)
    return total


cdef inline void multiply(Py_ssize_t count, const vd* lower, vd* vector) noexcept nogil:
    """By a lower triangle, in place."""
    cdef Py_ssize_t i
    for i in reversed(range(count)):
        vector[i] = dot(i + 1, lower + triangle(i), vector)


cdef inline vd gram(Py_ssize_t count, const vd* lower, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Entry (i, j) of L^T L, for j <= i."""
    cdef Py_ssize_t m
    cdef vd total = splat(0)
    for m in range(i, count):
        total = vfma(lower[triangle(m) + i], lower[triangle(m) + j], total)
    return total


cdef void guess_values(Window* window, const Dynamics* dynamics) noexcept nogil:
    """Any guess leads to the same means. A reading of the same series keeps a large offset out of the sums."""
    cdef Py_ssize_t column, lag, cell
    cdef vd guess
    for column in range(window.size):
        guess = dynamics.coefficients[column * dynamics.pitch]
        for lag in reversed(range(1, window.oldest + 1)):
            cell = lag * window.size + column
            if window.unknowns[cell] < 0:
                guess = window.values[cell] = splat(window.readings[cell])
        for lag in range(1, window.oldest + 1):
            if window.unknowns[lag * window.size + column] >= 0:
                window.values[lag * window.size + column] = guess
        window.values[column] = splat(window.readings[column])


cdef void add_information(Window* window, const Dynamics* dynamics, Py_ssize_t lag, vd* pulls) noexcept nogil:
    """From one step: the information about the missing cells, and the slope of half its squared whitened residual."""
    cdef Py_ssize_t i, j, column, unknown
    cdef Py_ssize_t size = window.size
    cdef Py_ssize_t count = 0
    cdef vd* residuals = window.spare
    cdef vd* slopes = residuals + size  # of the whitened residuals, in each missing cell that the step involves
    for j in range(-size, window.order * size):  # the step's own cells come just before its lags
        unknown = window.unknowns[lagged_cell(window, lag, j)]
        if unknown >= 0:
            for column in range(size):
                slopes[count * size + column] = (splat(column == j + size) if j < 0
                                                 else -coefficient(window, dynamics, j, column))
            multiply(size, dynamics.whitener, slopes + count * size)
            window.members[count] = unknown
            count += 1
    if count == 0:
        return
    for column in range(size):
        residuals[column] = residual(window, dynamics, lag, column)
    multiply(size, dynamics.whitener, residuals)
    for i in range(count):
        pulls[window.members[i]] += dot(size, slopes + i * size, residuals)
        for j in range(count):  # a cell of the oldest step may be a member several times
            if window.members[j] <= window.members[i]:
                window.covariance[triangle(window.members[i]) + window.members[j]] += dot(
                    size, slopes + i * size, slopes + j * size)


cdef void infer_lags(Window* window, const Dynamics* dynamics) noexcept nogil:
    """Set `values` and `covariance`: the law of the missing cells given the steps before the present one."""
    cdef Py_ssize_t i, j, lag, cell, column
    cdef Py_ssize_t size = window.size
    cdef Py_ssize_t count = window.n_unknown
    cdef vd* matrix = window.covariance
    cdef vd* pulls = window.spare + size + (window.order + 1) * size * size
    cdef vd* floors = pulls + count
    guess_values(window, dynamics)
    for i in range(triangle(count)):
        matrix[i] = splat(0)
    for lag in range(1, window.n_terms + 1):
        for column in range(size):
            i = window.unknowns[lag * size + column]
            if i >= 0:
                pulls[i] = splat(0)
                floors[i] = LEAST_INFORMATION * gram(size, dynamics.whitener, column, column)
    for lag in range(1, window.n_terms + 1):
        add_information(window, dynamics, lag, pulls)
    factorise(count, matrix, floors, NULL)
    invert(count, matrix)
    for i in range(count):
        for j in range(i + 1):  # in this order, an entry is overwritten only after its last use
            matrix[triangle(i) + j] = gram(count, matrix, i, j)
    for cell in range(size, (window.n_terms + 1) * size):
        i = window.unknowns[cell]
        if i >= 0:
            for j in range(count):
                window.values[cell] -= matrix[symmetric(i, j)] * pulls[j]


cdef void link_to_forecast(Window* window, const Dynamics* dynamics, vd* spread) noexcept nogil:
    """Set `links`; and `spread`, the triangle of the covariance that the missing lags give to the seen columns."""
    cdef Py_ssize_t i, j, a, b, unknown
    cdef Py_ssize_t n_seen = window.n_seen
    cdef Py_ssize_t n_lagged = window.order * window.size
    cdef vd slope
    for i in range(window.n_unknown * n_seen):
        window.links[i] = splat(0)
    for i in range(triangle(n_seen)):
        spread[i] = splat(0)
    for j in range(n_lagged):
        unknown = window.unknowns[window.size + j]
        for a in range(n_seen if unknown >= 0 else 0):
            slope = coefficient(window, dynamics, j, window.seen[a])
            for i in range(window.n_unknown):
                window.links[i * n_seen + a] += window.covariance[symmetric(i, unknown)] * slope
    for j in range(n_lagged):
        unknown = window.unknowns[window.size + j]
        for a in range(n_seen if unknown >= 0 else 0):
            slope = coefficient(window, dynamics, j, window.seen[a])
            for b in range(a + 1):
                spread[triangle(a) + b] += slope * window.links[unknown * n_seen + b]


cdef vd weigh_case(const Window* window, const Dynamics* dynamics, const vd* spread, const vd* innovation,
                   Case* case) noexcept nogil:
    """The log-density of the seen columns in one case."""
    cdef Py_ssize_t a, b
    cdef Py_ssize_t n_seen = window.n_seen
    cdef vd total
    for a in range(n_seen):
        case.pull[a] = innovation[a]
        for b in range(a + 1):
            case.root[triangle(a) + b] = (case.widening * spread[triangle(a) + b]
                                          + dynamics.covariance[(triangle(window.seen[a]) + window.seen[b])
                                                                * dynamics.pitch])
    cdef vd log_determinant = factorise(n_seen, case.root, NULL, NULL)
    invert(n_seen, case.root)
    multiply(n_seen, case.root, case.pull)
    case.distance = dot(n_seen, case.pull, case.pull)
    for a in range(n_seen):
        total = splat(0)
        for b in range(a, n_seen):
            total = vfma(case.root[triangle(b) + a], case.pull[b], total)
        case.pull[a] = clamp(total, splat(STEEPEST))
    return vmax(-0.5 * (case.distance + log_determinant + n_seen * LOG_TWO_PI), splat(-INFINITY))  # NaN becomes -inf


cdef vd weigh_step(Window* window, const Dynamics* dynamics) noexcept nogil:
    """After infer_lags(): the log-density of the present step's seen columns. It sets `links` and `cases`."""
    cdef Py_ssize_t a
    cdef vd* innovation = window.spare
    cdef vd* spread = innovation + window.size
    for a in range(window.n_seen):
        innovation[a] = residual(window, dynamics, 0, window.seen[a])
    link_to_forecast(window, dynamics, spread)
    cdef vd held = weigh_case(window, dynamics, spread, innovation, &window.cases[0])
    window.n_cases = N_CASES if dynamics.may_switch and window.n_unknown > 0 else 1
    if window.n_cases == 1:
        window.cases[0].share = splat(1)
        return held
    held = held + log(1 - DOUBT)
    cdef vd switched = weigh_case(window, dynamics, spread, innovation, &window.cases[1]) + log(DOUBT)
    cdef vd top = vmax(vmax(held, switched), splat(LOWEST))
    held = vexp(vmax(held, splat(LOWEST)) - top)
    switched = vexp(vmax(switched, splat(LOWEST)) - top)
    window.cases[0].share = held / (held + switched)
    window.cases[1].share = switched / (held + switched)
    return if_equal(top, splat(LOWEST), splat(-INFINITY), top + vlog(held + switched))


cdef void clip_innovation(Window* window, double clip) noexcept nogil:
    """After weigh_step(): shorten one that is more than `clip` deviations longer than is usual."""
    cdef Py_ssize_t index, a
    cdef vd factor
    for index in range(window.n_cases):
        factor = vmin(splat(clip + sqrt(window.n_seen) - 1) / vsqrt(window.cases[index].distance), splat(1))
        for a in range(window.n_seen):
            window.cases[index].pull[a] = window.cases[index].pull[a] * factor


# The statistics. By Fisher's identity, the gradient of the present step's log-density is that of the sum of
# E[u u^T] over the window given all of it, less the same given only the earlier steps. A Kalman update gives that
# difference. The present step, and the blank ones just before it, also add what was expected of them beforehand:
# that has no gradient, and makes the M-step count them as EM would. Earlier steps have been counted already, so they
# add only the products with their residuals, which carry the gradient, and a little of what was expected.

cdef struct Update:
    # With G the covariance of u and the innovation, E[u] moves by d = G pull. E[u u^T] then moves by
    # E[u] d^T + d E[u]^T + G bend G^T.
    vd* pull
    vd* bend  # square; in one case, pull pull^T - S^-1


cdef void add_case(const Window* window, const Case* case, vd pull_weight, vd bend_weight,
                   Update update) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef Py_ssize_t n_seen = window.n_seen
    for a in range(n_seen):
        update.pull[a] += pull_weight * case.pull[a]
        for b in range(a + 1):
            update.bend[a * n_seen + b] += bend_weight * (case.pull[a] * case.pull[b] - gram(n_seen, case.root, a, b))
            update.bend[b * n_seen + a] = update.bend[a * n_seen + b]


cdef void clear(const Window* window, Update update) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(window.n_seen):
        update.pull[a] = splat(0)
    for a in range(window.n_seen * window.n_seen):
        update.bend[a] = splat(0)


cdef void expect_entries(const Window* window, const Dynamics* dynamics, Py_ssize_t lag, vd* means) noexcept nogil:
    """E[u] for one step, given those before the present one."""
    cdef Py_ssize_t j, column
    cdef Py_ssize_t n_lagged = window.order * window.size
    means[0] = splat(1)
    for j in range(n_lagged):
        means[1 + j] = clamp(window.values[lagged_cell(window, lag, j)] - dynamics.lag_means[j * dynamics.pitch],
                             splat(STEEPEST))
    for column in range(window.size):
        means[1 + n_lagged + column] = (splat(0) if lag <= window.n_blank
                                        else clamp(residual(window, dynamics, lag, column), splat(STEEPEST)))


cdef Py_ssize_t link_entries(Window* window, const Dynamics* dynamics, Py_ssize_t lag, double widening,
                             vd* gains) noexcept nogil:
    """The rows of G for the entries of a step's u that are uncertain. It lists them in `members`, and counts them."""
    cdef Py_ssize_t j, a, column, unknown
    cdef Py_ssize_t size = window.size
    cdef Py_ssize_t n_seen = window.n_seen
    cdef Py_ssize_t n_lagged = window.order * size
    cdef Py_ssize_t n_missing = 0
    cdef vd total
    for j in range(n_lagged):
        unknown = window.unknowns[lagged_cell(window, lag, j)]
        if unknown >= 0:
            for a in range(n_seen):
                gains[n_missing * n_seen + a] = widening * window.links[unknown * n_seen + a]
            window.members[n_missing] = 1 + j
            n_missing += 1
    for column in range(size):
        window.members[n_missing + column] = 1 + n_lagged + column
        for a in range(n_seen):
            if lag == 0:
                total = dynamics.covariance[symmetric(column, window.seen[a]) * dynamics.pitch]
            else:
                unknown = window.unknowns[lag * size + column]
                total = window.links[unknown * n_seen + a] if unknown >= 0 else splat(0)
                for j in range(n_missing):
                    total = vfma(-coefficient(window, dynamics, window.members[j] - 1, column), gains[j * n_seen + a],
                                 total)
            gains[(n_missing + column) * n_seen + a] = total
    return n_missing + size


cdef void add_update(Window* window, const Dynamics* dynamics, Py_ssize_t lag, double widening, Update update,
                     const vd* means, vd weight, vd* totals) noexcept nogil:
    """What the present step changes in E[u u^T] of the step `lag` steps ago."""
    cdef Py_ssize_t i, j, a, entry
    cdef Py_ssize_t n_seen = window.n_seen
    cdef Py_ssize_t n_entries = 1 + (window.order + 1) * window.size
    cdef vd* bent = window.spare
    cdef vd* gains = bent + window.size
    cdef Py_ssize_t count = link_entries(window, dynamics, lag, widening, gains)
    cdef Py_ssize_t first_row = 0 if lag <= window.n_blank else n_entries - window.size
    cdef vd shift
    for i in range(count):
        entry = window.members[i]
        shift = weight * clamp(dot(n_seen, gains + i * n_seen, update.pull), splat(STEEPEST))
        for j in range(0 if entry >= first_row else first_row, n_entries):
            totals[symmetric(entry, j) * dynamics.pitch] += shift * means[j]
        if entry < first_row:
            continue
        totals[symmetric(entry, entry) * dynamics.pitch] += shift * means[entry]
        for a in range(n_seen):
            bent[a] = weight * clamp(dot(n_seen, gains + i * n_seen, update.bend + a * n_seen), splat(STEEPEST))
        for j in range(i + 1):
            totals[(triangle(entry) + window.members[j]) * dynamics.pitch] += dot(n_seen, bent, gains + j * n_seen)


cdef void add_expected(const Window* window, const Dynamics* dynamics, Py_ssize_t lag, vd widening, const vd* means,
                       vd weight, vd* totals) noexcept nogil:
    """E[u u^T] for a step of which nothing has been seen yet."""
    cdef Py_ssize_t i, j, first, second
    cdef Py_ssize_t n_regressors = 1 + window.order * window.size
    cdef vd weighted
    for i in range(n_regressors):
        weighted = weight * means[i]
        for j in range(i + 1):
            totals[(triangle(i) + j) * dynamics.pitch] += weighted * means[j]
    weighted = weight * widening
    for i in range(1, n_regressors):
        first = window.unknowns[lagged_cell(window, lag, i - 1)]
        for j in range(1, i + 1 if first >= 0 else 0):
            second = window.unknowns[lagged_cell(window, lag, j - 1)]
            if second >= 0:
                totals[(triangle(i) + j) * dynamics.pitch] += weighted * window.covariance[symmetric(first, second)]
    for i in range(window.size):
        for j in range(i + 1):
            totals[(triangle(n_regressors + i) + n_regressors + j) * dynamics.pitch] += (
                weight * dynamics.covariance[(triangle(i) + j) * dynamics.pitch])


cdef void add_statistics(Window* window, const Dynamics* dynamics, vd weight, vd* totals) noexcept nogil:
    """After weigh_step(). `totals` are `pitch` apart."""
    cdef Py_ssize_t index, lag
    cdef Py_ssize_t size = window.size
    cdef Py_ssize_t n_entries = 1 + (window.order + 1) * size
    cdef vd* means = window.spare + size + n_entries * size  # beyond what add_update() uses
    cdef Update update = Update(means + n_entries, means + n_entries + size)
    cdef const Case* case
    cdef vd mean_widening = splat(0)
    expect_entries(window, dynamics, 0, means)
    for index in range(window.n_cases):
        case = &window.cases[index]
        clear(window, update)
        add_case(window, case, splat(1), splat(1), update)
        add_update(window, dynamics, 0, case.widening, update, means, weight * case.share, totals)
        mean_widening += case.share * case.widening
    add_expected(window, dynamics, 0, mean_widening, means, weight, totals)
    if window.n_terms == 0:
        return

    # Earlier steps act only through the missing cells' mean and covariance, and a case widens only the second.
    clear(window, update)
    for index in range(window.n_cases):
        case = &window.cases[index]
        add_case(window, case, case.share, case.share * case.widening, update)
    for lag in range(1, window.n_terms + 1):
        expect_entries(window, dynamics, lag, means)
        add_update(window, dynamics, lag, 1, update, means, weight, totals)
        add_expected(window, dynamics, lag, splat(1), means, weight if lag <= window.n_blank else weight * DAMPING,
                     totals)
