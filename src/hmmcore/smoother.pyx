"""The smoother, or forward-backward algorithm, and the expected counts that Baum-Welch and the gradient need.

The filter saves its law f and the scaled densities u = b / c. Going back, with r the posterior over the predicted law:

    beta = Q r'        posterior = f * beta        r = u * beta        dL/dQ += f r'^T

Where the filter's step was plain, r is at most 1 / SAFE and plain numbers do here too.
"""

from libc.math cimport log2
from libc.string cimport memset

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport (
    MAX_FIXED,
    Layout,
    copy_row,
    deposit,
    largest,
    layout_of,
    n_pieces,
    per_piece,
    sum_states,
    weigh,
)
from hmmcore.base.simd cimport LANES, all_less, if_equal, if_less, power_of_two, prefetch, splat, vmax, vmin
from hmmcore.base.wide cimport MAX_FIXED_WIDE, WideRow, divide, flatten, multiply, normalise, row_of, wide_sum
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport run_sequences
from hmmcore.engine.pieces cimport OUTERMOST, Piece, given, guessed, outermost, pieces_size
from hmmcore.engine.recursion cimport in_body, whole_sequence
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.filter cimport FOR_SMOOTHER, NOTHING, proportional, rows_of
from hmmcore.transitions.base cimport Transition, extent_of
from hmmcore.transitions.chain cimport NO_FUTURE, Chain
from hmmcore.transitions.step cimport specialise_steps, step, wide_step
from hmmcore.transitions.views cimport BACKWARD, SUM_PRODUCT, Matrix, TransitionBlock

# A ratio up to this power of two can meet a flushed f without changing a count.
cdef double PLAIN_RATIO = 500
cdef double NEGLIGIBLE_EXPONENT = -500  # of a posterior probability
cdef double NEGLIGIBLE_SLOPE_EXPONENT = -100
# The expected moves by an epsilon are it times the sum of all r: negligible, for up to 2^40 ratios under this.
cdef double HARMLESS_RATIO = 2.0 ** 64
cdef double PIECE_OVERHEAD = 8  # steps: what it costs to start and finish a piece

cdef enum:
    STEPS_AHEAD = 6


cdef struct BackwardBlock:
    Work* work
    Matrix matrix
    int remaining  # the steps of the block not yet taken
    bint counts  # the r' of each step replaces its u among the saved rows
    bint checks_ratios  # against HARMLESS_RATIO
    bint has_large_ratio
    const double* inside  # by lane: 1 where the block counts, else 0
    const double* continues  # by lane: 0 if the block's last step ends a sequence, else 1
    const double** targets  # by lane: where the block's posterior will go; or NULL
    int ending  # that step, if it ends one in any lane; else -1


cdef inline vd link_weight(Layout layout, const BackwardBlock* job, int t) noexcept nogil:
    """One in each lane where the move out of step t counts, and zero elsewhere."""
    cdef vd inside = per_piece(layout, job.inside, 0)
    return inside * per_piece(layout, job.continues, 0) if t == job.ending else inside


cdef inline void end_sequences(Layout layout, const BackwardBlock* job, vd* row, double value) noexcept nogil:
    """Nothing follows a last step, so its beta is one whatever the rows of Q sum to."""
    cdef int k
    for k in range(layout.n_vectors):
        row[k] = if_equal(per_piece(layout, job.continues, 0), splat(0), splat(value), row[k])


cdef inline void plain_steps(Layout layout, void* argument) noexcept nogil:
    """Go back to the start of the block, or to a step that the filter took in wide numbers."""
    cdef BackwardBlock job = (<BackwardBlock*>argument)[0]
    cdef Work work = job.work[0]
    cdef Matrix matrix = job.matrix
    cdef vd registers[3][MAX_FIXED]
    cdef vd* ratio = &registers[0][0] if layout.fixed else work.second_vector.mantissa
    cdef vd* beta = &registers[1][0] if layout.fixed else work.spare
    cdef vd* joint = &registers[2][0] if layout.fixed else work.spare + layout.stride
    cdef const vd* filtered
    cdef vd* weights
    cdef vd* posterior
    cdef vd inverse, link, weight
    cdef int k
    cdef int t = job.remaining - 1
    if layout.fixed:
        copy_row(layout, work.second_vector.mantissa, ratio)
    while t >= 0 and not work.saved.is_wide[work.step + t]:
        filtered = work.saved.filtered.mantissa + (work.step + t) * layout.stride
        weights = work.saved.scaled_density.mantissa + (work.step + t) * layout.stride
        posterior = work.posterior + t * layout.stride
        if layout.by_lane and job.targets != NULL:
            # A share of the result's memory at each step, so that fetching it overlaps the arithmetic.
            for k in range(layout.n_vectors * LANES // 8):
                prefetch(job.targets[t % LANES] + (t // LANES * LANES * layout.n_vectors + 8 * k))
        if layout.by_lane and not layout.fixed:
            # The saved rows of a long piece have left the cache, and the processor does not foresee a walk backward.
            for k in range(layout.n_vectors):
                prefetch(filtered + (k - STEPS_AHEAD * layout.stride))
                prefetch(weights + (k - STEPS_AHEAD * layout.stride))
        step(layout, SUM_PRODUCT, &matrix, t, ratio, beta)
        if t == job.ending:
            end_sequences(layout, &job, beta, 1)
        # The sum is one but for rounding. Dividing by it keeps every probability at most one.
        inverse = splat(1.0) / sum_states(layout, weigh(layout, filtered, beta, joint))
        link = inverse * link_weight(layout, &job, t)
        if job.checks_ratios and not all_less(largest(layout, ratio) * link, splat(HARMLESS_RATIO)):
            (<BackwardBlock*>argument).has_large_ratio = True
        for k in range(layout.n_vectors):
            posterior[k] = joint[k] * inverse
            weight = weights[k]
            if job.counts:
                weights[k] = ratio[k] * link
            ratio[k] = weight * beta[k]
        t -= 1
    if layout.fixed:
        copy_row(layout, ratio, work.second_vector.mantissa)
    (<BackwardBlock*>argument).remaining = t + 1


cdef inline void wide_steps(Layout layout, void* argument) noexcept nogil:
    """Go back to the start of the block, or to a step that the filter took in plain numbers."""
    cdef BackwardBlock* job = <BackwardBlock*>argument
    cdef Work* work = job.work
    cdef WideRow filtered, weights, posterior
    cdef WideRow ratio = work.second_vector
    cdef WideRow beta = WideRow(work.spare, work.spare + layout.stride)
    cdef WideRow link = WideRow(work.spare + 2 * layout.stride, work.spare + 3 * layout.stride)
    cdef vd* posterior_exponents = work.wide_density.exponent
    cdef vd total, exponent, size
    cdef int k
    while job.remaining > 0 and work.saved.is_wide[work.step + job.remaining - 1]:
        job.remaining -= 1
        filtered = row_of(layout, work.saved.filtered, work.step + job.remaining)
        weights = row_of(layout, work.saved.scaled_density, work.step + job.remaining)
        posterior = WideRow(work.posterior + job.remaining * layout.stride, posterior_exponents)
        normalise(layout, ratio)
        wide_step(layout, &job.matrix, job.remaining, ratio, beta)
        if job.remaining == job.ending:
            end_sequences(layout, job, beta.mantissa, 1)
            end_sequences(layout, job, beta.exponent, 0)
        multiply(layout, filtered, beta, posterior)
        total = wide_sum(layout, posterior, &exponent)
        divide(layout, posterior, total, exponent)
        flatten(layout, posterior)
        if job.counts or job.checks_ratios:
            for k in range(layout.n_vectors):
                link.mantissa[k] = ratio.mantissa[k] / total * link_weight(layout, job, job.remaining)
                link.exponent[k] = ratio.exponent[k] - exponent
        for k in range(layout.n_vectors if job.checks_ratios else 0):
            size = link.mantissa[k] * power_of_two(vmin(link.exponent[k], splat(PLAIN_RATIO)))
            job.has_large_ratio |= not all_less(size, splat(HARMLESS_RATIO))
        multiply(layout, weights, beta, ratio)
        divide(layout, ratio, splat(1), exponent)  # any scale near one will do
        if job.counts:
            leave_for_counting(layout, job, filtered, link, weights.mantissa)


cdef void leave_for_counting(Layout layout, const BackwardBlock* job, WideRow filtered, WideRow link,
                             vd* slot) noexcept nogil:
    """Save f and r' in plain numbers. If r' is too large for that, count the step here instead."""
    cdef const TransitionBlock* block = &job.work.transitions
    cdef vd highest = splat(0)
    cdef int k
    for k in range(layout.n_vectors):
        highest = vmax(link.exponent[k], highest)
    if all_less(highest, splat(PLAIN_RATIO)):
        flatten(layout, link)
        copy_row(layout, link.mantissa, slot)
    else:
        (<Transition>block.transition).accumulate_wide(block, job.remaining, filtered, link, job.work.statistics)
        memset(slot, 0, layout.n_vectors * sizeof(vd))
    flatten(layout, filtered)


cdef inline bint ends_sequence(const Work* work, int piece) noexcept nogil:
    """Whether the block's last step is the last of this piece's sequence."""
    if piece >= work.n_pieces or work.pieces[piece].closing.mark != OUTERMOST:
        return False
    return work.pieces[piece].length + work.pieces[piece].look_ahead == work.step + work.block.n_steps


cdef class Smoother(Filter):
    """Its statistics are padded rows: the chain's, one of the posterior at the start, then the emission's."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Filter.bind(self, chain, emission, observations)
        self.final_closing = outermost(chain.boundary(NO_FUTURE))
        self.guessed_closing = guessed(chain.boundary(NO_FUTURE))
        self.effort = 2
        self.leaves_rows = True
        self.negligible_exponent = NEGLIGIBLE_EXPONENT
        return 0

    cdef int heed_tiny_probabilities(self) except -1:
        """A probability's slope is its expected count divided by it, so under a tiny one, a tiny posterior matters."""
        cdef double least = self.transition.least_probability()
        cdef Py_ssize_t state
        for state in range(self.emission.n_states):
            if self.transition.initial[state] > 0:
                least = min(least, self.transition.initial[state])
        self.negligible_exponent = min(NEGLIGIBLE_EXPONENT, log2(least) + NEGLIGIBLE_SLOPE_EXPONENT)
        return 0

    cdef Py_ssize_t first_states_row(self) noexcept nogil:
        return extent_of(self.transition, True).n_statistics

    cdef Buffer new_statistics(self):
        """Zeros for a run to add to. From now on, the plans allow for the cost of that."""
        self.n_statistics = (self.first_states_row() + 1 + self.emission.n_statistics) * self.emission.width
        self.effort = 3
        return zeros(self.n_statistics)

    cdef object finished(self, Buffer statistics):
        """The statistics of a run, as a table of N columns."""
        table = statistics.array.reshape(-1, self.emission.width)[:, :self.emission.n_states]
        self.transition.finish_statistics(table[:self.transition.n_statistics])
        return table

    cdef int prepare(self, bint by_lane) except -1:
        self.transition.prepare(SUM_PRODUCT, BACKWARD, by_lane)
        return Filter.prepare(self, by_lane)

    cdef bint second_passes_agree(self, const double* left, const double* right, const double* first) noexcept nogil:
        if self.passes is not None:
            return self.passes.second_passes_agree(left, right)
        return proportional(self.n_states, left, right, first, self.negligible_exponent)

    cdef void first_pass(self, Work* work) noexcept nogil:
        self.advance(work, FOR_SMOOTHER if work.saves_rows else NOTHING)

    cdef void second_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef double inside[LANES]
        cdef double continues[LANES]
        cdef const double* targets[LANES]
        cdef int p, k
        cdef BackwardBlock job
        job.work = work
        job.remaining = work.block.n_steps
        job.counts = False
        job.checks_ratios = self.negligible > 0
        job.has_large_ratio = False
        job.inside = inside
        job.continues = continues
        job.targets = NULL
        job.ending = -1
        self.view_chain(work, SUM_PRODUCT, BACKWARD, 1, &job.matrix)
        for p in range(n_pieces(layout)):
            inside[p] = in_body(work, p)
            continues[p] = not ends_sequence(work, p)
            targets[p] = work.discarded
            if inside[p]:
                job.counts = work.statistics != NULL
            if inside[p] and self.posterior != NULL:
                targets[p] = self.posterior + self.first_time(work, p) * self.n_shown
                job.targets = targets if self.n_shown == self.n_states else NULL
            if not continues[p]:
                job.ending = work.block.n_steps - 1

        if self.passes is not None:
            self.passes.retreat(work)
            job.remaining = 0
        while job.remaining > 0:
            if work.saved.is_wide[work.step + job.remaining - 1]:
                work.second_is_wide = True
                specialise_steps(&job.matrix, MAX_FIXED_WIDE, wide_steps, &job)
            else:
                if work.second_is_wide:
                    work.second_is_wide = False
                    flatten(layout, work.second_vector)
                specialise_steps(&job.matrix, MAX_FIXED, plain_steps, &job)

        if job.has_large_ratio:
            self.may_need_epsilon = True
        if self.negligible > 0:
            for k in range(work.block.n_steps * layout.stride):
                work.posterior[k] = if_less(work.posterior[k], splat(self.negligible), splat(0), work.posterior[k])
        if self.posterior != NULL:
            self.store(work, work.posterior, self.posterior)
        if job.counts:
            self.count(work, per_piece(layout, inside, 0))

    cdef void count(self, Work* work, vd inside) noexcept nogil:
        """Add the block to work.statistics. `inside` is one in the lanes that count, and zero in the others."""
        cdef Layout layout = work.block.layout
        cdef double* first_states = work.statistics + self.first_states_row() * self.emission.width
        cdef double* emission_statistics = first_states + self.emission.width
        cdef double opens[LANES]
        cdef Py_ssize_t p, k
        cdef Py_ssize_t at = work.step * layout.stride
        self.transition.accumulate(&work.transitions, work.saved.filtered.mantissa + at,
                                   work.saved.scaled_density.mantissa + at, work.statistics)
        if not all_less(splat(0), inside):
            for k in range(work.block.n_steps * layout.stride):
                work.posterior[k] = if_equal(inside, splat(0), splat(0), work.posterior[k])
        if work.step == 0:
            for p in range(n_pieces(layout)):
                opens[p] = p < work.n_pieces and work.pieces[p].entry.mark == OUTERMOST
            # Any other history is ruled out.
            for k in range(layout_of(self.emission.n_states, layout.by_lane).n_vectors):
                deposit(layout, first_states, k, work.posterior[k] * per_piece(layout, opens, 0))
            if self.has_opening:
                self.count_openings(work, opens)
        if self.emission.n_statistics > 0:
            self.load(work)
            self.emission.accumulate(work.block, work.posterior, emission_statistics)

    cdef void count_openings(self, Work* work, const double* opens) noexcept nogil:
        cdef Py_ssize_t pieces = n_pieces(work.block.layout)
        cdef double* posterior = <double*>work.spare
        cdef Py_ssize_t p, i
        for p in range(pieces):
            if opens[p]:
                for i in range(self.n_states):
                    posterior[i] = (<double*>work.posterior)[i * pieces + p]
                self.transition.opening.accumulate(self.transition, self.observations, work.pieces[p].start, posterior,
                                                   work.statistics)


def smooth(Chain chain, Emission emission, observations, offsets, int workers, posterior):
    """Fill `posterior`, of shape (T, N). Returns the log-likelihood of each sequence."""
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    recursion.posterior = rows_of(recursion, posterior)
    recursion.takes_epsilon = True
    return run_sequences(recursion, offsets, NULL, workers)


def smooth_at_lag(Chain chain, Emission emission, observations, const double[:, ::1] predicted not None,
                  Py_ssize_t lag, int workers, posterior):
    """The law of each state given the `lag` observations after its own too, or as many as there are.

    `predicted` holds N mantissas and N exponents for each of the first steps, and only those rows of `posterior`
    are filled. Each is a piece of one step, with the lag as its look-ahead.
    """
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    recursion.posterior = rows_of(recursion, posterior)
    cdef Py_ssize_t t
    cdef Py_ssize_t count = predicted.shape[0]
    cdef Py_ssize_t length = recursion.observations.length
    if count > length or predicted.shape[1] != 2 * chain.n_states or lag < 0:
        raise ValueError("the predicted laws do not match the observations, or the lag is negative")
    cdef Buffer storage = zeros(pieces_size(count))
    cdef Piece* pieces = <Piece*>storage.data
    for t in range(count):
        pieces[t] = whole_sequence(recursion, t, t + 1)
        pieces[t].entry = given(&predicted[t, 0])
        pieces[t].look_ahead = min(lag, length - 1 - t)
    cdef double work = count * (min(lag, length) + PIECE_OVERHEAD) * recursion.step_cost(True) / LANES
    tasks_for(recursion, pieces, count, True, NULL).launch(work, workers)


def expect(Chain chain, Emission emission, observations, offsets, int workers, posterior=None):
    """The E-step, in memory that does not grow with T. Fills `posterior` if it is given, and returns, in this order:

    - the log-likelihood of each sequence;
    - (N, N) d log L / d Q, zero where Q is or if it varies; times Q, these are the expected numbers of transitions.
      A chain that has inputs gives those numbers themselves, and then the statistics of its coefficients;
    - (N,) the expected number of sequences that start in each state;
    - (S, N) the emission's sufficient statistics.
    """
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    if posterior is not None:
        recursion.posterior = rows_of(recursion, posterior)
    recursion.heed_tiny_probabilities()
    cdef Buffer statistics = recursion.new_statistics()
    log_likelihoods = run_sequences(recursion, offsets, statistics.data, workers)
    table = recursion.finished(statistics)
    cdef Py_ssize_t first_states = recursion.first_states_row()
    return log_likelihoods, table[:first_states].copy(), table[first_states], table[first_states + 1:]
