"""Stepwise EM on blocks, for models too large for the derivative recursion. A step costs O(N^2).

Each block is smoothed from the filter that held at its start, and its counts pull the numbers against a prior count.
A state's prior count is less than its visits, the more so the more switches it has seen, which lets the directions that
EM finds slow converge too; the estimate is the average of the iterates, which takes the noise back out.
"""

import numpy as np

from libc.math cimport fabs, isnan, pow
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.threads cimport Tasks
from hmmcore.engine.pieces cimport Piece, given
from hmmcore.engine.recursion cimport Work, get_vector, whole_sequence
from hmmcore.fitting.mutable_model cimport clear_table, copy_table, owner
from hmmcore.fitting.online cimport GAIN, Online, fade
from hmmcore.smoother cimport Smoother


cdef struct Clock:
    double time  # steps smoothed, with those that the start stands for
    double variance  # of the estimate, in units of the inverse information of a step
    double n_waiting  # steps filtered and not yet smoothed
    double opens  # whether those begin a sequence

cdef double LONGEST_PERIOD = 256
cdef double PERIODS_IN_MEMORY = 8
cdef double LEAST_SHARE = 1e-3  # of the steps, at which a column is taken to be observed
cdef double LARGEST_PULL = 1e100  # so that its square is finite


cdef class StepwiseEM(Online):
    """StepwiseEM(model, visits, memory). `visits` is what the start is worth, for each state and the initial law."""

    cdef Smoother smoother
    cdef Tasks unwatched
    cdef Buffer scratch
    cdef Clock* clock
    cdef double[:, ::1] waiting  # the observations that are yet to be smoothed
    cdef double[:, ::1] entry  # the predicted law at the first of them: mantissas, then exponents
    cdef double[:, ::1] statistics
    cdef double[:, ::1] average  # of the parameter table's iterates
    cdef double[:, ::1] pulls  # the mean square of a block's pull on each number, in natural units for each visit
    cdef double[::1] shares  # of recent steps at which each column was observed
    cdef double[::1] visits  # these three are for each state, and then for the initial law
    cdef double[::1] occupancy
    cdef double[::1] prior_count

    def __init__(self, model, const double[::1] visits not None, double memory):
        no_terms = np.empty(0, np.int64)
        no_jacobian = no_terms, no_terms, np.empty(0), np.empty((max(visits.shape[0] - 1, 0), 0))
        self.open(model, no_jacobian, <Py_ssize_t>max(2.0, min(memory / PERIODS_IN_MEMORY, LONGEST_PERIOD)))
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.model.n_states
        cdef Py_ssize_t width = self.model.width
        cdef Py_ssize_t n_columns = self.emission.n_columns
        cdef Work work
        self.memory = memory
        self.clock = <Clock*>self.record("clock", sizeof(Clock))
        self.waiting = self.table("waiting", self.period, self.observations.n_columns, self.observations.n_columns)
        self.entry = self.table("entry", 2, self.chain.n_carried, self.chain.n_carried)
        self.statistics = self.table("statistics", self.model.n_statistic_rows, n, width)
        self.visits = self.vector("visits", n + 1)
        self.average = self.table("average", self.model.n_rows, n, width)
        self.pulls = self.table("spread", self.model.n_rows, n, width)
        self.shares = self.vector("shares", n_columns)
        self.occupancy = np.zeros(n + 1)
        self.prior_count = np.zeros(n + 1)

        self.unwatched = Tasks()
        self.smoother = Smoother.__new__(Smoother)
        self.smoother.bind(self.chain, self.emission, self.variables["waiting"])
        self.smoother.prepare(False)
        self.scratch = zeros(self.smoother.arrange(&work, False, self.period, NULL))

        self.shares[:] = 1
        self.visits[:] = visits
        for i in range(n):
            self.clock.time += visits[i]
        self.clock.variance = 1 / self.clock.time
        copy_table(self.model.table, self.average)

    cdef void begin_sequence(self, Py_ssize_t time) noexcept nogil:
        self.smooth_waiting(True)
        self.clock.opens = self.n_sequences[0] >= 2

    cdef void prepare_to_filter(self, Work* work) noexcept nogil:
        if self.passes is not None and self.clock.n_waiting == 0:
            self.passes.get_first(work, &self.entry[0, 0])

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Py_ssize_t i, t
        cdef Py_ssize_t n_waiting = <Py_ssize_t>self.clock.n_waiting
        if not 0 <= n_waiting <= self.period - work.block.n_steps:
            n_waiting = 0
        if n_waiting == 0 and self.passes is None:
            get_vector(work.block.layout, work.saved.predicted, 0, &self.entry[0, 0])
            if not work.saved.is_wide[0]:
                for i in range(self.n_states):
                    self.entry[1, i] = 0
        for t in range(work.block.n_steps):
            self.take_observation(work, t)
        memcpy(&self.waiting[n_waiting, 0], work.block.observed,
               work.block.n_steps * work.block.n_columns * sizeof(double))
        self.clock.n_waiting = n_waiting + work.block.n_steps
        if self.n_seen % self.period == 0:
            self.smooth_waiting(False)
            self.move()

    cdef void smooth_waiting(self, bint ends_sequence) noexcept nogil:
        """Add the statistics of the steps that wait."""
        cdef Py_ssize_t end = <Py_ssize_t>self.clock.n_waiting
        self.clock.n_waiting = 0
        if not 0 < end <= self.period:
            return
        # Missing steps at the end say nothing, and would only add to the prior count.
        cdef Py_ssize_t length = end
        while length > 0 and self.is_missing(&self.waiting[length - 1, 0]):
            length -= 1
        cdef Piece piece = whole_sequence(self.smoother, 0, length)
        cdef Work work
        self.note_shares(length)
        if not self.clock.opens:
            piece.entry = given(&self.entry[0, 0])
        if self.passes is not None and not ends_sequence:
            piece.closing = self.smoother.guessed_closing  # or a stay that goes on would be counted twice
        cdef bint has_gaps = self.gaps is not None and self.mark_gaps(end)
        self.clock.opens = False
        self.guard(end)
        self.smoother.arrange(&work, False, self.period, self.scratch.data)
        work.pieces = &piece
        work.n_pieces = 1
        work.statistics = &self.statistics[0, 0]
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
        cdef Py_ssize_t t, column, present
        cdef double share
        for column in range(self.shares.shape[0]):
            present = 0
            for t in range(n_steps):
                present += not isnan(self.waiting[t, column])
            share = self.shares[column]
            share += (present - n_steps * share) / (PERIODS_IN_MEMORY * self.period)
            self.shares[column] = max(share, LEAST_SHARE)

    cdef void move(self) noexcept nogil:
        """Take an M-step on the statistics, and clear them."""
        cdef Py_ssize_t i
        cdef double count = 0
        self.model.count_transitions(self.statistics, self.occupancy)
        for i in range(self.model.n_states):
            count += self.occupancy[i]
        self.clock.time += count
        cdef bint tracks = self.clock.time > self.memory
        if count > 0:
            self.set_prior_counts(count, tracks)
            self.model.measure()
            self.model.maximise(self.statistics, self.prior_count, &self.shares[0])
            self.note_spread()
            # The iterate's memory is always short. Half the average still lets that follow a true point mass down.
            self.hold_scales_if_stuck(self.average, 1 if tracks else 0.5)
            self.settle(self.visits)
            self.update_average(tracks)
        clear_table(self.statistics)

    cdef void set_prior_counts(self, double count, bint tracks) noexcept nogil:
        """For a period of `count` steps, which then joins the visits and the clock's variance."""
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.model.n_states
        cdef double switches
        cdef double gain = min(count / self.memory if tracks else GAIN * count / self.clock.time, 1.0)
        self.clock.variance = (1 - gain) * (1 - gain) * self.clock.variance + gain * gain / count
        for i in range(n + 1):
            if tracks:
                self.visits[i] = fade(self.visits[i], gain, self.memory, n)
                self.prior_count[i] = self.visits[i]
            else:
                switches = self.visits[i] * (1 - self.average[i, i]) / n if i < n else 0
                self.prior_count[i] = self.visits[i] / max(GAIN, pow(switches, 0.4))
            self.visits[i] += self.occupancy[i]

    cdef void note_spread(self) noexcept nogil:
        """Take an M-step into `pulls`. Standard errors compare those with the same on data from the model."""
        cdef Py_ssize_t row, i, state
        cdef double count, pull, unit
        for row in range(self.model.n_states, self.model.initial_row):
            for i in range(self.model.n_states):
                state = owner(self.model, row, i)
                count = self.occupancy[state]
                unit = self.model.units[row, i]
                if unit > 0:
                    pull = (self.model.table[row, i] - self.model.previous[row, i]) / unit
                    pull = min(fabs(pull) * (count + self.prior_count[state]), LARGEST_PULL)
                    self.pulls[row, i] += (GAIN * (pull * pull - count * self.pulls[row, i])
                                           / (self.visits[state] + count))

    cdef void update_average(self, bint tracks) noexcept nogil:
        cdef Py_ssize_t row, i, state
        cdef double gain
        for row in range(self.model.n_rows):
            for i in range(self.model.n_states):
                state = owner(self.model, row, i)
                gain = 1 if tracks else min(GAIN * self.occupancy[state] / self.visits[state], 1.0)
                self.average[row, i] += gain * (self.model.table[row, i] - self.average[row, i])
