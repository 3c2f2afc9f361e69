"""The smoother, and the expected counts that EM and the gradient need.

The filter leaves f and u = b / c on the trail. Going back, with r the ratio of posterior to predicted law:

    beta = Q r'        posterior = f * beta        r = u * beta        dL/dQ += f r'^T

Where the filter's step was plain, r is at most 1 / SAFE and plain numbers do here too.
"""

import numpy as np

from libc.math cimport log2

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport (
    MAX_FIXED,
    Layout,
    copy_row,
    deposit,
    n_pieces,
    per_piece,
    specialise_briefly,
    specialise_for,
    sum_states,
    weigh,
)
from hmmcore.base.simd cimport LANES, all_less, if_equal, if_less, power_of_two, prefetch, splat, vd, vfma, vmax, vmin
from hmmcore.base.wide cimport MAX_FIXED_WIDE, WideRow, divide, flatten, multiply, normalise, row_of, wide_sum
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport run_sequences
from hmmcore.engine.pieces cimport OUTERMOST, Piece, given, guessed, outermost
from hmmcore.engine.recursion cimport in_body
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.filter cimport proportional, rows_of
from hmmcore.transitions.chain cimport BACKWARD, NO_FUTURE, Chain
from hmmcore.transitions.step cimport SUM_PRODUCT, step, wide_step

# A ratio up to this power of two can meet a flushed f without changing a count.
cdef double PLAIN_RATIO = 500
cdef double NEGLIGIBLE_EXPONENT = -500  # of a posterior probability
cdef double NEGLIGIBLE_SLOPE_EXPONENT = -100


cdef struct BackwardBlock:
    Work* work
    Matrix matrix
    const Matrix* forward
    int remaining  # the steps of the block not yet traced
    Py_ssize_t width
    bint counts  # the r' of each step replaces its u on the trail
    const double* inside  # by lane: 1 where the block counts, else 0
    const double* continues  # by lane: 0 if the block's last step ends a sequence, else 1
    const double** targets  # by lane: where the block's posterior will go; or NULL
    int ending  # that step, if it ends one in any lane; else -1


cdef inline vd link_weight(Layout layout, const BackwardBlock* job, int t) noexcept nogil:
    cdef vd inside = per_piece(layout, job.inside, 0)
    return inside * per_piece(layout, job.continues, 0) if t == job.ending else inside


cdef inline void end_sequences(Layout layout, const BackwardBlock* job, vd* row, double value) noexcept nogil:
    """Nothing follows a last step, so its beta is one whatever the rows of Q sum to."""
    cdef int k
    for k in range(layout.n_vectors):
        row[k] = if_equal(per_piece(layout, job.continues, 0), splat(0), splat(value), row[k])


cdef inline void plain_steps(Layout layout, void* argument) noexcept nogil:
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
    cdef int k, t = job.remaining - 1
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
        step(layout, SUM_PRODUCT, &matrix, t, ratio, beta)
        if t == job.ending:
            end_sequences(layout, &job, beta, 1)
        # The sum is one but for rounding. Dividing by it keeps every probability at most one.
        inverse = splat(1.0) / sum_states(layout, weigh(layout, filtered, beta, joint))
        link = inverse * link_weight(layout, &job, t)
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
    cdef BackwardBlock* job = <BackwardBlock*>argument
    cdef Work* work = job.work
    cdef WideRow ratio = work.second_vector, filtered, weights, posterior
    cdef WideRow beta = WideRow(work.spare, work.spare + layout.stride)
    cdef WideRow link = WideRow(work.spare + 2 * layout.stride, work.spare + 3 * layout.stride)
    cdef vd total, exponent
    cdef int k
    while job.remaining > 0 and work.saved.is_wide[work.step + job.remaining - 1]:
        job.remaining -= 1
        filtered = row_of(layout, work.saved.filtered, work.step + job.remaining)
        weights = row_of(layout, work.saved.scaled_density, work.step + job.remaining)
        posterior = WideRow(work.posterior + job.remaining * layout.stride, work.log_density)
        normalise(layout, ratio)
        wide_step(layout, &job.matrix, job.remaining, ratio, beta)
        if job.remaining == job.ending:
            end_sequences(layout, job, beta.mantissa, 1)
            end_sequences(layout, job, beta.exponent, 0)
        multiply(layout, filtered, beta, posterior)
        total = wide_sum(layout, posterior, &exponent)
        divide(layout, posterior, total, exponent)
        flatten(layout, posterior)
        if job.counts:
            for k in range(layout.n_vectors):
                link.mantissa[k] = ratio.mantissa[k] / total * link_weight(layout, job, job.remaining)
                link.exponent[k] = ratio.exponent[k] - exponent
        multiply(layout, weights, beta, ratio)
        divide(layout, ratio, splat(1), exponent)  # any scale near one will do
        if job.counts:
            leave_for_counting(layout, job, filtered, link, weights.mantissa)


cdef void leave_for_counting(Layout layout, const BackwardBlock* job, WideRow filtered, WideRow link, vd* slot) noexcept nogil:
    """Put f and r' on the trail in plain numbers. If r' is too large for that, count the step here instead."""
    cdef vd largest = splat(0), exponent
    cdef int i, k
    for k in range(layout.n_vectors):
        largest = vmax(link.exponent[k], largest)
    if all_less(largest, splat(PLAIN_RATIO)):
        flatten(layout, link)
        copy_row(layout, link.mantissa, slot)
    else:
        for k in range(layout.n_vectors):
            slot[k] = splat(0)
            for i in range(layout.n_states):
                # A term is at most 1 / Q, so only an entry that is zero or all but subnormal reaches the cap.
                exponent = vmin(per_piece(layout, <double*>filtered.exponent, i) + link.exponent[k], splat(1020))
                deposit(layout, job.work.statistics + i * job.width, k,
                        per_piece(layout, <double*>filtered.mantissa, i) * link.mantissa[k] * power_of_two(exponent))
    flatten(layout, filtered)


cdef inline void count_tile(Layout layout, const BackwardBlock* job, int source, int n_sources, int target,
                            int n_targets) noexcept nogil:
    cdef const vd* filtered = job.work.saved.filtered.mantissa + job.work.step * layout.stride
    cdef const vd* ratio = job.work.saved.scaled_density.mantissa + job.work.step * layout.stride + target
    cdef vd total[4][4]
    cdef vd value
    cdef int _t, i, k
    for i in range(n_sources):
        for k in range(n_targets):
            total[i][k] = splat(0)
    for _t in range(job.work.block.n_steps):
        for i in range(n_sources):
            value = per_piece(layout, <const double*>filtered, source + i)
            for k in range(n_targets):
                total[i][k] = vfma(value, ratio[k], total[i][k])
        filtered += layout.stride
        ratio += layout.stride
    for i in range(n_sources):
        for k in range(n_targets):
            deposit(layout, job.work.statistics + (source + i) * job.width, target + k, total[i][k])


cdef inline void count_rows(Layout layout, const BackwardBlock* job, int source, int n_sources) noexcept nogil:
    cdef int target = 0, span = 4 if LANES == 8 else 2  # as many as the registers hold
    while target + span <= layout.n_vectors:
        count_tile(layout, job, source, n_sources, target, span)
        target += span
    while target < layout.n_vectors:
        count_tile(layout, job, source, n_sources, target, 1)
        target += 1


cdef inline void count_transitions(Layout layout, void* argument) noexcept nogil:
    """dL/dQ += f r'^T over the block, as a matrix product in tiles."""
    cdef const BackwardBlock* job = <BackwardBlock*>argument
    cdef int source = 0
    while source + 4 <= layout.n_states:
        count_rows(layout, job, source, 4)
        source += 4
    if source + 2 <= layout.n_states:
        count_rows(layout, job, source, 2)
    if layout.n_states % 2:
        count_rows(layout, job, layout.n_states - 1, 1)


cdef inline void count_in_tiles(Layout layout, void* argument) noexcept nogil:
    """The same over the tiles of a sparse chain."""
    cdef const BackwardBlock* job = <BackwardBlock*>argument
    cdef const Matrix* matrix = job.forward
    cdef int index, entry, target, end
    for index in range(matrix.n_tiles):
        end = min((index + 1) * matrix.width, layout.n_vectors)
        for entry in range(matrix.tile_starts[index], matrix.tile_starts[index + 1]):
            target = index * matrix.width
            while target + 4 <= end:
                count_tile(layout, job, matrix.sources[entry], 1, target, 4)
                target += 4
            while target < end:
                count_tile(layout, job, matrix.sources[entry], 1, target, 1)
                target += 1


cdef class Smoother(Filter):
    """Statistics are padded rows: N of dL/dQ, one of the posterior at the start, then the emission's."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Filter.bind(self, chain, emission, observations)
        self.final_closing, self.guessed_closing = outermost(chain.boundary(NO_FUTURE)), guessed(chain.boundary(NO_FUTURE))
        self.effort, self.leaves_rows = 2, True
        self.negligible_exponent = NEGLIGIBLE_EXPONENT
        return 0

    cdef int heed_tiny_probabilities(self) except -1:
        """A probability's slope is its expected count divided by it, so under a tiny one, a tiny posterior matters."""
        cdef double least = 1
        cdef const double[:, ::1] transition
        cdef Py_ssize_t state, target
        if not (self.chain.is_mixing or self.chain.varies):
            transition = self.chain.transition
            for state in range(self.n_states):
                for target in range(self.n_states):
                    if transition[state, target] > 0:
                        least = min(least, transition[state, target])
        for state in range(self.n_states):
            if self.chain.law[state] > 0:
                least = min(least, self.chain.law[state])
        self.negligible_exponent = min(NEGLIGIBLE_EXPONENT, log2(least) + NEGLIGIBLE_SLOPE_EXPONENT)
        return 0

    cdef Buffer new_statistics(self):
        self.n_statistics, self.effort = (self.n_states + 1 + self.emission.n_statistics) * self.emission.width, 3
        return zeros(self.n_statistics)

    cdef int prepare(self, bint by_lane) except -1:
        if not self.chain.varies:
            self.backward[by_lane] = self.chain.matrix(BACKWARD, by_lane)
        return Filter.prepare(self, by_lane)

    cdef bint second_passes_agree(self, const double* left, const double* right, const double* weights) noexcept nogil:
        return proportional(self.n_states, left, right, weights, self.negligible_exponent)

    cdef void first_pass(self, Work* work) noexcept nogil:
        self.advance(work, work.saves_rows, work.saves_rows)

    cdef void second_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef double inside[LANES]
        cdef double continues[LANES]
        cdef const double* targets[LANES]
        cdef int p
        cdef BackwardBlock job = BackwardBlock(work, self.matrix_for(work, self.backward[layout.by_lane], 1, True),
                               self.forward[layout.by_lane], work.block.n_steps, self.emission.width, False, &inside[0],
                               &continues[0], NULL, -1)
        for p in range(n_pieces(layout)):
            inside[p], continues[p] = in_body(work, p), 1
            targets[p] = work.discarded
            if inside[p] and self.posterior != NULL:
                job.targets, targets[p] = targets, self.posterior + self.first_time(work, p) * self.n_states
            if inside[p]:
                job.counts = work.statistics != NULL
            if (p < work.n_pieces and work.pieces[p].closing.mark == OUTERMOST
                    and work.pieces[p].length + work.pieces[p].look_ahead == work.step + work.block.n_steps):
                continues[p], job.ending = 0, work.block.n_steps - 1
        while job.remaining > 0:
            if work.saved.is_wide[work.step + job.remaining - 1]:
                work.second_is_wide = True
                specialise_for(self.chain.varies, MAX_FIXED_WIDE, wide_steps, layout, &job)
            else:
                if work.second_is_wide:
                    work.second_is_wide = False
                    flatten(layout, work.second_vector)
                specialise_for(self.chain.varies, MAX_FIXED, plain_steps, layout, &job)
        for p in range(work.block.n_steps * layout.stride if self.negligible > 0 else 0):
            work.posterior[p] = if_less(work.posterior[p], splat(self.negligible), splat(0), work.posterior[p])
        if self.posterior != NULL:
            self.store(work, work.posterior, self.posterior)
        if job.counts:
            self.count(work, &job)

    cdef void count(self, Work* work, const void* steps) noexcept nogil:
        cdef const BackwardBlock* job = <const BackwardBlock*>steps
        cdef Layout layout = work.block.layout
        cdef double* first_state = work.statistics + self.n_states * job.width
        cdef vd inside = per_piece(layout, job.inside, 0)
        cdef double opens[LANES]
        cdef Py_ssize_t k
        if self.chain.varies:
            pass
        elif 8 * self.chain.n_nonzero < <Py_ssize_t>self.n_states * self.n_states and job.forward.background < 0:
            specialise_briefly(count_in_tiles, layout, <void*>job)
        else:
            specialise_briefly(count_transitions, layout, <void*>job)
        if not all_less(splat(0), inside):
            for k in range(work.block.n_steps * layout.stride):
                work.posterior[k] = if_equal(inside, splat(0), splat(0), work.posterior[k])
        if work.step == 0:
            for k in range(n_pieces(layout)):
                opens[k] = k < work.n_pieces and work.pieces[k].entry.mark == OUTERMOST
            for k in range(layout.n_vectors):
                deposit(layout, first_state, k, work.posterior[k] * per_piece(layout, opens, 0))
        if self.emission.n_statistics > 0:
            self.load(work)
            self.emission.accumulate(work.block, work.posterior, first_state + job.width)


def smooth(Chain chain, Emission emission, observations, offsets, int workers, posterior):
    """Fill `posterior`, of shape (T, N). Returns the log-likelihood of each sequence."""
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    recursion.posterior, recursion.takes_epsilon = rows_of(recursion, posterior), True
    return run_sequences(recursion, offsets, NULL, workers)


def smooth_at_lag(Chain chain, Emission emission, observations, const double[:, ::1] predicted not None,
                  Py_ssize_t lag, int workers, posterior):
    """The law of each state given the `lag` observations after its own too, or as many as there are.

    `predicted` holds N mantissas and N exponents for each of the first steps, and only those rows of `posterior`
    are filled. Each is a piece of one step, with the lag as its tail.
    """
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    recursion.posterior = rows_of(recursion, posterior)
    cdef Py_ssize_t t, count = predicted.shape[0], length = recursion.observations.length
    if count > length or predicted.shape[1] != 2 * chain.n_states or lag < 0:
        raise ValueError("the predicted laws do not match the observations, or the lag is negative")
    cdef Buffer storage = zeros(count * (sizeof(Piece) // sizeof(double)))
    cdef Piece* pieces = <Piece*>storage.data
    for t in range(count):
        pieces[t] = recursion.whole(t, t + 1)
        pieces[t].entry, pieces[t].look_ahead = given(&predicted[t, 0]), min(lag, length - 1 - t)
    tasks_for(recursion, pieces, count, True, NULL).launch(
        count * (min(lag, length) + 8.0) * recursion.step_cost(True) / LANES, workers)


def expect(Chain chain, Emission emission, observations, offsets, int workers, posterior=None):
    """The E-step, in memory that does not grow with T. Fills `posterior` if it is given, and returns, in this order:

    - the log-likelihood of each sequence;
    - (N, N) d log L / d Q, zero where Q is or if it varies; times Q, these are the expected numbers of transitions;
    - (N,) the expected number of sequences that start in each state;
    - (S, N) the emission's sufficient statistics.
    """
    cdef Smoother recursion = Smoother.__new__(Smoother)
    recursion.bind(chain, emission, observations)
    if posterior is not None:
        recursion.posterior = rows_of(recursion, posterior)
    recursion.heed_tiny_probabilities()
    cdef int n = chain.n_states
    cdef Buffer statistics = recursion.new_statistics()
    log_likelihoods = run_sequences(recursion, offsets, statistics.data, workers)
    rows = statistics.array.reshape(-1, emission.width)[:, :n]
    return log_likelihoods, np.where(not chain.varies and chain.transition > 0, rows[:n], 0), rows[n], rows[n + 1:]
