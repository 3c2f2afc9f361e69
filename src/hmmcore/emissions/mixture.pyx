"""A mixture of normal laws in each state. Component m of every state is one kernel, diagonal or full."""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.laws cimport blend_counts
from hmmcore.base.estimable cimport PROBABILITY, Kind, Span
from hmmcore.emissions.base cimport Block, Emission, count_present, part_of
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.layout cimport BLOCK, Layout, deposit, layout_of, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, LOWEST, if_equal, if_less, splat, vabs, vd, vexp, vfma, vlog, vmax, vsqrt

from hmmcore.emissions.gaussian import Gaussian
from hmmcore.emissions.multivariate import MultivariateGaussian


cdef enum:
    MOST_SCRATCH = 1 << 13  # vectors, unless a few steps need more

cdef double LEAST_SHARE = 0.01  # of its state's prior count and information, for a component of little weight

cdef struct Job:
    int n_steps
    Py_ssize_t n_components, width, pitch
    vd* terms  # the block's log-densities under each component, `pitch` apart
    const double* log_weights
    const double* padding
    const vd* present
    vd* rows  # log-densities to write, or weights to read


cdef inline vd term_of(Layout layout, const Job* job, Py_ssize_t m, Py_ssize_t at, Py_ssize_t k) noexcept nogil:
    return job.terms[m * job.pitch + at] + per_state(layout, job.log_weights + m * job.width, k)


cdef inline void sum_components(Layout layout, void* argument) noexcept nogil:
    """In passes whose steps are independent, since each exponential is a long chain."""
    cdef Job job = (<Job*>argument)[0]
    cdef vd totals[BLOCK]
    cdef vd tops[BLOCK]
    cdef vd term, ratio
    cdef Py_ssize_t t, k, m
    for k in range(layout.n_vectors):
        for t in range(job.n_steps):
            tops[t] = term_of(layout, &job, 0, t * layout.stride + k, k)
            totals[t] = splat(1)
        for m in range(1, job.n_components):
            for t in range(job.n_steps):
                term = term_of(layout, &job, m, t * layout.stride + k, k)
                ratio = vexp(-vabs(term - tops[t]))
                totals[t] = if_less(tops[t], term, vfma(totals[t], ratio, splat(1)), totals[t] + ratio)
                tops[t] = vmax(term, tops[t])
        for t in range(job.n_steps):
            job.rows[t * layout.stride + k] = if_equal(job.present[t], splat(0), per_state(layout, job.padding, k),
                                                       tops[t] + vlog(totals[t]))


cdef inline void share_out(Layout layout, void* argument) noexcept nogil:
    """Replace each term by its component's share of the state's weight, which is none in a missing row."""
    cdef Job job = (<Job*>argument)[0]
    cdef vd totals[BLOCK]
    cdef vd tops[BLOCK]
    cdef Py_ssize_t t, k, m, at
    for k in range(layout.n_vectors):
        for t in range(job.n_steps):
            tops[t] = splat(LOWEST)
            totals[t] = splat(0)
            for m in range(job.n_components):
                tops[t] = vmax(term_of(layout, &job, m, t * layout.stride + k, k), tops[t])
        for m in range(job.n_components):
            for t in range(job.n_steps):
                at = t * layout.stride + k
                job.terms[m * job.pitch + at] = vexp(term_of(layout, &job, m, at, k) - tops[t])
                totals[t] += job.terms[m * job.pitch + at]
        for t in range(job.n_steps):
            at = t * layout.stride + k
            totals[t] = if_less(splat(0), totals[t] * job.present[t], job.rows[at] / totals[t], splat(0))
            for m in range(job.n_components):
                job.terms[m * job.pitch + at] = job.terms[m * job.pitch + at] * totals[t]


cdef class GaussianMixture(Emission):
    """GaussianMixture(weights, means, covariances).

    Weights are (N, K) and means (N, K, D). Covariances are (N, K, D, D) or, if diagonal, (N, K, D); an axis of
    length one is shared, so that (N, 1, D, D) is tied and (N, K, 1) spherical.

    Parameters: K weights, K D means, then each distinct covariance as its component's kernel holds it.
    Statistics: the K components' total weights; then, for each component in turn, the statistics of the Gaussian or
    MultivariateGaussian kernel, centred on that component's mean and weighted by its posterior probability.
    """

    cdef list components
    cdef void** kernels  # the same, for use without the GIL
    cdef Buffer log_weights, kernel_storage
    cdef Py_ssize_t n_components, n_own, n_own_statistics  # the last two are for one component
    cdef readonly object sources
    """(K, a component's parameters): the row that each comes from."""
    cdef const int64_t[:, ::1] rows_of
    cdef int64_t[:, ::1] origins  # for each row past the weights, a component that has it, and its row there
    cdef bint is_full, is_shared

    def __init__(self, weights, means, covariances):
        n_states, n_components, size = means.shape
        self.is_full = covariances.ndim == 4
        self.is_shared = len(covariances) < n_states
        spread = np.broadcast_to(covariances, means.shape + (size,) * self.is_full)
        family = MultivariateGaussian if self.is_full else Gaussian
        self.components = [family(means[:, m], spread[:, m]) for m in range(n_components)]
        cdef Emission first = self.components[0]
        self.n_components = n_components
        self.n_own = first.n_parameters
        self.n_own_statistics = first.n_statistics
        self.kernel_storage = zeros(n_components)
        self.kernels = <void**>self.kernel_storage.data
        cdef Py_ssize_t m, row
        for m in range(n_components):
            self.kernels[m] = <void*>self.components[m]

        packed = covariances[:, :, np.tri(size, dtype=bool)] if self.is_full else covariances
        self.sources = np.empty((n_components, self.n_own), np.int64)
        self.sources[:, :size] = n_components + np.arange(n_components * size).reshape(n_components, size)
        self.sources[:, size:] = n_components * (1 + size) + np.arange(packed[0].size).reshape(packed.shape[1:])
        parameters = np.empty((n_components * (1 + size) + packed[0].size, n_states))
        parameters[:n_components], parameters[-packed[0].size:] = weights.T, packed.reshape(len(packed), -1).T
        parameters[n_components:-packed[0].size] = means.reshape(n_states, -1).T
        self.rows_of = self.sources
        self.origins = np.zeros((len(parameters), 2), np.int64)
        for m in range(n_components):
            for row in range(self.n_own):
                self.origins[self.rows_of[m, row], 0] = m
                self.origins[self.rows_of[m, row], 1] = row
        self.configure(parameters, size, n_components * (1 + first.n_statistics))
        self.cost = 1 + n_components * first.cost
        self.log_weights = zeros(n_components * self.width)
        self.refresh()

    cdef void gather(self, Py_ssize_t m, const double* table, double* own) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(self.n_own):
            memcpy(own + row * self.width, table + self.rows_of[m, row] * self.width, self.width * sizeof(double))

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t m
        for m in range(self.n_components * self.width // LANES):
            (<vd*>self.log_weights.data)[m] = vlog((<vd*>self.parameters.data)[m])
        for m in range(self.n_components):
            self.gather(m, self.parameters.data, (<Emission>self.kernels[m]).parameters.data)
            (<Emission>self.kernels[m]).refresh()

    cdef Job evaluate(self, Block block, vd* terms, vd* present, const vd* rows) noexcept nogil:
        cdef Py_ssize_t m
        cdef Py_ssize_t pitch = block.n_steps * block.layout.stride + 1
        count_present(block, self.n_columns, present)
        for m in range(self.n_components):
            (<Emission>self.kernels[m]).log_density(block, terms + m * pitch)
        return Job(block.n_steps, self.n_components, self.width, pitch, terms, self.log_weights.data,
                   self.padding.data, present, <vd*>rows)

    cdef void take_parts(self, Block block, const vd* rows, double* statistics) noexcept nogil:
        """Write log-densities to `rows`; or, with `statistics`, add to those with `rows` as the weights."""
        cdef Py_ssize_t stride = block.layout.stride
        cdef int first = 0
        cdef int n_steps = min(max(MOST_SCRATCH // (self.n_components * stride), 8), block.n_steps)
        cdef vd present[BLOCK]
        cdef Scratch scratch
        cdef vd* terms = claim(&scratch, self.n_components * (n_steps * stride + 1))
        cdef Block part
        cdef Job job
        while first < block.n_steps:
            part = part_of(block, first, n_steps)
            job = self.evaluate(part, terms, present, rows + first * stride)
            if statistics == NULL:
                specialise_briefly(sum_components, block.layout, &job)
            else:
                specialise_briefly(share_out, block.layout, &job)
                self.add_shares(part, &job, statistics)
            first += n_steps
        release(&scratch)

    cdef void add_shares(self, Block block, const Job* job, double* statistics) noexcept nogil:
        cdef Py_ssize_t m, k, t
        cdef vd total
        for m in range(self.n_components):
            for k in range(block.layout.n_vectors):
                total = splat(0)
                for t in range(block.n_steps):
                    total += job.terms[m * job.pitch + t * block.layout.stride + k]
                deposit(block.layout, statistics + m * self.width, k, total)
            self.share_clip(m)
            (<Emission>self.kernels[m]).accumulate(block, job.terms + m * job.pitch, statistics + self.sums_at(m))

    cdef inline void share_clip(self, Py_ssize_t m) noexcept nogil:
        """An estimator sets it, on a kernel of its own."""
        if (<Emission>self.kernels[m]).clip != self.clip:
            (<Emission>self.kernels[m]).clip = self.clip

    cdef inline Py_ssize_t sums_at(self, Py_ssize_t m) noexcept nogil:
        return (self.n_components + m * self.n_own_statistics) * self.width

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.take_parts(block, out, NULL)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        self.take_parts(block, weights, statistics)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Block block = Block(layout_of(self.n_states, False), 1, self.n_columns, observed)
        cdef Py_ssize_t m, k, row
        cdef Py_ssize_t n_vectors = block.layout.n_vectors
        cdef Scratch scratch
        cdef vd* own = claim(&scratch, (self.n_own + 1) * n_vectors + self.n_components * (n_vectors + 2))
        cdef vd* ones = own + self.n_own * n_vectors
        cdef vd present, share, weight
        for k in range(n_vectors):
            ones[k] = splat(1)
        cdef Job job = self.evaluate(block, ones + n_vectors, &present, ones)
        share_out(block.layout, &job)
        memset(out, 0, self.n_parameters * self.width * sizeof(double))
        for m in range(self.n_components):
            self.share_clip(m)
            (<Emission>self.kernels[m]).slopes(observed, <double*>own)
            for k in range(n_vectors):
                share = job.terms[m * job.pitch + k]
                weight = (<vd*>self.parameters.data)[m * n_vectors + k]
                (<vd*>out)[m * n_vectors + k] = if_less(splat(0), weight, share / weight, splat(0))
                for row in range(self.n_own):
                    (<vd*>out)[self.rows_of[m, row] * n_vectors + k] += share * own[row * n_vectors + k]
        release(&scratch)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return PROBABILITY if row < self.n_components else (<Emission>self.kernels[0]).kind(self.origins[row, 1])

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        if row < self.n_components:
            return Span(0, self.n_components)
        cdef Span own = (<Emission>self.kernels[0]).span(self.origins[row, 1])
        return Span(own.first + row - self.origins[row, 1], own.end + row - self.origins[row, 1])

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return (<Emission>self.kernels[self.origins[row, 0]]).coupling(self.origins[row, 1], self.origins[other, 1],
                                                                       state)

    cdef inline double share(self, Py_ssize_t m, Py_ssize_t state) noexcept nogil:
        return max(self.parameters.data[m * self.width + state], LEAST_SHARE / self.n_components)

    cdef void measure(self, double* out) noexcept nogil:
        """As if the components were observed too. Those that share a row have the same unit for it."""
        cdef Py_ssize_t m, row, i
        cdef Py_ssize_t width = self.width
        cdef Scratch scratch
        cdef double* own = <double*>claim(&scratch, (self.n_own + self.n_parameters) * width // LANES)
        cdef double* shares = own + self.n_own * width
        memset(shares, 0, self.n_parameters * width * sizeof(double))
        Emission.measure(self, out)
        for m in range(self.n_components):
            (<Emission>self.kernels[m]).measure(own)
            for row in range(self.n_own):
                for i in range(width):
                    out[self.rows_of[m, row] * width + i] = own[row * width + i]
                    shares[self.rows_of[m, row] * width + i] += self.share(m, i)
        for i in range(self.n_components * width // LANES, self.n_parameters * width // LANES):
            (<vd*>out)[i] = (<vd*>out)[i] / vsqrt((<vd*>shares)[i])
        release(&scratch)

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        if not self.is_full:
            return False
        cdef Py_ssize_t m, row
        cdef Py_ssize_t size = self.n_own * self.width
        cdef Scratch scratch
        cdef double* own = <double*>claim(&scratch, 4 * size // LANES)
        cdef bint has_changed = False
        for m in range(self.n_components):
            self.gather(m, values, own)
            self.gather(m, previous, own + size)
            self.gather(m, is_free, own + 2 * size)
            self.gather(m, floors, own + 3 * size)
            has_changed |= (<Emission>self.kernels[m]).constrain(own, own + size, own + 2 * size, own + 3 * size)
            for row in range(self.n_own):
                memcpy(values + self.rows_of[m, row] * self.width, own + row * self.width, self.width * sizeof(double))
        release(&scratch)
        return has_changed

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """Each component's own M-step; a shared covariance is the mean of theirs, weighted by their counts."""
        cdef Py_ssize_t m, row, i, at, column
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t n = self.n_states
        cdef Scratch scratch
        cdef double* own = <double*>claim(&scratch, (2 * self.n_own + size + self.n_parameters) * width // LANES)
        cdef double* is_own_free = own + self.n_own * width
        cdef double* held = is_own_free + self.n_own * width
        cdef double* counts = held + size * width
        cdef double count
        memset(counts, 0, self.n_parameters * width * sizeof(double))
        for i in range(n):
            count = 0
            for column in range(size):
                count = max(count, prior_count[column * width + i])
            blend_counts(self.n_components, width, statistics + i, count, self.parameters.data + i, out + i)
        for m in range(self.n_components):
            for column in range(size):
                for i in range(n):
                    held[column * width + i] = prior_count[column * width + i] * self.share(m, i)
            self.gather(m, is_free, is_own_free)
            (<Emission>self.kernels[m]).maximise(statistics + self.sums_at(m), held, is_own_free, own)
            for row in range(self.n_own):
                column = 0 if self.is_full else row % size
                for i in range(n):
                    at = self.rows_of[m, row] * width + (0 if self.is_shared and row >= size else i)
                    count = statistics[self.sums_at(m) + 3 * column * width + i] + held[column * width + i]
                    counts[at] += count
                    out[at] = own[row * width + i] if counts[at] == count else (
                        out[at] + (own[row * width + i] - out[at]) * (count / counts[at]))
        if self.is_shared:
            for row in range(self.n_components * (1 + size), self.n_parameters):
                for i in range(1, n):
                    out[row * width + i] = out[row * width]
        release(&scratch)
