"""The frame of recursive estimation: a filter that runs on numbers which a subclass moves as the data comes.

Every observation counts in full, as it does in a batch fit, unless it is *wild*: about four times as many deviations
out as any before it. Then its pull is clipped, and the limit doubles. So a lone glitch does no harm, while tails that
are really heavy are soon taken as they are.
"""

import numpy as np

from libc.math cimport INFINITY, isnan
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.simd cimport LANES, lane, vd
from hmmcore.base.estimable cimport SCALE, Span
from hmmcore.engine.recursion cimport row_width
from hmmcore.filter cimport LAWS, Filter, resume_with, rows_of, scores_of

from hmmcore.filter import start_state

cdef double CLIP = 6  # deviations, for a wild observation
cdef double WILD = 16  # times the reach, which grows as the square of a deviation
cdef double LEAST_REACH = 8  # four deviations
cdef double N_UNJUDGED = 16  # the first observations, of which any may be wild
cdef Py_ssize_t SHORTEST_STUCK = 16  # equal readings in a row


def tails_after(double n_observed, double highest, double lowest):
    """A state's "tails", after observations whose best log-densities ran from `lowest` to `highest`."""
    return np.array([[n_observed, highest, highest - lowest, n_observed]])


cdef class Online(Tangent):
    """All that changes is copied in from a state, and out to the next. For one thread at a time."""

    cdef int open(self, MutableModel model, jacobian, Py_ssize_t period) except -1:
        """learn() may change the estimate when n_seen is a multiple of `period`."""
        if model is None or period < 1:
            raise ValueError("an estimator needs a model and a positive period")
        self.bind(model.chain, model.emission, np.empty((0, row_width(model.chain, model.emission))))
        rows, parameters, coefficients, start = jacobian
        self.set_jacobian(rows, parameters, coefficients, start)
        self.model = model
        self.period = period
        self.log_slopes = zeros(self.start.size)
        memcpy(self.log_slopes.data, self.start.data, self.start.size * sizeof(double))
        # Checkpoints know the parameter table as "raw".
        self.variables = {"raw": model.view(model.table), "floors": model.view(model.floors)}
        self.n_sequences = <double*>self.record("n_sequences", sizeof(double))
        self.repeats = self.vector("repeats", 1 + self.observations.n_columns)
        self.is_observed = np.array([not self.emission.is_input(column) for column in range(self.emission.n_columns)],
                                    np.uint8)
        self.tails = <Tails*>self.record("tails", sizeof(Tails))
        self.memory = INFINITY
        return 0

    cdef Buffer variable(self, str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t pitch):
        """Rows of zeros, `pitch` apart, that are part of the state, where they appear without their padding."""
        cdef Buffer rows = zeros(n_rows * pitch)
        self.variables[name] = rows.array.reshape(n_rows, pitch)[:, :n_columns]
        return rows

    cdef double[:, ::1] table(self, str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t pitch):
        """A new variable, with its padding."""
        return self.variable(name, n_rows, n_columns, pitch).array.reshape(n_rows, pitch)

    cdef double[::1] vector(self, str name, Py_ssize_t size):
        """A new variable of one row."""
        return self.variable(name, 1, size, size).array

    cdef void* record(self, str name, size_t n_bytes) except NULL:
        """A new variable of one row, which holds a struct of doubles."""
        return self.variable(name, 1, n_bytes // sizeof(double), n_bytes // sizeof(double)).data

    cdef Derivative carried(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.derivative_of(work)
        derivative.log_slopes = <vd*>self.log_slopes.data
        return derivative

    cdef void begin_sequence(self, Py_ssize_t time) noexcept nogil:
        self.begin_slopes(time, <vd*>self.log_slopes.data)

    cdef void prepare_to_filter(self, Work* work) noexcept nogil:
        """Called before the steps that learn() will take in are filtered."""

    cdef void learn(self, Work* work) noexcept nogil:
        """Take in the steps that have just been filtered, which n_seen already counts."""

    cdef bint is_missing(self, const double* row) noexcept nogil:
        """Whether a step has no observed column at all."""
        cdef Py_ssize_t column
        for column in range(self.is_observed.shape[0]):
            if self.is_observed[column] and not isnan(row[column]):
                return False
        return True

    cdef bint take_observation(self, Work* work, Py_ssize_t t) noexcept nogil:
        """Enter step t of the block that has just been filtered in `tails`. Returns False if it is wholly missing."""
        cdef Tails* tails = self.tails
        tails.n_since_wild += 1
        if self.is_missing(work.block.observed + t * work.block.n_columns):
            return False
        cdef double log_density = lane(work.wide_log_scale[t] if work.saved.is_wide[t] else work.log_scale[t], 0)
        tails.best = max(tails.best, log_density) if tails.n_observed > 0 else log_density
        tails.n_observed += 1
        cdef double shortfall = tails.best - log_density
        cdef double reach = max(tails.reach, LEAST_REACH)
        if shortfall > WILD * reach:
            tails.reach = 4 * reach
            tails.n_since_wild = 0
        elif tails.n_observed <= N_UNJUDGED:
            tails.n_since_wild = 0
        else:
            tails.reach = max(reach * (1 - GAIN / min(tails.n_observed, 4 * self.memory)), shortfall)
        return True

    cdef void guard(self, Py_ssize_t n_steps) noexcept nogil:
        """Clip the last `n_steps` if one of them is wild, or may have a wild value among its lags."""
        self.emission.clip = CLIP if self.tails.n_since_wild < n_steps + self.emission.n_columns - 1 else INFINITY

    cdef void count_repeats(self, Block block) noexcept nogil:
        cdef Py_ssize_t t = block.n_steps - 1
        cdef Py_ssize_t size = block.n_columns * sizeof(double)
        cdef const double* last = block.observed + t * block.n_columns
        while t >= 0 and memcmp(block.observed + t * block.n_columns, last, size) == 0:
            t -= 1
        if t >= 0 or memcmp(&self.repeats[1], last, size) != 0:
            self.repeats[0] = 0
        self.repeats[0] += block.n_steps - 1 - t
        memcpy(&self.repeats[1], last, size)

    cdef void hold_scales_if_stuck(self, double[:, ::1] reference, double share) noexcept nogil:
        """On a long run of one reading, let no variance fall below a share of its value in the `reference` table.

        Under a short memory the run would shrink a state until no later observation could reach it.
        """
        cdef Py_ssize_t row, i
        cdef double previous
        cdef Span span
        if self.repeats[0] < max(self.period, SHORTEST_STUCK):
            return
        for row in range(self.model.emission_row, self.model.initial_row):
            span = self.model.span(row)
            if self.model.kind(span.first) != SCALE:
                continue
            for i in range(self.model.n_states):
                previous = self.model.previous[row, i]
                if span.end - span.first > 1:
                    self.model.table[row, i] = previous
                else:
                    self.model.table[row, i] = max(self.model.table[row, i], min(previous, share * reference[row, i]))

    cdef void settle(self, const double[::1] exposures) noexcept nogil:
        """Finish a step of the estimate, from model.previous."""
        # One sequence says next to nothing about the initial law.
        self.model.raise_counts(exposures, self.n_sequences[0] >= 2)
        self.model.project()
        self.model.adopt()

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Block block = work.block
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t first_step = work.step
        while done < block.n_steps:
            work.step = first_step + done
            work.block.observed = block.observed + done * block.n_columns
            work.block.n_steps = min(block.n_steps - done, self.period - self.n_seen % self.period)
            if self.gaps is not None:
                self.gaps.prepare(work.block, &self.model.table[0, 0], self.model.width)
            self.prepare_to_filter(work)
            self.advance(work, LAWS)
            self.n_seen += work.block.n_steps
            self.count_repeats(work.block)
            self.learn(work)
            self.store_law(work, work.saved.filtered, self.filtered, NULL)
            self.store_scores(work)
            done += work.block.n_steps
        work.step = first_step
        work.block = block

    cdef dict snapshot(self, filter_state):
        cdef Py_ssize_t n = self.n_states
        chunks = self.log_slopes.array.reshape(self.n_chunks, n, LANES)
        log_slopes = chunks.transpose(1, 0, 2).reshape(n, self.n_chunks * LANES)[:, :self.n_parameters].copy()
        return {"filter": filter_state, "n_seen": self.n_seen, "log_slopes": log_slopes,
                **{name: table.copy() for name, table in self.variables.items()}}

    def first_state(self):
        """To be taken before any update."""
        return self.snapshot(start_state(self.chain))

    cdef int load_state(self, observations, dict state) except -1:
        cdef double effort = self.effort  # which bind() resets, and by which Ctrl-C is polled
        self.bind(self.chain, self.emission, observations)
        self.effort = effort
        cdef const double[:, ::1] log_slopes = state["log_slopes"].reshape(self.n_states, self.n_parameters)
        self.spread(&log_slopes[0, 0], <vd*>self.log_slopes.data)
        for name, table in self.variables.items():
            table[...] = state[name]
        self.model.adopt()
        self.n_seen = state["n_seen"]
        if self.n_seen < 0:
            raise ValueError("n_seen is negative")
        return 0

    def peek(self, row, bint opens, dict state not None, filtered, log_scores):
        """Filter one row, of shape (1, D), and learn nothing from it. Returns its log-likelihood."""
        self.load_state(row, state)
        cdef Filter plain = Filter.__new__(Filter)
        plain.bind(self.chain, self.emission, row)
        plain.filtered = rows_of(plain, filtered)
        plain.log_scores = scores_of(plain, log_scores)
        predicted = np.empty_like(filtered)
        plain.predicted = rows_of(plain, predicted)
        return resume_with(plain, 0, 1, state["filter"], opens)[1]

    def update(self, observations, const int64_t[::1] starts not None, dict state not None, filtered, log_scores=None,
               MovingPatches gaps=None, Py_ssize_t n_ahead=0):
        """Run a chunk in which new sequences begin at the rows `starts`, and fill `filtered` and any `log_scores`.

        Returns the next state, and the log-likelihoods of the rows before the first start and of each sequence. It
        stops at one that is -inf. An autoregression needs `gaps` if a missing value is near. `n_ahead` is as for
        hmmcore.filter.resume.
        """
        self.load_state(observations, state)
        if gaps is not None or self.gaps is not None:
            self.gaps = gaps
            self.patches = gaps
            self.emission.patches = gaps
        if gaps is not None:
            gaps.time -= self.observations.length  # the chunk is the end of their series
        self.filtered = rows_of(self, filtered)
        self.log_scores = scores_of(self, log_scores)
        filter_state = state["filter"]

        cdef Py_ssize_t s, end
        cdef Py_ssize_t first = 0
        cdef Py_ssize_t length = self.observations.length - max(n_ahead, 0)
        result = np.zeros(starts.shape[0] + 1)
        cdef double[::1] log_likelihoods = result
        for s in range(starts.shape[0] + 1):
            end = starts[s] if s < starts.shape[0] else length
            if not first <= end <= length:
                raise ValueError("starts must be rows of the chunk, in order")
            if end > first:
                if s > 0:
                    self.n_sequences[0] += 1
                    self.begin_sequence(first)
                filter_state, log_likelihoods[s] = resume_with(self, first, end, filter_state, s > 0)
                if log_likelihoods[s] == -INFINITY:
                    break
            first = end
        if gaps is not None and gaps.error is not None:
            raise gaps.error
        return self.snapshot(filter_state), result


cdef class Scores(Online):
    """Scores(model, jacobian, period, is_guarded): learns nothing, but keeps this period's scores in the state."""

    cdef double* scores
    cdef bint is_guarded

    def __init__(self, model, jacobian, Py_ssize_t period, bint is_guarded):
        self.open(model, jacobian, period)
        self.is_guarded = is_guarded
        self.scores = self.variable("scores", period, self.n_parameters, self.n_chunks * LANES).data

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.carried(work)
        cdef Py_ssize_t t
        cdef Py_ssize_t first = (self.n_seen - work.block.n_steps) % self.period
        for t in range(work.block.n_steps):
            if self.is_guarded:
                self.take_observation(work, t)
                self.guard(1)
            self.differentiate(work, t, &derivative)
            memcpy(<vd*>self.scores + (first + t) * self.n_chunks, derivative.score, self.n_chunks * sizeof(vd))
