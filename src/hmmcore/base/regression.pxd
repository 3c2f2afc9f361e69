from hmmcore.base.layout cimport Layout, per_state
from hmmcore.base.simd cimport if_less, splat, vabs, vd, vfma
from hmmcore.base.triangles cimport PITCH, triangle


cdef enum:
    STEPS_AT_ONCE = 8  # whose predictors stay in registers

cdef struct Regression:
    # Where one linear predictor lies in the tables of its part of the model.
    Py_ssize_t n_inputs
    Py_ssize_t width  # of a padded row
    Py_ssize_t row  # the first of its parameters
    Py_ssize_t statistic  # the first of its statistics

cdef struct Pool:
    # Regressions that have the same slopes: some states of one, and of those that come straight after it.
    Py_ssize_t first_state, n_states, n_regressions
    bint shares_intercept

cdef struct Tables:
    # The arguments of an M-step, as Estimable.maximise has them.
    const double* parameters
    const double* statistics
    const double* prior_count
    Py_ssize_t prior_pitch  # from the row of one regression of a pool to that of the next
    const double* is_free  # or NULL, if all are
    double* out

cdef void add_statistics(Layout layout, Regression regression, const double* parameters, Py_ssize_t k, int n_steps,
                         const vd* inputs, const vd* scores, const vd* information, vd count,
                         double* statistics) noexcept nogil
cdef void differentiate(Regression regression, const double* parameters, const double* statistics,
                        double* out) noexcept nogil
cdef void take_newton_step(Regression regression, Pool pool, Tables tables, double share, double longest) noexcept nogil
cdef void measure(Regression regression, const double* parameters, double* out) noexcept nogil
cdef double predictor_unit(Regression regression, const double* parameters, Py_ssize_t state) noexcept nogil
cdef double coupling(Regression regression, const double* parameters, Py_ssize_t first, Py_ssize_t second,
                     Py_ssize_t state) noexcept nogil


cdef inline Py_ssize_t count_rows(Py_ssize_t n_inputs) noexcept nogil:
    """Of the parameters: the coefficients, and then the design."""
    return 1 + n_inputs + triangle(1 + n_inputs)


cdef inline Py_ssize_t count_statistics(Py_ssize_t n_inputs) noexcept nogil:
    return 1 + count_rows(n_inputs)


cdef inline Regression later(Regression regression, Py_ssize_t count) noexcept nogil:
    """The one that comes this many after it."""
    regression.row += count * count_rows(regression.n_inputs)
    regression.statistic += count * count_statistics(regression.n_inputs)
    return regression


cdef inline vd usable(vd x) noexcept nogil:
    """An input that no step needs may be missing, and then counts as zero."""
    return if_less(vabs(x), splat(1e150), x, splat(0))


cdef inline void predict_some(Layout layout, Regression regression, const double* parameters, Py_ssize_t k, int count,
                              const vd* inputs, vd* out) noexcept nogil:
    cdef const double* row = parameters + regression.row * regression.width
    cdef vd totals[STEPS_AT_ONCE]
    cdef vd coefficient
    cdef Py_ssize_t j, t
    for t in range(count):
        totals[t] = per_state(layout, row, k)
    for j in range(regression.n_inputs):
        coefficient = per_state(layout, row + (1 + j) * regression.width, k)
        for t in range(count):
            totals[t] = vfma(coefficient, inputs[j * PITCH + t], totals[t])
    for t in range(count):
        out[t] = totals[t]


cdef inline void predict(Layout layout, Regression regression, const double* parameters, Py_ssize_t k, int n_steps,
                         const vd* inputs, vd* out) noexcept nogil:
    """out[t] = intercept + slopes . x[t], for vector k of a row of states. Input j is at inputs[j PITCH + t]."""
    cdef int t = 0
    while t + STEPS_AT_ONCE <= n_steps:
        predict_some(layout, regression, parameters, k, STEPS_AT_ONCE, inputs + t, out + t)
        t += STEPS_AT_ONCE
    while t < n_steps:
        predict_some(layout, regression, parameters, k, 1, inputs + t, out + t)
        t += 1


cdef inline vd predict_at_means(Regression regression, const double* parameters, Py_ssize_t k) noexcept nogil:
    """For a vector of states, the predictor at the means of the design."""
    cdef const vd* rows = <const vd*>(parameters + regression.row * regression.width) + k
    cdef Py_ssize_t pitch = regression.width * sizeof(double) // sizeof(vd)
    cdef vd total = rows[0]
    cdef Py_ssize_t j
    for j in range(1, 1 + regression.n_inputs):
        total = vfma(rows[j * pitch], rows[(1 + regression.n_inputs + j) * pitch], total)
    return total
