"""The chain by itself: which states lead where, its stationary law, and random walks."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp2, log2
from libc.stdint cimport int32_t, int64_t, uint8_t

from hmmcore.transitions.elimination cimport censor, readmit


cdef inline int answer_signals(Py_ssize_t step, Py_ssize_t period) except -1 nogil:
    """Let Ctrl-C through once in each period, which is a power of two."""
    if step & (period - 1) == period - 1:
        with gil:
            PyErr_CheckSignals()
    return 0


def distances(const double[:, :] transition not None, Py_ssize_t origin):
    """The fewest steps from `origin` to each state, or -1."""
    cdef Py_ssize_t source, target
    cdef Py_ssize_t n = transition.shape[0]
    cdef Py_ssize_t head = 0
    cdef Py_ssize_t tail = 1
    if transition.shape[1] != n or not 0 <= origin < n:
        raise ValueError("the transition matrix must be square, and hold the origin")
    result = np.full(n, -1, np.int64)
    cdef int64_t[::1] steps = result
    cdef int64_t[::1] queue = np.empty(n, np.int64)
    steps[origin] = 0
    queue[0] = origin
    while head < tail < n:
        answer_signals(head, 64)
        source = queue[head]
        head += 1
        for target in range(n):
            if steps[target] < 0 and transition[source, target] > 0:
                steps[target] = steps[source] + 1
                queue[tail] = target
                tail += 1
    return result


def stationary_law(transition):
    """For an irreducible chain, by Grassmann, Taksar and Heyman's elimination.

    It never subtracts, so each entry is accurate however rare the switches are.
    """
    cdef double[:, ::1] q = np.array(transition, dtype=np.float64, order="C")
    cdef Py_ssize_t last
    cdef Py_ssize_t n = q.shape[0]
    if n == 0 or q.shape[1] != n:
        raise ValueError("the transition matrix must be square")
    result = np.zeros(n)
    cdef double[::1] law = result
    cdef double[::1] outflow = np.zeros(n)
    for last in reversed(range(1, n)):
        PyErr_CheckSignals()
        outflow[last] = censor(&q[0, 0], n, last)
    law[0] = 1
    for last in range(1, n):
        answer_signals(last, 64)
        readmit(&q[0, 0], n, last, outflow[last], &law[0])
    return result / result.sum()


cdef inline int32_t choose(const double* cumulative, Py_ssize_t count, double uniform) noexcept nogil:
    """The first index whose cumulative probability exceeds `uniform`."""
    cdef Py_ssize_t half
    cdef Py_ssize_t first = 0
    while count > 1:
        half = count // 2
        first += half * (cumulative[first + half - 1] <= uniform)
        count -= half
    return first


def walk(const double[:, ::1] cumulative not None, Py_ssize_t row, const double[::1] uniforms not None):
    """A path from the rows of a chain's cumulative probabilities. The first state is drawn from `row`."""
    cdef Py_ssize_t t
    cdef Py_ssize_t n = cumulative.shape[1]
    if not (0 < n <= cumulative.shape[0] and 0 <= row < cumulative.shape[0]):
        raise ValueError("the table must have a row for each state, and for the start")
    result = np.empty(uniforms.shape[0], np.int32)
    cdef int32_t[::1] states = result
    with nogil:
        for t in range(uniforms.shape[0]):
            answer_signals(t, 1 << 20)
            row = choose(&cumulative[row, 0], n, uniforms[t])
            states[t] = row
    return result


def draw(const double[:, ::1] cumulative not None, const int32_t[::1] rows not None,
         const double[::1] uniforms not None):
    """One draw from each of the given rows of cumulative probabilities."""
    cdef Py_ssize_t t
    if rows.shape[0] != uniforms.shape[0] or cumulative.shape[1] == 0:
        raise ValueError("each row needs one uniform number, and at least one outcome")
    result = np.empty(rows.shape[0], np.int64)
    cdef int64_t[::1] outcomes = result
    for t in range(rows.shape[0]):
        answer_signals(t, 1 << 20)
        if not 0 <= rows[t] < cumulative.shape[0]:
            raise ValueError(f"rows[{t}] is {rows[t]}, which is not a row of the table")
        outcomes[t] = choose(&cumulative[rows[t], 0], cumulative.shape[1], uniforms[t])
    return result


def walk_back(const double[:, :, :] transitions not None, const double[:, ::1] filtered not None,
              const double[:, ::1] exponents, const uint8_t[::1] opens not None, const double[::1] uniforms not None,
              double[::1] onward not None):
    """One path from the posterior, drawn from its last state to its first.

    transitions[t] leads into step t, unless that `opens` a sequence. The filtered laws are mantissas, with exponents
    unless those are None. `onward` weighs the last state by the step after it, and is left ready for a call on the
    steps before these.
    """
    cdef Py_ssize_t t, i
    cdef Py_ssize_t length = filtered.shape[0]
    cdef Py_ssize_t n = filtered.shape[1]
    cdef bint may_be_wide = exponents is not None
    if not (0 < n == transitions.shape[1] == transitions.shape[2] == onward.shape[0]
            and length == transitions.shape[0] == opens.shape[0] == uniforms.shape[0]
            and (not may_be_wide or exponents.shape[0] == length and exponents.shape[1] == n)):
        raise ValueError("the chain, the filter and the uniform numbers do not match")
    result = np.empty(length, np.int32)
    cdef int32_t[::1] states = result
    cdef double[::1] sums = np.zeros(n + 1)
    cdef double* cumulative = &sums[1]
    cdef double one = 1
    cdef const char* weights = <const char*>&onward[0]
    cdef Py_ssize_t pitch = sizeof(double)
    cdef Py_ssize_t state = 0
    cdef double total, top
    cdef bint is_wide
    cdef Py_ssize_t period = 1 << max(22 - int(n).bit_length(), 0)
    with nogil:
        for t in reversed(range(length)):
            answer_signals(t, period)
            total = 0
            is_wide = False
            for i in range(n):
                total += filtered[t, i] * (<const double*>(weights + i * pitch))[0]
                cumulative[i] = total
            for i in range(n if may_be_wide else 0):
                is_wide |= exponents[t, i] != 0
            if is_wide:
                total = 0
                top = -INFINITY
                for i in range(n):
                    cumulative[i] = log2(filtered[t, i]) + log2((<const double*>(weights + i * pitch))[0])
                    cumulative[i] += exponents[t, i]
                    top = max(top, cumulative[i])
                for i in range(n):
                    total += exp2(cumulative[i] - top)
                    cumulative[i] = total
            total *= uniforms[t]
            # A path mostly stays. The processor foresees this branch, and so starts on the next step at once.
            if not cumulative[state - 1] <= total < cumulative[state]:
                state = choose(cumulative, n, total)
            states[t] = state
            weights = <const char*>(&one if opens[t] else &transitions[t, 0, state])
            pitch = 0 if opens[t] else transitions.strides[1]
        for i in range(n):
            onward[i] = (<const double*>(weights + i * pitch))[0]
    return result
