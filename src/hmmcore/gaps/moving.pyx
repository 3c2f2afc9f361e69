"""The mixture filter beside a recursive estimator, which moves the model's numbers between one block and the next.

A step is taken only when a gap step needs it, under the numbers that hold then. So the cuts between chunks change
nothing.
"""

import numpy as np

from libc.math cimport INFINITY, isnan, log

from hmmcore.base.triangles cimport triangle
from hmmcore.gaps.mixture cimport Cursor, Frames, MixtureFilter, largest_variance
from hmmcore.gaps.moments cimport Design, add_lag_moments
from hmmcore.gaps.numbers cimport N_SLOPES
from hmmcore.gaps.step cimport Frame
from hmmcore.base.simd cimport vd


cdef class Pass:
    """A filter that is under way, with the slopes from `first_slope` on."""

    cdef MixtureFilter recursion
    cdef Frames frames
    cdef Cursor cursor
    cdef Py_ssize_t first_slope, latest

    def __init__(self, MixtureFilter recursion not None, Py_ssize_t first_slope, Py_ssize_t width):
        recursion.open(first_slope, width)
        self.recursion, self.frames, self.first_slope = recursion, recursion.new_frames(2), first_slope
        self.cursor = recursion.enter(self.frames, first_slope)

    cdef void adopt(self, const double* table, Py_ssize_t width) noexcept nogil:
        """Take the numbers of a model's parameter table. What is impossible stays so."""
        cdef Py_ssize_t row, j
        cdef Py_ssize_t n = self.recursion.n_states
        cdef Py_ssize_t p = self.recursion.gaps.order
        cdef const double* source
        cdef double* target = <double*>self.recursion.model.log_transition
        cdef double variance = 0
        for row in range(n + p + 3):
            source = table + (row if row < n + p + 2 else row + p + triangle(p)) * width
            for j in range(n):
                if target[0] > -INFINITY:
                    target[0] = source[j] if n <= row < n + p + 2 else log(source[j])
                if row == n + p + 1:
                    variance = max(source[j], variance)
                target += self.recursion.width
        self.recursion.model.largest_variance = largest_variance(variance)

    cdef const Frame* next_gap_step(self) except? NULL nogil:
        """NULL at the end of the series."""
        cdef Frame* frames = self.frames.frames
        while self.recursion.advance(&self.cursor, frames + self.latest, frames + 1 - self.latest):
            self.latest = 1 - self.latest
            if frames[self.latest].step.slot >= 0:
                return frames + self.latest
        return NULL


cdef class MovingPatches(Patches):
    """MovingPatches(new_filter, counter=None): for one call of Online.update, on rows that are not marked.

    `new_filter()` gives a MixtureFilter on the chunk. With a `counter`, for stepwise EM, there are no slopes.
    """

    def __init__(self, new_filter, counter=None):
        cdef MixtureFilter first = new_filter()
        self.counter = counter
        self.steps = first.gaps.steps
        self.time = first.gaps.series.shape[0]
        self.passes = [Pass(first, 0, 1 + N_SLOPES * (counter is None))]
        self.log_densities = self.own_log_densities = np.zeros((BLOCK, first.n_states))
        self.weights = self.slopes = self.own_slopes = None
        if counter is None:
            self.passes += [Pass(new_filter(), at, 1 + N_SLOPES) for at in range(N_SLOPES, first.n_numbers, N_SLOPES)]
            self.slopes = self.own_slopes = np.zeros((BLOCK, first.n_states, first.n_numbers))

    cdef void prepare(self, Block block, const double* table, Py_ssize_t width) noexcept nogil:
        """Work out the gap steps among the next rows, which have the states in the lanes."""
        cdef Py_ssize_t t
        cdef Py_ssize_t first_slot = self.slot
        self.block = block
        self.table = table
        self.width = width
        for t in range(block.n_steps):
            self.is_gap_step[t] = self.slot < self.steps.shape[0] and self.steps[self.slot] == self.time + t
            self.slot += self.is_gap_step[t]
        self.time += block.n_steps
        if self.slot > first_slot and self.error is None:
            self.fill()

    cdef void fill(self) noexcept with gil:
        cdef Pass one
        try:
            for one in self.passes:
                run_block(self, one)
        except BaseException as error:
            self.error = error

    cdef Py_ssize_t slot_of(self, const double* row, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t t = (row - self.block.observed) // self.block.n_columns
        return t if 0 <= t < self.block.n_steps and self.is_gap_step[t] else -1

    cdef void record(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        """Add the moments of a gap step's lags, for the design to follow."""
        cdef Py_ssize_t n = self.log_densities.shape[1]
        cdef Py_ssize_t p = block.n_columns - 1
        if self.slot_of(block.observed, 1) >= 0 and not isnan(block.observed[0]):
            add_lag_moments(Design(n, p, self.width, self.table + (n + p + 1) * self.width, statistics), block.observed,
                            1, block.observed[0], <const double*>weights)

    def finish(self):
        """The Stop, once the whole chunk has been taken."""
        cdef Pass one
        stops = []
        for one in self.passes:
            one.next_gap_step()
            stops.append(one.recursion.leave(one.cursor, one.frames, one.latest))
        if self.slopes is None or stops[0] is None:
            return stops[0]
        slopes = np.hstack([mixture.slopes for mixture, _ in stops])[:, :self.slopes.shape[2]]
        return stops[0][0]._replace(slopes=slopes), stops[0][1]


cdef int run_block(MovingPatches patches, Pass one) except -1 nogil:
    """The slopes in log Q become those in Q."""
    cdef Py_ssize_t t, j, number
    cdef Py_ssize_t n = one.recursion.n_states
    cdef Py_ssize_t first = one.first_slope
    cdef Py_ssize_t end = min(first + one.recursion.width - 1, one.recursion.n_numbers)
    cdef const double* dual
    cdef const Frame* frame
    cdef double factors[N_SLOPES]
    cdef double probability
    one.adopt(patches.table, patches.width)
    for number in range(first, end):
        probability = patches.table[number // n * patches.width + number % n] if number < n * n else 1
        factors[number - first] = 1 / probability if probability > 0 else 0
    for t in range(patches.block.n_steps):
        if patches.is_gap_step[t]:
            frame = one.next_gap_step()
            for j in range(n):
                dual = <double*>frame.log_densities + j * one.recursion.width
                patches.own_log_densities[t, j] = dual[0]
                for number in range(first, end):
                    patches.own_slopes[t, j, number] = dual[1 + number - first] * factors[number - first]
    return 0
