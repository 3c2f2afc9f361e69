"""What every solver shares: a batch of sequences, on threads, less the gaps at their ends."""

import numpy as np

from libc.math cimport isnan

from hmmcore.continuous.costs cimport is_flat

cdef Py_ssize_t LONG = 1 << 13


cdef class Paths(Tasks):
    """Write to x the cheapest path of each sequence y[bounds[i]:bounds[i + 1]]. A subclass implements `solve`."""

    def __init__(self, Chain chain, const double[::1] y, double[::1] x, const int64_t[::1] bounds):
        self.chain = chain
        self.y = y
        self.x = x
        self.bounds = bounds
        self.outcomes = np.full(bounds.shape[0] - 1, <int>UNSOLVED, np.int8)

    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil:
        return UNSOLVED

    cdef bint solve_in_pieces(self, const Problem* problem, int workers) except -1:
        """Share one long sequence among the workers, or decline to."""
        return False

    cdef Problem trimmed(self, Py_ssize_t sequence) noexcept nogil:
        """Steps of zero cross a final gap at no cost, and an opening one too if the prior is flat."""
        cdef Py_ssize_t start = self.bounds[sequence]
        cdef Py_ssize_t end = self.bounds[sequence + 1]
        cdef Chain chain = self.chain
        while end > start and isnan(self.y[end - 1]):
            end -= 1
        if is_flat(&chain.first) and start < end and isnan(self.y[start]):
            while isnan(self.y[start]):
                start += 1
            if chain.a == 0:
                chain.first = chain.step
        return Problem(chain, &self.y[start], &self.x[start], end - start)

    cdef void conclude(self, Py_ssize_t sequence, const Problem* problem, Outcome outcome) noexcept nogil:
        cdef Py_ssize_t t
        cdef Py_ssize_t start = problem.x - &self.x[0]
        cdef double a = self.chain.a
        self.outcomes[sequence] = outcome
        if outcome == SOLVED:
            for t in range(start - 1, self.bounds[sequence] - 1, -1):
                self.x[t] = self.x[t + 1] / a if a > 0 else 0
            for t in range(start + problem.n, self.bounds[sequence + 1]):
                self.x[t] = a * self.x[t - 1] if problem.n > 0 else 0

    cdef void perform(self, Py_ssize_t sequence, int worker) noexcept nogil:
        cdef Problem problem
        if self.outcomes[sequence] == UNSOLVED:
            problem = self.trimmed(sequence)
            self.conclude(sequence, &problem, self.solve(&problem, worker) if problem.n > 0 else SOLVED)
            self.interrupted(worker, 10 * problem.n)

    cdef object find(self, double work_per_step, int workers):
        """Solve every sequence, and return the numbers of those that were beyond this solver."""
        cdef Problem problem
        cdef Py_ssize_t sequence
        for sequence in range(self.outcomes.shape[0]):
            if self.bounds[sequence + 1] - self.bounds[sequence] >= LONG:
                problem = self.trimmed(sequence)
                if problem.n >= LONG and self.solve_in_pieces(&problem, workers):
                    self.conclude(sequence, &problem, SOLVED)
        self.run(self.outcomes.shape[0], work_per_step * self.y.shape[0], workers)
        outcomes = np.asarray(self.outcomes)
        if (outcomes == <int>OUT_OF_MEMORY).any():
            raise MemoryError
        return np.flatnonzero(outcomes == <int>UNSOLVED)
