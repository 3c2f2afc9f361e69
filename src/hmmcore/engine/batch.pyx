"""Many sequences: those of like length share the lanes of a group, and any that is too long for that is split."""

import numpy as np

from hmmcore.base.simd cimport LANES
from hmmcore.engine.costs cimport is_better_by_lane
from hmmcore.engine.pieces cimport Piece, value_of
from hmmcore.engine.plans cimport BATCH, leaves_batch, note, solve
from hmmcore.engine.recursion cimport has_two_passes, whole_sequence
from hmmcore.engine.scheduler cimport PieceTasks


cdef enum:
    WINDOW = 1 << 16  # sequences planned at a time
    FEW = 128  # sequences, which are sorted sooner than NumPy can be called


cdef class Batch(PieceTasks):
    cdef const int64_t[::1] offsets
    cdef const int64_t[::1] order  # the window's sequences by rank, longest first
    cdef int64_t[::1] group_starts  # ranks
    cdef double[::1] log_probs

    cdef inline Py_ssize_t length(self, Py_ssize_t rank) noexcept nogil:
        return self.offsets[self.order[rank] + 1] - self.offsets[self.order[rank]]

    cdef inline Piece piece(self, Py_ssize_t rank) noexcept nogil:
        return whole_sequence(self.recursion, self.offsets[self.order[rank]], self.offsets[self.order[rank] + 1])

    cdef void run_group(self, Py_ssize_t group, double* statistics, int worker) noexcept nogil:
        cdef Piece pieces[LANES]
        cdef Py_ssize_t p
        cdef Py_ssize_t first = self.group_starts[group]
        cdef Py_ssize_t count = self.group_starts[group + 1] - first
        for p in range(count):
            pieces[p] = self.piece(first + p)
        self.run_pieces(pieces, count, count > 1, statistics, worker)
        for p in range(count):
            self.log_probs[self.order[first + p]] = value_of(pieces[p].log_prob)

    cdef int run_window(self, Py_ssize_t first, Py_ssize_t end, double* statistics, int workers) except -1:
        """Run sequences first to end - 1."""
        cdef Py_ssize_t rank = 0
        cdef Py_ssize_t count = end - first
        cdef Py_ssize_t total = self.offsets[end] - self.offsets[first]
        cdef Piece piece
        self.order = longest_first(self.offsets, first, end)
        while count > 0 and self.length(count - 1) == 0:
            count -= 1
        while rank < count and leaves_batch(self.recursion, self.length(rank), total):
            piece = self.piece(rank)
            solve(self.recursion, &piece, statistics, workers)
            self.log_probs[self.order[rank]] = value_of(piece.log_prob)
            total -= piece.length
            rank += 1
        if rank < count:
            self.run_in_groups(rank, count, statistics, workers)
            note(BATCH)
        return 0

    cdef int run_in_groups(self, Py_ssize_t rank, Py_ssize_t end, double* statistics, int workers) except -1:
        """Run the sequences of these ranks whole."""
        cdef Py_ssize_t p, size, total
        cdef Py_ssize_t n_groups = 0
        cdef double work = 0
        cdef bint by_lane
        cdef bint[2] allowed = [False, False]
        cdef double[2] step_costs = [self.recursion.step_cost(False), self.recursion.step_cost(True)]
        self.group_starts = np.empty(end - rank + 1, np.int64)
        while rank < end:
            size = min(<Py_ssize_t>LANES, end - rank)
            total = 0
            for p in range(size):
                total += self.length(rank + p)
            by_lane = size > 1 and is_better_by_lane(self.recursion, self.length(rank), total)
            if not allowed[by_lane]:
                allowed[by_lane] = True
                self.allow(by_lane, self.length(rank) if has_two_passes(self.recursion) else 0)
            work += self.length(rank) * step_costs[by_lane]
            self.group_starts[n_groups] = rank
            n_groups += 1
            rank += size if by_lane else 1
        self.group_starts[n_groups] = rank
        self.divide(n_groups, statistics)
        self.launch(work, workers)
        self.collect()
        return 0


cdef object sorted_by_insertion(const int64_t[::1] offsets, Py_ssize_t first, Py_ssize_t end):
    ranked = np.empty(end - first, np.int64)
    cdef int64_t[::1] order = ranked
    cdef Py_ssize_t sequence, rank, length
    for sequence in range(first, end):
        length = offsets[sequence + 1] - offsets[sequence]
        rank = sequence - first
        while rank > 0 and offsets[order[rank - 1] + 1] - offsets[order[rank - 1]] < length:
            order[rank] = order[rank - 1]
            rank -= 1
        order[rank] = sequence
    return ranked


cdef object longest_first(const int64_t[::1] offsets, Py_ssize_t first, Py_ssize_t end):
    if end - first <= FEW:
        return sorted_by_insertion(offsets, first, end)
    lengths = np.diff(offsets[first:end + 1])
    longest = lengths.max()
    if longest == lengths.min():
        return np.arange(first, end, dtype=np.int64)
    # NumPy sorts 16-bit keys by radix.
    keys = (longest - lengths).astype(np.uint16 if longest < 1 << 16 else np.int64)
    return first + np.argsort(keys, kind="stable").astype(np.int64, copy=False)


cdef const int64_t[::1] checked_offsets(Recursion recursion, offsets):
    cdef const int64_t[::1] bounds = np.array([0, recursion.observations.length]) if offsets is None else offsets
    cdef Py_ssize_t i
    cdef Py_ssize_t last = bounds.shape[0] - 1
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
        piece = whole_sequence(recursion, 0, recursion.observations.length)
        if piece.length > 0:
            solve(recursion, &piece, statistics, workers)
        return value_of(piece.log_prob)
    cdef Batch batch = Batch.__new__(Batch)
    batch.recursion = recursion
    batch.offsets = checked_offsets(recursion, offsets)
    cdef Py_ssize_t first
    cdef Py_ssize_t count = batch.offsets.shape[0] - 1
    log_probs = np.zeros(count)
    batch.log_probs = log_probs
    for first in range(0, count, WINDOW):
        batch.run_window(first, min(first + WINDOW, count), statistics, workers)
    return log_probs
