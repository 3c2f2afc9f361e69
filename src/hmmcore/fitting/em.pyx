"""The steps of batch EM on raw tables, with no model rebuilt between them."""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.emissions.base cimport DESIGN, LOCATION, PROBABILITY, SCALE, Span
from hmmcore.engine.batch cimport run_sequences
from hmmcore.fitting.mutable_model cimport MutableModel, owner
from hmmcore.smoother cimport Smoother

cdef double NO_INERTIA = 1e-30  # enough to leave a state that has no weight where it is


cdef bint moves_linearly(MutableModel estimate, Py_ssize_t row) noexcept:
    """A variance does if covariances go with it, or a nearly singular matrix would not stay so."""
    cdef Span span
    if estimate.kind(row) == SCALE:
        span = estimate.emission.span(row - estimate.n_states)
        return span.end - span.first > 1
    return estimate.kind(row) == LOCATION


cdef list partly_fixed_spans(MutableModel estimate):
    """Rows of the emission's parameters, and a state, for each coupled span that has both fixed and free numbers."""
    cdef Py_ssize_t i, row, n_free
    cdef Span span = Span(0, 0)
    cdef list found = []
    while span.end < estimate.emission.n_parameters:
        span = estimate.emission.span(span.end)
        for i in range(estimate.n_states if estimate.emission.kind(span.first) != PROBABILITY else 0):
            n_free = 0
            for row in range(span.first, span.end):
                n_free += estimate.is_free.data[(estimate.n_states + row) * estimate.width + i] != 0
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
    cdef Buffer statistics, visits, prior_count, path
    cdef readonly object counts
    """From the last E-step: N rows of transitions, one of first states, then the emission's statistics."""
    cdef readonly object occupancy
    """From the last E-step: the visits to each state, then the number of sequences."""

    def __init__(self, MutableModel estimate not None, observations, offsets, int workers):
        self.estimate, self.offsets, self.workers = estimate, offsets, workers
        self.smoother = Smoother.__new__(Smoother)
        self.smoother.bind(estimate.chain, estimate.emission, observations)
        self.statistics, self.path = self.smoother.new_statistics(), zeros(3 * estimate.raw.size)
        self.visits, self.prior_count = zeros(estimate.n_states + 1), zeros(estimate.n_states + 1)
        self.prior_count.array[:] = NO_INERTIA
        self.counts, self.occupancy = estimate.view(self.statistics), self.visits.array
        self.partly_fixed = partly_fixed_spans(estimate)

    def expect(self, raw):
        """The log-likelihood at `raw`, which is -inf for impossible data."""
        self.estimate.read(raw, self.estimate.raw.data)
        self.estimate.adopt()
        memset(self.statistics.data, 0, self.statistics.size * sizeof(double))
        log_likelihoods = run_sequences(self.smoother, self.offsets, self.statistics.data, self.workers)
        self.estimate.count_transitions(self.statistics.data, self.visits.data)
        return log_likelihoods if self.offsets is None else float(log_likelihoods.sum())

    def maximise(self):
        """The raw table that `counts`, which the caller may have changed, lead to. Once for each E-step."""
        self.estimate.maximise(self.statistics.data, self.prior_count.data, NULL)
        if self.partly_fixed:
            self.make_up()
        self.estimate.project()
        return self.estimate.written(self.estimate.raw.data)

    cdef int make_up(self) except -1:
        """Where part of a coupled span is fixed, project its step onto the rest, in the information's metric."""
        cdef MutableModel estimate = self.estimate
        estimate.measure()
        raw, previous, units, is_free = [estimate.view(table)[estimate.n_states:] for table in (
            estimate.raw, estimate.previous, estimate.units, estimate.is_free)]
        for rows, i in self.partly_fixed:
            moves, information = is_free[rows, i] > 0, estimate.emission.couplings(rows.start, i)
            denied = ((raw[rows, i] - previous[rows, i]) / units[rows, i])[~moves]
            change = np.linalg.lstsq(information[moves][:, moves], information[moves][:, ~moves] @ denied, 1e-15)[0]
            raw[rows, i][moves] += change * units[rows, i][moves]
        return 0

    def projected(self, raw, fixed):
        """`raw` made valid, with the numbers that are not free taken from the table `fixed`."""
        self.estimate.read(raw, self.estimate.raw.data)
        self.estimate.read(fixed, self.estimate.previous.data)
        self.estimate.project()
        return self.estimate.written(self.estimate.raw.data)

    def extrapolate(self, first, second, third, double longest):
        """Varadhan and Roland's squared extrapolation from three successive tables. Returns a table and its stride.

        Positive numbers move by their square roots, so that a probability on its way to zero stays valid; the
        stride is measured in complete-data information, so that it does not depend on the data's units.
        """
        cdef MutableModel estimate = self.estimate
        cdef Py_ssize_t row, i, at, size = estimate.raw.size
        cdef double* origin = self.path.data
        cdef double* slope = origin + size
        cdef double* bend = slope + size
        cdef double unit, weight, value, stride, slope_norm = 0, bend_norm = 0
        cdef bint is_location
        estimate.read(first, origin)
        estimate.read(second, slope)
        estimate.read(third, bend)
        memcpy(estimate.previous.data, bend, size * sizeof(double))
        memcpy(estimate.raw.data, slope, size * sizeof(double))
        estimate.measure()
        for row in range(estimate.n_rows):
            is_location = moves_linearly(estimate, row)
            for i in range(estimate.n_states if estimate.kind(row) != DESIGN else 0):
                at = row * estimate.width + i
                unit = estimate.units.data[at]
                if not is_location:
                    origin[at], slope[at], bend[at] = sqrt(origin[at]), sqrt(slope[at]), sqrt(bend[at])
                    unit /= 2 * slope[at]
                bend[at] = (bend[at] - slope[at]) - (slope[at] - origin[at])
                slope[at] -= origin[at]
                if estimate.is_free.data[at]:
                    weight = self.visits.data[owner(estimate, row, i)]
                    slope_norm += weight * (slope[at] / unit) * (slope[at] / unit)
                    bend_norm += weight * (bend[at] / unit) * (bend[at] / unit)
        stride = max(min(sqrt(slope_norm / bend_norm) if 0 < bend_norm < INFINITY else 1.0, longest), 1.0)
        for row in range(estimate.n_rows):
            is_location = moves_linearly(estimate, row)
            for at in range(row * estimate.width, row * estimate.width + estimate.n_states):
                if estimate.kind(row) == DESIGN:
                    estimate.raw.data[at] = estimate.previous.data[at]
                    continue
                value = origin[at] + stride * (2 * slope[at] + stride * bend[at])
                # EM is slow to bring back a number that has been thrown to zero.
                estimate.raw.data[at] = value if is_location else max(value * value, estimate.previous.data[at] / 16)
        estimate.project()
        return estimate.written(estimate.raw.data), stride
