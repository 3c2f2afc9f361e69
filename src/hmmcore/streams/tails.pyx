"""Proofs that the path is settled, which take no back-pointers.

The steps before some horizon are scored backward from every possible last state. If those passes merge, nothing at or
beyond the horizon can change the path before that *tail*.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES
from hmmcore.engine.pieces cimport FIRST_OUT, Piece, given, no_second_pass, pieces_size, seam_of, seams_size
from hmmcore.engine.recursion cimport whole_sequence
from hmmcore.engine.scheduler cimport tasks_for


cdef enum:
    FIRST_STAGE = 24  # steps, for one tail
    FIRST_STAGE_OF_MANY = 12
    MOST_SEAM_ENTRIES = 1 << 17  # doubles, for the tails that run together
    LAGS_IN_A_TAIL = 3  # the longest tail is this fraction of max_lag


cdef class Tails:
    """Of some horizons. Each has a piece for each last state, and those that have not merged yet come first."""

    cdef Viterbi offline
    cdef Buffer storage
    cdef Piece* pieces
    cdef Py_ssize_t n_open  # horizons
    cdef Py_ssize_t length  # of their tails so far
    cdef Py_ssize_t[::1] horizons

    def __init__(self, Viterbi offline, horizons):
        cdef Py_ssize_t index, i
        cdef Py_ssize_t n = offline.n_states
        cdef Py_ssize_t count = n * len(horizons)
        cdef double* scores
        self.offline = offline
        self.horizons = np.array(horizons, np.intp)
        self.n_open = len(horizons)
        self.storage = zeros(count * seams_size(n) + pieces_size(count))
        self.pieces = <Piece*>(self.storage.data + count * seams_size(n))
        for index in range(count):
            self.pieces[index].seams = self.storage.data + index * seams_size(n)
            scores = seam_of(self.pieces + index, FIRST_OUT, n)
            for i in range(n):
                scores[i] = 0 if i == index % n else -INFINITY

    cdef int extend(self, Py_ssize_t n_steps, int workers) except -1:
        """Make the open tails longer."""
        cdef Py_ssize_t index, end
        cdef Py_ssize_t n = self.offline.n_states
        cdef double* seams
        for index in range(n * self.n_open):
            end = self.horizons[index // n] - self.length
            seams = self.pieces[index].seams
            self.pieces[index] = whole_sequence(self.offline, end - n_steps, end)
            self.pieces[index].seams = seams
            self.pieces[index].closing = no_second_pass()
            self.pieces[index].entry = given(seam_of(self.pieces + index, FIRST_OUT, n))
        cdef double work = n * self.n_open * n_steps * self.offline.step_cost(True) / LANES
        tasks_for(self.offline, self.pieces, n * self.n_open, True, NULL).launch(work, workers)
        self.length += n_steps
        return 0

    cdef const double* merged_scores(self, Py_ssize_t horizon) noexcept:
        """The best scores of the future before an open tail, if they are the same for every last state; or NULL."""
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.offline.n_states
        cdef const double* first = NULL
        cdef bint is_possible
        cdef Piece piece
        for piece in self.pieces[horizon * n:(horizon + 1) * n]:
            is_possible = False
            for i in range(n):
                is_possible |= piece.entry.vector[i] > -INFINITY
            if is_possible and first == NULL:
                first = piece.entry.vector
            elif is_possible and not self.offline.first_passes_agree(first, piece.entry.vector):
                return NULL
        return first

    cdef void close_merged(self) noexcept:
        cdef Py_ssize_t horizon, state
        cdef Py_ssize_t n = self.offline.n_states
        cdef Py_ssize_t n_kept = 0
        for horizon in range(self.n_open):
            if self.merged_scores(horizon) == NULL:
                self.horizons[n_kept] = self.horizons[horizon]
                for state in range(n):
                    self.pieces[n_kept * n + state] = self.pieces[horizon * n + state]
                n_kept += 1
        self.n_open = n_kept


cdef Py_ssize_t merging_tail(Viterbi offline, Py_ssize_t available, double* future) except -1:
    """The length of a tail that merges before the end of the data, whose scores go to `future`.

    Zero if none will do that is cheap enough to test.
    """
    cdef Py_ssize_t longest = available // 2 // max(offline.n_states, 4)
    if longest < FIRST_STAGE:
        return 0
    cdef Tails tail = Tails(offline, [offline.observations.length])
    while max(2 * tail.length, <Py_ssize_t>FIRST_STAGE) <= longest:
        tail.extend(tail.length or FIRST_STAGE, 1)
        if tail.merged_scores(0) != NULL:
            memcpy(future, tail.merged_scores(0), offline.n_states * sizeof(double))
            return tail.length
    return 0


cdef list stretches_by_forcing(Viterbi offline, Py_ssize_t max_lag, Py_ssize_t shortest, int workers):
    """The data in stretches, as their first row, their end, and whether they are sure to force no state.

    If the tail of a horizon merges, the steps pending are under max_lag until the next one. A stretch's first
    max_lag steps are safe once a state within it has settled. Those under `shortest` join their neighbours.
    """
    cdef Py_ssize_t n = offline.n_states
    cdef Py_ssize_t length = offline.observations.length
    cdef Py_ssize_t longest = max_lag // LAGS_IN_A_TAIL
    cdef Py_ssize_t spacing = max_lag - longest
    cdef Py_ssize_t together = max(MOST_SEAM_ENTRIES // (n * seams_size(n)), 1)
    if longest < FIRST_STAGE_OF_MANY or spacing < n:
        return [(0, length, False)]
    horizons = range(longest, length, spacing)
    cdef list stretches = []
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t index, horizon
    cdef Tails tails
    for index in range(0, len(horizons), together):
        tails = Tails(offline, horizons[index:index + together])
        while tails.n_open > 0 and tails.length < longest:
            tails.extend(min(tails.length or FIRST_STAGE_OF_MANY, longest - tails.length), workers)
            tails.close_merged()
        for horizon in tails.horizons[:tails.n_open]:
            if horizon - first >= shortest:
                stretches.append((first, horizon, True))
                first = horizon
            elif stretches:
                first = stretches.pop()[0]
            stretches.append((first, min(horizon + spacing, length), False))
            first = min(horizon + spacing, length)
    return stretches + [(first, length, True)] * (first < length)
