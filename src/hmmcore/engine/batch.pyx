"""Many sequences: those of like length share the lanes of a group, and any that is too long for that is split."""

import numpy as np

from hmmcore.base.simd cimport LANES
from hmmcore.engine.pieces cimport Piece, value_of
from hmmcore.engine.plans cimport solve
from hmmcore.engine.recursion cimport has_two_passes
from hmmcore.engine.scheduler cimport CACHED_SAVED_BYTES, MOST_SAVED_BYTES, PieceTasks


cdef enum:
    WINDOW = 1 << 16  # sequences planned at a time
    LONGEST_TRACED = 1 << 15  # beyond this, pieces that stay in cache beat a whole trail

cdef double WORTH_THREADS = 2e6  # nanoseconds of a group


cdef class Batch(PieceTasks):
    cdef const int64_t[::1] offsets
    cdef const int64_t[::1] order
    cdef int64_t[::1] group_starts
    cdef double[::1] log_probs

    cdef inline Py_ssize_t length(self, Py_ssize_t rank) noexcept nogil:
        return self.offsets[self.order[rank] + 1] - self.offsets[self.order[rank]]

    cdef inline Piece piece(self, Py_ssize_t rank) noexcept nogil:
        return self.recursion.whole(self.offsets[self.order[rank]], self.offsets[self.order[rank] + 1])

    cdef void run_group(self, Py_ssize_t group, double* statistics, int worker) noexcept nogil:
        cdef Piece pieces[LANES]
        cdef Py_ssize_t p, first = self.group_starts[group], count = self.group_starts[group + 1] - first
        for p in range(count):
            pieces[p] = self.piece(first + p)
        self.run_pieces(pieces, count, count > 1, statistics, worker)
        for p in range(count):
            self.log_probs[self.order[first + p]] = value_of(pieces[p].log_prob)

    cdef bint is_better_split(self, Py_ssize_t length, Py_ssize_t total) noexcept nogil:
        """For a sequence among others, none longer, that have `total` steps with it."""
        cdef Py_ssize_t trail = self.recursion.saved_bytes(True)
        if trail and length > min(<Py_ssize_t>LONGEST_TRACED, MOST_SAVED_BYTES // trail):
            return True
        if self.recursion.transition.is_mixing and length > 4096 and length * trail > 8 * CACHED_SAVED_BYTES:
            return True
        if length * self.recursion.step_cost(True) > WORTH_THREADS:
            return total < 4 * LANES * length
        return length > 1024 and 2 * total <= LANES * length

    cdef int run_window(self, Py_ssize_t first, Py_ssize_t end, double* statistics, int workers) except -1:
        cdef Py_ssize_t rank = 0, n_groups = 0, count, in_group, p, total = self.offsets[end] - self.offsets[first]
        cdef double by_lane_cost = self.recursion.step_cost(True), alone_cost = self.recursion.step_cost(False)
        cdef double work = 0
        cdef bint by_lane
        cdef Piece piece
        self.order = longest_first(self.offsets, first, end)
        count = end - first
        while count > 0 and self.length(count - 1) == 0:
            count -= 1
        while rank < count and self.is_better_split(self.length(rank), total):
            piece = self.piece(rank)
            solve(self.recursion, &piece, statistics, workers)
            self.log_probs[self.order[rank]] = value_of(piece.log_prob)
            total -= piece.length
            rank += 1

        self.group_starts = np.empty(count - rank + 1, np.int64)
        cdef bint[2] allowed = [False, False]
        while rank < count:
            in_group, total = min(<Py_ssize_t>LANES, count - rank), 0
            for p in range(in_group):
                total += self.length(rank + p)
            by_lane = in_group > 1 and self.length(rank) * by_lane_cost < total * alone_cost
            if not allowed[by_lane]:
                allowed[by_lane] = True
                self.allow(by_lane, self.length(rank) if has_two_passes(self.recursion) else 0)
            work += self.length(rank) * (by_lane_cost if by_lane else alone_cost)
            self.group_starts[n_groups] = rank
            n_groups += 1
            rank += in_group if by_lane else 1
        self.group_starts[n_groups] = rank
        self.divide(n_groups, statistics)
        self.launch(work, workers)
        self.collect()
        return 0


cdef object longest_first(const int64_t[::1] offsets, Py_ssize_t first, Py_ssize_t end):
    lengths = np.diff(offsets[first:end + 1])
    longest = lengths.max()
    if longest == lengths.min():
        return np.arange(first, end, dtype=np.int64)
    # NumPy sorts 16-bit keys by radix.
    keys = (longest - lengths).astype(np.uint16 if longest < 1 << 16 else np.int64)
    return first + np.argsort(keys, kind="stable").astype(np.int64, copy=False)


cdef const int64_t[::1] checked_offsets(Recursion recursion, offsets):
    cdef const int64_t[::1] bounds = np.array([0, recursion.observations.length]) if offsets is None else offsets
    cdef Py_ssize_t i, last = bounds.shape[0] - 1
    if last < 0 or bounds[0] != 0 or bounds[last] != recursion.observations.length:
        raise ValueError(f"offsets must run from 0 to the number of observations, {recursion.observations.length}")
    for i in range(last):
        if bounds[i] > bounds[i + 1]:
            raise ValueError(f"offsets[{i + 1}] is {bounds[i + 1]}, less than the one before")
    return bounds


cdef object run_sequences(Recursion recursion, offsets, double* statistics, int workers):
    """Sequence s is the observations from offsets[s] up to offsets[s + 1].

    Returns an array of their log-probabilities, or one float if `offsets` is None, which makes them one sequence.
    """
    cdef Piece piece
    if offsets is None:
        piece = recursion.whole(0, recursion.observations.length)
        if piece.length > 0:
            solve(recursion, &piece, statistics, workers)
        return value_of(piece.log_prob)
    cdef Batch batch = Batch.__new__(Batch)
    batch.recursion, batch.offsets = recursion, checked_offsets(recursion, offsets)
    cdef Py_ssize_t first, count = batch.offsets.shape[0] - 1
    log_probs = np.zeros(count)
    batch.log_probs = log_probs
    for first in range(0, count, WINDOW):
        batch.run_window(first, min(first + WINDOW, count), statistics, workers)
    return log_probs
