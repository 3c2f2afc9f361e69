"""Backward passes over a series with gap steps: smoothing, posterior paths, and hindsight for Viterbi.

They go from the law of one step's *nodes* to that of the step before. The nodes of a gap step are the mixture filter's
components, and those of any other step are its states; either way, the latest state of node c is c mod N. Where a
step has no unknown lag, the law of the state before it is, for the filtered law f,

    P(i | j) = f[i] Q[i, j] / (the sum of that over i)

and elsewhere the Trail has the law of a component's parent, which also reflects what the step observed.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, exp2, isnan, log, log2
from libc.stdint cimport int32_t, int64_t, uint8_t

from hmmcore.base.laws cimport drawn

cdef double LEAST = 1e-150  # a smaller probability is not trusted in plain numbers
cdef double WORK_BETWEEN_POLLS = 5e6  # operations


cdef class BackwardPass:
    """BackwardPass(steps, trail, transitions): the rows of the gap steps, their Trail, and (T, N, N) matrices.

    Entry t of those leads into step t, and they may be a broadcast. For one thread at a time.
    """

    cdef const int64_t[::1] steps
    cdef const int32_t[:, ::1] sizes
    cdef const double[:, ::1] branch_shares, component_shares, log_filtered
    cdef const double[:, :, :] transitions
    cdef Py_ssize_t n_states, length
    cdef double[::1] law, earlier, column
    cdef double work_since_poll

    def __init__(self, steps, trail, transitions):
        sizes = trail.sizes
        self.steps = steps
        self.sizes = sizes
        self.transitions = transitions
        _, self.branch_shares, self.component_shares, self.log_filtered = trail
        self.length, self.n_states = transitions.shape[:2]
        widest = self.component_shares.shape[1]
        n = self.n_states
        if not (all([len(rows) == len(steps) for rows in trail]) and (np.diff(steps, prepend=-1) > 0).all()
                and steps.max(initial=-1) < self.length and widest * n == self.branch_shares.shape[1]
                and transitions.shape[2] == self.log_filtered.shape[1] == n <= widest
                and ((n <= sizes) & (sizes <= (widest * n, widest)) & (sizes % n == 0)).all()):
            raise ValueError("the trail does not match its steps or the chain")
        self.law = np.zeros(widest)
        self.earlier = np.zeros(widest)
        self.column = np.zeros(n)

    cdef inline int poll(self, double work) except -1 nogil:
        self.work_since_poll += work * self.branch_shares.shape[1]
        if self.work_since_poll > WORK_BETWEEN_POLLS:
            self.work_since_poll = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef inline bint is_at(self, Py_ssize_t slot, Py_ssize_t time) noexcept nogil:
        return slot >= 0 and self.steps[slot] == time

    cdef inline Py_ssize_t spread(self, Py_ssize_t slot, const double* states, double* law) noexcept nogil:
        """From a law of a gap step's state, that of its components given no later value. Returns their number."""
        cdef Py_ssize_t component
        for component in range(self.sizes[slot, 1]):
            law[component] = states[component % self.n_states] * self.component_shares[slot, component]
        return self.sizes[slot, 1]

    cdef inline void fold(self, const double* law, Py_ssize_t size, double* states) noexcept nogil:
        """The law of the latest state, from that of the nodes."""
        cdef Py_ssize_t j, node
        cdef double total
        for j in range(self.n_states):
            total = 0
            node = j
            while node < size:
                total += law[node]
                node += self.n_states
            states[j] = total

    cdef inline Py_ssize_t to_parents(self, Py_ssize_t slot, const double* law, double* earlier) noexcept nogil:
        """One step back by the trail. Returns the number of parents."""
        cdef Py_ssize_t parent, j
        cdef Py_ssize_t component = 0
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t n_parents = self.sizes[slot, 0] // n
        cdef double total
        for parent in range(n_parents):
            total = 0
            for j in range(n):
                total += self.branch_shares[slot, parent * n + j] * law[component + j]
            earlier[parent] = total
            component = component + n if component + n < self.sizes[slot, 1] else 0
        return n_parents

    cdef inline bint has_parents(self, Py_ssize_t slot) noexcept nogil:
        return self.sizes[slot, 0] > self.n_states

    def hindsight(self, const double[:] series not None, Py_ssize_t reach):
        """(G, N): what the next `reach` values say of the state at a missing step, beyond what the next state does.

        It is log P(those values | state i) - log(the sum over j of Q[i, j] P(those values | next state j)), or zero at
        an observed step. Added to the log-densities, it lets the plain Viterbi recursion see inside a gap.
        """
        cdef Py_ssize_t slot, last, at, i, j, size
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t n_gap_steps = self.steps.shape[0]
        if series.shape[0] != self.length:
            raise ValueError("the series does not match the chain")
        result = np.zeros((n_gap_steps, n))
        cdef double[:, ::1] evidence = result
        cdef double[::1] filtered = np.zeros(n)
        cdef double[::1] smoothed = np.zeros(n)
        cdef double[::1] ratios = np.zeros(n)
        cdef double* law = &self.law[0]
        cdef double* earlier = &self.earlier[0]
        cdef double total
        cdef bint sees_a_value
        with nogil:
            for slot in range(n_gap_steps):
                self.poll(reach)
                if not isnan(series[self.steps[slot]]):
                    continue
                last = slot
                sees_a_value = False
                while last < min(slot + reach, n_gap_steps - 1) and self.has_parents(last + 1):
                    last += 1
                    sees_a_value |= not isnan(series[self.steps[last]])
                if not sees_a_value:
                    continue
                for j in range(n):
                    filtered[j] = exp(self.log_filtered[last, j])
                size = self.spread(last, &filtered[0], law)
                for at in range(last, slot, -1):
                    self.fold(law, size, &ratios[0])
                    size = self.to_parents(at, law, earlier)
                    law, earlier = earlier, law
                self.fold(law, size, &smoothed[0])
                # Each likelihood is a ratio of the law given those values to the law without them.
                for i in range(n):
                    filtered[i] = exp(self.log_filtered[slot, i])
                for j in range(n):
                    total = 0
                    for i in range(n):
                        total += filtered[i] * self.transitions[self.steps[slot + 1], i, j]
                    ratios[j] = ratios[j] / total if total > LEAST else 0
                for i in range(n):
                    total = 0
                    for j in range(n):
                        total += filtered[i] * self.transitions[self.steps[slot + 1], i, j] * ratios[j]
                    evidence[slot, i] = log((smoothed[i] + LEAST) / (total + LEAST))
        return result


cdef class Smoother(BackwardPass):
    """Smoother(steps, trail, transitions, mantissas, exponents, opens).

    The filtered laws are (T, N) mantissas and binary exponents, and `opens` marks the first step of each sequence.
    """

    cdef const double[:, ::1] mantissas, exponents
    cdef const uint8_t[::1] opens

    def __init__(self, steps, trail, transitions, mantissas, exponents, opens):
        BackwardPass.__init__(self, steps, trail, transitions)
        self.mantissas = mantissas
        self.exponents = exponents
        self.opens = opens
        if not mantissas.shape == exponents.shape == (len(opens), self.n_states) or len(opens) != self.length:
            raise ValueError("the filtered laws do not match the chain")

    cdef inline Py_ssize_t filtered(self, Py_ssize_t time, Py_ssize_t slot, double* law) noexcept nogil:
        """The law of a step's nodes, given nothing later. `slot` is the last gap step up to this time, or -1."""
        cdef Py_ssize_t j
        for j in range(self.n_states):
            self.column[j] = law[j] = self.mantissas[time, j] * exp2(self.exponents[time, j])
        return self.spread(slot, &self.column[0], law) if self.is_at(slot, time) else self.n_states

    cdef inline double weigh_sources(self, Py_ssize_t time, Py_ssize_t state, bint is_wide) noexcept nogil:
        """Make `column` proportional to the law of the state before `time`, given this one. Returns its sum."""
        cdef Py_ssize_t i
        cdef double total = 0
        cdef double top = -INFINITY
        if not is_wide:
            for i in range(self.n_states):
                self.column[i] = self.mantissas[time - 1, i] * self.transitions[time, i, state]
                total += self.column[i]
            if total > LEAST:
                return total
        for i in range(self.n_states):
            self.column[i] = (log2(self.mantissas[time - 1, i]) + self.exponents[time - 1, i]
                              + log2(self.transitions[time, i, state]))
            top = max(self.column[i], top)
        total = 0
        for i in range(self.n_states):
            self.column[i] = exp2(self.column[i] - top) if top > -INFINITY else 0
            total += self.column[i]
        return total

    cdef inline bint is_wide(self, Py_ssize_t time) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint found = False
        for i in range(self.n_states):
            found |= self.exponents[time, i] != 0
        return found

    cdef inline Py_ssize_t step_back(self, Py_ssize_t time, Py_ssize_t slot, const double* law,
                                     double* earlier) noexcept nogil:
        """The law of the nodes before `time`, from that of its own. Returns their number."""
        cdef Py_ssize_t i, j
        cdef double total, factor
        if self.is_at(slot, time) and self.has_parents(slot):
            return self.to_parents(slot, law, earlier)
        cdef bint is_wide = self.is_wide(time - 1)
        for i in range(self.n_states):
            earlier[i] = 0
        for j in range(self.n_states):
            total = self.weigh_sources(time, j, is_wide)
            factor = law[j] * (1 / total) if total > 0 else 0
            for i in range(self.n_states):
                earlier[i] += self.column[i] * factor
        return self.n_states

    cdef int run_back(self, Py_ssize_t first, Py_ssize_t last, Py_ssize_t slot, Py_ssize_t n_wanted,
                      double[:, ::1] posterior) except -1 nogil:
        """Write the laws of `n_wanted` steps from `first`, given the values up to step `last`."""
        cdef double* law = &self.law[0]
        cdef double* earlier = &self.earlier[0]
        cdef Py_ssize_t time
        cdef Py_ssize_t size = self.filtered(last, slot, law)
        for time in range(last, first - 1, -1):
            if time < first + n_wanted:
                self.fold(law, size, &posterior[time, 0])
            if time > first:
                size = self.step_back(time, slot, law, earlier)
                law, earlier = earlier, law
                slot -= self.is_at(slot, time)
            if time % 64 == 0:
                self.poll(64)
        return 0

    def smooth(self, double[:, ::1] posterior not None):
        """Fill `posterior`, (T, N), with the law of each state given its whole sequence."""
        cdef Py_ssize_t first
        cdef Py_ssize_t last = self.length - 1
        cdef Py_ssize_t slot = self.steps.shape[0] - 1
        if posterior.shape[0] != self.length or posterior.shape[1] != self.n_states:
            raise ValueError("the posterior does not match the chain")
        with nogil:
            for first in range(self.length - 1, -1, -1):
                if self.opens[first] or first == 0:
                    while slot >= 0 and self.steps[slot] > last:
                        slot -= 1
                    self.run_back(first, last, slot, last + 1 - first, posterior)
                    last = first - 1

    def smooth_at_lag(self, Py_ssize_t lag, double[:, ::1] posterior not None):
        """In the first rows of the sequences, write the laws given `lag` more steps, if any of those is a gap step."""
        cdef Py_ssize_t time
        cdef Py_ssize_t last = 0
        cdef Py_ssize_t slot = -1
        if posterior.shape[0] > self.length or posterior.shape[1] != self.n_states or lag < 0:
            raise ValueError("the posterior does not match the chain, or the lag is negative")
        with nogil:
            for time in range(posterior.shape[0]):
                last = max(last, time)
                while last - time < lag and last + 1 < self.length and not self.opens[last + 1]:
                    last += 1
                while slot + 1 < self.steps.shape[0] and self.steps[slot + 1] <= last:
                    slot += 1
                if slot >= 0 and self.steps[slot] >= time:
                    self.run_back(time, last, slot, 1, posterior)

    def walk_back(self, const double[::1] uniforms not None):
        """One path from the posterior, drawn from its last state to its first."""
        cdef Py_ssize_t time, size
        cdef Py_ssize_t node = 0
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t slot = self.steps.shape[0] - 1
        if uniforms.shape[0] != self.length:
            raise ValueError("each step needs one uniform number")
        result = np.empty(self.length, np.int32)
        cdef int32_t[::1] states = result
        cdef double* law = &self.law[0]
        with nogil:
            for time in range(self.length - 1, -1, -1):
                if time == self.length - 1 or self.opens[time + 1]:
                    node = by_weight(law, self.filtered(time, slot, law), 1, uniforms[time])
                states[time] = node if node < n else node % n
                if time == 0 or self.opens[time]:
                    pass
                elif self.is_at(slot, time) and self.has_parents(slot):
                    size = self.sizes[slot, 1]
                    node += size * by_weight(&self.branch_shares[slot, node], self.sizes[slot, 0] // size, size,
                                             uniforms[time - 1])
                    node //= n
                else:
                    self.weigh_sources(time, states[time], self.is_wide(time - 1))
                    node = by_weight(&self.column[0], n, 1, uniforms[time - 1])
                slot -= self.is_at(slot, time)
                self.poll(1)
        return result


cdef inline Py_ssize_t by_weight(const double* weights, Py_ssize_t count, Py_ssize_t stride,
                                 double uniform) noexcept nogil:
    """An index drawn in proportion to weights that need not sum to one."""
    cdef Py_ssize_t index
    cdef double total = 0
    for index in range(count):
        total += weights[index * stride]
    return drawn(count, stride, weights, total * uniform)
