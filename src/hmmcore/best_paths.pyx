"""The best paths of one sequence, in order.

Viterbi's first pass gives the best score of the future from every state at every step. So any path is a better one
with a *detour*: at some step it takes a worse move, at a known loss, and from there it does its best. A path that has
been found keeps the least loss still untried at each step after its own detour, and the next path is the best of
those over all. That costs O(T) a path, and O(N) more for each step until it rejoins the best.
"""

import heapq

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, borrow, give_back, zeros
from hmmcore.base.layout cimport Layout, copy_row, layout_of
from hmmcore.base.simd cimport LANES, splat, vd
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Work, whole_sequence
from hmmcore.transitions.chain cimport Chain
from hmmcore.transitions.max_plus_tables cimport spell_moves
from hmmcore.transitions.views cimport BACKWARD, MAX_PLUS, Matrix, Moves
from hmmcore.viterbi cimport Viterbi

cdef double MOST_ENTRIES = 2.0 ** 28  # of the paths, and of the kept scores


cdef struct Junction:
    # One step of a path.
    int32_t state
    int32_t detour  # the best state that is yet to be tried here
    double loss  # of score by that; or inf if there is none
    double log_prob  # of the path from the move into this step on

cdef struct Row:
    # The moves into a step from one state.
    const double* moves
    const double* logs
    const double* future


cdef class Path:
    cdef Buffer storage
    cdef Junction* steps
    cdef Py_ssize_t first_open  # a detour at an earlier step belongs to a path that came before
    cdef Py_ssize_t best_open  # the step of the least loss
    cdef double loss  # against the best path
    cdef double log_prob


cdef class KeptScores(Viterbi):
    """Keeps every step's scores and log-densities, and then looks moves up one at a time."""

    cdef Layout layout
    cdef Buffer rows  # the two for each step
    cdef Buffer scratch
    cdef Work work
    cdef Piece piece
    cdef Moves moves

    cdef void first_pass(self, Work* work) noexcept nogil:
        Viterbi.first_pass(self, work)
        if not work.saves_rows:
            return
        cdef Layout layout = self.layout
        cdef Py_ssize_t t
        cdef Py_ssize_t slot = work.saved.length - work.step - work.block.n_steps
        cdef vd* rows = <vd*>self.rows.data + 2 * self.first_time(work, 0) * layout.n_vectors
        for t in range(work.block.n_steps):
            copy_row(layout, work.saved.scores + (slot + t) * layout.stride, rows + 2 * t * layout.n_vectors)
            copy_row(layout, work.saved.log_density + (slot + t) * layout.stride, rows + (2 * t + 1) * layout.n_vectors)

    cdef int open_moves(self) except -1:
        self.scratch = borrow(self.arrange(&self.work, False, 0, NULL))
        self.arrange(&self.work, False, 0, self.scratch.data)
        self.work.pieces = &self.piece
        self.work.n_pieces = 1
        self.work.step = 0
        self.work.block.n_steps = 1
        self.view_step(0)
        return 0

    cdef void view_step(self, Py_ssize_t t) noexcept:
        cdef Matrix unused
        self.piece = whole_sequence(self, t, t + 1)
        self.view_chain(&self.work, MAX_PLUS, BACKWARD, 0, &unused)
        self.transition.view_moves(&self.work.transitions, &self.moves)

    cdef inline Row row(self, Py_ssize_t t, int previous) noexcept:
        """`previous` is N at the first step. The row lasts until the next is asked for."""
        cdef vd* spelt = self.work.spare
        cdef const double* future = self.rows.data + 2 * t * self.layout.n_vectors * LANES
        if self.moves.block != NULL:
            self.view_step(t)
        if spell_moves(self.layout, &self.moves, 0, splat(previous), spelt, spelt + self.layout.stride):
            return Row(<double*>spelt, <double*>(spelt + self.layout.stride), future)
        return Row(self.moves.scores.rows.values + previous * self.moves.scores.rows.pitch,
                   self.moves.logs.rows.values + previous * self.moves.logs.rows.pitch, future)

    cdef inline double log_term(self, Row row, int state) noexcept:
        return row.logs[state] + row.future[self.layout.n_vectors * LANES + state]

    cdef inline Junction best_junction(self, Py_ssize_t t, int previous) noexcept:
        """With the log-probability of this step alone."""
        cdef Row row = self.row(t, previous)
        cdef double score
        cdef double best = -INFINITY
        cdef double second = -INFINITY
        cdef int state
        cdef int chosen = 0
        cdef int detour = 0
        for state in range(self.n_states):
            score = row.moves[state] + row.future[state]
            if score > best:
                second, detour = best, chosen
                best, chosen = score, state
            elif score > second:
                second, detour = score, state
        return Junction(state=chosen, detour=detour, loss=best - second, log_prob=self.log_term(row, chosen))

    cdef void try_next(self, Row row, Junction* junction) noexcept:
        """Move on to the next detour, in order of score and then of state."""
        cdef double score
        cdef double tried = row.moves[junction.detour] + row.future[junction.detour]
        cdef double best = -INFINITY
        cdef int state
        cdef int last = junction.detour
        for state in range(self.n_states):
            score = row.moves[state] + row.future[state]
            if score > best and (score < tried or score == tried and state > last):
                best = score
                junction.detour = state
        junction.loss += tried - best

    cdef Path new_path(self):
        cdef Path path = Path.__new__(Path)
        path.storage = zeros(self.observations.length * sizeof(Junction) // sizeof(double))
        path.steps = <Junction*>path.storage.data
        return path

    cdef double finish(self, Junction* steps, Py_ssize_t first, int previous, const Junction* best) noexcept:
        """Do the best from step `first` on, and return its log-probability. `best` is the best path's, or NULL."""
        cdef Py_ssize_t length = self.observations.length
        cdef Py_ssize_t t
        cdef Py_ssize_t end = first
        while end < length and (best == NULL or previous != best[end - 1].state):
            steps[end] = self.best_junction(end, previous)
            previous = steps[end].state
            end += 1
        cdef double log_prob = 0
        if end < length:
            memcpy(steps + end, best + end, (length - end) * sizeof(Junction))
            log_prob = best[end].log_prob
        for t in range(end - 1, first - 1, -1):
            log_prob += steps[t].log_prob
            steps[t].log_prob = log_prob
        return log_prob

    cdef Path branch(self, Path parent, const Junction* best):
        """The path that takes the best of a parent's open detours."""
        cdef Path path = self.new_path()
        cdef Py_ssize_t t = parent.best_open
        cdef Junction* junction = parent.steps + t
        cdef Row row = self.row(t, parent.steps[t - 1].state if t > 0 else self.n_states)
        memcpy(path.steps, parent.steps, t * sizeof(Junction))
        path.steps[t].state = junction.detour
        path.first_open = t + 1
        path.loss = parent.loss + junction.loss
        path.log_prob = parent.log_prob - junction.log_prob + self.log_term(row, junction.detour)
        self.try_next(row, junction)
        path.log_prob += self.finish(path.steps, t + 1, path.steps[t].state, best)
        return path


cdef int queue_detour(list queue, list paths, Py_ssize_t rank, Py_ssize_t length) except -1:
    """Add the best open detour of a path, if it has any."""
    cdef Path path = paths[rank]
    cdef double least = INFINITY
    cdef Py_ssize_t t
    for t in range(path.first_open, length):
        if path.steps[t].loss < least:
            least = path.steps[t].loss
            path.best_open = t
    if least < INFINITY:
        heapq.heappush(queue, (path.loss + least, rank))
    return 0


cdef tuple arrays_of(list paths, Py_ssize_t length):
    states = np.empty((len(paths), length), np.int32)
    log_probs = np.empty(len(paths))
    cdef int32_t[:, ::1] rows = states
    cdef double[::1] totals = log_probs
    cdef Py_ssize_t rank, t
    cdef Path path
    for rank, path in enumerate(paths):
        # Paths that tie may differ in their last digits, which must not undo the order.
        totals[rank] = min(path.log_prob, totals[rank - 1]) if rank else path.log_prob
        for t in range(length):
            rows[rank, t] = path.steps[t].state
    return states, log_probs


def best_paths(Chain chain, Emission emission, observations, Py_ssize_t count):
    """Up to `count` paths as the rows of an int32 array, and their log-probabilities. Impossible data has none.

    The first is the one that hmmcore.viterbi gives.
    """
    cdef KeptScores kept = KeptScores.__new__(KeptScores)
    kept.bind(chain, emission, observations)
    cdef Py_ssize_t rank
    cdef Py_ssize_t length = kept.observations.length
    if length == 0:
        return np.empty((1, 0), np.int32), np.zeros(1)
    if max(min(<double>count, (<double>kept.n_states) ** length), <double>kept.n_states) * length > MOST_ENTRIES:
        raise ValueError(f"the {count:,} best paths of {length:,} steps and {kept.n_states:,} states are too many: the "
                         f"steps times the paths, and times the states, must be at most {<Py_ssize_t>MOST_ENTRIES:,}")
    kept.is_serial = True
    kept.layout = layout_of(kept.n_states, False)
    kept.rows = borrow(2 * length * kept.layout.n_vectors * LANES)
    if kept.decode_precisely(None, 1, np.empty(length, np.int32)) == -INFINITY:
        return arrays_of([], length)
    kept.open_moves()
    cdef Path first = kept.new_path()
    cdef Path best = kept.new_path()  # a copy whose detours stay untried
    first.log_prob = kept.finish(first.steps, 0, kept.n_states, NULL)
    memcpy(best.steps, first.steps, length * sizeof(Junction))
    cdef list paths = [first]
    cdef list queue = []
    queue_detour(queue, paths, 0, length)
    while queue and len(paths) < count:
        PyErr_CheckSignals()
        rank = heapq.heappop(queue)[1]
        paths.append(kept.branch(paths[rank], best.steps))
        queue_detour(queue, paths, rank, length)
        queue_detour(queue, paths, len(paths) - 1, length)
    give_back(kept.scratch)
    give_back(kept.rows)
    return arrays_of(paths, length)
