"""The steps of batch EM, or Baum-Welch, on raw tables, with no model rebuilt between them."""

import numpy as np

from libc.math cimport INFINITY, sqrt

from hmmcore.emissions.base cimport DESIGN, LOCATION, PROBABILITY, SCALE, Span
from hmmcore.engine.batch cimport run_sequences
from hmmcore.fitting.mutable_model cimport MutableModel, clear_table, owner
from hmmcore.smoother cimport Smoother

cdef double LEAST_PRIOR_COUNT = 1e-30  # enough to leave a state that has no weight where it is
cdef double MOST_SHRINKAGE = 16  # of a positive number in one extrapolation: EM is slow to bring it back from zero


cdef bint moves_linearly(MutableModel estimate, Py_ssize_t row) noexcept:
    """Whether a row is extrapolated as it is, and not by its square root.

    A variance is if covariances go with it, or a nearly singular matrix would not stay so.
    """
    cdef Span span = estimate.span(row)
    if estimate.kind(row) == SCALE:
        return span.end - span.first > 1
    return estimate.kind(row) == LOCATION


cdef list partly_fixed_spans(MutableModel estimate):
    """Rows of the raw table, and a state, for each coupled span that has both fixed and free numbers."""
    cdef Py_ssize_t i, row, n_free
    cdef Span span = Span(0, estimate.emission_row)
    cdef list found = []
    while span.end < estimate.initial_row:
        span = estimate.span(span.end)
        if estimate.kind(span.first) == PROBABILITY:
            continue
        for i in range(estimate.n_states):
            n_free = 0
            for row in range(span.first, span.end):
                n_free += estimate.is_free[row, i] != 0
            if 0 < n_free < span.end - span.first:
                found.append((slice(span.first, span.end), i))
    return found


cdef class EMSteps:
    """EMSteps(estimate, observations, offsets, workers). For one thread at a time."""

    cdef MutableModel estimate
    cdef Smoother smoother
    cdef object offsets
    cdef int workers
    cdef list partly_fixed
    cdef double[:, ::1] statistics
    cdef double[::1] visits
    cdef double[::1] prior_count
    cdef double[:, ::1] origin, slope, bend  # of the parabola through three tables
    cdef readonly object counts
    """From the last E-step: N rows of transitions, one of first states, then the emission's statistics."""
    cdef readonly object occupancy
    """From the last E-step: the visits to each state, then the number of sequences."""

    def __init__(self, MutableModel estimate not None, observations, offsets, int workers):
        self.estimate = estimate
        self.offsets = offsets
        self.workers = workers
        self.smoother = Smoother.__new__(Smoother)
        self.smoother.bind(estimate.chain, estimate.emission, observations)
        self.statistics = self.smoother.new_statistics().array.reshape(-1, estimate.width)
        self.counts = estimate.view(self.statistics)
        self.occupancy = np.zeros(estimate.n_states + 1)
        self.visits = self.occupancy
        self.prior_count = np.full(estimate.n_states + 1, LEAST_PRIOR_COUNT)
        self.origin = estimate.new_table(estimate.n_rows)
        self.slope = estimate.new_table(estimate.n_rows)
        self.bend = estimate.new_table(estimate.n_rows)
        self.partly_fixed = partly_fixed_spans(estimate)

    def expect(self, raw):
        """The E-step at `raw`. Returns the log-likelihood, which is -inf for impossible data."""
        self.estimate.read(raw, self.estimate.raw)
        self.estimate.adopt()
        clear_table(self.statistics)
        log_likelihoods = run_sequences(self.smoother, self.offsets, &self.statistics[0, 0], self.workers)
        self.estimate.count_transitions(self.statistics, self.visits)
        return log_likelihoods if self.offsets is None else float(log_likelihoods.sum())

    def maximise(self):
        """The raw table that `counts`, which the caller may have changed, lead to. Once for each E-step."""
        self.estimate.maximise(self.statistics, self.prior_count, NULL)
        if self.partly_fixed:
            self.make_up()
        self.estimate.project()
        return self.estimate.written(self.estimate.raw)

    cdef int make_up(self) except -1:
        """Where part of a coupled span is fixed, project its step onto the rest, in the information's metric."""
        cdef MutableModel estimate = self.estimate
        estimate.measure()
        raw = estimate.view(estimate.raw)
        previous = estimate.view(estimate.previous)
        units = estimate.view(estimate.units)
        is_free = estimate.view(estimate.is_free)
        for rows, i in self.partly_fixed:
            moves = is_free[rows, i] > 0
            information = estimate.emission.couplings(rows.start - estimate.emission_row, i)
            denied = ((raw[rows, i] - previous[rows, i]) / units[rows, i])[~moves]
            change = np.linalg.lstsq(information[moves][:, moves], information[moves][:, ~moves] @ denied, 1e-15)[0]
            raw[rows, i][moves] += change * units[rows, i][moves]
        return 0

    def projected(self, raw, fixed):
        """`raw` made valid, with the numbers that are not free taken from the table `fixed`."""
        self.estimate.read(raw, self.estimate.raw)
        self.estimate.read(fixed, self.estimate.previous)
        self.estimate.project()
        return self.estimate.written(self.estimate.raw)

    def extrapolate(self, first, second, third, double longest):
        """Varadhan and Roland's squared extrapolation from three successive tables. Returns a table and its stride.

        Positive numbers move by their square roots, so that a probability on its way to zero stays valid; the
        stride is measured in complete-data information, so that it does not depend on the data's units.
        """
        cdef MutableModel estimate = self.estimate
        estimate.read(first, self.origin)
        estimate.read(second, estimate.raw)
        estimate.read(third, estimate.previous)
        estimate.measure()
        cdef double stride = max(min(self.fit_parabola(), longest), 1.0)
        cdef Py_ssize_t row, i
        cdef double value
        cdef bint is_linear
        for row in range(estimate.n_rows):
            if estimate.kind(row) == DESIGN:
                estimate.raw[row, :] = estimate.previous[row, :]
                continue
            is_linear = moves_linearly(estimate, row)
            for i in range(estimate.n_states):
                value = self.origin[row, i] + stride * (2 * self.slope[row, i] + stride * self.bend[row, i])
                if not is_linear:
                    value = max(value * value, estimate.previous[row, i] / MOST_SHRINKAGE)
                estimate.raw[row, i] = value
        estimate.project()
        return estimate.written(estimate.raw), stride

    cdef double fit_parabola(self) noexcept:
        """Through `origin`, then the estimate's `raw`, then its `previous`. Returns the stride that it suggests."""
        cdef MutableModel estimate = self.estimate
        cdef Py_ssize_t row, i
        cdef double first, second, third, unit, weight, slope, bend
        cdef double slope_norm = 0
        cdef double bend_norm = 0
        cdef bint is_linear
        for row in range(estimate.n_rows):
            if estimate.kind(row) == DESIGN:
                continue
            is_linear = moves_linearly(estimate, row)
            for i in range(estimate.n_states):
                first = self.origin[row, i]
                second = estimate.raw[row, i]
                third = estimate.previous[row, i]
                unit = estimate.units[row, i]
                if not is_linear:
                    first = sqrt(first)
                    second = sqrt(second)
                    third = sqrt(third)
                    unit /= 2 * second
                slope = second - first
                bend = (third - second) - slope
                self.origin[row, i] = first
                self.slope[row, i] = slope
                self.bend[row, i] = bend
                if estimate.is_free[row, i]:
                    weight = self.visits[owner(estimate, row, i)]
                    slope_norm += weight * (slope / unit) * (slope / unit)
                    bend_norm += weight * (bend / unit) * (bend / unit)
        return sqrt(slope_norm / bend_norm) if 0 < bend_norm < INFINITY else 1.0
