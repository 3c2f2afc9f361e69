"""Viterbi's path as a stream.

Short chunks advance the survivors step by step. A long one does so only at its two ends. Its head runs until a state
inside the chunk is settled. Its tail is swept backward from every possible last state, and if those sweeps merge, no
future can change the path before the tail: the offline kernel then decodes all that lies between.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, series_of, zeros
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport FIRST_OUT, N_SEAMS, Piece, given, no_second_pass, seam_of, value_of
from hmmcore.engine.plans cimport solve
from hmmcore.engine.scheduler cimport run_alone, tasks_for
from hmmcore.streams.survivors cimport Frontier, Survivors
from hmmcore.transitions.chain cimport Chain
from hmmcore.viterbi cimport Viterbi


cdef enum:
    N_COUNTERS = 5  # the fields that open a Frontier
    SHORTEST_BULK = 1024
    SHORTEST_END = 24
    LONGEST_RUN = 1 << 16  # steps between releases of settled back-pointers, and between checks for Ctrl-C


cdef class Decoding:
    """Decoding(chain, emission, max_lag=None): a stream at one moment. `advanced` returns the next moment."""

    cdef Chain chain
    cdef Emission emission
    cdef int64_t max_lag
    cdef Buffer storage
    cdef Frontier frontier
    # Rows `first_row` onward hold the pending steps. Later moments only append, so they can share the array.
    cdef object pointers
    cdef uint16_t* rows
    cdef Py_ssize_t first_row, n_rows

    def __init__(self, Chain chain not None, Emission emission not None, max_lag=None):
        if chain.n_states > 1 << 16 or max_lag is not None and max_lag < 0:
            raise ValueError("a decoder takes at most 65,536 states, and no negative lag")
        self.chain, self.emission, self.max_lag = chain, emission, INT64_MAX if max_lag is None else max_lag
        self.allocate()
        cdef Survivors survivors = self.survivors(np.empty((0, emission.n_columns)))
        survivors.enter(chain.n_states)
        self.frontier = survivors.frontier

    cdef int allocate(self) except -1:
        cdef Py_ssize_t width = self.emission.width
        self.storage = zeros(3 * width)
        self.frontier.scores = self.storage.data
        self.frontier.order = <int64_t*>self.storage.data + width
        self.frontier.shared = <int64_t*>self.storage.data + 2 * width
        return 0

    cdef Decoding copy(self):
        cdef Decoding twin = Decoding.__new__(Decoding)
        twin.chain, twin.emission, twin.max_lag, twin.frontier = self.chain, self.emission, self.max_lag, self.frontier
        twin.pointers, twin.rows, twin.first_row, twin.n_rows = self.pointers, self.rows, self.first_row, self.n_rows
        twin.allocate()
        memcpy(twin.storage.data, self.storage.data, self.storage.size * sizeof(double))
        return twin

    cdef Survivors survivors(self, observations):
        cdef Survivors recursion = Survivors.__new__(Survivors)
        recursion.bind(self.chain, self.emission, observations)
        recursion.frontier, recursion.max_lag = self.frontier, self.max_lag
        return recursion

    @property
    def n_seen(self):
        return self.frontier.n_seen

    @property
    def n_forced(self):
        return self.frontier.n_forced

    @property
    def pending(self):
        return self.frontier.n_seen - self.frontier.n_settled

    cdef int make_room(self, Py_ssize_t n_steps) except -1:
        """Regrow when full or mostly idle, so that memory follows the pending steps at a constant cost for each."""
        cdef Py_ssize_t n = self.chain.n_states, pending = self.frontier.n_seen - self.frontier.n_settled
        cdef uint16_t[:, ::1] pointers
        if self.first_row + pending + n_steps > self.n_rows or self.n_rows > 8 * (pending + n_steps) + LONGEST_RUN:
            array = np.empty((2 * pending + n_steps + 256, n), np.uint16)
            pointers = array
            if pending > 0:
                memcpy(&pointers[0, 0], self.rows + self.first_row * n, pending * n * sizeof(uint16_t))
            self.pointers, self.rows, self.first_row, self.n_rows = array, &pointers[0, 0], 0, pointers.shape[0]
        return 0

    cdef object trace_back(self, Py_ssize_t n_steps, Py_ssize_t n_wanted):
        """The first `n_wanted` states of the best path, over the last `n_steps` steps."""
        result = np.empty(n_wanted, np.int32)
        if n_wanted == 0:
            return result
        cdef int32_t[::1] states = result
        cdef Py_ssize_t t, n = self.chain.n_states, state = self.frontier.best
        for t in reversed(range(n_steps)):
            if t % LONGEST_RUN == 0:
                PyErr_CheckSignals()
            if t < n_steps - 1:
                state = self.rows[(self.first_row + t) * n + state]
            if t < n_wanted:
                states[t] = state
        return result

    def provisional(self):
        """The pending states of the best path so far."""
        return self.trace_back(self.pending, self.pending)

    cdef bint step(self, Survivors survivors, Py_ssize_t first, Py_ssize_t end, list settled) except -1:
        """Advance the survivors, and add the newly settled states to `settled`. False if the data is impossible."""
        cdef Py_ssize_t start, before
        cdef Piece piece
        for start in range(first, end, LONGEST_RUN):
            PyErr_CheckSignals()
            piece, before = survivors.whole(start, min(start + LONGEST_RUN, end)), self.frontier.n_settled
            self.make_room(piece.length)
            survivors.pointers = self.rows + (self.first_row + self.frontier.n_seen - before) * self.chain.n_states
            run_alone(survivors, &piece, NULL)
            if survivors.failed:
                return False
            self.frontier = survivors.frontier
            settled.append(self.trace_back(self.frontier.n_seen - before, self.frontier.n_settled - before))
            self.first_row += self.frontier.n_settled - before
        return True

    def advanced(self, observations, int workers, int64_t[::1] settled_counts=None):
        """Returns the next moment and the states settled on the way; or None if the chunk is impossible.

        `settled_counts`, of shape (T,), receives the number of states settled in all after each step.
        """
        cdef Decoding after = self.copy()
        cdef Survivors survivors = after.survivors(observations)
        cdef Py_ssize_t length = survivors.observations.length, done = 0, head = SHORTEST_END, tail
        cdef list settled = []
        cdef Viterbi offline
        cdef Buffer future
        if settled_counts is not None:
            if settled_counts.shape[0] != length:
                raise ValueError(f"settled_counts has length {settled_counts.shape[0]}, not {length}")
            survivors.settled_counts = &settled_counts[0]
        elif self.max_lag == INT64_MAX:
            while length - done >= SHORTEST_BULK and after.frontier.n_settled <= self.frontier.n_seen:
                if not after.step(survivors, done, min(done + head, length), settled):
                    return None
                done, head = min(done + head, length), 4 * head
            if length - done >= SHORTEST_BULK:
                offline = Viterbi.__new__(Viterbi)
                offline.bind(self.chain, self.emission, observations)
                future = zeros(2 * self.chain.n_states)
                tail = merging_tail(offline, length - done, future.data)
                if tail > 0:
                    bridged = after.copy().bridge(observations, offline, self.frontier.n_seen, tail, future.data,
                                                  settled, workers)
                    if bridged is not None:
                        return bridged
        if not after.step(survivors, done, length, settled):
            return None
        return after, settled[0] if len(settled) == 1 else np.concatenate([np.empty(0, np.int32), *settled])

    cdef object bridge(self, observations, Viterbi offline, Py_ssize_t n_before, Py_ssize_t tail,
                       const double* future, list settled, int workers):
        """Finish a chunk that began after `n_before` steps, from its last settled state.

        None if the chunk is impossible, or if the backward sweeps may have lost their digits to an unreachable state.
        """
        cdef Survivors survivors = self.survivors(observations)
        cdef Py_ssize_t length = offline.observations.length, first = self.frontier.n_settled - n_before
        head = np.concatenate(settled)
        cdef Py_ssize_t offset = len(head) - first  # of the chunk's first step in the result
        states = np.empty(offset + length, np.int32)
        states[:offset + first] = head
        offline.states = series_of(states[offset:], True)
        cdef Buffer previous = zeros(2 * self.chain.n_states)
        previous.data[0] = head[len(head) - 1]
        cdef Piece piece = offline.whole(first, length - tail)
        piece.entry, piece.closing = given(future), given(previous.data)
        solve(offline, &piece, NULL, workers)
        if value_of(piece.log_prob) == -INFINITY:
            return None

        self.first_row += self.frontier.n_seen - self.frontier.n_settled
        survivors.frontier.n_seen = n_before + length - tail
        survivors.enter(states[offset + length - tail - 1])
        self.frontier, settled = survivors.frontier, []
        if not self.step(survivors, length - tail, length, settled) or survivors.has_rescored:
            return None
        states = states[:offset + self.frontier.n_settled - n_before]
        states[offset + length - tail:] = np.concatenate(settled)
        return self, states

    def state(self):
        """Arrays from which `restored` rebuilds this moment."""
        cdef Py_ssize_t count = self.frontier.n_paths, n = self.chain.n_states
        whole = self.storage.array.view(np.int64).reshape(3, -1)
        return {
            "counters": np.array(<int64_t[:N_COUNTERS]>&self.frontier.n_seen),
            "scores": self.storage.array[:n].copy(),
            "order": whole[1, :count].copy(),
            "shared": whole[2, :count - 1].copy(),
            "pointers": self.pointers[self.first_row:][:self.pending].copy() if self.pending else np.empty((0, n), int),
        }

    def restored(self, counters, scores, order, shared, pointers):
        """The moment that `state` described, with every index checked."""
        n = self.chain.n_states
        n_seen, n_settled, n_forced, n_paths, best = (int(counter) for counter in counters)
        scores, order, shared = np.array(scores, float), np.array(order, np.int64), np.array(shared, np.int64)
        pointers = np.array(pointers, np.int64).reshape(-1, n)
        if not (0 <= n_forced <= n_settled <= n_seen < 2 ** 62 and 0 <= best < n and scores.shape == (n,)
                and (scores < INFINITY).all() and order.shape == (n_paths,) and shared.shape == (n_paths - 1,)
                and np.array_equal(np.sort(order), np.flatnonzero(scores > -INFINITY))
                and ((n_settled <= shared) & (shared <= n_seen)).all()
                and len(pointers) == n_seen - n_settled and ((0 <= pointers) & (pointers < n)).all()):
            raise ValueError("the decoder's state is not consistent")
        cdef Decoding moment = self.copy()
        moment.frontier.n_seen = moment.frontier.n_settled = moment.n_rows = 0
        moment.make_room(len(pointers) + 1)
        moment.pointers[:len(pointers)] = pointers
        moment.frontier.n_seen, moment.frontier.n_settled, moment.frontier.n_forced = n_seen, n_settled, n_forced
        moment.frontier.n_paths, moment.frontier.best = n_paths, best
        whole = moment.storage.array.view(np.int64).reshape(3, -1)
        moment.storage.array[:n], whole[1, :n_paths], whole[2, :n_paths - 1] = scores, order, shared
        return moment


cdef Py_ssize_t merging_tail(Viterbi offline, Py_ssize_t available, double* future) except -1:
    """The length of a tail before which the best score of the future is the same whatever the last state is.

    That score goes to `future`. Returns zero if no tail that is cheap enough to test will do.
    """
    cdef Py_ssize_t state, i, n = offline.n_states, size = 2 * n, end = offline.observations.length
    cdef Py_ssize_t tail = 0, stage = SHORTEST_END
    if n * stage > available // 2:
        return 0
    cdef Buffer storage = zeros(n * (N_SEAMS * size + <Py_ssize_t>(sizeof(Piece) // sizeof(double))))
    cdef Piece* pieces = <Piece*>(storage.data + n * N_SEAMS * size)
    cdef double* scores
    cdef const double* first
    cdef bint merged, is_possible
    for state in range(n):
        scores = storage.data + (state * N_SEAMS + <int>FIRST_OUT) * size
        for i in range(n):
            scores[i] = 0 if i == state else -INFINITY
    while max(n, 4) * (tail + stage) <= available // 2:
        for state in range(n):
            pieces[state] = offline.whole(end - tail - stage, end - tail)
            pieces[state].seams, pieces[state].closing = storage.data + state * N_SEAMS * size, no_second_pass()
            pieces[state].entry = given(seam_of(pieces + state, FIRST_OUT, n))
        tasks_for(offline, pieces, n, True, NULL).launch(0, 1)
        tail, stage = tail + stage, tail + stage
        first, merged = NULL, True
        for state in range(n):
            is_possible = False
            for i in range(n):
                is_possible |= pieces[state].entry.vector[i] > -INFINITY
            if is_possible and first == NULL:
                first = pieces[state].entry.vector
            elif is_possible:
                merged &= offline.first_passes_agree(first, pieces[state].entry.vector)
        if merged and first != NULL:
            memcpy(future, first, n * sizeof(double))
            return tail
    return 0
