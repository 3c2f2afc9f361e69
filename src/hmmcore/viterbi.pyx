"""The most probable path, and of equally probable ones the lexicographically smallest.

The sweep runs from the last observation to the first. With v the best score of the future from each state:

    s = v + log b        v'[i] = max over j of (log Q[i, j] + s[j])

The trace then runs forward in time, and takes the first j that maximises log Q[previous, j] + s[j]. It needs no
back-pointers, so the sweep is two operations for each transition. Scores are multiples of 2^-30 bits, so their sums
are exact: ties stay ties, and seams match bit for bit. The log-probability is summed from the unrounded values.
"""

from libc.math cimport INFINITY
from libc.string cimport memcmp

from hmmcore.arrays cimport series_of
from hmmcore.batch cimport run_sequences
from hmmcore.chain cimport BEST, NO_PAST, NO_SCORE, UNKNOWN_PAST, Chain
from hmmcore.emissions.base cimport Emission
from hmmcore.layout cimport BLOCK, MAX_FIXED, Layout, copy_row, deinterleave, max_states, n_pieces, specialise
from hmmcore.recursion cimport Tally, Work, in_body
from hmmcore.simd cimport (
    LANES,
    LOWEST,
    add_compensated,
    first_lane,
    if_equal,
    if_less,
    lane,
    lanes_less,
    max_lanes,
    splat,
    vd,
    vmax,
)
from hmmcore.tables cimport Rows, take_row
from hmmcore.transition cimport MAX_PLUS, step


cdef struct Steps:
    Work* work
    const Matrix* matrix
    vd* scores  # the block's rows on the trail
    vd* log_density
    Rows transition_scores
    Rows transition_logs
    vd* path  # the trace's results: the states of each step, and the log-probability of them
    vd* log_prob


cdef inline void sweep_block(Layout layout, void* argument) noexcept nogil:
    cdef Steps job = (<Steps*>argument)[0]
    cdef Matrix matrix = job.matrix[0]
    cdef vd registers[2][MAX_FIXED]
    cdef vd* future = &registers[0][0] if layout.fixed else job.work.sweep.mantissa
    cdef vd* row
    cdef vd* scores
    cdef vd top
    cdef int t, k
    if layout.fixed:
        copy_row(layout, job.work.sweep.mantissa, future)
    for t in reversed(range(job.work.block.n_steps)):
        row = job.scores + t * layout.stride
        scores = &registers[1][0] if layout.fixed else row
        top = splat(LOWEST)
        for k in range(layout.n_vectors):
            row[k] = scores[k] = future[k] + row[k]
            top = vmax(scores[k], top)
        top = max_states(layout, top)
        step(layout, MAX_PLUS, &matrix, scores, future)
        for k in range(layout.n_vectors):
            future[k] -= top
    if layout.fixed:
        copy_row(layout, future, job.work.sweep.mantissa)


cdef inline void trace_by_state(Layout layout, Steps job) noexcept nogil:
    cdef int t, k, previous = <int>lane(job.work.trace.mantissa[0], 0), state
    cdef unsigned below, all_lanes = (1 << LANES) - 1
    cdef const vd* scores
    cdef const vd* moves
    cdef double log_prob = 0
    cdef vd best
    for t in range(job.work.block.n_steps):
        scores = job.scores + t * layout.stride
        moves = <const vd*>(job.transition_scores.values + previous * job.transition_scores.pitch)
        best = splat(-INFINITY)
        for k in range(layout.n_vectors):
            best = vmax(moves[k] + scores[k], best)
        best = max_lanes(best)
        state = 0
        for k in range(layout.n_vectors):
            below = lanes_less(moves[k] + scores[k], best)
            if below != all_lanes:
                state = min(k * LANES + first_lane(~below), layout.n_states - 1)
                break
        log_prob += (job.transition_logs.values[previous * job.transition_logs.pitch + state]
                     + (<double*>(job.log_density + t * layout.stride))[state])
        if lane(best, 0) == -INFINITY:
            log_prob = -INFINITY
        (<double*>job.path)[t] = previous = state
    job.work.trace.mantissa[0] = splat(previous)
    job.log_prob[0] = splat(log_prob)


cdef inline void trace_by_lane(Layout layout, Steps job) noexcept nogil:
    cdef vd registers[2][MAX_FIXED]
    cdef vd* moves = &registers[0][0] if layout.fixed else job.work.spare
    cdef vd* logs = registers[1]
    cdef vd previous = job.work.trace.mantissa[0], log_prob = splat(0), best, state, candidate, term
    cdef double terms[LANES]
    cdef const vd* scores
    cdef const vd* log_density
    cdef int t, k, p, chosen
    for t in range(job.work.block.n_steps):
        scores, log_density = job.scores + t * layout.stride, job.log_density + t * layout.stride
        take_row(layout, job.transition_scores, previous, moves)
        if layout.fixed:
            take_row(layout, job.transition_logs, previous, logs)
        best = term = splat(-INFINITY)
        state = splat(0)
        for k in range(layout.n_vectors):
            candidate = moves[k] + scores[k]
            state = if_less(best, candidate, splat(k), state)
            if layout.fixed:
                term = if_less(best, candidate, logs[k] + log_density[k], term)
            best = vmax(candidate, best)
        if not layout.fixed:
            for p in range(LANES):
                chosen = <int>lane(state, p)
                terms[p] = (job.transition_logs.values[<int>lane(previous, p) * job.transition_logs.pitch + chosen]
                            + (<const double*>(log_density + chosen))[p])
            term = if_equal(best, splat(-INFINITY), best, (<vd*>terms)[0])
        log_prob += term
        job.path[t] = previous = state
    job.work.trace.mantissa[0] = previous
    job.log_prob[0] = log_prob


cdef inline void trace_block(Layout layout, void* argument) noexcept nogil:
    if layout.by_lane:
        trace_by_lane(layout, (<Steps*>argument)[0])
    else:
        trace_by_state(layout, (<Steps*>argument)[0])


cdef inline Steps steps_of(Viterbi recursion, Work* work) noexcept nogil:
    # The trail is filled from its far end, so that it is in order of time however the blocks are broken.
    cdef Py_ssize_t slot = work.trail_length - work.step - work.block.n_steps if work.keeps_trail else 0
    cdef Py_ssize_t at = slot * work.block.layout.stride
    return Steps(work, recursion.best[work.block.layout.by_lane], work.first.mantissa + at, work.second.mantissa + at,
                 recursion.chain.scores.rows, recursion.chain.logs.rows, work.log_scale, work.spare)


cdef class Viterbi(Recursion):
    """The trace carries the previous state, as the first entry of its vector."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Recursion.bind(self, chain, emission, observations)
        self.runs_backward, self.overlap_margin = True, 2.5
        self.start_entry = self.guessed_entry = chain.boundary(NO_SCORE)
        self.final_closing, self.guessed_closing = chain.boundary(NO_PAST), chain.boundary(UNKNOWN_PAST)
        return 0

    cdef int prepare(self, bint by_lane) except -1:
        self.best[by_lane] = self.chain.matrix(BEST, by_lane)
        return self.emission.prepare_scores()

    cdef bint sweeps_agree(self, const double* left, const double* right) noexcept nogil:
        return memcmp(left, right, self.n_states * sizeof(double)) == 0

    cdef bint traces_agree(self, const double* left, const double* right, const double* swept) noexcept nogil:
        return left[0] == right[0]

    cdef void sweep(self, Work* work) noexcept nogil:
        cdef Steps job = steps_of(self, work)
        self.emission.log_density(work.block, job.log_density)
        self.emission.score(work.block, job.log_density, job.scores)
        specialise(sweep_block, work.block.layout, &job)

    cdef void trace(self, Work* work) noexcept nogil:
        cdef Steps job = steps_of(self, work)
        cdef double* paths[LANES]
        cdef double staged[LANES][BLOCK + LANES]
        cdef Tally* tally
        cdef vd total, error
        cdef int p
        specialise(trace_block, work.block.layout, &job)
        paths[0] = <double*>job.path
        if work.block.layout.by_lane:
            for p in range(LANES):
                paths[p] = staged[p]
            deinterleave(job.path, work.block.n_steps, paths, 0)
        for p in range(n_pieces(work.block.layout)):
            if in_body(work, p):
                self.states.write(self.first_time(work, p), work.block.n_steps, paths[p])
                tally = &work.pieces[p].tally
                total, error = splat(tally.total), splat(tally.error)
                add_compensated(&total, &error, splat(lane(job.log_prob[0], p)))
                tally.total, tally.error = lane(total, 0), lane(error, 0)


def viterbi(Chain chain, Emission emission, observations, offsets, int workers, states):
    """Fill `states`, any integer array of shape (T,) that holds N - 1. Returns each path's log-probability."""
    cdef Viterbi recursion = Viterbi.__new__(Viterbi)
    recursion.bind(chain, emission, observations)
    recursion.states = series_of(states, True)
    if recursion.states.length != recursion.observations.length:
        raise ValueError(f"states has length {recursion.states.length}, not {recursion.observations.length}")
    return run_sequences(recursion, offsets, NULL, workers)
