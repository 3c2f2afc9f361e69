"""Viterbi's path as a stream.

Short chunks advance the survivors step by step. A long one does so only at its two ends. Its head runs until a state
inside the chunk is settled. Its tail is scored backward from every possible last state, and if those passes merge, no
future can change the path before the tail: the offline kernel then decodes all that lies between. Under a greatest lag,
that is done in each stretch that is proved to force no state; or, for a small chain, packed survivors take the chunk.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, series_of, zeros
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport Piece, given, value_of
from hmmcore.engine.plans cimport solve
from hmmcore.engine.recursion cimport row_width, whole_sequence
from hmmcore.engine.scheduler cimport run_alone
from hmmcore.streams.packed_survivors cimport advance_packed, can_be_packed
from hmmcore.streams.survivors cimport Frontier, Survivors
from hmmcore.streams.tails cimport merging_tail, stretches_by_forcing
from hmmcore.transitions.chain cimport Chain
from hmmcore.viterbi cimport Viterbi


cdef enum:
    N_COUNTERS = 5  # the fields that open a Frontier
    SHORTEST_BULK = 1024
    SHORTEST_END = 24
    SPARE_ROWS = 256  # of back-pointers, whenever they are regrown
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
    cdef uint16_t[:, ::1] rows  # the same
    cdef Py_ssize_t first_row, n_rows

    def __init__(self, Chain chain not None, Emission emission not None, max_lag=None):
        if chain.n_states > 1 << 16 or max_lag is not None and max_lag < 0:
            raise ValueError("a decoder takes at most 65,536 states, and no negative lag")
        self.chain = chain
        self.emission = emission
        self.max_lag = INT64_MAX if max_lag is None else max_lag
        self.rows = None
        self.allocate()
        cdef Survivors survivors = self.survivors(np.empty((0, row_width(chain, emission))))
        survivors.enter(chain.n_states)
        self.frontier = survivors.frontier

    cdef int allocate(self) except -1:
        cdef Py_ssize_t width = self.chain.kernel.width
        self.storage = zeros(3 * width)
        self.frontier.scores = self.storage.data
        self.frontier.order = <int64_t*>self.storage.data + width
        self.frontier.shared = <int64_t*>self.storage.data + 2 * width
        return 0

    cdef Decoding copy(self):
        cdef Decoding twin = Decoding.__new__(Decoding)
        twin.chain = self.chain
        twin.emission = self.emission
        twin.max_lag = self.max_lag
        twin.frontier = self.frontier
        twin.pointers = self.pointers
        twin.rows = self.rows
        twin.first_row = self.first_row
        twin.n_rows = self.n_rows
        twin.allocate()
        memcpy(twin.storage.data, self.storage.data, self.storage.size * sizeof(double))
        return twin

    cdef Survivors survivors(self, observations):
        cdef Survivors recursion = Survivors.__new__(Survivors)
        recursion.bind(self.chain, self.emission, observations)
        recursion.frontier = self.frontier
        recursion.max_lag = self.max_lag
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
        cdef Py_ssize_t n = self.chain.n_states
        cdef Py_ssize_t pending = self.frontier.n_seen - self.frontier.n_settled
        cdef bint is_full = self.first_row + pending + n_steps > self.n_rows
        if is_full or self.n_rows > 8 * (pending + n_steps) + LONGEST_RUN:
            array = np.empty((2 * pending + n_steps + SPARE_ROWS, n), np.uint16)
            if pending > 0:
                array[:pending] = self.pointers[self.first_row:self.first_row + pending]
            self.hold(array)
        return 0

    cdef int hold(self, pointers) except -1:
        self.pointers = pointers
        self.rows = pointers
        self.first_row = 0
        self.n_rows = len(pointers)
        return 0

    cdef object backtrack(self, Py_ssize_t n_steps, Py_ssize_t n_wanted):
        """The first `n_wanted` states of the best path, over the last `n_steps` steps."""
        result = np.empty(n_wanted, np.int32)
        if n_wanted == 0:
            return result
        cdef int32_t[::1] states = result
        cdef Py_ssize_t t
        cdef Py_ssize_t state = self.frontier.best
        for t in reversed(range(n_steps)):
            if t % LONGEST_RUN == 0:
                PyErr_CheckSignals()
            if t < n_steps - 1:
                state = self.rows[self.first_row + t, state]
            if t < n_wanted:
                states[t] = state
        return result

    def provisional(self):
        """The pending states of the best path so far."""
        return self.backtrack(self.pending, self.pending)

    cdef bint step(self, Survivors survivors, Py_ssize_t first, Py_ssize_t end, list settled) except -1:
        """Advance the survivors, and add the newly settled states to `settled`. False if the data is impossible."""
        cdef Py_ssize_t start, before
        cdef Piece piece
        for start in range(first, end, LONGEST_RUN):
            PyErr_CheckSignals()
            piece = whole_sequence(survivors, start, min(start + LONGEST_RUN, end))
            before = self.frontier.n_settled
            self.make_room(piece.length)
            survivors.pointers = &self.rows[self.first_row + self.frontier.n_seen - before, 0]
            run_alone(survivors, &piece, NULL)
            if survivors.failed:
                return False
            self.frontier = survivors.frontier
            settled.append(self.backtrack(self.frontier.n_seen - before, self.frontier.n_settled - before))
            self.first_row += self.frontier.n_settled - before
        return True

    def advanced(self, observations, int workers, int64_t[::1] settled_counts=None):
        """Returns the next moment and the states settled on the way; or None if the chunk is impossible.

        `settled_counts`, of shape (T,), receives the number of states settled in all after each step.
        """
        if self.max_lag == INT64_MAX or settled_counts is not None:
            return self.through(observations, workers, self.max_lag == INT64_MAX, settled_counts)
        cdef Viterbi offline = Viterbi.__new__(Viterbi)
        offline.bind(self.chain, self.emission, observations)
        if can_be_packed(offline, self.max_lag):
            return self.copy().through_lanes(observations, workers)
        if offline.observations.length < SHORTEST_BULK:
            return self.through(observations, workers, False, None)
        cdef list stretches = stretches_by_forcing(offline, self.max_lag, SHORTEST_BULK, workers)
        if len(stretches) == 1:
            return self.through(observations, workers, stretches[0][2], None)
        if not isinstance(observations, np.ndarray):  # a Series cannot be sliced
            return self.through(observations, workers, False, None)
        cdef Decoding after = self
        cdef list settled = []
        for first, end, is_unforced in stretches:
            found = after.through(observations[first:end], workers, is_unforced, None)
            if found is None:
                return None
            after = found[0]
            settled.append(found[1])
        return after, np.concatenate(settled)

    cdef object through(self, observations, int workers, bint is_unforced, int64_t[::1] settled_counts):
        """As `advanced`. If the rows are `unforced`, only what has come before them can force a state."""
        cdef Decoding after = self.copy()
        cdef Survivors survivors = after.survivors(observations)
        cdef Py_ssize_t length = survivors.observations.length
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t head = SHORTEST_END
        cdef Py_ssize_t last_forced = self.frontier.n_seen  # at the latest
        cdef Py_ssize_t n_forced = self.frontier.n_forced
        cdef list settled = []
        if settled_counts is not None:
            if settled_counts.shape[0] != length:
                raise ValueError(f"settled_counts has length {settled_counts.shape[0]}, not {length}")
            survivors.settled_counts = &settled_counts[0]
        elif is_unforced:
            while length - done >= SHORTEST_BULK and after.frontier.n_settled <= last_forced:
                if not after.step(survivors, done, min(done + head, length), settled):
                    return None
                done = min(done + head, length)
                head = 4 * head
                if after.frontier.n_forced > n_forced:
                    n_forced = after.frontier.n_forced
                    last_forced = after.frontier.n_seen
            if length - done >= SHORTEST_BULK:
                bridged = after.copy().bridge(observations, self.frontier.n_seen, length - done, settled, workers)
                if bridged is not None:
                    return bridged
        if not after.step(survivors, done, length, settled):
            return None
        return after, settled[0] if len(settled) == 1 else np.concatenate([np.empty(0, np.int32), *settled])

    cdef object through_lanes(self, observations, int workers):
        """As `advanced`, in place, with packed survivors for all but the first step and the last."""
        cdef Survivors survivors = self.survivors(observations)
        cdef Py_ssize_t last = survivors.observations.length - 1
        cdef list settled = []
        if not self.step(survivors, 0, 1, settled):
            return None
        pointers = np.empty((self.max_lag + SPARE_ROWS, self.chain.n_states), np.uint16)
        settled.append(advance_packed(survivors, 1, last, &self.rows[self.first_row, 0], pointers, workers))
        self.frontier = survivors.frontier
        self.hold(pointers)
        if settled[1] is None or not self.step(survivors, last, last + 1, settled):
            return None
        return self, np.concatenate(settled)

    cdef object bridge(self, observations, Py_ssize_t n_before, Py_ssize_t n_left, list settled, int workers):
        """Finish a chunk that began after `n_before` steps, and has `n_left` to go, from its last settled state.

        None if its tail does not merge, if it is impossible, or if the backward passes may have lost their digits to an
        unreachable state.
        """
        cdef Viterbi offline = Viterbi.__new__(Viterbi)
        offline.bind(self.chain, self.emission, observations)
        cdef Buffer future = zeros(2 * self.chain.n_states)
        cdef Py_ssize_t tail = merging_tail(offline, n_left, future.data)
        if tail == 0:
            return None
        cdef Survivors survivors = self.survivors(observations)
        survivors.max_lag = INT64_MAX
        cdef Py_ssize_t length = offline.observations.length
        cdef Py_ssize_t first = self.frontier.n_settled - n_before
        head = np.concatenate(settled)
        cdef Py_ssize_t offset = len(head) - first  # of the chunk's first step in the result
        states = np.empty(offset + length, np.int32)
        states[:offset + first] = head
        offline.states = series_of(states[offset:], True)
        cdef Buffer previous = zeros(2 * self.chain.n_states)
        previous.data[0] = head[len(head) - 1]
        cdef Piece piece = whole_sequence(offline, first, length - tail)
        piece.entry = given(future.data)
        piece.closing = given(previous.data)
        solve(offline, &piece, NULL, workers)
        if value_of(piece.log_prob) == -INFINITY:
            return None

        self.first_row += self.frontier.n_seen - self.frontier.n_settled
        survivors.frontier.n_seen = n_before + length - tail
        survivors.enter(states[offset + length - tail - 1])
        self.frontier = survivors.frontier
        settled = []
        if not self.step(survivors, length - tail, length, settled) or survivors.has_rescored:
            return None
        states = states[:offset + self.frontier.n_settled - n_before]
        states[offset + length - tail:] = np.concatenate(settled)
        return self, states

    def only_repeats(self, Decoding before not None):
        """Whether the one step since `before` changed nothing, so that more like it would only repeat each state."""
        cdef Py_ssize_t path, source
        cdef Py_ssize_t n_paths = self.frontier.n_paths
        if self.pending == 0 or n_paths != before.frontier.n_paths:
            return False
        if not np.array_equal(self.storage.array[:self.chain.n_states], before.storage.array[:self.chain.n_states]):
            return False
        cdef const uint16_t[::1] pointers = self.rows[self.first_row + <Py_ssize_t>self.pending - 1]
        for path in range(n_paths):
            source = pointers[self.frontier.order[path]]
            if self.frontier.order[path] != before.frontier.order[path] or pointers[source] != source:
                return False
        return True

    def state(self):
        """Arrays from which `restored` rebuilds this moment."""
        cdef Py_ssize_t count = self.frontier.n_paths
        cdef Py_ssize_t n = self.chain.n_states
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
        scores = np.array(scores, float)
        order = np.array(order, np.int64)
        shared = np.array(shared, np.int64)
        pointers = np.array(pointers, np.int64).reshape(-1, n)
        is_consistent = (
            0 <= n_forced <= n_settled <= n_seen < 2 ** 62
            and 0 <= best < n
            and (scores.shape, order.shape, shared.shape) == ((n,), (n_paths,), (n_paths - 1,))
            and (scores < INFINITY).all()
            and np.array_equal(np.sort(order), np.flatnonzero(scores > -INFINITY))
            and ((n_settled <= shared) & (shared <= n_seen)).all()
            and len(pointers) == n_seen - n_settled
            and ((0 <= pointers) & (pointers < n)).all()
        )
        if not is_consistent:
            raise ValueError("the decoder's state is not consistent")
        cdef Decoding moment = self.copy()
        moment.frontier.n_seen = moment.frontier.n_settled = moment.n_rows = 0
        moment.make_room(len(pointers) + 1)
        moment.pointers[:len(pointers)] = pointers
        moment.frontier.n_seen = n_seen
        moment.frontier.n_settled = n_settled
        moment.frontier.n_forced = n_forced
        moment.frontier.n_paths = n_paths
        moment.frontier.best = best
        whole = moment.storage.array.view(np.int64).reshape(3, -1)
        moment.storage.array[:n] = scores
        whole[1, :n_paths] = order
        whole[2, :n_paths - 1] = shared
        return moment
