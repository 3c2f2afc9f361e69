"""Stepwise EM on blocks, for models too large for the derivative recursion. A step costs O(N^2).

Each block is smoothed from the filter that held at its start, and its counts pull the numbers against a prior count.
A state's prior_count is less than its visits, the more so the more switches it has seen, which lets the directions that
EM finds slow converge too; the estimate is the average of the iterates, which takes the noise back out.
"""

import numpy as np

from libc.math cimport fabs, isnan, pow
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.threads cimport Tasks
from hmmcore.engine.pieces cimport Piece, given
from hmmcore.engine.recursion cimport Work, get_vector
from hmmcore.fitting.mutable_model cimport owner
from hmmcore.fitting.online cimport GAIN, Online, fade
from hmmcore.smoother cimport Smoother


cdef struct Clock:
    double time  # steps smoothed, with those that the start stands for
    double variance  # of the estimate, in units of the inverse information of a step
    double n_waiting  # steps filtered and not yet smoothed
    double opens  # whether those begin a sequence


cdef class StepwiseEM(Online):
    """StepwiseEM(estimate, visits, memory). `visits` is what the start is worth, for each state and the initial law."""

    cdef Smoother smoother
    cdef Tasks unwatched
    cdef Clock* clock
    cdef double* waiting
    cdef double* entry
    cdef double* statistics
    cdef double* visits
    cdef double* shares  # of recent steps at which each column was observed
    cdef double* average
    cdef double* pulls  # of each number: the mean square of a block's pull on it, in natural units for each visit
    cdef Buffer scratch, occupancy, prior_count

    def __init__(self, estimate, const double[::1] visits not None, double memory):
        no_terms = np.empty(0, np.int64)
        self.open(estimate, (no_terms, no_terms, np.empty(0), np.empty((max(visits.shape[0] - 1, 0), 0))),
                  <Py_ssize_t>max(2.0, min(memory / 8, 256.0)))
        cdef Py_ssize_t i, n = self.n_states, width = self.estimate.width
        cdef Work work
        self.memory, self.unwatched = memory, Tasks()
        self.clock = <Clock*>self.variable("clock", 1, 4, 4)
        self.waiting = self.variable("waiting", self.period, self.emission.n_columns, self.emission.n_columns)
        self.entry = self.variable("entry", 2, n, n)
        self.statistics = self.variable("statistics", n + 1 + self.emission.n_statistics, n, width)
        self.visits = self.variable("visits", 1, n + 1, n + 1)
        self.average = self.variable("average", self.estimate.n_rows, n, width)
        self.pulls = self.variable("spread", self.estimate.n_rows, n, width)
        self.shares = self.variable("shares", 1, self.emission.n_columns, self.emission.n_columns)
        self.variables["shares"][:] = 1
        self.smoother = Smoother.__new__(Smoother)
        self.smoother.bind(self.chain, self.emission, self.variables["waiting"])
        self.smoother.prepare(False)
        self.scratch = zeros(self.smoother.arrange(&work, False, self.period, NULL))
        self.occupancy, self.prior_count = zeros(n + 1), zeros(n + 1)
        for i in range(n + 1):
            self.visits[i] = visits[i]
            self.clock.time += visits[i] if i < n else 0
        self.clock.variance = 1 / self.clock.time
        memcpy(self.average, self.estimate.raw.data, self.estimate.raw.size * sizeof(double))

    cdef void begin_sequence(self) noexcept nogil:
        self.smooth_waiting()
        self.clock.opens = self.n_sequences[0] >= 2

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Py_ssize_t i, n_columns = work.block.n_columns, n_waiting = <Py_ssize_t>self.clock.n_waiting
        if not 0 <= n_waiting <= self.period - work.block.n_steps:
            n_waiting = 0
        if n_waiting == 0:
            get_vector(work.block.layout, work.saved.predicted, 0, self.entry)
            if not work.saved.is_wide[0]:
                for i in range(self.n_states):
                    self.entry[self.n_states + i] = 0
        for i in range(work.block.n_steps):
            self.take_observation(work, i)
        memcpy(self.waiting + n_waiting * n_columns, work.block.observed,
               work.block.n_steps * n_columns * sizeof(double))
        self.clock.n_waiting = n_waiting + work.block.n_steps
        if self.n_seen % self.period == 0:
            self.smooth_waiting()
            self.move()

    cdef void smooth_waiting(self) noexcept nogil:
        cdef Py_ssize_t i, n_columns = self.emission.n_columns, end = <Py_ssize_t>self.clock.n_waiting
        self.clock.n_waiting = 0
        if not 0 < end <= self.period:
            return
        # Missing steps at the end say nothing, and would only add to the prior count.
        i = end * n_columns
        while i > 0 and isnan(self.waiting[i - 1]):
            i -= 1
        cdef Piece piece = self.smoother.whole(0, (i + n_columns - 1) // n_columns)
        cdef Work work
        self.note_shares(piece.length)
        if not self.clock.opens:
            piece.entry = given(self.entry)
        cdef bint has_gaps = self.gaps is not None and self.mark_gaps(end)
        self.clock.opens = False
        self.guard(end)
        self.smoother.arrange(&work, False, self.period, self.scratch.data)
        work.pieces, work.n_pieces, work.statistics = &piece, 1, self.statistics
        self.smoother.run(&work, self.unwatched, 1)
        if has_gaps:
            self.count_gaps()

    cdef bint mark_gaps(self, Py_ssize_t end) noexcept with gil:
        """Have an autoregression's counter mark the gap steps that wait, and lend their patches to the emission."""
        try:
            if self.gaps.error is None:
                entry = None if self.clock.opens else self.variables["entry"]
                patches = self.gaps.counter.mark(self.variables["waiting"][:end], self.variables["raw"], entry)
                if patches is not None:
                    self.emission.patches = patches
                    return True
        except BaseException as error:
            self.gaps.error = error
        return False

    cdef void count_gaps(self) noexcept with gil:
        try:
            self.emission.patches = self.gaps
            self.gaps.counter.count(self.variables["statistics"])
        except BaseException as error:
            self.gaps.error = error

    cdef void note_shares(self, Py_ssize_t n_steps) noexcept nogil:
        cdef Py_ssize_t t, column, present, n_columns = self.emission.n_columns
        cdef double* shares = self.shares
        for column in range(n_columns):
            present = 0
            for t in range(n_steps):
                present += not isnan(self.waiting[t * n_columns + column])
            shares[column] = max(shares[column] + (present - n_steps * shares[column]) / (8 * self.period), 1e-3)

    cdef void move(self) noexcept nogil:
        cdef Py_ssize_t row, i, at, n = self.n_states, width = self.estimate.width
        cdef double* occupancy = self.occupancy.data
        cdef double* raw = self.estimate.raw.data
        cdef double count = 0, switches, gain
        self.estimate.count_transitions(self.statistics, occupancy)
        for i in range(n):
            count += occupancy[i]
        self.clock.time += count
        cdef bint tracks = self.clock.time > self.memory
        if count > 0:
            gain = min(count / self.memory if tracks else GAIN * count / self.clock.time, 1.0)
            self.clock.variance = (1 - gain) * (1 - gain) * self.clock.variance + gain * gain / count
            for i in range(n + 1):
                if tracks:
                    self.prior_count.data[i] = self.visits[i] = fade(self.visits[i], gain, self.memory, n)
                else:
                    switches = self.visits[i] * (1 - self.average[i * width + i]) / n if i < n else 0
                    self.prior_count.data[i] = self.visits[i] / max(GAIN, pow(switches, 0.4))
                self.visits[i] += occupancy[i]
            self.estimate.measure()
            self.estimate.maximise(self.statistics, self.prior_count.data, self.shares)
            self.note_spread()
            # The iterate's memory is always short. Half the average still lets that follow a true point mass down.
            self.hold_scales_if_stuck(self.average, 1 if tracks else 0.5)
            self.settle(self.visits)
            for row in range(self.estimate.n_rows):
                for i in range(n):
                    at = row * width + i
                    gain = 1 if tracks else self.averaging_gain(owner(self.estimate, row, i))
                    self.average[at] += gain * (raw[at] - self.average[at])
        memset(self.statistics, 0, (n + 1 + self.emission.n_statistics) * width * sizeof(double))

    cdef void note_spread(self) noexcept nogil:
        """After an M-step. Standard errors compare it with the same on data from the model."""
        cdef Py_ssize_t row, i, at, n = self.n_states
        cdef const double* units = self.estimate.units.data
        cdef double count, pull
        for row in range(n, self.estimate.n_rows - 1):
            for i in range(n):
                at, count = row * self.estimate.width + i, self.occupancy.data[i]
                if units[at] > 0:
                    pull = (self.estimate.raw.data[at] - self.estimate.previous.data[at]) / units[at]
                    pull = min(fabs(pull) * (count + self.prior_count.data[i]), 1e100)
                    self.pulls[at] += GAIN * (pull * pull - count * self.pulls[at]) / (self.visits[i] + count)

    cdef inline double averaging_gain(self, Py_ssize_t state) noexcept nogil:
        return min(GAIN * self.occupancy.data[state] / self.visits[state], 1.0)
