"""The derivative recursion of a small mixing chain, with a piece in each lane.

Such a model has too few parameters to fill the lanes. Its p' is never small, so a step needs only plain numbers:

    g = f . (D + s)        D' = (Q^T (f * (D + s)) + dQ^T f) / p' - g
"""

from hmmcore.base.layout cimport MAX_FIXED, Layout, deinterleave, interleave, largest, padded, weigh
from hmmcore.base.scratch cimport Carver, carve
from hmmcore.base.simd cimport LANES, if_equal, lanes_less, splat, vabs, vfma, vmax
from hmmcore.base.wide cimport flatten, row_of
from hmmcore.engine.recursion cimport in_body
from hmmcore.tangent cimport WILD_LOG_DENSITY
from hmmcore.transitions.step cimport specialise_steps, step
from hmmcore.transitions.views cimport FORWARD, SUM_PRODUCT, Matrix, Term


cdef enum:
    MOST_SLOPES = 1024  # states times parameters
    STAGED_VECTORS = 256  # of results, which are parted among the pieces while they are in the first cache

cdef struct Step:
    Matrix matrix
    LaneDerivative derivative
    Py_ssize_t n_parameters
    const vd* filtered
    vd* inverse  # of p'
    vd* scores


cdef bint may_share_lanes(Tangent recursion) noexcept:
    cdef bint is_constant = recursion.transition.parameters_are_entries and not recursion.has_opening
    cdef bint is_plain = recursion.passes is None and recursion.patches is None
    return (is_constant and is_plain and recursion.transition.is_mixing and recursion.emission.n_earlier_states == 0
            and 1 < recursion.n_states <= MAX_FIXED and 0 < recursion.n_states * recursion.n_parameters <= MOST_SLOPES)


cdef inline Py_ssize_t count_staged(Tangent recursion) noexcept nogil:
    """The steps whose results are written together."""
    return max(STAGED_VECTORS // (recursion.n_states * recursion.n_parameters), 1)


cdef LaneDerivative lane_derivative(Tangent recursion, double* room) noexcept nogil:
    """Laid out in `room`; or, if that is NULL, only measured."""
    cdef LaneDerivative parts
    cdef Py_ssize_t n_slopes = recursion.n_states * recursion.n_parameters
    cdef Py_ssize_t n_emitted = recursion.emission.n_parameters * recursion.emission.width
    cdef Py_ssize_t n_staged = count_staged(recursion)
    cdef Carver carver = Carver(room, 0)
    parts.log_slopes = carve(&carver, n_slopes)
    parts.largest_scores = carve(&carver, recursion.n_parameters)
    parts.emission_slopes = carve(&carver, n_emitted)
    parts.own_slopes = <double*>carve(&carver, n_emitted)
    parts.observed = <double*>carve(&carver, recursion.observations.n_columns + 1)
    parts.staged_derivatives = carve(&carver, n_staged * n_slopes)
    parts.staged_scores = carve(&carver, n_staged * recursion.n_parameters)
    parts.discarded = <double*>carve(&carver, padded(n_staged * n_slopes) // LANES)
    parts.size = carver.used
    return parts


cdef inline void add_emission_slopes(Tangent recursion, const Work* work, Py_ssize_t t,
                                     const LaneDerivative* derivative) noexcept nogil:
    cdef const double* own[LANES]
    cdef Py_ssize_t p, column
    cdef Py_ssize_t n_columns = work.block.n_columns
    cdef Py_ssize_t width = recursion.emission.width
    cdef Py_ssize_t size = recursion.emission.n_parameters * width
    cdef Term term
    for p in range(LANES):
        for column in range(n_columns):
            derivative.observed[p * n_columns + column] = work.block.observed[(t * n_columns + column) * LANES + p]
    for p in range(LANES):
        own[p] = derivative.own_slopes + p * size
        recursion.emission.slopes(derivative.observed + p * n_columns, <double*>own[p])
    interleave(own, size, derivative.emission_slopes)
    for term in recursion.emitted[:recursion.n_emitted]:
        derivative.log_slopes[term.state * recursion.n_parameters + term.parameter] += (
            derivative.emission_slopes[term.row * width + term.state] * term.coefficient)


cdef void centre_slopes(Layout layout, const Step* job, vd* centres) noexcept nogil:
    """As in hmmcore.tangent: take the likeliest state's D + s off every state's."""
    cdef Py_ssize_t i, m
    cdef Py_ssize_t r = job.n_parameters
    cdef vd* slopes = job.derivative.log_slopes
    cdef vd likeliest = largest(layout, job.filtered)
    for m in range(r):
        centres[m] = splat(0)
        for i in range(layout.n_states):
            centres[m] = if_equal(job.filtered[i], likeliest, slopes[i * r + m], centres[m])
        for i in range(layout.n_states):
            slopes[i * r + m] -= centres[m]


cdef inline void follow(Layout layout, void* argument) noexcept nogil:
    """The formula above, but for dQ. It adds g to job.scores."""
    cdef const Step* job = <Step*>argument
    cdef vd filtered[MAX_FIXED]
    cdef vd inverse[MAX_FIXED]
    cdef vd weighed[MAX_FIXED]
    cdef vd ahead[MAX_FIXED]
    cdef Matrix matrix = job.matrix
    cdef vd* slopes = job.derivative.log_slopes
    cdef vd* scores = job.scores
    cdef vd score
    cdef Py_ssize_t i, m
    cdef Py_ssize_t r = job.n_parameters
    if not (layout.fixed and layout.by_lane):  # never so, but the compiler then makes no copies for such layouts
        return
    for i in range(layout.n_states):
        filtered[i] = job.filtered[i]
    step(layout, SUM_PRODUCT, &matrix, 0, filtered, inverse)
    for i in range(layout.n_states):
        job.inverse[i] = inverse[i] = splat(1.0) / inverse[i]
    for m in range(r):
        for i in range(layout.n_states):
            ahead[i] = slopes[i * r + m]
        score = weigh(layout, filtered, ahead, weighed)
        step(layout, SUM_PRODUCT, &matrix, 0, weighed, ahead)
        for i in range(layout.n_states):
            slopes[i * r + m] = vfma(ahead[i], inverse[i], -score)
        scores[m] += score


cdef inline void take_step(Tangent recursion, Work* work, Py_ssize_t t, Step* job, vd* derivatives) noexcept nogil:
    """Write W, and g to job.scores; and take D to the next step."""
    cdef Layout layout = work.block.layout
    cdef const vd* predicted = work.saved.predicted.mantissa + t * layout.stride
    cdef vd* slopes = job.derivative.log_slopes
    cdef vd log_scale = work.log_scale[t]
    cdef Py_ssize_t i, m
    cdef Py_ssize_t r = job.n_parameters
    cdef Term term
    if work.saved.is_wide[t]:
        flatten(layout, row_of(layout, work.saved.predicted, t))
        flatten(layout, row_of(layout, work.saved.filtered, t))
        log_scale = work.wide_log_scale[t]
    job.filtered = work.saved.filtered.mantissa + t * layout.stride
    for i in range(layout.n_states if work.step >= 0 else 0):
        for m in range(r):
            derivatives[i * r + m] = slopes[i * r + m] * predicted[i]
    add_emission_slopes(recursion, work, t, &job.derivative)
    if lanes_less(log_scale, splat(WILD_LOG_DENSITY)):
        centre_slopes(layout, job, job.scores)
    else:
        for m in range(r):
            job.scores[m] = splat(0)
    specialise_steps(&job.matrix, MAX_FIXED, follow, job)
    for term in recursion.terms[:recursion.n_transition_terms]:
        slopes[term.state * r + term.parameter] += job.filtered[term.row] * job.inverse[term.state] * term.coefficient
    for m in range(r):
        job.derivative.largest_scores[m] = vmax(vabs(job.scores[m]), job.derivative.largest_scores[m])


cdef void write_staged(Tangent recursion, const Work* work, const LaneDerivative* derivative, const vd* staged,
                       Py_ssize_t first, Py_ssize_t n_steps, Py_ssize_t width, double* out) noexcept nogil:
    """Part some steps of the block, with `width` numbers each, among the pieces' rows of `out`."""
    cdef double* targets[LANES]
    cdef int p
    for p in range(LANES):
        targets[p] = out + (recursion.first_time(work, p) + first) * width if in_body(work, p) else derivative.discarded
    deinterleave(staged, n_steps * width, targets, 0)


cdef void record_by_lane(Tangent recursion, Work* work, double* derivatives, double* scores) noexcept nogil:
    """Follow the block that has just been filtered, and leave its laws in plain numbers. Write to the results."""
    cdef Py_ssize_t r = recursion.n_parameters
    cdef Py_ssize_t n_slopes = recursion.n_states * r
    cdef Py_ssize_t t, n_steps
    cdef Py_ssize_t first = 0
    cdef Step job
    job.derivative = lane_derivative(recursion, work.extra)
    job.n_parameters = r
    job.inverse = work.spare
    recursion.view_chain(work, SUM_PRODUCT, FORWARD, 1, &job.matrix)
    while first < work.block.n_steps:
        n_steps = min(count_staged(recursion), work.block.n_steps - first)
        for t in range(n_steps):
            job.scores = job.derivative.staged_scores + t * r
            take_step(recursion, work, first + t, &job, job.derivative.staged_derivatives + t * n_slopes)
        if work.step >= 0:
            write_staged(recursion, work, &job.derivative, job.derivative.staged_derivatives, first, n_steps, n_slopes,
                         derivatives)
            write_staged(recursion, work, &job.derivative, job.derivative.staged_scores, first, n_steps, r, scores)
        first += n_steps
