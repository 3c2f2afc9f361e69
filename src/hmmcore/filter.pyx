"""The filter, or forward algorithm. With p the predicted law and b the densities of an observation:

    c = b . p        f = b * p / c        p' = Q^T f        log L = the sum of log c

A step is taken in plain numbers while every entry of p and p' is at least SAFE, since whatever underflows is then
below 2^-120 of anything that it would be added to. Any other step is taken in wide numbers, which lose nothing.
The choice is made step by step, so the result does not depend on where blocks or chunks begin.

Densities are measured from the step's largest. If that belongs to a state that p rules out, and a wild observation puts
the others far below it, they are measured again from the likeliest state's.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, ldexp, log1p, log2
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK, MAX_FIXED, Layout, copy_row, max_states, padded, per_state, sum_states, weigh
from hmmcore.base.simd cimport (
    LANES,
    LN2,
    LOWEST,
    add_compensated,
    all_less,
    exponent_of,
    if_equal,
    if_less,
    prefetch,
    splat,
    vd,
    vlog,
    vmax,
    vmin,
)
from hmmcore.base.wide cimport MAX_FIXED_WIDE, SAFE, divide, flatten, multiply, normalise, row_of, wide_exp, wide_sum
from hmmcore.emissions.base cimport Emission, part_of
from hmmcore.engine.batch cimport run_sequences
from hmmcore.engine.pieces cimport given, guessed, log_prob_of, outermost, seams_size
from hmmcore.engine.recursion cimport LaneLogProbs, add_step, in_body, whole_sequence, widen_densities
from hmmcore.engine.scheduler cimport run_alone
from hmmcore.transitions.chain cimport INITIAL, UNIFORM, Chain
from hmmcore.transitions.step cimport specialise_steps, step, wide_step
from hmmcore.transitions.views cimport FORWARD, SUM_PRODUCT, Matrix

cdef double SEAM_TOLERANCE = 2.0 ** -43
cdef double LEAST_PRECISE_EXPONENT = -(2.0 ** 20)  # of c, as a share of the step's largest density


cdef enum:
    UNSCALED = 3  # steps in four that a mixing chain takes without dividing by c, which is at least MIXING

cdef struct ForwardBlock:
    Work* work
    Matrix matrix
    void* emission
    const double* padding
    int next  # the step of the block that comes next
    Py_ssize_t slot  # of the block's first step among the saved rows
    Saving saving
    bint is_mixing  # no entry of Q is small enough to make p unsafe


cdef inline bint is_safe(Layout layout, const ForwardBlock* job, const vd* ahead, vd normaliser) noexcept nogil:
    """Whether plain numbers will do for the next predicted law, which is ahead / normaliser."""
    cdef vd entry
    cdef vd smallest = splat(INFINITY)
    cdef vd other = smallest
    cdef int k
    if job.is_mixing:
        return all_less(splat(0), normaliser)
    for k in range(layout.n_vectors):
        entry = ahead[k] if layout.by_lane else ahead[k] - per_state(layout, job.padding, k)
        smallest, other = other, vmin(entry, smallest)  # two minima, so that each need not wait for the last
    return all_less(normaliser * (4 * SAFE), vmin(smallest, other))


cdef inline void plain_steps(Layout layout, void* argument) noexcept nogil:
    """Go on to the end of the block, or up to a step that needs wide numbers."""
    cdef ForwardBlock job = (<ForwardBlock*>argument)[0]
    cdef Work work = job.work[0]
    cdef Matrix matrix = job.matrix
    cdef vd registers[3][MAX_FIXED]
    cdef LaneLogProbs log_prob = work.log_prob[0]
    cdef vd* predicted = &registers[0][0] if layout.fixed else work.first_vector.mantissa
    cdef vd* joint = &registers[1][0] if layout.fixed else work.spare
    cdef vd* ahead = &registers[2][0] if layout.fixed else work.spare + layout.stride
    cdef bint for_smoother = job.saving == FOR_SMOOTHER
    cdef vd* beside = work.saved.scaled_density.mantissa if for_smoother else work.saved.predicted.mantissa
    cdef const vd* density
    cdef vd normaliser, inverse
    cdef Py_ssize_t at, k
    cdef Py_ssize_t t = job.next
    cdef Py_ssize_t n_steps = work.block.n_steps
    # Streams, which run by state, must not depend on where a block ends.
    cdef Py_ssize_t unscaled = UNSCALED if layout.by_lane and job.is_mixing and job.saving == NOTHING else 0
    if layout.fixed:
        copy_row(layout, work.first_vector.mantissa, predicted)
    while t < n_steps:
        density = work.density + t * layout.stride
        normaliser = weigh(layout, predicted, density, joint)
        if for_smoother and layout.by_lane and not layout.fixed:
            # A long piece's rows lie outside the cache. Fetching them now overlaps the chain's step.
            at = (job.slot + t + 1) * layout.stride
            for k in range(layout.n_vectors * LANES // 8):
                prefetch(<double*>(work.saved.filtered.mantissa + at) + 8 * k)
                prefetch(<double*>(beside + at) + 8 * k)
        step(layout, SUM_PRODUCT, &matrix, t, joint, ahead)
        if (n_steps - 1 - t) & unscaled:
            if layout.fixed:
                copy_row(layout, ahead, predicted)
            else:
                predicted, ahead = ahead, predicted
            add_compensated(&log_prob.total, &log_prob.error, work.log_scale[t])
            t += 1
            continue
        normaliser = sum_states(layout, normaliser)
        if not is_safe(layout, &job, ahead, normaliser):
            break
        inverse = splat(1.0) / normaliser
        if job.saving != NOTHING:
            at = (job.slot + t) * layout.stride
            for k in range(layout.n_vectors):
                work.saved.filtered.mantissa[at + k] = joint[k] * inverse
                beside[at + k] = density[k] * inverse if for_smoother else predicted[k]
                predicted[k] = ahead[k] * inverse
            if not for_smoother:
                work.log_factor[t] = work.log_scale[t]
                work.normaliser[t] = normaliser
        else:
            for k in range(layout.n_vectors):
                predicted[k] = ahead[k] * inverse
        add_step(&log_prob, work.log_scale[t], normaliser)
        t += 1
    copy_row(layout, predicted, work.first_vector.mantissa)
    work.log_prob[0] = log_prob
    (<ForwardBlock*>argument).next = t


cdef inline bint narrow(Layout layout, WideRow row, const double* padding) noexcept nogil:
    """Turn a normalised row into plain numbers, if they are all safe."""
    cdef vd level
    cdef vd smallest = splat(0)
    cdef int k
    for k in range(layout.n_vectors):
        level = row.exponent[k]
        if not layout.by_lane:
            level = if_equal(per_state(layout, padding, k), splat(0), level, splat(0))
        smallest = vmin(level, smallest)
    if not all_less(exponent_of(splat(SAFE)), smallest):
        return False
    flatten(layout, row)
    return True


cdef void remeasure(const ForwardBlock* job, int t, const vd* joint_exponents, vd top) noexcept nogil:
    """Make the wide densities of step t again, as shares of the likeliest state's, in each piece that needs it.

    `joint_exponents` are those of b * p, and `top` is the largest of them.
    """
    cdef Work* work = job.work
    cdef Layout layout = work.block.layout
    cdef WideRow density = row_of(layout, work.wide_density, t)
    cdef vd* logs = density.exponent
    cdef vd impossible = splat(-INFINITY)
    cdef vd reference = splat(LOWEST)
    cdef int k
    (<Emission>job.emission).log_density(part_of(work.block, t, 1), logs)
    for k in range(layout.n_vectors):
        logs[k] = if_less(impossible, work.first_vector.exponent[k], logs[k], impossible)
        reference = vmax(if_less(joint_exponents[k], top, impossible, logs[k]), reference)
    reference = if_less(splat(LEAST_PRECISE_EXPONENT), top, work.wide_log_scale[t], max_states(layout, reference))
    work.wide_log_scale[t] = reference
    for k in range(layout.n_vectors):
        wide_exp(logs[k] - reference, density, k)


cdef inline void wide_steps(Layout layout, void* argument) noexcept nogil:
    """Take at least one step, and go on to the end of the block or until plain numbers will do."""
    cdef ForwardBlock* job = <ForwardBlock*>argument
    cdef Work work = job.work[0]
    cdef Matrix matrix = job.matrix
    cdef WideRow density, filtered, scaled
    cdef WideRow predicted = work.first_vector
    cdef vd normaliser, exponent
    cdef bint is_wide = True
    cdef int k
    cdef int t = job.next
    normalise(layout, predicted)
    while is_wide and t < work.block.n_steps:
        density = row_of(layout, work.wide_density, t)
        filtered = row_of(layout, work.saved.filtered, job.slot + t)
        scaled = row_of(layout, work.saved.scaled_density, job.slot + t)
        multiply(layout, predicted, density, filtered)
        normaliser = wide_sum(layout, filtered, &exponent)
        if not all_less(splat(LEAST_PRECISE_EXPONENT), exponent):
            remeasure(job, t, filtered.exponent, exponent)
            multiply(layout, predicted, density, filtered)
            normaliser = wide_sum(layout, filtered, &exponent)
        if job.saving == LAWS:
            copy_wide_row(layout, predicted, row_of(layout, work.saved.predicted, job.slot + t))
            work.log_factor[t] = work.wide_log_scale[t] + exponent * LN2
            work.normaliser[t] = normaliser
        elif job.saving == FOR_SMOOTHER:
            for k in range(layout.n_vectors):
                scaled.mantissa[k] = density.mantissa[k]
                # A state that cannot occur may fit far better than the rest, which is of no use to the smoother.
                scaled.exponent[k] = if_less(splat(-INFINITY), predicted.exponent[k], density.exponent[k],
                                             splat(-INFINITY))
        # The step need not wait for the normaliser.
        wide_step(layout, &matrix, t, filtered, predicted)
        divide(layout, predicted, normaliser, exponent)
        normalise(layout, predicted)
        if job.saving != NOTHING:
            divide(layout, filtered, normaliser, exponent)
        if job.saving == FOR_SMOOTHER:
            divide(layout, scaled, normaliser, exponent)
        add_step(work.log_prob, if_equal(exponent, splat(LOWEST), splat(-INFINITY), work.wide_log_scale[t]), normaliser)
        work.log_prob.exponent += exponent
        work.saved.is_wide[job.slot + t] = True
        is_wide = not narrow(layout, predicted, job.padding)
        t += 1
    job.next = t
    job.work.first_is_wide = is_wide


cdef inline void copy_wide_row(Layout layout, WideRow source, WideRow target) noexcept nogil:
    copy_row(layout, source.mantissa, target.mantissa)
    copy_row(layout, source.exponent, target.exponent)


cdef bint proportional(int n_states, const double* left, const double* right, const double* weights,
                       double negligible_exponent) noexcept nogil:
    """Whether two wide vectors are close in Hilbert's projective metric, which no later step can enlarge."""
    return spread_of_ratios(n_states, left, right, weights, negligible_exponent) <= SEAM_TOLERANCE


cdef double spread_of_ratios(int n_states, const double* left, const double* right, const double* weights,
                             double negligible_exponent) noexcept nogil:
    """The highest ratio of two wide vectors' entries over the lowest, less one.

    Given `weights`, an entry is passed over if its product with its weight is under 2^negligible_exponent in both.
    """
    cdef double ratio, gap
    cdef double lowest = INFINITY
    cdef double highest = 0
    cdef int i
    for i in range(n_states):
        if left[i] == 0 and right[i] == 0:
            continue
        if weights != NULL and (product_exponent(n_states, left + i, weights + i) < negligible_exponent
                                and product_exponent(n_states, right + i, weights + i) < negligible_exponent):
            continue
        gap = left[n_states + i] - right[n_states + i]
        if not fabs(gap) < 1000:
            return INFINITY
        ratio = left[i] / right[i] if gap == 0 else ldexp(left[i] / right[i], <int>gap)
        if not 0 < ratio < INFINITY:
            return INFINITY
        lowest = min(lowest, ratio)
        highest = max(highest, ratio)
    return highest / lowest - 1


cdef inline double product_exponent(int n_states, const double* value, const double* weight) noexcept nogil:
    cdef double product = value[0] * weight[0]
    return -INFINITY if product == 0 else log2(product) + value[n_states] + weight[n_states]


cdef class Filter(Recursion):
    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Recursion.bind(self, chain, emission, observations)
        self.use_passes(chain.sums)
        self.start_entry = outermost(chain.boundary(INITIAL))
        self.guessed_entry = guessed(chain.boundary(UNIFORM))
        self.saves_wide_rows = True
        self.has_opening = self.transition.opening is not None
        return 0

    cdef int write_to(self, tuple results) except -1:
        """As forward() has them."""
        self.takes_epsilon = not results
        if results:
            if len(results) > 3 or results[0].shape[1] == self.n_states:
                self.n_shown = self.n_states
            self.filtered = rows_of(self, results[0])
            self.predicted = rows_of(self, results[1])
            self.effort = 1.5
            self.leaves_rows = True
        if len(results) % 2:
            self.log_scores = scores_of(self, results[len(results) - 1])
        if len(results) > 3:
            self.filtered_exponents = rows_of(self, results[2])
            self.predicted_exponents = rows_of(self, results[3])
        return 0

    cdef int run_chunk(self, Piece* whole) except -1:
        """Of a stream, whose bits must not depend on where its chunks end."""
        return run_alone(self, whole, NULL)

    cdef int prepare(self, bint by_lane) except -1:
        return self.transition.prepare(SUM_PRODUCT, FORWARD, by_lane)

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        if self.passes is not None:
            return self.passes.first_passes_agree(left, right)
        return proportional(self.n_states, left, right, NULL, 0)

    cdef double bits_apart(self, const double* left, const double* right) noexcept nogil:
        if self.passes is not None or not self.transition.is_mixing or self.transition.has_epsilon:
            return INFINITY
        return log2(max(log1p(spread_of_ratios(self.n_states, left, right, NULL, 0)) / SEAM_TOLERANCE, 1.0))

    cdef void advance(self, Work* work, Saving saving) noexcept nogil:
        """Filter the block. work.saved.is_wide says which of its steps were taken in wide numbers."""
        if self.passes is not None:
            self.passes.advance(self.emission, work, saving == LAWS)
            return
        cdef Layout layout = work.block.layout
        cdef bint has_densities = False
        cdef bint has_logs = False
        cdef ForwardBlock job
        job.work = work
        job.emission = <void*>self.emission
        job.padding = self.emission.padding.data
        job.next = 0
        job.slot = work.step if saving == FOR_SMOOTHER else 0
        job.saving = saving
        job.is_mixing = self.transition.is_mixing
        self.view_chain(work, SUM_PRODUCT, FORWARD, 1, &job.matrix)
        memset(work.saved.is_wide + job.slot, False, work.block.n_steps)
        if work.first_is_wide:
            normalise(layout, work.first_vector)
            work.first_is_wide = not narrow(layout, work.first_vector, job.padding)
        while job.next < work.block.n_steps:
            if not work.first_is_wide:
                if not has_densities:
                    has_densities = True
                    self.emission.density(work.block, work.density, work.log_scale)
                specialise_steps(&job.matrix, MAX_FIXED, plain_steps, &job)
                if job.next == work.block.n_steps:
                    return
            if not has_logs:
                has_logs = True
                widen_densities(self.emission, work, job.next)
            specialise_steps(&job.matrix, MAX_FIXED_WIDE, wide_steps, &job)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef bint writes = self.filtered != NULL and work.step >= 0
        self.advance(work, LAWS if writes else NOTHING)
        if writes:
            self.store_law(work, work.saved.filtered, self.filtered, self.filtered_exponents)
            self.store_law(work, work.saved.predicted, self.predicted, self.predicted_exponents)
            self.store_scores(work)

    cdef void store_scores(self, const Work* work) noexcept nogil:
        cdef double normalisers[BLOCK]
        cdef double* out
        cdef Py_ssize_t t
        cdef Py_ssize_t n_steps = work.block.n_steps
        cdef int p
        for p in range(work.n_pieces if self.log_scores != NULL else 0):
            if not in_body(work, p):
                continue
            for t in range(padded(n_steps)):
                normalisers[t] = (<const double*>(work.normaliser + min(t, n_steps - 1)))[p]
            for t in range(padded(n_steps) // LANES):
                (<vd*>normalisers)[t] = vlog((<vd*>normalisers)[t])
            out = self.log_scores + self.first_time(work, p)
            for t in range(n_steps):
                out[t] = (<const double*>(work.log_factor + t))[p] + normalisers[t]

    cdef void store_law(self, Work* work, WideRow rows, double* values, double* exponents) noexcept nogil:
        """Write a block's saved laws: in plain numbers, unless there is somewhere to put the exponents."""
        cdef Layout layout = work.block.layout
        cdef Py_ssize_t t
        for t in range(work.block.n_steps):
            if exponents == NULL and work.saved.is_wide[t]:
                flatten(layout, row_of(layout, rows, t))
            elif exponents != NULL and not work.saved.is_wide[t]:
                memset(row_of(layout, rows, t).exponent, 0, layout.n_vectors * sizeof(vd))
        self.store(work, rows.mantissa, values)
        if exponents != NULL:
            self.store(work, rows.exponent, exponents)


cdef double* rows_of(Recursion recursion, double[:, ::1] out) except? NULL:
    """The memory of a result, which the caller keeps alive."""
    if out is None or out.shape[0] != recursion.observations.length or out.shape[1] != recursion.n_shown:
        raise ValueError(f"the result must have shape ({recursion.observations.length}, {recursion.n_shown})")
    return &out[0, 0]


cdef double* scores_of(Recursion recursion, double[::1] out) except? NULL:
    """The same for one that has a number for each step, and may be None."""
    if out is not None and out.shape[0] != recursion.observations.length:
        raise ValueError(f"the scores must have shape ({recursion.observations.length},)")
    return NULL if out is None else &out[0]


cdef Filter filter_of(Chain chain, Emission emission, observations, tuple results):
    cdef Filter recursion = Filter.__new__(Filter)
    recursion.bind(chain, emission, observations)
    recursion.write_to(results)
    return recursion


def forward(Chain chain, Emission emission, observations, offsets, int workers, *results):
    """The log-likelihood of each sequence.

    Two `results` of shape (T, N) receive the filtered and predicted laws. With four, those two are mantissas and
    the others their binary exponents, so that nothing underflows. Where the chain's states are histories, two
    results may have a column for each, and four must. One more, of shape (T,), receives each step's log c.
    """
    return run_sequences(filter_of(chain, emission, observations, results), offsets, NULL, workers)


def start_state(Chain chain not None):
    """A stream's state: the predicted law as N mantissas and N binary exponents, then the fields of a LogProb."""
    cdef LogProb nothing_seen = log_prob_of(0)
    return np.concatenate([<double[:2 * chain.n_carried]>chain.boundary(INITIAL),
                           <double[:LOG_PROB_SIZE]><double*>&nothing_seen])


def log_likelihood_of(const double[::1] state not None):
    """The log-likelihood of all that a stream has seen."""
    if state.shape[0] < LOG_PROB_SIZE:
        raise ValueError("this is not the state of a stream")
    return value_of((<const LogProb*>&state[state.shape[0] - LOG_PROB_SIZE])[0])


cdef tuple resume_with(Filter recursion, Py_ssize_t first, Py_ssize_t end, const double[::1] state, bint afresh):
    """Filter times first to end - 1 step after step, from a stream's state, or from the initial law if `afresh`.

    Returns the new state, and the log-likelihood of these steps.
    """
    cdef Py_ssize_t n = recursion.n_carried
    cdef Py_ssize_t size = 2 * n + LOG_PROB_SIZE
    if state is None or state.shape[0] != size:
        raise ValueError(f"the state of this stream must have {size} entries")
    cdef Piece piece = whole_sequence(recursion, first, end)
    cdef LogProb before = (<const LogProb*>&state[2 * n])[0]
    cdef Buffer seams = zeros(seams_size(n))
    piece.log_prob = before
    piece.seams = seams.data
    if not afresh:
        piece.entry = given(&state[0])
    memcpy(seam_of(&piece, FIRST_OUT, n), piece.entry.vector, 2 * n * sizeof(double))  # in case there are no steps
    recursion.run_chunk(&piece)
    result = np.empty(size)
    cdef double[::1] after = result
    write_state(&piece, n, &after[0])
    return result, gain_of(before, piece.log_prob)


def resume(Chain chain, Emission emission, observations, state, *results, bint afresh=False, Py_ssize_t n_ahead=0):
    """Filter one more chunk of a stream, with `results` as in forward(). Returns the new state and its gain.

    The last `n_ahead` rows are not taken. A chain that has inputs needs one such, for its step out of the others.
    """
    cdef Filter recursion = filter_of(chain, emission, observations, results)
    if not 0 <= n_ahead <= recursion.observations.length:
        raise ValueError("n_ahead must be some of the rows")
    return resume_with(recursion, 0, recursion.observations.length - n_ahead, state, afresh)
