"""The frame of recursive estimation: a filter that runs on numbers which a subclass moves as the data comes."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from hmmcore.arrays cimport zeros
from hmmcore.emissions.base cimport SCALE, Span
from hmmcore.filter cimport resume_with, rows_of
from hmmcore.simd cimport LANES, vd

from hmmcore.filter import start_state


cdef class Online(Tangent):
    """All that changes is copied in from a state, and out to the next. For one thread at a time."""

    cdef int open(self, Estimate estimate, jacobian, Py_ssize_t period) except -1:
        """learn() may change the estimate when n_seen is a multiple of `period`."""
        if estimate is None or period < 1:
            raise ValueError("an estimator needs an estimate and a positive period")
        self.bind(estimate.chain, estimate.emission, np.empty((0, estimate.emission.n_columns)))
        rows, parameters, coefficients, start = jacobian
        self.set_jacobian(rows, parameters, coefficients, start)
        self.estimate, self.transition, self.period = estimate, estimate.raw, period
        self.log_slopes = zeros(self.start.size)
        memcpy(self.log_slopes.data, self.start.data, self.start.size * sizeof(double))
        self.variables = {"raw": estimate.view(estimate.raw)}
        self.n_sequences = self.variable("n_sequences", 1, 1, 1)
        self.repeats = self.variable("repeats", 1, 1 + self.emission.n_columns, 1 + self.emission.n_columns)
        return 0

    cdef double* variable(self, str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t pitch) except NULL:
        """A table of zeros that is part of the state, where it appears without its padding."""
        cdef Buffer table = zeros(n_rows * pitch)
        self.variables[name] = table.array.reshape(n_rows, pitch)[:, :n_columns]
        return table.data

    cdef Derivative carried(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.derivative_of(work)
        derivative.log_slopes = <vd*>self.log_slopes.data
        return derivative

    cdef void begin_sequence(self) noexcept nogil:
        memcpy(self.log_slopes.data, self.start.data, self.start.size * sizeof(double))

    cdef void learn(self, Work* work) noexcept nogil:
        """Take in the steps that have just been filtered, which n_seen already counts."""

    cdef void count_repeats(self, Block block) noexcept nogil:
        cdef Py_ssize_t t = block.n_steps - 1, size = block.n_columns * sizeof(double)
        cdef const double* last = block.observed + t * block.n_columns
        while t >= 0 and memcmp(block.observed + t * block.n_columns, last, size) == 0:
            t -= 1
        if t >= 0 or memcmp(self.repeats + 1, last, size) != 0:
            self.repeats[0] = 0
        self.repeats[0] += block.n_steps - 1 - t
        memcpy(self.repeats + 1, last, size)

    cdef void settle(self, const double* exposures) noexcept nogil:
        """Finish a step of the estimate, from estimate.previous."""
        cdef Py_ssize_t at, first = self.n_states * self.estimate.width
        cdef double* raw = self.estimate.raw.data + first
        cdef const double* previous = self.estimate.previous.data + first
        cdef Span span
        if self.repeats[0] >= max(self.period, 16):
            # A stuck reading would shrink a state until no later observation could reach it.
            for at in range(self.emission.parameters.size):
                span = self.emission.span(at // self.estimate.width)
                if self.emission.kind(span.first) == SCALE:
                    raw[at] = previous[at] if span.end - span.first > 1 else max(raw[at], previous[at])
        # One sequence says next to nothing about the initial law.
        self.estimate.raise_counts(exposures, self.n_sequences[0] >= 2)
        self.estimate.tidy()
        self.estimate.adopt()

    cdef void sweep(self, Work* work) noexcept nogil:
        cdef Block block = work.block
        cdef Py_ssize_t done = 0, first_step = work.step
        while done < block.n_steps:
            work.step, work.block.observed = first_step + done, block.observed + done * block.n_columns
            work.block.n_steps = min(block.n_steps - done, self.period - self.n_seen % self.period)
            self.advance(work, False, True)
            self.n_seen += work.block.n_steps
            self.count_repeats(work.block)
            self.learn(work)
            self.store_law(work, work.first, self.filtered, NULL)
            done += work.block.n_steps
        work.step, work.block = first_step, block

    cdef dict snapshot(self, filter_state):
        cdef Py_ssize_t n = self.n_states
        chunks = self.log_slopes.array.reshape(self.n_chunks, n, LANES)
        log_slopes = chunks.transpose(1, 0, 2).reshape(n, self.n_chunks * LANES)[:, :self.n_parameters].copy()
        return {"filter": filter_state, "n_seen": self.n_seen, "log_slopes": log_slopes,
                **{name: table.copy() for name, table in self.variables.items()}}

    def first_state(self):
        """To be taken before any update."""
        return self.snapshot(start_state(self.chain))

    def update(self, observations, const int64_t[::1] starts not None, dict state not None, filtered):
        """Run a chunk in which new sequences begin at the rows `starts`, and fill `filtered`.

        Returns the next state, and the log-likelihoods of the rows before the first start and of each sequence. It
        stops at one that is -inf.
        """
        cdef double effort = self.effort  # which bind() resets, and by which Ctrl-C is polled
        self.bind(self.chain, self.emission, observations)
        self.effort = effort
        self.filtered = rows_of(self, filtered)
        cdef const double[:, ::1] log_slopes = state["log_slopes"].reshape(self.n_states, self.n_parameters)
        self.spread(&log_slopes[0, 0], <vd*>self.log_slopes.data)
        for name, table in self.variables.items():
            table[...] = state[name]
        self.estimate.adopt()
        self.n_seen, filter_state = state["n_seen"], state["filter"]
        if self.n_seen < 0:
            raise ValueError("n_seen is negative")

        cdef Py_ssize_t s, first = 0, end, length = self.observations.length
        result = np.zeros(starts.shape[0] + 1)
        cdef double[::1] log_likelihoods = result
        for s in range(starts.shape[0] + 1):
            end = starts[s] if s < starts.shape[0] else length
            if not first <= end <= length:
                raise ValueError("starts must be rows of the chunk, in order")
            if end > first:
                if s > 0:
                    self.n_sequences[0] += 1
                    self.begin_sequence()
                filter_state, log_likelihoods[s] = resume_with(self, first, end, filter_state, s > 0)
                if log_likelihoods[s] == -INFINITY:
                    break
            first = end
        return self.snapshot(filter_state), result


cdef class Scores(Online):
    """Scores(estimate, jacobian, period, robust): learns nothing, but keeps this period's scores in the state."""

    cdef double* scores

    def __init__(self, estimate, jacobian, Py_ssize_t period, bint robust):
        self.open(estimate, jacobian, period)
        self.emission.clip = OUTLIER if robust else INFINITY
        self.scores = self.variable("scores", period, self.n_parameters, self.n_chunks * LANES)

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.carried(work)
        cdef Py_ssize_t t, first = (self.n_seen - work.block.n_steps) % self.period
        for t in range(work.block.n_steps):
            self.differentiate(work, t, derivative)
            memcpy(<vd*>self.scores + (first + t) * self.n_chunks, derivative.score, self.n_chunks * sizeof(vd))
