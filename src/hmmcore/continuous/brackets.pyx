"""Settle a stream to a tolerance, by solving its tail under the highest future and under the lowest.

For a >= 0 a path can only rise when the state after it does, so every later estimate lies between those two paths.
A tail starts after its anchor, a settled state whose own bracket is negligible, and is pinned to that bracket too.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isnan

from hmmcore.continuous.costs cimport Chain, at_least, at_most, flat_noise, has_bounded_slope, is_flat
from hmmcore.continuous.newton cimport Surroundings, minimise
from hmmcore.continuous.paths cimport OUT_OF_MEMORY, SOLVED, Outcome
from hmmcore.base.threads cimport Tasks

cdef Py_ssize_t LEAST_STRIDE = 4
cdef double MARGIN = 0.01  # keeps the last step clear of a kink, where its force could point either way


cdef struct Tail:
    bint anchored
    double anchor_low
    double anchor_high
    Py_ssize_t n_settled  # of the tail's states
    Py_ssize_t due  # the tail's length at the next attempt, which therefore does not depend on the chunks


cdef class Settler(Tasks):
    cdef Chain chain
    cdef Tail tail
    cdef double tolerance, bound
    cdef const double[::1] y
    cdef double[::1] low, high, states
    cdef Py_ssize_t start, n_states
    cdef bint out_of_memory

    cdef Outcome solve(self, const Surroundings* ends, Py_ssize_t n, double* x) noexcept nogil:
        cdef Chain chain = self.chain
        if self.tail.anchored or chain.a == 0 and is_flat(&chain.first) and isnan(self.y[0]):
            chain.first = chain.step
        cdef Outcome outcome = minimise(&chain, ends, &self.y[self.start], n, x, self, 0)
        self.out_of_memory |= outcome == OUT_OF_MEMORY
        return outcome

    cdef double beyond_reach(self, int side, Py_ssize_t n) noexcept nogil:
        """A next state so far to one side that a step with a bounded slope should pull its hardest."""
        cdef const Chain* chain = &self.chain
        cdef double low = INFINITY
        cdef double high = -INFINITY
        cdef double unit = chain.observation.scale
        cdef Py_ssize_t t
        for t in range(self.start, self.start + n):
            low = at_most(self.y[t], low)
            high = at_least(self.y[t], high)
        if self.tail.anchored:
            low = at_most(self.tail.anchor_low, low)
            high = at_least(self.tail.anchor_high, high)
        if chain.a != 1 or low > high or not (self.tail.anchored or is_flat(&chain.first)):
            low = at_most(0, low)
            high = at_least(0, high)
        cdef double stretch = unit * (1 + chain.step.weight * unit / chain.step.scale)
        cdef double reach = 16 * n * (high - low + chain.step.scale * chain.step.corner + stretch)
        return at_least(chain.a, 1) * (low + side * reach)

    cdef bint bracket(self, int side, Py_ssize_t n, double* x) noexcept nogil:
        """Find a path that no future can pass on this side, or fail to."""
        cdef const Chain* chain = &self.chain
        cdef double a = chain.a
        cdef double anchor = self.tail.anchor_high if side > 0 else self.tail.anchor_low
        cdef double growth = at_least(a, 1)
        cdef double after = side * (1 + 2 * MARGIN) * growth * self.bound
        if self.bound == INFINITY:
            after = self.beyond_reach(side, n)
        cdef Surroundings ends = Surroundings(anchor, after, chain.step if a > 0 else flat_noise())
        if self.solve(&ends, n, x) != SOLVED:
            return False
        if a == 0:
            return True
        if self.bound < INFINITY:
            # Continued at `after`, and growing if a > 1, the path is then beyond every observation and pushed back.
            return side * (after - growth * x[n - 1]) > MARGIN * fabs(after)
        return side * (after - a * x[n - 1]) > chain.step.corner * chain.step.scale + 1e-9 * fabs(after - x[0])

    cdef inline bint is_within(self, Py_ssize_t t, double width) noexcept nogil:
        return fabs(self.high[t] - self.low[t]) <= width + 8 * DBL_EPSILON * fabs(self.low[t])

    cdef Py_ssize_t count_settled(self, Py_ssize_t n) noexcept nogil:
        """Where paths tie, the brackets may differ for ever, but a narrow one further on fixes all that precedes it.

        Going back, a state's doubt can grow by 1 / a a step, so that bracket and its rounding must be the narrower.
        """
        cdef Py_ssize_t t
        cdef Py_ssize_t end = self.tail.n_settled
        cdef double rounding
        cdef double width = self.tolerance
        for t in range(end, n):
            rounding = 0 if width == self.tolerance else 1e-13 * (self.chain.observation.scale + fabs(self.low[t]))
            if width > rounding and self.is_within(t, width - rounding):
                end = t + 1
                width = self.tolerance
            elif has_bounded_slope(&self.chain.step):
                width *= at_most(self.chain.a, 1)
            else:
                break
        return end

    cdef void attempt(self, Py_ssize_t n) noexcept nogil:
        cdef Tail* tail = &self.tail
        cdef Py_ssize_t t
        cdef Py_ssize_t end = self.count_settled(n)
        for t in range(tail.n_settled, end):
            self.states[self.n_states] = self.low[t] + (self.high[t] - self.low[t]) / 2
            self.n_states += 1
        tail.n_settled = end
        for t in range(end - 1, -1, -1):
            if self.is_within(t, self.tolerance / 1024):
                tail.anchored = True
                tail.anchor_low = self.low[t]
                tail.anchor_high = self.high[t]
                self.start = self.start + t + 1
                tail.n_settled = end - t - 1
                tail.due = n - t - 1
                break

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t n
        while self.start + self.tail.due <= self.y.shape[0] and not (self.stopped or self.out_of_memory):
            n = self.tail.due
            if n > 0 and self.bracket(-1, n, &self.low[0]) and self.bracket(1, n, &self.high[0]):
                self.attempt(n)
            self.tail.due += max(LEAST_STRIDE, self.tail.due // 2)


def settle(Chain chain, Tail tail, const double[::1] y, double tolerance, double bound):
    """Returns the new tail, how many observations it has dropped, and the states that have settled.

    y is the whole tail. Without a finite bound on |y|, the steps must have a bounded slope.
    """
    cdef Settler settler = Settler()
    settler.chain = chain
    settler.tail = tail
    settler.y = y
    settler.tolerance = tolerance
    settler.bound = bound
    settler.low = np.empty(y.shape[0])
    settler.high = np.empty(y.shape[0])
    settler.states = states = np.empty(y.shape[0])
    settler.run(1, 0, 1)
    if settler.out_of_memory:
        raise MemoryError
    return settler.tail, settler.start, states[:settler.n_states]


def conclude(Chain chain, Tail tail, const double[::1] y):
    """The unsettled states if the sequence ends here, or None if they cannot be found."""
    cdef Settler settler = Settler()
    cdef Surroundings ends = Surroundings(tail.anchor_low + (tail.anchor_high - tail.anchor_low) / 2, 0, flat_noise())
    cdef Outcome outcome = SOLVED
    cdef Py_ssize_t t
    cdef Py_ssize_t n = y.shape[0]
    cdef double[::1] x = np.zeros(n)
    settler.chain = chain
    settler.tail = tail
    settler.y = y
    while n > 0 and isnan(y[n - 1]):
        n -= 1
    if n > 0:
        with nogil:
            outcome = settler.solve(&ends, n, &x[0])
    if settler.interruption is not None:
        raise settler.interruption
    for t in range(n, y.shape[0]):
        x[t] = chain.a * (x[t - 1] if t > 0 else ends.before)
    return np.asarray(x)[tail.n_settled:] if outcome == SOLVED else None
