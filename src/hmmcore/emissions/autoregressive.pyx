"""y = intercept + coefficients . x + normal noise, on rows (y, x) that hold an observation and then its p lags.

A row that lacks any of them is missing, unless it is marked as one whose log-densities are in `patches`.
"""

from libc.math cimport INFINITY, sqrt
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.emissions.base cimport Block, count_present
from hmmcore.emissions.patches cimport Patches
from hmmcore.emissions.regression cimport LagRegression
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.triangles cimport LOG_TWO_PI, PITCH, STEEPEST, add_products
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, clamp, if_equal, if_less, splat, vabs, vd, vfma, vlog, vmax, vsqrt


cdef enum:
    STEPS = 4  # in a tile of registers

cdef struct Job:
    Block block
    Py_ssize_t order, width, k
    const double* parameters
    const double* derived  # rows: one over the deviation, and the constant
    const double* padding
    const vd* present
    vd* out


cdef inline void find_residuals(Layout layout, const Job* job, Py_ssize_t k, Py_ssize_t first, int n_steps,
                                vd* residuals) noexcept nogil:
    cdef Py_ssize_t t, j
    for t in range(n_steps):
        residuals[t] = (per_piece(layout, job.block.observed, (first + t) * job.block.n_columns)
                        - per_state(layout, job.parameters, k))
    for j in range(1, job.order + 1):
        for t in range(n_steps):
            residuals[t] = vfma(per_piece(layout, job.block.observed, (first + t) * job.block.n_columns + j),
                                -per_state(layout, job.parameters + j * job.width, k), residuals[t])


cdef inline void take_steps(Layout layout, const Job* job, Py_ssize_t first, int n_steps) noexcept nogil:
    cdef vd residuals[STEPS]
    cdef vd z
    cdef Py_ssize_t k, t
    for k in range(layout.n_vectors):
        find_residuals(layout, job, k, first, n_steps, residuals)
        for t in range(n_steps):
            z = residuals[t] * per_state(layout, job.derived, k)
            z = vmax(vfma(-0.5 * z, z, per_state(layout, job.derived + job.width, k)), splat(-INFINITY))
            job.out[(first + t) * layout.stride + k] = if_less(splat(job.order), job.present[first + t], z,
                                                               per_state(layout, job.padding, k))


cdef inline void take_block(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t
    cdef Py_ssize_t n_tiles = job.block.n_steps // STEPS
    for t in range(n_tiles):
        take_steps(layout, &job, t * STEPS, STEPS)
    for t in range(n_tiles * STEPS, job.block.n_steps):
        take_steps(layout, &job, t, 1)


cdef inline void find_columns(Layout layout, void* argument) noexcept nogil:
    """u = (1, x - its mean, the residual) for vector k; all zero in a missing row."""
    cdef Job job = (<Job*>argument)[0]
    cdef const double* means = job.parameters + (job.order + 1) * job.width
    cdef vd value
    cdef vd order = splat(job.order)
    cdef Py_ssize_t t, j
    for t in range(job.block.n_steps):
        job.out[t] = if_less(order, job.present[t], splat(1), splat(0))
        for j in range(1, job.order + 1):
            value = (per_piece(layout, job.block.observed, t * job.block.n_columns + j)
                     - per_state(layout, means + j * job.width, job.k))
            job.out[j * PITCH + t] = if_less(order, job.present[t], value, splat(0))
        find_residuals(layout, &job, job.k, t, 1, &value)
        job.out[(job.order + 1) * PITCH + t] = if_less(order, job.present[t], value, splat(0))


cdef void rule_out_infinities(Block block, vd* out) noexcept nogil:
    """An infinite observation is an error even in a row that is missing."""
    cdef Py_ssize_t t, k
    cdef vd y
    for t in range(block.n_steps):
        y = vabs(per_piece(block.layout, block.observed, t * block.n_columns))
        for k in range(t * block.layout.stride, t * block.layout.stride + block.layout.n_vectors):
            out[k] = if_equal(y, splat(INFINITY), splat(-INFINITY), out[k])


cdef class Autoregressive(LagRegression):
    """Autoregressive(parameters, order, is_shared): LagRegression for one series."""

    cdef Buffer derived
    cdef public Patches patches  # None, except on a kernel that is not shared

    def __init__(self, parameters, int order, bint is_shared):
        self.lay_out(parameters, 1, order, order + 1, is_shared)
        self.cost = 1.25 + 0.1 * order
        self.derived = zeros(2 * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* derived = <vd*>self.derived.data
        cdef vd variance
        LagRegression.refresh(self)
        for k in range(n_vectors):
            variance = (<vd*>self.row(self.order + 1))[k]
            variance = if_less(splat(0), variance, variance, splat(1))  # the padding is zero
            derived[k] = splat(1) / vsqrt(variance)
            derived[n_vectors + k] = (<vd*>self.padding.data)[k] - 0.5 * (LOG_TWO_PI + vlog(variance))

    cdef inline Job job(self, Block block, const vd* present, vd* out) noexcept nogil:
        return Job(block, self.order, self.width, 0, self.parameters.data, self.derived.data, self.padding.data,
                   present, out)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef vd present[BLOCK]
        cdef bint has_gaps = count_present(block, self.n_columns, present)
        cdef Job job = self.job(block, present, out)
        specialise_briefly(take_block, block.layout, &job)
        if has_gaps:
            rule_out_infinities(block, out)
            if self.patches is not None:
                self.patches.apply(block, out)

    cdef vd tame(self, Layout layout, Py_ssize_t k, vd* columns) noexcept nogil:
        """Clip one step's residual. Returns a weight, which is small where an outlier has become a lag."""
        cdef Py_ssize_t last = (self.order + 1) * PITCH
        columns[last] = clamp(columns[last], splat(self.clip) / per_state(layout, self.derived.data, k))
        return self.tame_lags(layout, k, columns)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef vd present[BLOCK]
        cdef vd kept[BLOCK]
        cdef Scratch scratch
        cdef Job job = self.job(block, present, claim(&scratch, (self.order + 2) * PITCH))
        cdef Py_ssize_t k, t
        # A wild value's pull on a gap step cannot be clipped, so it is left out.
        if count_present(block, self.n_columns, present) and self.patches is not None and self.clip == INFINITY:
            self.patches.record(block, weights, statistics)
        for k in range(block.layout.n_vectors):
            job.k = k
            specialise_briefly(find_columns, block.layout, &job)
            for t in range(block.n_steps):
                kept[t] = weights[t * block.layout.stride + k]
            if self.clip < INFINITY:
                for t in range(block.n_steps):
                    kept[t] = kept[t] * self.tame(block.layout, k, job.out + t)
            add_products(block.layout, k, block.n_steps, self.order + 2, job.out, kept, statistics, self.width)
        release(&scratch)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Block block = Block(layout_of(self.n_states, False), 1, self.n_columns, observed)
        cdef Py_ssize_t k, j
        cdef Py_ssize_t n_vectors = block.layout.n_vectors
        cdef vd present, weight, inverse, slope
        memset(out, 0, self.n_parameters * self.width * sizeof(double))
        if count_present(block, self.n_columns, &present):
            return
        cdef Scratch scratch
        cdef Job job = self.job(block, &present, claim(&scratch, (self.order + 2) * PITCH))
        for k in range(n_vectors):
            job.k = k
            find_columns(block.layout, &job)
            weight = self.tame(block.layout, k, job.out)
            inverse = (<vd*>self.derived.data)[k]
            slope = clamp(job.out[(self.order + 1) * PITCH] * inverse * inverse, splat(STEEPEST))
            for j in range(self.order + 1):
                (<vd*>out)[j * n_vectors + k] = weight * slope * clamp(splat(observed[j] if j else 1), splat(STEEPEST))
            (<vd*>out)[(self.order + 1) * n_vectors + k] = 0.5 * weight * (slope - inverse) * (slope + inverse)
        release(&scratch)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t j, i
        for i in range(self.n_states):
            for j in range(self.order + 1):
                out[j * self.width + i] = sqrt(self.row(self.order + 1)[i] / self.moment(j, j, i))
            out[(self.order + 1) * self.width + i] = sqrt(2) * self.row(self.order + 1)[i]

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.regressor_coupling(row, other, state)
