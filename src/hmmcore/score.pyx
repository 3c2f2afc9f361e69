"""Recursive estimation: the filter and its derivative run on parameters that move with each score.

`Online` is the frame. `GradientAscent` is the paper's algorithm (10)-(12): theta' = theta + gain * g.
"""

import numpy as np

from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.arrays cimport zeros
from hmmcore.batch cimport checked_offsets
from hmmcore.emissions.base cimport Block
from hmmcore.filter cimport resume_with, rows_of
from hmmcore.simd cimport LANES, vd
from hmmcore.tangent cimport Term
from hmmcore.transition cimport SUM_PRODUCT, pack


cdef enum Remedy:
    STOP
    PROJECT
    RESET


cdef class Online(Tangent):
    """Changes the emission kernel that it is given, which must therefore be its own. For one thread at a time."""

    cdef int open(self, chain, emission, jacobian) except -1:
        self.bind(chain, emission, np.empty((0, emission.n_columns)))
        rows, parameters, coefficients, start = jacobian
        self.set_jacobian(rows, parameters, coefficients, start)
        self.packed = pack(self.chain.transition, False, SUM_PRODUCT)
        self.forward[False] = &self.packed.matrix
        self.raw = zeros(self.transition.size + self.emission.parameters.size)
        self.log_slopes = zeros(self.start.size)
        self.period = 1
        return 0

    cdef int prepare(self, bint by_lane) except -1:
        return 0

    cdef void adopt(self) noexcept nogil:
        """Run on `raw` from now on."""
        memcpy(self.transition.data, self.raw.data, self.transition.size * sizeof(double))
        memcpy(self.emission.parameters.data, self.raw.data + self.transition.size,
               self.emission.parameters.size * sizeof(double))
        self.packed.fill(self.transition.data, self.emission.width, 1, 0)
        self.emission.refresh()

    cdef void learn(self, Work* work, int t, Derivative derivative) noexcept nogil:
        """Take in the score of step t. May change `raw` and adopt it, when n_seen is a multiple of `period`."""

    cdef void sweep(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.derivative_of(work)
        cdef Block block = work.block
        cdef Py_ssize_t done = 0, n = self.n_states, time = self.first_time(work, 0)
        cdef int t
        derivative.log_slopes = <vd*>self.log_slopes.data
        while done < block.n_steps:
            work.block.n_steps = min(block.n_steps - done, self.period - self.n_seen % self.period)
            work.block.observed = block.observed + done * self.emission.n_columns
            self.advance(work, False, True)
            for t in range(work.block.n_steps):
                self.differentiate(work, t, derivative)
                memcpy(self.filtered + (time + done + t) * n, work.first.mantissa + t * block.layout.stride,
                       n * sizeof(double))
                self.n_seen += 1
                self.learn(work, t, derivative)
            done += work.block.n_steps
        work.block = block

    cdef object feed(self, observations, offsets, dict state, filtered):
        """Run a chunk, and replace the entries of `state` that every method has.

        Each sequence in `offsets` starts afresh; with None, the chunk continues the current one. Returns what
        run_sequences would, and stops at a sequence that is impossible.
        """
        cdef Py_ssize_t s, n = self.n_states, width = self.emission.width
        self.bind(self.chain, self.emission, observations)
        self.filtered = rows_of(self, filtered)
        cdef const int64_t[::1] bounds = checked_offsets(self, offsets)
        raw = self.raw.array.reshape(-1, width)[:, :n]
        chunks = self.log_slopes.array.reshape(self.n_chunks, n, LANES)
        cdef const double[:, ::1] log_slopes = state["log_slopes"].reshape(n, self.n_parameters)
        raw[:] = state["raw"]
        self.adopt()
        self.spread(&log_slopes[0, 0], <vd*>self.log_slopes.data)
        self.n_seen = state["n_seen"]
        log_likelihoods = np.zeros(bounds.shape[0] - 1)
        for s in range(bounds.shape[0] - 1):
            if offsets is not None:
                memcpy(self.log_slopes.data, self.start.data, self.start.size * sizeof(double))
            state["filter"], log_likelihoods[s] = resume_with(self, bounds[s], bounds[s + 1], state["filter"],
                                                              offsets is not None)
            if log_likelihoods[s] == -INFINITY:
                break
        state["raw"], state["n_seen"] = raw.copy(), self.n_seen
        state["log_slopes"] = chunks.transpose(1, 0, 2).reshape(n, -1)[:, :self.n_parameters].copy()
        return log_likelihoods if offsets is not None else float(log_likelihoods[0])


cdef class GradientAscent(Online):
    """GradientAscent(chain, emission, jacobian, theta, gain, domain, max_step, remedy).

    `gain` is (scale, offset, power). `domain` is (lower, upper, ends, caps, floors): theta lies in a box; the run of
    parameters from ends[k - 1] (or 0) to ends[k] sums to at most caps[k]; and raw numbers stay above their floors.
    `remedy`, for a step that leaves the domain or is longer than `max_step`, is "stop", "project" or "reset".
    """

    cdef const double[::1] origin, lower, upper, caps
    cdef const int64_t[::1] ends
    cdef double[::1] theta, proposal
    cdef Buffer raw_origin, floors
    cdef double scale, offset, power, max_step
    cdef Remedy remedy
    cdef Py_ssize_t n_exits, first_exit

    def __init__(self, chain, emission, jacobian, theta, gain, domain, double max_step, str remedy):
        self.open(chain, emission, jacobian)
        self.origin, self.proposal = theta, np.empty(self.n_parameters)
        self.scale, self.offset, self.power = gain
        self.lower, self.upper, self.ends, self.caps, floors = domain
        if not (self.origin.shape[0] == self.lower.shape[0] == self.upper.shape[0] == self.n_parameters
                and self.ends.shape[0] == self.caps.shape[0]
                and (np.diff(self.ends, prepend=0, append=self.n_parameters) >= 0).all()):
            raise ValueError("the domain does not match the parameters")
        self.max_step, self.remedy = max_step, <Remedy><int>("stop", "project", "reset").index(remedy)
        self.raw_origin, self.floors = zeros(self.raw.size), zeros(self.raw.size)
        self.raw_origin.array[:] = np.concatenate([self.transition.array, self.emission.parameters.array])
        self.floors.array.reshape(-1, self.emission.width)[:, :self.n_states] = floors

    def update(self, observations, offsets, dict state not None, filtered):
        """Fill `filtered`. Returns the state after the chunk, and the chunk's log-likelihoods."""
        state = dict(state)
        self.theta = state["theta"] = state["theta"].reshape(self.n_parameters).copy()
        self.n_exits, self.first_exit = state["n_exits"], state["first_exit"]
        log_likelihoods = self.feed(observations, offsets, state, filtered)
        state["n_exits"], state["first_exit"] = self.n_exits, self.first_exit
        return state, log_likelihoods

    cdef void learn(self, Work* work, int t, Derivative derivative) noexcept nogil:
        if self.remedy == STOP and self.n_exits > 0:
            return
        cdef const double* score = <double*>derivative.score
        cdef double gain = self.n_seen + self.offset, length = 0, shrink = 1
        cdef Py_ssize_t m
        gain = self.scale / (gain if self.power == 1 else pow(gain, self.power))
        for m in range(self.n_parameters):
            length += score[m] * score[m]
        length = gain * sqrt(length)
        if length > self.max_step:
            shrink = self.max_step / length
        for m in range(self.n_parameters):
            self.proposal[m] = self.theta[m] + (gain * shrink * score[m] if length < INFINITY else 0)
        if self.project() or not length <= min(self.max_step, 1e308):
            self.n_exits += 1
            if self.n_exits == 1:
                self.first_exit = self.n_seen
            if self.remedy == STOP:
                return
            if self.remedy == RESET:
                memcpy(&self.proposal[0], &self.origin[0], self.n_parameters * sizeof(double))
                memset(self.log_slopes.data, 0, self.log_slopes.size * sizeof(double))
        memcpy(&self.theta[0], &self.proposal[0], self.n_parameters * sizeof(double))
        self.set_raw()

    cdef double clipped_sum(self, Py_ssize_t first, Py_ssize_t end, double shift) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t m
        for m in range(first, end):
            total += min(max(self.proposal[m] - shift, self.lower[m]), self.upper[m])
        return total

    cdef bint project(self) noexcept nogil:
        """Move the proposal to the nearest point of the domain. Returns whether it was outside."""
        cdef Py_ssize_t k, m, first = 0, _halving
        cdef double low, high, clipped
        cdef bint outside = False
        for k in range(self.ends.shape[0]):
            if self.clipped_sum(first, self.ends[k], 0) > self.caps[k]:
                # The nearest point lowers the whole run by one amount, and then clips it.
                outside, low, high = True, 0, 0
                for m in range(first, self.ends[k]):
                    high = max(high, self.proposal[m] - self.lower[m])
                for _halving in range(64):
                    if self.clipped_sum(first, self.ends[k], (low + high) / 2) > self.caps[k]:
                        low = (low + high) / 2
                    else:
                        high = (low + high) / 2
                for m in range(first, self.ends[k]):
                    self.proposal[m] -= high
            first = self.ends[k]
        for m in range(self.n_parameters):
            clipped = min(max(self.proposal[m], self.lower[m]), self.upper[m])
            outside |= clipped != self.proposal[m]
            self.proposal[m] = clipped
        return outside

    cdef void set_raw(self) noexcept nogil:
        cdef Py_ssize_t e, width = self.emission.width
        cdef double* raw = self.raw.data
        cdef Term term
        memcpy(raw, self.raw_origin.data, self.raw.size * sizeof(double))
        for e in range(self.n_terms):
            term = self.terms[e]
            raw[term.row * width + term.state] += (
                term.coefficient * (self.theta[term.parameter] - self.origin[term.parameter]))
        # An implied probability is a difference, and rounding could take it to zero.
        for e in range(self.raw.size):
            raw[e] = max(raw[e], self.floors.data[e])
        self.adopt()
