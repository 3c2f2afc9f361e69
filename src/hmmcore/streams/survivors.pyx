"""Viterbi's recursion forward in time, which knows at each step how much of the path is final.

Among equal scores the path that comes first in lexicographic order survives, as it does offline. Keeping the
survivors in that order also makes coalescence cheap: the prefix common to all of them is the shortest that two
neighbours share.

Where the chain has inputs, the next matrix is not known when an observation is taken. Each survivor then stays where
it is for the time being, and makes its real move when the next row comes.
"""

from functools import cache

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.layout cimport layout_of
from hmmcore.base.simd cimport LANES, if_less, splat, vd, vmax
from hmmcore.base.tables cimport Rows
from hmmcore.emissions.base cimport Emission, part_of
from hmmcore.engine.pieces cimport guessed, outermost
from hmmcore.engine.recursion cimport Work
from hmmcore.transitions.base cimport compute_moves
from hmmcore.transitions.chain cimport NO_SCORE, Chain
from hmmcore.transitions.constant cimport constant_transition
from hmmcore.transitions.max_plus_tables cimport take_choices
from hmmcore.transitions.sparse cimport Entries
from hmmcore.transitions.views cimport FORWARD, MAX_PLUS, Choices, Matrix
from hmmcore.viterbi cimport LEAST_PRECISE_SCORE


cdef inline double gather(const Frontier* frontier, const double* emitted, Candidates* live) noexcept nogil:
    """Fill `live` with the survivors that these emission scores allow.

    Returns the best score, which is taken off them all, or -inf if none is possible.
    """
    cdef int64_t state
    cdef int64_t shared = frontier.n_seen + 1
    cdef double score
    cdef double top = -INFINITY
    cdef int rank
    cdef int count = 0
    for rank in range(frontier.n_paths):
        state = frontier.order[rank]
        score = frontier.scores[state] + emitted[state]
        if score > -INFINITY:
            if count > 0:
                live.shared[count - 1] = shared
            if score > top:
                top = score
                live.best = count
            live.states[count] = state
            live.scores[count] = score
            shared = frontier.n_seen + 1
            count += 1
        shared = min(shared, frontier.shared[rank])
    for rank in range(count):
        live.scores[rank] -= top
    live.count = count
    return top


cdef void rescore(Survivors survivors, Work* work, int t, const Frontier* frontier) noexcept nogil:
    """Measure the scores of step t from the best state that a survivor leads to, and not from the best of all."""
    cdef Py_ssize_t state
    cdef Py_ssize_t at = t * work.block.layout.stride
    for state in range(survivors.n_states):
        if frontier.scores[state] == -INFINITY:
            (<double*>(work.log_density + at))[state] = -INFINITY
    survivors.emission.viterbi_weights(part_of(work.block, t, 1), work.log_density + at, work.scores + at)
    survivors.has_rescored = True


cdef inline void choose_tile(Rows moves, const Candidates* live, int first, int end, int at, int width,
                             double* scores) noexcept nogil:
    cdef vd best[4]
    cdef vd chosen[4]
    cdef vd candidate
    cdef int rank, k
    for k in range(width):
        best[k] = splat(-INFINITY)
        chosen[k] = splat(-1)
    for rank in range(first, end):
        for k in range(width):
            candidate = (<const vd*>(moves.values + live.states[rank] * moves.pitch))[at + k] + live.scores[rank]
            chosen[k] = if_less(best[k], candidate, splat(rank), chosen[k])
            best[k] = vmax(candidate, best[k])
    for k in range(width):
        (<vd*>scores)[at + k] = best[k]
        (<vd*>live.chosen)[at + k] = chosen[k]


cdef void choose_listed(Entries moves, const Candidates* live, int first, int end, double* scores) noexcept nogil:
    cdef double candidate
    cdef double background = -INFINITY
    cdef int rank, state
    cdef int over_background = -1
    cdef Py_ssize_t at
    for rank in range(first, end):
        candidate = live.scores[rank] + moves.row_backgrounds[live.states[rank]]
        if candidate > background:
            background = candidate
            over_background = rank
    for state in range(moves.size):
        scores[state] = background
        live.chosen[state] = over_background
    for rank in range(first, end):
        for at in range(moves.starts[live.states[rank]], moves.starts[live.states[rank] + 1]):
            candidate = live.scores[rank] + moves.values[at]
            state = moves.columns[at]
            if candidate > scores[state] or candidate == scores[state] and rank < live.chosen[state]:
                scores[state] = candidate
                live.chosen[state] = rank


cdef inline void choose(const Choices* choices, const Candidates* live, int first, int end,
                        double* scores) noexcept nogil:
    """Give each next state the first of its best predecessors among ranks first to end - 1, or -1 if it has none."""
    if choices.is_listed:
        choose_listed(choices.listed, live, first, end, scores)
        return
    cdef Rows moves = choices.rows
    cdef int at = 0
    cdef int n_vectors = moves.pitch // LANES
    while at + 4 <= n_vectors:
        choose_tile(moves, live, first, end, at, 4, scores)
        at += 4
    while at < n_vectors:
        choose_tile(moves, live, first, end, at, 1, scores)
        at += 1


cdef inline int64_t common_prefix(const Candidates* live, int first, int last, int64_t length) noexcept nogil:
    cdef int rank
    for rank in range(first, last):
        length = min(length, live.shared[rank])
    return length


cdef inline int64_t settled_length(const Candidates* live, int n_states, int64_t length) noexcept nogil:
    """A survivor matters only if a next state takes it, or if it would win were the stream to end now."""
    cdef int state, rank
    cdef int first = live.best
    cdef int last = live.best
    for state in range(n_states):
        rank = <int>live.chosen[state]
        if rank >= 0:
            first = min(first, rank)
            last = max(last, rank)
    return common_prefix(live, first, last, length)


cdef inline void extend(Frontier* frontier, const Candidates* live, int n_states, uint16_t* pointers) noexcept nogil:
    """Order the extended paths by their predecessor's rank, and then by state."""
    cdef int state, rank, previous, position
    for rank in range(live.count + 2):
        live.slots[rank] = 0
    for state in range(n_states):
        live.slots[<int>live.chosen[state] + 2] += live.chosen[state] >= 0
    for rank in range(live.count):
        live.slots[rank + 2] += live.slots[rank + 1]
    frontier.n_paths = live.slots[live.count + 1]
    for state in range(n_states):
        rank = <int>live.chosen[state]
        pointers[state] = live.states[max(rank, 0)]
        if rank >= 0:
            frontier.order[live.slots[rank + 1]] = state
            live.slots[rank + 1] += 1
    for position in range(1, frontier.n_paths):
        previous = <int>live.chosen[frontier.order[position - 1]]
        rank = <int>live.chosen[frontier.order[position]]
        frontier.shared[position - 1] = common_prefix(live, previous, rank, frontier.n_seen)


cdef void rank_by_state(Frontier* frontier, int n_states) noexcept nogil:
    """For paths that differ only in their next state."""
    cdef int state
    frontier.n_paths = 0
    for state in range(n_states):
        frontier.order[frontier.n_paths] = state
        frontier.shared[state] = frontier.n_seen
        frontier.n_paths += frontier.scores[state] > -INFINITY


@cache
def staying_transition(int n_states):
    return constant_transition(np.eye(n_states), np.ones(n_states), False, None)


cdef class Survivors(Recursion):
    """Runs with the states in the lanes, and changes its own frontier: for one thread at a time."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        Recursion.bind(self, chain, emission, observations)
        self.start_entry = outermost(chain.boundary(NO_SCORE))
        self.guessed_entry = guessed(chain.boundary(NO_SCORE))
        self.moves_late = chain.n_inputs > 0 or emission.n_earlier_states > 0
        self.n_extra = (5 + (self.n_states + 2 if self.moves_late else 0)) * self.transition.width + LANES
        self.effort = 3
        return self.prepare(False)

    cdef int prepare(self, bint by_lane) except -1:
        if self.moves_late:
            self.staying = staying_transition(self.n_states)
            self.transition.prepare(MAX_PLUS, FORWARD, False)
        (self.staying if self.moves_late else self.transition).tabulate_moves(&self.moves)
        return self.emission.prepare_viterbi_weights()

    cdef void enter(self, int row) noexcept nogil:
        """Start from one settled path, which ends in state `row`; or from the initial law, if `row` is N."""
        cdef Frontier* frontier = &self.frontier
        frontier.n_settled = frontier.n_seen
        take_choices(layout_of(self.n_states, False), &self.moves.scores, splat(row), <vd*>frontier.scores)
        rank_by_state(frontier, self.n_states)

    cdef void move_late(self, Work* work, int t, Frontier* frontier, Candidates* live) noexcept nogil:
        """Make the move into step t of the block, in place of the stay that has stood for it."""
        cdef Py_ssize_t width = self.transition.width
        cdef double* logs = work.extra + 5 * width + LANES
        cdef double* nothing_emitted = logs + width
        cdef Choices moves = self.moves.scores
        cdef Py_ssize_t rank, state
        if frontier.n_seen == 0:
            compute_moves(&work.transitions, t, splat(self.n_states), <vd*>frontier.scores, <vd*>logs)
            rank_by_state(frontier, self.n_states)
            return
        moves.is_listed = False
        moves.rows = Rows(values=nothing_emitted + width, columns=NULL, pitch=width)
        for rank in range(frontier.n_paths):
            state = frontier.order[rank]
            compute_moves(&work.transitions, t, splat(state), <vd*>(moves.rows.values + state * width), <vd*>logs)
        memset(nothing_emitted, 0, width * sizeof(double))
        gather(frontier, nothing_emitted, live)
        choose(&moves, live, 0, live.count, frontier.scores)
        # Once a step is settled, its pointers are no longer kept.
        cdef uint16_t* pointers = self.pointers + (work.step + t - 1) * self.n_states
        extend(frontier, live, self.n_states, pointers if frontier.n_settled < frontier.n_seen else <uint16_t*>logs)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Py_ssize_t width = self.transition.width
        cdef Py_ssize_t n = self.n_states
        cdef int64_t* integers = <int64_t*>work.extra
        cdef Candidates live = Candidates(count=0, best=0, scores=work.extra, states=integers + width,
                                          shared=integers + 2 * width, chosen=work.extra + 3 * width,
                                          slots=integers + 4 * width)
        cdef Frontier frontier = self.frontier
        cdef const Choices* moves = &self.moves.scores
        cdef const double* emitted
        cdef Matrix unused
        cdef double top
        cdef int t, first, last
        if self.failed:
            return
        self.emission.log_density(work.block, work.log_density)
        self.emission.viterbi_weights(work.block, work.log_density, work.scores)
        if self.moves_late:
            self.view_chain(work, MAX_PLUS, FORWARD, 0, &unused)
        for t in range(work.block.n_steps):
            if self.moves_late:
                self.move_late(work, t, &frontier, &live)
            emitted = <double*>(work.scores + t * work.block.layout.stride)
            top = gather(&frontier, emitted, &live)
            if top < LEAST_PRECISE_SCORE:
                rescore(self, work, t, &frontier)
                top = gather(&frontier, emitted, &live)
            if top == -INFINITY:
                self.failed = True
                break
            frontier.n_seen += 1
            frontier.best = live.states[live.best]
            choose(moves, &live, 0, live.count, frontier.scores)
            frontier.n_settled = settled_length(&live, n, frontier.n_seen)
            if frontier.n_seen - frontier.n_settled > self.max_lag:
                # Keep only the survivors that agree with the best one on the state that is due.
                first = last = live.best
                while first > 0 and live.shared[first - 1] >= frontier.n_seen - self.max_lag:
                    first -= 1
                while last + 1 < live.count and live.shared[last] >= frontier.n_seen - self.max_lag:
                    last += 1
                choose(moves, &live, first, last + 1, frontier.scores)
                frontier.n_settled = settled_length(&live, n, frontier.n_seen)
                frontier.n_forced += 1
            extend(&frontier, &live, n, self.pointers + (work.step + t) * n)
            if self.settled_counts != NULL:
                self.settled_counts[self.first_time(work, 0) + t] = frontier.n_settled
        self.frontier = frontier
