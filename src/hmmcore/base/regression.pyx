"""A parameter that depends on K inputs x, through a linear predictor eta = intercept + slopes . x.

Whatever eta stands for, its owner gives each step's score s = d log b / d eta, and the information w in eta. Both are
weighted by the posterior. Everything else is here.

Parameters: the intercept and the K slopes. Then, as design, the mean w in one visit; and the inputs' K means m and the
lower triangle of their covariance, weighted by w. A mean w of zero says that no design is known yet.

Statistics, with z = (1, x - m): the number of visits, the sum of s z, and the lower triangle of the sum of w z z^T.
"""

from libc.math cimport fabs, sqrt

from hmmcore.base.layout cimport deposit
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES
from hmmcore.base.triangles cimport add_products, solve, symmetric

# An input that has less than this share of its variance to itself is collinear with others, and its slope stays put.
cdef double LEAST_PIVOT = 1e-11
cdef double LEAST_INFORMATION = 1e-290


cdef struct Member:
    # One state of one regression. The entries of each array lie `width` apart.
    Py_ssize_t n_inputs, width
    const double* coefficients
    const double* design
    const double* gradient
    const double* products
    double count, prior_count
    double* new_coefficients
    double* new_design

cdef struct System:
    # The normal equations of a pool's slopes.
    double* matrix  # a lower triangle
    double* changes  # the right-hand side, and then the solution
    double* least_pivots
    double* anchor  # the point of the inputs at which a shared or fixed intercept's change is measured
    bint is_anchored


cdef void add_statistics(Layout layout, Regression regression, const double* parameters, Py_ssize_t k, int n_steps,
                         const vd* inputs, const vd* scores, const vd* information, vd count,
                         double* statistics) noexcept nogil:
    """For vector k of a row of states, with inputs laid out as for predict(). `count` is the sum of the weights."""
    cdef Py_ssize_t width = regression.width
    cdef Py_ssize_t size = 1 + regression.n_inputs
    cdef const double* means = parameters + (regression.row + size) * width
    cdef double* totals = statistics + regression.statistic * width
    cdef Scratch scratch
    cdef vd* centred = claim(&scratch, size * PITCH)
    cdef vd mean
    cdef vd total = splat(0)
    cdef Py_ssize_t j, t
    deposit(layout, totals, k, count)
    for t in range(n_steps):
        centred[t] = splat(1)
        total += scores[t]
    deposit(layout, totals + width, k, total)
    for j in range(1, size):
        mean = per_state(layout, means + j * width, k)
        total = splat(0)
        for t in range(n_steps):
            centred[j * PITCH + t] = inputs[(j - 1) * PITCH + t] - mean
            total = vfma(scores[t], centred[j * PITCH + t], total)
        deposit(layout, totals + (1 + j) * width, k, total)
    add_products(layout, k, n_steps, size, centred, information, totals + (1 + size) * width, width)
    release(&scratch)


cdef void differentiate(Regression regression, const double* parameters, const double* statistics,
                        double* out) noexcept nogil:
    """d log L / d coefficients, into their rows of a table."""
    cdef Py_ssize_t width = regression.width
    cdef const double* means = parameters + (regression.row + 1 + regression.n_inputs) * width
    cdef const double* gradient = statistics + (regression.statistic + 1) * width
    cdef Py_ssize_t j, state
    out += regression.row * width
    for state in range(width):
        out[state] = gradient[state]
        for j in range(1, 1 + regression.n_inputs):
            out[j * width + state] = gradient[j * width + state] + means[j * width + state] * gradient[state]


cdef inline double moment(Regression regression, const double* parameters, Py_ssize_t first, Py_ssize_t second,
                          Py_ssize_t state) noexcept nogil:
    """The mean product of two of (1, x). An input that has only been zero counts as having variance one."""
    cdef Py_ssize_t width = regression.width
    cdef Py_ssize_t size = 1 + regression.n_inputs
    cdef const double* design = parameters + (regression.row + size) * width + state
    cdef double product = (design[first * width] if first else 1) * (design[second * width] if second else 1)
    if first and second:
        product += design[(size + symmetric(first - 1, second - 1)) * width]
    return 1 if first == second and not product > 0 else product


cdef double predictor_unit(Regression regression, const double* parameters, Py_ssize_t state) noexcept nogil:
    cdef double information = parameters[(regression.row + 1 + regression.n_inputs) * regression.width + state]
    return 1 / sqrt(information) if information > 0 else 1


cdef void measure(Regression regression, const double* parameters, double* out) noexcept nogil:
    """The coefficients' natural units, into their rows of a table."""
    cdef Py_ssize_t j, state
    for state in range(regression.width):
        for j in range(1 + regression.n_inputs):
            out[(regression.row + j) * regression.width + state] = (
                predictor_unit(regression, parameters, state) / sqrt(moment(regression, parameters, j, j, state)))


cdef double coupling(Regression regression, const double* parameters, Py_ssize_t first, Py_ssize_t second,
                     Py_ssize_t state) noexcept nogil:
    """Of two coefficients, counted from the intercept."""
    if first == second:
        return 1
    return (moment(regression, parameters, first, second, state)
            / sqrt(moment(regression, parameters, first, first, state))
            / sqrt(moment(regression, parameters, second, second, state)))


cdef inline Member member_of(Regression first, Pool pool, Tables tables, Py_ssize_t index) noexcept nogil:
    cdef Regression regression = later(first, index // pool.n_states)
    cdef Py_ssize_t state = pool.first_state + index % pool.n_states
    cdef Py_ssize_t width = regression.width
    cdef Py_ssize_t size = 1 + regression.n_inputs
    cdef const double* statistics = tables.statistics + regression.statistic * width + state
    cdef Py_ssize_t at = regression.row * width + state
    return Member(n_inputs=regression.n_inputs, width=width, coefficients=tables.parameters + at,
                  design=tables.parameters + at + size * width, gradient=statistics + width,
                  products=statistics + (1 + size) * width, count=statistics[0],
                  prior_count=tables.prior_count[index // pool.n_states * tables.prior_pitch + state],
                  new_coefficients=tables.out + at, new_design=tables.out + at + size * width)


cdef void blend_design(Member member) noexcept nogil:
    """The new design: the statistics' own, with the old one counted `prior_count` times if it is known."""
    cdef Py_ssize_t width = member.width
    cdef Py_ssize_t size = 1 + member.n_inputs
    cdef double held = member.prior_count * member.design[0]
    cdef double total = member.products[0] + held
    cdef double shift, covariance
    cdef Py_ssize_t i, j, at
    for i in range(triangle(size)):
        member.new_design[i * width] = member.design[i * width]
    if not total > LEAST_INFORMATION:
        return
    member.new_design[0] = total / (member.count + (member.prior_count if held > 0 else 0))
    for i in range(1, size):
        shift = member.products[triangle(i) * width] / total
        member.new_design[i * width] += shift
        for j in range(1, i + 1):
            at = (size + triangle(i - 1) + j - 1) * width
            covariance = (member.products[(triangle(i) + j) * width] + held * member.design[at]) / total
            covariance -= shift * (member.products[triangle(j) * width] / total)
            member.new_design[at] = covariance if j < i else max(covariance, 0.0)


cdef inline double information_of(Member member) noexcept nogil:
    """In its level, which is the predictor at the new design's means."""
    return member.new_design[0] * (member.count + member.prior_count)


cdef inline double offset_of(Member member, System system, Py_ssize_t j) noexcept nogil:
    """Of input j's mean, from the point about which the slopes turn."""
    return member.new_design[(1 + j) * member.width] - system.anchor[j] if system.is_anchored else 0


cdef void add_equations(Member member, System system) noexcept nogil:
    cdef Py_ssize_t width = member.width
    cdef const double* covariance = member.new_design + (1 + member.n_inputs) * width
    cdef double information = information_of(member)
    cdef double shift, offset
    cdef Py_ssize_t i, j
    for i in range(member.n_inputs):
        shift = member.new_design[(1 + i) * width] - member.design[(1 + i) * width]
        offset = offset_of(member, system, i)
        system.changes[i] += member.gradient[(1 + i) * width] + member.gradient[0] * (offset - shift)
        for j in range(i + 1):
            system.matrix[triangle(i) + j] += information * (
                covariance[(triangle(i) + j) * width] + offset * offset_of(member, system, j))
        # A variance that was summed far from its mean has lost that many digits. The last term is the mean's rounding.
        system.least_pivots[i] += LEAST_PIVOT * information * (
            covariance[(triangle(i) + i) * width] + offset * offset + shift * shift
            + 1e-18 * member.design[(1 + i) * width] * member.design[(1 + i) * width])


cdef void take_newton_step(Regression regression, Pool pool, Tables tables, double share,
                           double longest) noexcept nogil:
    """Write a pool's new designs, and its coefficients after `share` of a step of Fisher's scoring.

    The step is shortened if the root mean square of its change to the predictor would exceed `longest`.
    """
    cdef Py_ssize_t n_inputs = regression.n_inputs
    cdef Py_ssize_t width = regression.width
    cdef Py_ssize_t n_members = pool.n_states * pool.n_regressions
    cdef Py_ssize_t first = regression.row * width + pool.first_state
    cdef bint has_free_intercept = tables.is_free == NULL or tables.is_free[first]
    cdef Py_ssize_t size = triangle(n_inputs) + 3 * n_inputs
    cdef Scratch scratch
    cdef double* memory = <double*>claim(&scratch, size // LANES + 1)
    cdef System system = System(matrix=memory + 3 * n_inputs, changes=memory, least_pivots=memory + n_inputs,
                                anchor=memory + 2 * n_inputs,
                                is_anchored=pool.shares_intercept or not has_free_intercept)
    cdef Member member
    cdef double information = LEAST_INFORMATION
    cdef double score = 0
    cdef double level, pivot
    cdef Py_ssize_t index, j
    for j in range(size):
        memory[j] = 0
    for index in range(n_members):
        member = member_of(regression, pool, tables, index)
        blend_design(member)
        information += information_of(member)
        score += member.gradient[0]
        if has_free_intercept:
            for j in range(n_inputs):
                system.anchor[j] += (member.new_design[(1 + j) * width] - system.anchor[j]) * (
                    information_of(member) / information)
    for index in range(n_members):
        add_equations(member_of(regression, pool, tables, index), system)
    for j in range(n_inputs):
        if tables.is_free != NULL and not tables.is_free[first + (1 + j) * width]:
            system.least_pivots[j] = 2 * system.matrix[triangle(j) + j]
    cdef double length = sqrt(solve(n_inputs, system.matrix, system.changes, system.least_pivots) / information)
    cdef double slope_share = share * longest / length if length > longest else share

    for index in range(n_members):
        member = member_of(regression, pool, tables, index)
        if system.is_anchored:
            level = score / information if has_free_intercept else 0
        else:
            level = member.gradient[0] / (information_of(member) + LEAST_INFORMATION)
        level *= share * longest / fabs(level) if fabs(level) > longest else share
        for j in range(n_inputs):
            pivot = system.anchor[j] if system.is_anchored else member.new_design[(1 + j) * width]
            level -= slope_share * system.changes[j] * pivot
            member.new_coefficients[(1 + j) * width] = (member.coefficients[(1 + j) * width]
                                                        + slope_share * system.changes[j])
        member.new_coefficients[0] = member.coefficients[0] + level
    release(&scratch)
