"""Normal steps and observations: a tridiagonal solve, as an information filter that never subtracts.

In units of the observations' variance, with q the variance of a step and G = a / (a^2 + q J):

    each t:   J += 1,  h += y_t  (unless missing);   offset_t = h q / (a^2 + q J);   h *= G;   J /= a^2 + q J
    x_n = h / J;   x_t = offset_t + G_t x_(t+1)
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isnan, log, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hmmcore.continuous.costs cimport Chain, Noise, at_least, clip, is_flat
from hmmcore.continuous.paths cimport OUT_OF_MEMORY, SOLVED, Outcome, Paths, Problem
from hmmcore.base.threads cimport Tasks

cdef double EXTREME = 1e150  # a ratio of variances beyond this has no effect on a path, but its products overflow
cdef double FORGOTTEN = 64  # a guess has decayed by exp(-FORGOTTEN) when it reaches a seam
cdef Py_ssize_t SHORTEST_PIECE = 1 << 14


cdef struct System:
    double a
    double step_variance
    double first_precision
    double origin


cdef double relative_precision(const Noise* noise, const Noise* observation) noexcept nogil:
    cdef double ratio = observation.scale / noise.scale
    return clip(ratio * ratio * noise.quadratic / observation.quadratic, 1 / EXTREME, EXTREME)


cdef System system_of(const Problem* problem) noexcept nogil:
    cdef const Chain* chain = &problem.chain
    cdef System system = System(chain.a, 1 / relative_precision(&chain.step, &chain.observation), 0, 0)
    cdef Py_ssize_t i
    if not is_flat(&chain.first):
        system.first_precision = relative_precision(&chain.first, &chain.observation)
    # A random walk can be centred, which saves the digits of a large offset. The smallest sample is no outlier.
    if chain.a == 1:
        system.origin = problem.y[problem.n - 1]
        for i in range(8):
            if fabs(problem.y[problem.n // 8 * i]) < fabs(system.origin):
                system.origin = problem.y[problem.n // 8 * i]
    return system


cdef void sweep(System system, const double* y, Py_ssize_t n, double* x, double* gains) noexcept nogil:
    cdef double a = system.a
    cdef double q = system.step_variance
    cdef double origin = system.origin
    cdef double precision = system.first_precision
    cdef double information = -precision * origin
    cdef double before, shrink, gain, share, state
    cdef Py_ssize_t t = 0
    while True:
        before = precision
        if not isnan(y[t]):
            precision += 1
            information += y[t] - origin
        if t == n - 1:
            break
        shrink = 1 / (a * a + q * precision)
        gain = a * shrink
        share = q * shrink
        precision = precision * shrink
        x[t] = share * information
        gains[t] = gain
        information = gain * information
        t += 1
        if fabs(precision - before) <= DBL_EPSILON * precision and not isnan(y[t - 1]):
            # The precision has converged, so that no division is needed until the next gap.
            while t < n - 1 and not isnan(y[t]):
                information += y[t] - origin
                x[t] = share * information
                gains[t] = gain
                information = gain * information
                t += 1
    state = information / precision
    x[n - 1] = origin + state
    for t in range(n - 2, -1, -1):
        state = x[t] + gains[t] * state
        x[t] = origin + state


cdef class Pieces(Tasks):
    """Overlapping pieces of one sequence. If neighbours agree on both states at a seam, they solve the whole."""

    cdef System system
    cdef const Problem* problem
    cdef Py_ssize_t length, overlap
    cdef double[:, :, ::1] scratch
    cdef double[:, ::1] neighbours  # each piece's view of the states just before and just after it

    cdef int reserve(self, int n_workers) except -1:
        self.scratch = np.empty((n_workers, 2, self.length + 2 * self.overlap))
        return 0

    cdef void perform(self, Py_ssize_t piece, int worker) noexcept nogil:
        cdef Py_ssize_t n = self.problem.n
        cdef Py_ssize_t start = piece * self.length
        cdef Py_ssize_t end = min(start + self.length, n)
        cdef Py_ssize_t early = max(start - self.overlap, 0)
        cdef Py_ssize_t late = min(end + self.overlap, n)
        cdef double* x = &self.scratch[worker, 0, 0]
        cdef System system = self.system
        if piece > 0:
            system.first_precision = 1 / EXTREME
        sweep(system, self.problem.y + early, late - early, x, &self.scratch[worker, 1, 0])
        memcpy(self.problem.x + start, x + start - early, (end - start) * sizeof(double))
        self.neighbours[piece, 0] = x[max(start - 1, 0) - early]
        self.neighbours[piece, 1] = x[min(end, n - 1) - early]
        self.interrupted(worker, 3 * self.length)

    cdef bint fits(self, Py_ssize_t piece) noexcept:
        cdef const double* x = self.problem.x
        cdef Py_ssize_t t
        cdef Py_ssize_t seam = piece * self.length
        cdef double size = 0
        for t in range(seam - self.overlap, seam + 1):
            size = at_least(fabs(x[t] - self.system.origin), size)
        cdef double mismatch = fabs(self.neighbours[piece, 0] - x[seam - 1])
        mismatch += fabs(self.neighbours[piece - 1, 1] - x[seam])
        return mismatch <= DBL_EPSILON * (2 * fabs(x[seam]) + size * self.overlap / 16) < INFINITY


cdef double forgetting_rate(System system) noexcept:
    """-log G in the steady state, where G + 1 / G = (1 + a^2 + q) / a."""
    cdef double excess = ((1 - system.a) * (1 - system.a) + system.step_variance) / (2 * system.a)
    return log(1 + excess + sqrt(excess * (excess + 2)))


cdef class GaussianPaths(Paths):
    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil:
        cdef double* gains = <double*>malloc(problem.n * sizeof(double))
        if gains == NULL:
            return OUT_OF_MEMORY
        sweep(system_of(problem), problem.y, problem.n, problem.x, gains)
        free(gains)
        return SOLVED

    cdef bint solve_in_pieces(self, const Problem* problem, int workers) except -1:
        cdef Pieces pieces = Pieces()
        cdef Py_ssize_t piece
        pieces.problem, pieces.system = problem, system_of(problem)
        cdef double overlap = 128 + FORGOTTEN / forgetting_rate(pieces.system)
        if not 16 * overlap < problem.n:
            return False
        pieces.overlap = <Py_ssize_t>overlap
        pieces.length = max(SHORTEST_PIECE, 8 * pieces.overlap)
        cdef Py_ssize_t count = (problem.n + pieces.length - 1) // pieces.length
        pieces.neighbours = np.empty((count, 2))
        pieces.run(count, 3 * problem.n, workers)
        for piece in range(1, count):
            if not pieces.fits(piece):
                return False
        return True


def solve(Chain chain, const double[::1] y, double[::1] x, const int64_t[::1] bounds, int workers):
    GaussianPaths(chain, y, x, bounds).find(6, workers)


def solve_tridiagonal(double[::1] diagonal, const double[::1] beside, double[::1] right):
    """Overwrite `right` with the solution of a symmetric system. False unless that is positive definite."""
    cdef Py_ssize_t t
    cdef Py_ssize_t n = diagonal.shape[0]
    cdef double ratio
    for t in range(n):
        if t > 0:
            ratio = beside[t - 1] / diagonal[t - 1]
            diagonal[t] -= ratio * beside[t - 1]
            right[t] -= ratio * right[t - 1]
        if not diagonal[t] > 0:
            return False
    for t in range(n - 1, -1, -1):
        right[t] = (right[t] - (beside[t] * right[t + 1] if t < n - 1 else 0)) / diagonal[t]
    return True
