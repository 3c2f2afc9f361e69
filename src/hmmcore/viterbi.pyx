"""The most probable path, and of equally probable ones the lexicographically smallest.

The first pass runs from the last observation to the first. With v the best score of the future from each state:

    s = v + log b        v'[i] = max over j of (log Q[i, j] + s[j])

The backtrack then runs forward in time, and takes the first j that maximises log Q[previous, j] + s[j]. It needs no
back-pointers, so the first pass is two operations for each transition. Scores are multiples of 2^-30 bits, so their
sums are exact: ties stay ties, and seams match bit for bit. The log-probability is summed from the unrounded values.

Scores are measured from the best state's. If the path falls so far below that state that they lose their digits, the
backtrack gives up, and the sequence is decoded again without the states that it cannot use.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.string cimport memcmp, memcpy

from hmmcore.base.arrays cimport series_of, zeros
from hmmcore.base.layout cimport BLOCK, MAX_FIXED, Layout, copy_row, deinterleave, max_states, n_pieces
from hmmcore.base.simd cimport (
    LANES,
    LOG2_E,
    LOWEST,
    first_lane,
    if_less,
    lane,
    lanes_less,
    last_lane,
    max_lanes,
    prefetch,
    splat,
    vd,
    vmax,
)
from hmmcore.base.tables cimport GRID_ROUNDER, INDEXER, path_scores, take_indexed_row
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport run_sequences
from hmmcore.engine.pieces cimport STEPPED, Edge, add_log, guessed, outermost
from hmmcore.engine.reachable cimport reachable_states, rule_out, rule_out_rivals
from hmmcore.engine.recursion cimport Work, first_direction, in_body
from hmmcore.transitions.chain cimport NO_PAST, NO_SCORE, UNKNOWN_PAST, UNKNOWN_SCORE, Chain, chain_of
from hmmcore.transitions.constant cimport log_transition_of
from hmmcore.transitions.max_plus_tables cimport spell_moves
from hmmcore.transitions.step cimport specialise_steps, step
from hmmcore.transitions.views cimport MAX_PLUS, Matrix, Moves


cdef enum:
    # Up to this length, or from this many states, viterbi_forward gains little by splitting a sequence.
    SHORT_SEQUENCE = 4096
    MANY_STATES = 128
    CACHED_BYTES = 1 << 21  # of a group's saved scores
    STEPS_AHEAD = 8  # of the backtrack, for which a score is fetched

cdef double CHEAP_DENSITY = 1.5  # in exponentials, of which a log-density takes one fewer

cdef struct ViterbiBlock:
    Work* work
    Matrix matrix
    Moves moves
    int first  # the step of the block that the first pass begins with
    int increment  # of the first pass: 1 or -1
    bint prefers_last
    bint is_unrounded
    bint is_mixing
    bint leaves_cache  # with the rows that it saves
    bint saves_densities  # for the backtrack: cheap ones are sooner computed again than fetched from memory
    double least_score
    vd* scores  # these three are the block's part of the saved rows
    vd* log_density
    vd* best_scores
    vd* path  # the backtrack's states, at each step
    vd path_log_prob  # and their log-probability, over the block


cdef inline void score_block(Layout layout, void* argument) noexcept nogil:
    """The first pass. job.scores comes in as the emission's scores, and goes out as s."""
    cdef ViterbiBlock job = (<ViterbiBlock*>argument)[0]
    cdef vd registers[2][MAX_FIXED]
    cdef vd* future = &registers[0][0] if layout.fixed else job.work.first_vector.mantissa
    cdef vd* row
    cdef vd* scores
    cdef vd top, other
    cdef vd level = splat(0)  # which is yet to be taken off the future
    cdef Py_ssize_t i, k
    cdef Py_ssize_t t = job.first
    cdef Py_ssize_t n_steps = job.work.block.n_steps
    if layout.fixed:
        copy_row(layout, job.work.first_vector.mantissa, future)
    for i in range(n_steps):
        row = job.scores + t * layout.stride
        scores = &registers[1][0] if layout.fixed else row
        if layout.fixed and job.is_mixing and i < n_steps - 1:
            # The scores fall so little that the block's last step can level them.
            for k in range(layout.n_vectors):
                row[k] = scores[k] = future[k] + row[k]
        else:
            top = other = splat(LOWEST)
            for k in range(layout.n_vectors):
                row[k] = scores[k] = future[k] + (row[k] - level)
                top, other = other, vmax(scores[k], top)
            level = splat(0) if job.is_unrounded else max_states(layout, vmax(top, other))
        if not layout.fixed:
            job.best_scores[t] = level
        if layout.by_lane and job.leaves_cache:
            # The next block's row, so that fetching it overlaps the chain's step.
            for k in range(layout.n_vectors * LANES // 8):
                prefetch(<double*>(row + job.increment * n_steps * layout.stride) + 8 * k)
        step(layout, MAX_PLUS, &job.matrix, t, scores, future)
        t += job.increment
    for k in range(layout.n_vectors):
        job.work.first_vector.mantissa[k] = future[k] - level


cdef inline vd backtrack_by_state(Layout layout, const ViterbiBlock* job) noexcept nogil:
    """Fill job.path, and return its log-probability."""
    cdef vd* spelt_scores = job.work.spare
    cdef vd* spelt_logs = job.work.spare + layout.stride
    cdef int _i, k, state
    cdef int previous = <int>lane(job.work.second_vector.mantissa[0], 0)
    cdef int n_steps = job.work.block.n_steps
    cdef int t = n_steps - 1 - job.first
    cdef unsigned equal
    cdef const vd* scores
    cdef const vd* moves
    cdef const double* logs
    cdef double log_prob = 0
    cdef bint takes_last
    cdef vd best
    for _i in range(n_steps):
        scores = job.scores + t * layout.stride
        takes_last = job.prefers_last and previous < layout.n_states
        if spell_moves(layout, &job.moves, t, splat(previous), spelt_scores, spelt_logs):
            moves = spelt_scores
            logs = <const double*>spelt_logs
        else:
            moves = <const vd*>(job.moves.scores.rows.values + previous * job.moves.scores.rows.pitch)
            logs = job.moves.logs.rows.values + previous * job.moves.logs.rows.pitch
        best = splat(-INFINITY)
        for k in range(layout.n_vectors):
            best = vmax(moves[k] + scores[k], best)
        best = max_lanes(best)
        state = 0
        for k in range(layout.n_vectors):
            equal = lanes_less(moves[k] + scores[k], best) ^ ((1 << LANES) - 1)
            if equal:
                state = min(k * LANES + (last_lane(equal) if takes_last else first_lane(equal)), layout.n_states - 1)
                if not takes_last:
                    break
        log_prob += logs[state] + (<double*>(job.log_density + t * layout.stride))[state]
        if lane(best, 0) < job.least_score:
            log_prob = -INFINITY
        (<double*>job.path)[t] = state
        previous = state
        t -= job.increment
    job.work.second_vector.mantissa[0] = splat(previous)
    return splat(log_prob)


cdef inline vd choose(Layout layout, bint takes_last, double least_score, const vd* moves, const vd* scores,
                      const vd* logs, const vd* log_density, vd* term) noexcept nogil:
    """Returns each lane's best next state, plus INDEXER.

    `term` gets -inf where its score is too low, and elsewhere the step's log-probability if the size is fixed, or 0.
    """
    cdef vd candidate
    cdef vd best = moves[0] + scores[0]
    cdef vd state = splat(INDEXER)
    cdef vd chosen = splat(0)
    cdef int k
    if layout.fixed:
        chosen = logs[0] + log_density[0]
    for k in range(1, layout.n_vectors):
        candidate = moves[k] + scores[k]
        state = replace(takes_last, best, candidate, splat(INDEXER + k), state)
        if layout.fixed:
            chosen = replace(takes_last, best, candidate, logs[k] + log_density[k], chosen)
        best = vmax(candidate, best)
    term[0] = if_less(best, splat(least_score), splat(-INFINITY), chosen)
    return state


cdef inline vd replace(bint takes_last, vd best, vd candidate, vd taken, vd kept) noexcept nogil:
    """`taken` where the candidate beats the best so far, or equals it and `takes_last`; elsewhere `kept`."""
    return if_less(candidate, best, kept, taken) if takes_last else if_less(best, candidate, taken, kept)


cdef inline bint stay(Layout layout, const ViterbiBlock* job, Py_ssize_t t, double* states,
                      vd* log_prob) noexcept nogil:
    """A step of the backtrack at which most lanes stay, by a margin that no other state's score can make up.

    False, with nothing done, if more than two lanes may move.
    """
    cdef const double* scores = <const double*>(job.scores + t * layout.stride)
    cdef const double* moves
    cdef double best, candidate
    cdef Py_ssize_t previous[LANES]
    cdef Py_ssize_t p, k, chosen
    cdef unsigned others
    cdef unsigned movers = 0
    for p in range(LANES):
        previous[p] = <Py_ssize_t>states[p]
        prefetch(scores + (previous[p] - STEPS_AHEAD * job.increment * layout.stride) * LANES)
        candidate = scores[min(previous[p], layout.n_states - 1) * LANES + p] + job.moves.margins[previous[p]]
        movers |= <unsigned>(not candidate > (<const double*>(job.best_scores + t))[p]) << p
    others = movers & (movers - 1)
    if others & (others - 1):
        return False
    while movers:
        p = first_lane(movers)
        movers &= movers - 1
        moves = job.moves.scores.rows.values + previous[p] * job.moves.scores.rows.pitch
        best = -INFINITY
        chosen = 0
        for k in range(layout.n_states):
            candidate = moves[k] + scores[k * LANES + p]
            chosen = k if candidate > best else chosen
            best = max(best, candidate)
        states[p] = chosen
        if best < job.least_score:
            (<double*>log_prob)[p] = -INFINITY
    for p in range(LANES):
        chosen = <Py_ssize_t>states[p]
        (<double*>log_prob)[p] += (job.moves.logs.rows.values[previous[p] * job.moves.logs.rows.pitch + chosen]
                                   + (<const double*>(job.log_density + t * layout.stride + chosen))[p])
    return True


cdef inline vd backtrack_by_lane(Layout layout, const ViterbiBlock* shared) noexcept nogil:
    """Fill job.path, and return its log-probability."""
    cdef ViterbiBlock job = shared[0]
    cdef vd registers[2][MAX_FIXED]
    cdef vd* moves = &registers[0][0] if layout.fixed else job.work.spare
    cdef vd* logs = &registers[1][0] if layout.fixed else job.work.spare + layout.stride
    cdef vd state, term, other
    cdef vd previous = job.work.second_vector.mantissa[0]
    cdef vd index = previous + INDEXER
    cdef vd log_prob = splat(0)
    cdef double terms[LANES]
    cdef const vd* scores
    cdef const vd* log_density
    cdef int i, p, chosen
    cdef int n_steps = job.work.block.n_steps
    cdef Py_ssize_t t = n_steps - 1 - job.first
    cdef bint is_spelt
    cdef int done = 0
    cdef double states[LANES]
    cdef double totals[LANES]
    if not layout.fixed and job.moves.margins != NULL:
        (<vd*>states)[0] = previous
        (<vd*>totals)[0] = log_prob
        while done < n_steps and stay(layout, shared, t, states, <vd*>totals):
            for p in range(LANES):
                (<double*>(job.path + t))[p] = states[p]
            done += 1
            t -= job.increment
        previous = (<vd*>states)[0]
        log_prob = (<vd*>totals)[0]
        index = previous + INDEXER
    for i in range(done, n_steps):
        scores = job.scores + t * layout.stride
        log_density = job.log_density + t * layout.stride
        is_spelt = spell_moves(layout, &shared.moves, t, previous, moves, logs)
        if not is_spelt:
            take_indexed_row(layout, job.moves.scores.rows, previous, index, moves)
        if layout.fixed:
            take_indexed_row(layout, job.moves.logs.rows, previous, index, logs)
        if job.prefers_last and i > 0:
            index = choose(layout, True, job.least_score, moves, scores, logs, log_density, &term)
        else:
            index = choose(layout, False, job.least_score, moves, scores, logs, log_density, &term)
        if job.prefers_last and i == 0:  # only a block's first step can open a backtrack
            index = if_less(previous, splat(layout.n_states),
                            choose(layout, True, job.least_score, moves, scores, logs, log_density, &other), index)
            term = if_less(previous, splat(layout.n_states), other, term)
        state = index - INDEXER
        if not layout.fixed:
            for p in range(LANES):
                chosen = <int>lane(state, p)
                if is_spelt:
                    terms[p] = (<const double*>(logs + chosen))[p]
                else:
                    terms[p] = job.moves.logs.rows.values[<int>lane(previous, p) * job.moves.logs.rows.pitch + chosen]
                terms[p] += (<const double*>(log_density + chosen))[p]
            term += (<vd*>terms)[0]
        log_prob += term
        job.path[t] = state
        previous = state
        t -= job.increment
    job.work.second_vector.mantissa[0] = previous
    return log_prob


cdef inline void backtrack_block(Layout layout, void* argument) noexcept nogil:
    cdef ViterbiBlock* job = <ViterbiBlock*>argument
    if layout.by_lane:
        job.path_log_prob = backtrack_by_lane(layout, job)
    else:
        job.path_log_prob = backtrack_by_state(layout, job)


cdef inline void describe_block(Viterbi recursion, Work* work, ViterbiBlock* job) noexcept nogil:
    """Fill in all of `job` that both passes read."""
    cdef Py_ssize_t slot = 0
    if work.saves_rows:
        # A backward pass saves from the far end, so that the rows are in order of time however the blocks are broken.
        slot = work.saved.length - work.step - work.block.n_steps if recursion.runs_backward else work.step
    job.work = work
    job.first = work.block.n_steps - 1 if recursion.runs_backward else 0
    job.increment = -1 if recursion.runs_backward else 1
    job.prefers_last = recursion.prefers_last
    job.is_unrounded = recursion.is_unrounded
    job.is_mixing = recursion.transition.is_mixing
    job.least_score = recursion.least_score
    job.scores = work.saved.scores + slot * work.block.layout.stride
    job.leaves_cache = work.block.layout.by_lane and work.saves_rows and (
        work.saved.length * work.block.layout.stride * sizeof(vd) > CACHED_BYTES)
    job.saves_densities = not job.leaves_cache or recursion.emission.cost > CHEAP_DENSITY
    job.log_density = work.log_density
    if job.saves_densities:
        job.log_density = work.saved.log_density + slot * work.block.layout.stride
    job.best_scores = work.saved.best_scores + slot
    job.path = work.path
    recursion.view_chain(work, MAX_PLUS, first_direction(recursion), 0, &job.matrix)


cdef class Viterbi(Recursion):
    """The backtrack carries the previous state, as the first entry of its vector."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Recursion.bind(self, chain, emission, observations)
        self.use_passes(chain.maxima())
        self.runs_backward = True
        self.overlap_margin = 2.5
        self.maximises = True
        self.leaves_rows = True
        self.least_score = LEAST_PRECISE_SCORE
        self.reachable = None
        self.rough_path = None
        self.start_entry = outermost(chain.boundary(NO_SCORE))
        self.guessed_entry = guessed(chain.boundary(UNKNOWN_SCORE))
        self.final_closing = outermost(chain.boundary(NO_PAST))
        self.guessed_closing = guessed(chain.boundary(UNKNOWN_PAST))
        return 0

    cdef int prepare(self, bint by_lane) except -1:
        self.transition.prepare(MAX_PLUS, first_direction(self), by_lane)
        if not self.is_unrounded:
            self.emission.prepare_viterbi_weights()
        return 0

    cdef Edge open_second_pass(self, Edge closing, double* vector) except *:
        cdef Buffer row = zeros(self.transition.width)
        self.transition.opening_scores(<int>closing.vector[0], row.data)
        memcpy(vector, row.data, self.n_states * sizeof(double))
        return Edge(STEPPED, vector)

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        if self.passes is not None:
            return self.passes.first_passes_agree(left, right)
        return memcmp(left, right, self.n_states * sizeof(double)) == 0

    cdef bint second_passes_agree(self, const double* left, const double* right, const double* first) noexcept nogil:
        return left[0] == right[0] if self.passes is None else self.passes.second_passes_agree(left, right)

    cdef void first_pass(self, Work* work) noexcept nogil:
        if self.passes is not None:
            self.passes.advance(self.emission, work, False)
            return
        cdef ViterbiBlock job
        cdef Py_ssize_t t
        cdef Py_ssize_t stride = work.block.layout.stride
        describe_block(self, work, &job)
        self.emission.log_density(work.block, job.log_density)
        if self.reachable is not None:
            rule_out(self, work, &self.reachable[0, 0], job.log_density)
        if self.rough_path is not None:
            rule_out_rivals(self, work, &self.rough_path[0], job.log_density)
        if self.is_unrounded:
            for t in range(work.block.n_steps):
                copy_row(work.block.layout, job.log_density + t * stride, job.scores + t * stride)
        else:
            self.emission.viterbi_weights(work.block, job.log_density, job.scores)
        specialise_steps(&job.matrix, MAX_FIXED, score_block, &job)

    cdef void second_pass(self, Work* work) noexcept nogil:
        cdef ViterbiBlock job
        cdef int p
        if self.passes is not None:
            self.passes.retreat(work)
            self.store_path(work)
            return
        describe_block(self, work, &job)
        if not job.saves_densities:
            self.load(work)
            self.emission.log_density(work.block, job.log_density)
        self.transition.view_moves(&work.transitions, &job.moves)
        if self.prefers_last or self.is_unrounded:
            job.moves.margins = NULL  # stay() takes the first of equals, and needs levelled scores
        specialise_steps(&job.matrix, MAX_FIXED, backtrack_block, &job)
        self.store_path(work)
        for p in range(n_pieces(work.block.layout)):
            if in_body(work, p):
                add_log(&work.pieces[p].log_prob, lane(job.path_log_prob, p))

    cdef void store_path(self, const Work* work) noexcept nogil:
        """Write the block's work.path to `states`."""
        cdef double* paths[LANES]
        cdef double staged[LANES][BLOCK + LANES]
        cdef int p
        paths[0] = <double*>work.path
        if work.block.layout.by_lane:
            for p in range(LANES):
                paths[p] = staged[p]
            deinterleave(work.path, work.block.n_steps, paths, 0)
        for p in range(n_pieces(work.block.layout)):
            if in_body(work, p):
                self.states.write(self.first_time(work, p), work.block.n_steps, paths[p])

    cdef int keep_to(self, reachable) except -1:
        """From now on use only the states flagged in this (T, N) array, and accept the best path whatever its score."""
        self.reachable = reachable
        self.least_score = -DBL_MAX
        self.is_serial = True  # the other plans read the densities for themselves
        return 0

    cdef object decode(self, offsets, int workers, states):
        self.states = series_of(states, True)
        if self.states.length != self.observations.length:
            raise ValueError(f"states has length {self.states.length}, not {self.observations.length}")
        if self.states.view.itemsize < 4 and self.n_states > 128 and np.iinfo(states.dtype).max < self.n_states - 1:
            raise ValueError(f"states is {states.dtype}, which cannot hold {self.n_states} states")
        return run_sequences(self, offsets, NULL, workers)

    cdef object decode_precisely(self, offsets, int workers, states):
        """decode(), and again without the states that a path cannot use if they have cost the scores their digits."""
        log_probs = self.decode(offsets, workers, states)
        if (log_probs if offsets is None else log_probs.min(initial=0)) > -INFINITY or self.passes is not None:
            return log_probs
        reachable, is_possible = reachable_states(self, offsets, workers, self.chain.initial > 0)
        if not np.any(is_possible & (log_probs == -INFINITY)):
            return log_probs
        self.keep_to(reachable)
        rough_path = np.zeros(self.observations.length, np.intc)
        self.decode(offsets, workers, rough_path)
        self.rough_path = rough_path
        return self.decode(offsets, workers, states)


def viterbi(Chain chain, Emission emission, observations, offsets, int workers, states):
    """Fill `states`, any integer array of shape (T,) that holds N - 1. Returns each path's log-probability."""
    cdef Viterbi recursion = Viterbi.__new__(Viterbi)
    recursion.bind(chain, emission, observations)
    return recursion.decode_precisely(offsets, workers, states)


def scores_of(logs):
    """Viterbi's scores for an array of natural logarithms, with the same ties as the probabilities would have."""
    rounded = (logs * LOG2_E + GRID_ROUNDER) - GRID_ROUNDER
    return np.where(np.abs(logs) < 8, path_scores(np.exp(np.clip(logs, -8, 8))), rounded)


def viterbi_forward(log_transition, log_initial, Emission emission, observations, offsets, int workers, states,
                    bint prefers_last):
    """viterbi() from natural logarithms, with the ties of a decoder that backtracks from the last step.

    That step takes the first of its best states, and so do the others unless `prefers_last`. Unless a sequence is long
    enough to split, the scores are added as such a decoder adds them, so that even its rounding is the same.
    """
    log_transition = np.ascontiguousarray(log_transition, float)
    log_initial = np.asarray(log_initial, float)
    cdef Py_ssize_t n = len(log_initial)
    if log_transition.shape != (n, n) or log_initial.shape != (n,):
        raise ValueError(f"log_transition has shape {log_transition.shape}, but log_initial has {log_initial.shape}")
    if not (log_transition.max(initial=0) < INFINITY and log_initial.max(initial=0) < INFINITY):
        raise ValueError("log_transition and log_initial must be finite or -inf")
    bounds = np.array([0, len(observations)]) if offsets is None else np.asarray(offsets)
    lengths = np.diff(bounds)
    cdef bint is_unrounded = n >= MANY_STATES or lengths.max(initial=0) <= SHORT_SEQUENCE
    cdef Chain chain = chain_of(log_transition_of(log_transition, None if is_unrounded else scores_of))
    cdef Viterbi recursion = Viterbi.__new__(Viterbi)
    recursion.bind(chain, emission, observations)
    recursion.runs_backward = False
    recursion.prefers_last = prefers_last
    recursion.least_score = -DBL_MAX
    recursion.is_unrounded = is_unrounded
    recursion.is_serial = is_unrounded
    recursion.first_scores = zeros(2 * n)
    recursion.first_scores.array[:n] = log_initial if recursion.is_unrounded else scores_of(log_initial)
    recursion.start_entry = outermost(recursion.first_scores.data)
    log_probs = np.atleast_1d(recursion.decode(offsets, workers, states))
    # The backtrack ends at the first step, and so has not counted its law.
    opened = (lengths > 0) & (log_probs > -INFINITY)
    log_probs[opened] += log_initial[states[bounds[:len(lengths)][opened]]]
    return log_probs if offsets is not None else float(log_probs[0])
