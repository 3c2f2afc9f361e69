"""The steps of batch EM, or Baum-Welch, on parameter tables, with no model rebuilt between them."""

import numpy as np

from libc.math cimport INFINITY, sqrt

from hmmcore.base.estimable cimport DESIGN, LOCATION, PROBABILITY, SCALE, Span
from hmmcore.engine.batch cimport run_sequences
from hmmcore.fitting.mutable_model cimport MutableModel, clear_table, owner
from hmmcore.smoother cimport Smoother

cdef double LEAST_PRIOR_COUNT = 1e-30  # enough to leave a state that has no weight where it is
cdef double MOST_SHRINKAGE = 16  # of a positive number in one extrapolation: EM is slow to bring it back from zero


cdef bint moves_linearly(MutableModel model, Py_ssize_t row) noexcept:
    """Whether a row is extrapolated as it is, and not by its square root.

    A variance is if covariances go with it, or a nearly singular matrix would not stay so.
    """
    cdef Span span = model.span(row)
    if model.kind(row) == SCALE:
        return span.end - span.first > 1
    return model.kind(row) == LOCATION


cdef list partly_fixed_spans(MutableModel model):
    """Rows of the parameter table, and a state, for each coupled span that has both fixed and free numbers."""
    cdef Py_ssize_t i, row, n_free
    cdef Span span = Span(0, model.emission_row)
    cdef list found = []
    while span.end < model.initial_row:
        span = model.span(span.end)
        if model.kind(span.first) == PROBABILITY:
            continue
        for i in range(model.n_states):
            n_free = 0
            for row in range(span.first, span.end):
                n_free += model.is_free[row, i] != 0
            if 0 < n_free < span.end - span.first:
                found.append((slice(span.first, span.end), i))
    return found


cdef class EMSteps:
    """EMSteps(model, observations, offsets, workers). For one thread at a time."""

    cdef MutableModel model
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
    cdef public object chain_prior
    """None, or a function from a table to a term of the objective, and what that adds to the first rows of `counts`."""

    def __init__(self, MutableModel model not None, observations, offsets, int workers):
        self.model = model
        self.offsets = offsets
        self.workers = workers
        self.smoother = Smoother.__new__(Smoother)
        self.smoother.bind(model.chain, model.emission, observations)
        self.statistics = self.smoother.new_statistics().array.reshape(-1, model.width)
        self.counts = model.view(self.statistics)[:model.n_statistic_rows - model.emission.n_interim_statistics]
        self.occupancy = np.zeros(model.n_states + 1)
        self.visits = self.occupancy
        self.prior_count = np.full(model.n_states + 1, LEAST_PRIOR_COUNT)
        self.origin = model.new_table(model.n_rows)
        self.slope = model.new_table(model.n_rows)
        self.bend = model.new_table(model.n_rows)
        self.partly_fixed = partly_fixed_spans(model)

    def expect(self, table):
        """The E-step at `table`. Returns the log-likelihood, which is -inf for impossible data."""
        self.model.read(table, self.model.table)
        self.model.adopt()
        clear_table(self.statistics)
        log_likelihoods = run_sequences(self.smoother, self.offsets, &self.statistics[0, 0], self.workers)
        self.model.emission.finish_statistics(
            &self.statistics[0, 0] + self.model.emission_statistics_row * self.model.width)
        self.model.count_transitions(self.statistics, self.visits)
        log_likelihood = log_likelihoods if self.offsets is None else float(log_likelihoods.sum())
        if self.chain_prior is None:
            return log_likelihood
        term, counts = self.chain_prior(table)
        self.counts[:len(counts)] += counts
        return log_likelihood + term

    def maximise(self):
        """The parameter table that `counts`, which the caller may have changed, lead to. Once for each E-step."""
        self.model.maximise(self.statistics, self.prior_count, NULL)
        if self.partly_fixed:
            self.make_up()
        self.model.project()
        return self.model.written(self.model.table)

    cdef int make_up(self) except -1:
        """Where part of a coupled span is fixed, project its step onto the rest, in the information's metric."""
        cdef MutableModel model = self.model
        model.measure()
        table = model.view(model.table)
        previous = model.view(model.previous)
        units = model.view(model.units)
        is_free = model.view(model.is_free)
        for rows, i in self.partly_fixed:
            moves = is_free[rows, i] > 0
            information = model.emission.couplings(rows.start - model.emission_row, i)
            denied = ((table[rows, i] - previous[rows, i]) / units[rows, i])[~moves]
            change = np.linalg.lstsq(information[moves][:, moves], information[moves][:, ~moves] @ denied, 1e-15)[0]
            table[rows, i][moves] += change * units[rows, i][moves]
        return 0

    def projected(self, table, fixed):
        """`table` made valid, with the numbers that are not free taken from the table `fixed`."""
        self.model.read(table, self.model.table)
        self.model.read(fixed, self.model.previous)
        self.model.project()
        return self.model.written(self.model.table)

    def extrapolate(self, first, second, third, double longest):
        """Varadhan and Roland's squared extrapolation from three successive tables. Returns a table and its stride.

        Positive numbers move by their square roots, so that a probability on its way to zero stays valid; the
        stride is measured in complete-data information, so that it does not depend on the data's units.
        """
        cdef MutableModel model = self.model
        model.read(first, self.origin)
        model.read(second, model.table)
        model.read(third, model.previous)
        model.measure()
        cdef double stride = max(min(self.fit_parabola(), longest), 1.0)
        cdef Py_ssize_t row, i
        cdef double value
        cdef bint is_linear
        for row in range(model.n_rows):
            if model.kind(row) == DESIGN:
                model.table[row, :] = model.previous[row, :]
                continue
            is_linear = moves_linearly(model, row)
            for i in range(model.n_states):
                value = self.origin[row, i] + stride * (2 * self.slope[row, i] + stride * self.bend[row, i])
                if not is_linear:
                    value = max(value * value, model.previous[row, i] / MOST_SHRINKAGE)
                model.table[row, i] = value
        model.project()
        return model.written(model.table), stride

    cdef double fit_parabola(self) noexcept:
        """Through `origin`, then the model's `table`, then its `previous`. Returns the stride that it suggests."""
        cdef MutableModel model = self.model
        cdef Py_ssize_t row, i
        cdef double first, second, third, unit, weight, slope, bend
        cdef double slope_norm = 0
        cdef double bend_norm = 0
        cdef bint is_linear
        for row in range(model.n_rows):
            if model.kind(row) == DESIGN:
                continue
            is_linear = moves_linearly(model, row)
            for i in range(model.n_states):
                first = self.origin[row, i]
                second = model.table[row, i]
                third = model.previous[row, i]
                unit = model.units[row, i]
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
                if model.is_free[row, i]:
                    weight = self.visits[owner(model, row, i)]
                    slope_norm += weight * (slope / unit) * (slope / unit)
                    bend_norm += weight * (bend / unit) * (bend / unit)
        return sqrt(slope_norm / bend_norm) if 0 < bend_norm < INFINITY else 1.0
