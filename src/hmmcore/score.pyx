"""The paper's algorithm (10)-(12): theta' = theta + gain * g, inside a truncation domain."""

import numpy as np

from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.engine.recursion cimport Work
from hmmcore.fitting.mutable_model cimport copy_table
from hmmcore.fitting.online cimport Online
from hmmcore.tangent cimport Derivative
from hmmcore.transitions.views cimport Term


cdef enum Remedy:
    STOP
    PROJECT
    RESET

cdef struct Exits:
    double count
    double first  # n_seen at the first


cdef class GradientAscent(Online):
    """GradientAscent(model, jacobian, theta, gain, domain, max_step, remedy).

    `gain` is (scale, offset, power). `domain` is (lower, upper, ends, caps): theta lies in a box, and the run of
    parameters from ends[k - 1] (or 0) to ends[k] sums to at most caps[k]. `remedy`, for a step that leaves the
    domain or is longer than `max_step`, is "stop", "project" or "reset".
    """

    cdef const double[::1] origin, lower, upper, caps
    cdef const int64_t[::1] ends
    cdef double[::1] proposal
    cdef double* theta
    cdef Exits* exits
    cdef double[:, ::1] table_origin
    cdef double scale, offset, power, max_step
    cdef Remedy remedy

    def __init__(self, model, jacobian, theta, gain, domain, double max_step, str remedy):
        self.open(model, jacobian, 1)
        self.origin = theta
        self.proposal = np.empty(self.n_parameters)
        self.scale, self.offset, self.power = gain
        self.lower, self.upper, self.ends, self.caps = domain
        if not (self.origin.shape[0] == self.lower.shape[0] == self.upper.shape[0] == self.n_parameters
                and self.ends.shape[0] == self.caps.shape[0]
                and (np.diff(self.ends, prepend=0, append=self.n_parameters) >= 0).all()):
            raise ValueError("the domain does not match the parameters")
        self.max_step = max_step
        self.remedy = <Remedy><int>("stop", "project", "reset").index(remedy)
        self.table_origin = self.model.new_table(self.model.n_rows)
        copy_table(self.model.table, self.table_origin)
        self.theta = self.variable("theta", 1, self.n_parameters, self.n_parameters).data
        self.exits = <Exits*>self.record("exits", sizeof(Exits))
        self.variables["theta"][:] = theta

    cdef void learn(self, Work* work) noexcept nogil:
        if self.remedy == STOP and self.exits.count > 0:
            return
        cdef Derivative derivative = self.carried(work)
        cdef const double* score = <double*>derivative.score
        cdef double gain = self.n_seen + self.offset
        cdef double length = 0
        cdef Py_ssize_t m
        self.differentiate(work, 0, &derivative)
        gain = self.scale / (gain if self.power == 1 else pow(gain, self.power))
        for m in range(self.n_parameters):
            length += score[m] * score[m]
        length = gain * sqrt(length)
        cdef bint is_too_long = length > self.max_step or not length < INFINITY
        if is_too_long:
            gain *= self.max_step / length
        for m in range(self.n_parameters):
            self.proposal[m] = self.theta[m] + (gain * score[m] if length < INFINITY else 0)
        cdef bint is_outside = self.project()
        copy_table(self.model.table, self.model.previous)
        self.set_table()
        if self.model.constrain():
            is_outside = True
            self.read_table()
        if is_outside or is_too_long:
            self.exits.count += 1
            if self.exits.count == 1:
                self.exits.first = self.n_seen
            if self.remedy == RESET:
                memcpy(&self.proposal[0], &self.origin[0], self.n_parameters * sizeof(double))
                self.set_table()
            if self.remedy != PROJECT or not length < INFINITY:
                memset(self.log_slopes.data, 0, self.log_slopes.size * sizeof(double))
            if self.remedy == STOP:
                copy_table(self.model.previous, self.model.table)
                return
        memcpy(self.theta, &self.proposal[0], self.n_parameters * sizeof(double))
        self.model.adopt()

    cdef void read_table(self) noexcept nogil:
        """Set the proposal from the parameter table."""
        cdef Term term
        for term in self.terms[:self.n_terms]:
            if term.coefficient > 0:
                self.proposal[term.parameter] = self.model.table[term.row, term.state]

    cdef double clipped_sum(self, Py_ssize_t first, Py_ssize_t end, double shift) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t m
        for m in range(first, end):
            total += min(max(self.proposal[m] - shift, self.lower[m]), self.upper[m])
        return total

    cdef bint project(self) noexcept nogil:
        """Move the proposal to the nearest point of the domain. Returns whether it was outside."""
        cdef Py_ssize_t k, m, _halving
        cdef Py_ssize_t first = 0
        cdef double low, high, clipped
        cdef bint outside = False
        for k in range(self.ends.shape[0]):
            if self.clipped_sum(first, self.ends[k], 0) > self.caps[k]:
                # The nearest point lowers the whole run by one amount, and then clips it.
                outside = True
                low = 0
                high = 0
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

    cdef void set_table(self) noexcept nogil:
        """Set the parameter table from the proposal."""
        cdef Py_ssize_t row, i
        cdef double proposed
        cdef Term term
        copy_table(self.table_origin, self.model.table)
        for term in self.terms[:self.n_terms]:
            proposed = self.proposal[term.parameter]
            if term.coefficient > 0:
                self.model.table[term.row, term.state] = proposed
            else:
                self.model.table[term.row, term.state] -= proposed - self.origin[term.parameter]
        # An implied probability is a difference, and rounding could take it to zero.
        for row in range(self.model.n_rows):
            for i in range(self.model.n_states):
                self.model.table[row, i] = max(self.model.table[row, i], self.model.floors[row, i])
