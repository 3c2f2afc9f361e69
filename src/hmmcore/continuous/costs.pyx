"""The log-density of given paths under a linear model, and the paths that given steps make."""

import numpy as np

from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t

from hmmcore.base.simd cimport LANES, if_equal, lane, max_lanes, splat, sum_lanes, vabs, vd, vmax
from hmmcore.base.threads cimport Tasks

cdef enum:
    BLOCK = 512
    STEPS_PER_TASK = 64 * BLOCK


cdef double block_cost(const Noise* noise, double* residuals, Py_ssize_t n, Py_ssize_t* missing) noexcept nogil:
    """Sum the costs of up to BLOCK residuals, and count those that are NaN, which cost nothing."""
    cdef Py_ssize_t i
    cdef double total = 0
    cdef vd z, present
    cdef vd counted = splat(0)
    cdef vd sizes = splat(0)
    cdef vd squares = splat(0)
    cdef vd inverse_scale = splat(1 / noise.scale)
    cdef Py_ssize_t n_vectors = (n + LANES - 1) // LANES
    for i in range(n, n_vectors * LANES):
        residuals[i] = 0
    for i in range(n_vectors):
        z = (<vd*>residuals)[i] * inverse_scale
        present = if_equal(z, z, splat(1), splat(0))
        z = if_equal(z, z, z, splat(0))
        (<vd*>residuals)[i] = z
        counted = counted + present
        sizes = sizes + vabs(z)
        squares = squares + z * z
    missing[0] = n_vectors * LANES - <Py_ssize_t>lane(sum_lanes(counted), 0)
    if noise.weight == 0:
        return noise.quadratic / 2 * lane(sum_lanes(squares), 0)
    if has_bounded_slope(noise) and noise.corner == 0:
        return noise.weight * lane(sum_lanes(sizes), 0)
    for i in range(n):
        total += cost(noise, residuals[i])
    return total


cdef inline double largest_size(const double* y, Py_ssize_t n, double largest) noexcept nogil:
    cdef vd sizes = splat(largest)
    cdef Py_ssize_t i
    for i in range(n // LANES):
        sizes = vmax(vabs((<const vd*>y)[i]), sizes)
    largest = lane(max_lanes(sizes), 0)
    for i in range(n - n % LANES, n):
        largest = at_least(fabs(y[i]), largest)
    return largest


cdef class LogProbs(Tasks):
    cdef Chain chain
    cdef double b, first_constant, step_constant, observation_constant
    cdef const double[::1] y
    cdef const double[::1] x
    cdef const int64_t[::1] bounds
    cdef const int64_t[::1] first_sequence  # of each task
    cdef double[::1] openings  # of each sequence: the sum over the part of it that its first task holds
    cdef double[::1] continuations  # of each task: the sum over the part of a sequence that began before it
    cdef double[::1] largest  # of each task

    cdef double block(self, Py_ssize_t start, Py_ssize_t n, bint opens, double* largest) noexcept nogil:
        cdef double residuals[BLOCK]
        cdef const double* x = &self.x[start]
        cdef const double* y = &self.y[start]
        cdef double a = self.chain.a
        cdef double b = self.b
        cdef double total = 0
        cdef Py_ssize_t i, missing
        for i in range(n):
            residuals[i] = y[i] - b * x[i]
        total += block_cost(&self.chain.observation, residuals, n, &missing)
        total += (n - missing) * self.observation_constant
        largest[0] = largest_size(y, n, largest[0])
        if opens:
            total += cost(&self.chain.first, x[0] / self.chain.first.scale) + self.first_constant
        for i in range(opens, n):
            residuals[i - opens] = x[i] - a * x[i - 1]
        total += block_cost(&self.chain.step, residuals, n - opens, &missing) + (n - opens) * self.step_constant
        return NAN if missing else -total

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t n
        cdef Py_ssize_t sequence = self.first_sequence[task]
        cdef Py_ssize_t first = task * STEPS_PER_TASK
        cdef Py_ssize_t start = first
        cdef Py_ssize_t end = min(first + STEPS_PER_TASK, self.x.shape[0])
        cdef double largest = 0
        cdef double* total
        while start < end:
            while self.bounds[sequence + 1] <= start:
                sequence += 1
            n = min(<Py_ssize_t>BLOCK, end - start, self.bounds[sequence + 1] - start)
            total = &self.continuations[task] if self.bounds[sequence] < first else &self.openings[sequence]
            total[0] += self.block(start, n, start == self.bounds[sequence], &largest)
            start += n
        self.largest[task] = largest
        self.interrupted(worker, STEPS_PER_TASK)


def log_probs(
    Chain chain, double b, tuple log_normalisers, const double[::1] y, const double[::1] x, const int64_t[::1] bounds,
    int workers,
):
    """The log-density of each sequence's path and observations, not finite if a state is not; and the largest |y|."""
    cdef LogProbs sums = LogProbs()
    starts = np.arange(0, x.shape[0], STEPS_PER_TASK)
    sums.chain = chain
    sums.b = b
    sums.y = y
    sums.x = x
    sums.bounds = bounds
    sums.first_constant, sums.step_constant, sums.observation_constant = log_normalisers
    sums.first_sequence = np.searchsorted(bounds, starts, side="right") - 1
    sums.openings = totals = np.zeros(bounds.shape[0] - 1)
    sums.continuations = np.zeros(len(starts))
    sums.largest = np.zeros(len(starts))
    sums.run(len(starts), x.shape[0], workers)
    cdef Py_ssize_t task
    cdef double largest = 0
    for task in range(len(starts)):
        sums.openings[sums.first_sequence[task]] += sums.continuations[task]
        largest = at_least(sums.largest[task], largest)
    return totals, largest


def accumulate(double a, double[::1] steps):
    """Turn steps into states in place: x_t = a x_(t-1) + step_t."""
    cdef Py_ssize_t t
    with nogil:
        for t in range(1, steps.shape[0]):
            steps[t] += a * steps[t - 1]
