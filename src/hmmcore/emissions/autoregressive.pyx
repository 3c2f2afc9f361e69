"""y = intercept + coefficients . x + normal noise, on rows (y, x) that hold an observation and then its p lags.

A row that lacks any of them is missing, unless it is marked as one whose log-densities are in `patches`.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport DESIGN, LOCATION, SCALE, Kind, Span
from hmmcore.emissions.base cimport Block, Emission, count_present
from hmmcore.emissions.patches cimport Patches
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.triangles cimport LOG_TWO_PI, PITCH, STEEPEST, add_products, factorise, symmetric, triangle
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, clamp, if_equal, if_less, splat, vabs, vd, vfma, vlog, vmax, vmin, vsqrt


cdef enum:
    STEPS = 4  # in a tile of registers

cdef double LEAST_PIVOT = 1e-12  # a lag that says less than this much of its own is all but left alone

cdef struct Job:
    Block block
    Py_ssize_t order, width, k
    const double* parameters
    const double* derived  # rows: one over the deviation, the constant, then one over each lag's deviation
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


cdef class Autoregressive(Emission):
    """Autoregressive(parameters, order, is_shared). `is_shared` says that the states have one variance.

    Parameters: the intercept, p coefficients and the variance; then, as design, the lags' p means and the lower
    triangle of their covariance. Statistics: the lower triangle of the weighted sum of u u^T, where u is one, the
    lags less those means, and the residual.
    """

    cdef Buffer derived
    cdef Py_ssize_t order
    cdef bint is_shared
    cdef public Patches patches  # None, except on a kernel that is not shared

    def __init__(self, parameters, int order, bint is_shared):
        if order < 1 or len(parameters) != 2 * order + 2 + triangle(order):
            raise ValueError(f"{len(parameters)} rows of parameters do not match the order {order}")
        self.configure(parameters, order + 1, triangle(order + 2))
        self.order = order
        self.is_shared = is_shared
        self.cost = 1.25 + 0.1 * order
        self.derived = zeros((order + 2) * self.width)
        self.refresh()

    cdef inline double* row(self, Py_ssize_t index) noexcept nogil:
        return self.parameters.data + index * self.width

    cdef inline double* lag_covariance(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.row(2 * self.order + 2 + symmetric(i, j))

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k, j
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* derived = <vd*>self.derived.data
        cdef vd variance
        for k in range(n_vectors):
            variance = (<vd*>self.row(self.order + 1))[k]
            variance = if_less(splat(0), variance, variance, splat(1))  # the padding is zero
            derived[k] = splat(1) / vsqrt(variance)
            derived[n_vectors + k] = (<vd*>self.padding.data)[k] - 0.5 * (LOG_TWO_PI + vlog(variance))
            for j in range(self.order):
                derived[(2 + j) * n_vectors + k] = splat(1) / vsqrt(vmax((<vd*>self.lag_covariance(j, j))[k], variance))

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
        cdef Py_ssize_t j
        cdef Py_ssize_t last = (self.order + 1) * PITCH
        cdef vd farthest = splat(0)
        columns[last] = clamp(columns[last], splat(self.clip) / per_state(layout, self.derived.data, k))
        for j in range(1, self.order + 1):
            columns[j * PITCH] = clamp(columns[j * PITCH], splat(STEEPEST))
            farthest = vmax(vabs(columns[j * PITCH]) * per_state(layout, self.derived.data + (j + 1) * self.width, k),
                            farthest)
        farthest = vmin(splat(self.clip) / farthest, splat(1))
        return farthest * farthest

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

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return LOCATION if row <= self.order else SCALE if row == self.order + 1 else DESIGN

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return Span(0, self.order + 1) if row <= self.order else Span(row, row + 1)

    cdef double moment(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil:
        """The mean product of two of (1, x)."""
        cdef double product = ((self.row(self.order + 1 + i)[state] if i else 1)
                               * (self.row(self.order + 1 + j)[state] if j else 1))
        if i == 0 or j == 0:
            return product
        product += self.lag_covariance(i - 1, j - 1)[state]
        return product + LEAST_PIVOT * self.row(self.order + 1)[state] if i == j else product

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t j, i
        for i in range(self.n_states):
            for j in range(self.order + 1):
                out[j * self.width + i] = sqrt(self.row(self.order + 1)[i] / self.moment(j, j, i))
            out[(self.order + 1) * self.width + i] = sqrt(2) * self.row(self.order + 1)[i]

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        if row == other:
            return 1
        return (self.moment(row, other, state) / sqrt(self.moment(row, row, state))
                / sqrt(self.moment(other, other, state)))

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """Regress the residuals on the centred lags. The factor's last row holds all that is needed."""
        cdef Py_ssize_t k, i, j, at
        cdef Py_ssize_t p = self.order
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef const vd* present = <vd*>self.parameters.data
        cdef vd* result = <vd*>out
        cdef Scratch scratch
        cdef vd* least = claim(&scratch, p + 2 + triangle(p + 2) + n_vectors)
        cdef vd* sums = least + p + 2
        cdef vd* changes = sums + triangle(p + 1)
        cdef vd* counts = sums + triangle(p + 2)
        cdef vd held, variance, squares, moves, shift
        for k in range(n_vectors):
            held = (<const vd*>prior_count)[k]
            variance = present[(p + 1) * n_vectors + k]
            moves = splat(1)
            for i in range(triangle(p + 2)):
                sums[i] = (<const vd*>statistics)[i * n_vectors + k]
            sums[0] = counts[k] = sums[0] + held
            for i in range(p):
                shift = sums[triangle(i + 1)] / counts[k]
                at = (p + 2 + i) * n_vectors + k
                result[at] = present[at] + shift
                for j in range(i + 1):
                    at = (2 * p + 2 + triangle(i) + j) * n_vectors + k
                    sums[triangle(i + 1) + j + 1] += held * present[at]
                    result[at] = (sums[triangle(i + 1) + j + 1] - shift * sums[triangle(j + 1)]) / counts[k]
            for i in range(p + 2):
                least[i] = LEAST_PIVOT * vmax(sums[symmetric(i, i)], counts[k] * variance) if i else splat(0)
            squares = changes[p + 1] + held * variance
            factorise(p + 2, sums, least, NULL)
            for i in range(p + 1):
                moves = moves * (<const vd*>is_free)[i * n_vectors + k]
            for i in reversed(range(p + 1)):
                squares -= moves * changes[i] * changes[i]
                for j in range(i + 1, p + 1):
                    changes[i] -= sums[triangle(j) + i] * changes[j]
                changes[i] = changes[i] * sums[symmetric(i, i)]
            for i in range(1, p + 1):
                result[i * n_vectors + k] = present[i * n_vectors + k] + changes[i]
                changes[0] -= changes[i] * present[(p + 1 + i) * n_vectors + k]
            result[k], result[(p + 1) * n_vectors + k] = present[k] + changes[0], squares
        self.pool(<double*>counts, out + (p + 1) * self.width)
        release(&scratch)

    cdef void pool(self, const double* counts, double* squares) noexcept nogil:
        """From sums of squares to variances."""
        cdef double count = 0
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.n_states):
            count += counts[i]
            total += squares[i]
        for i in range(self.n_states):
            squares[i] = total / count if self.is_shared else squares[i] / counts[i]


def simulate(const double[:, ::1] coefficients not None, const int32_t[::1] states not None,
             double[::1] values not None):
    """`values` is p starting lags and then a step's intercept plus noise for each of `states`. Add the lags' terms."""
    cdef Py_ssize_t t, j
    cdef Py_ssize_t order = coefficients.shape[1]
    cdef double total
    if values.shape[0] != order + states.shape[0]:
        raise ValueError("values must hold the lags and then an entry for each state")
    for t in range(states.shape[0]):
        if not 0 <= states[t] < coefficients.shape[0]:
            raise ValueError(f"states[{t}] is {states[t]}, which is not a state")
        total = values[order + t]
        for j in range(order):  # the latest lag comes last, since the next step waits for it
            total += coefficients[states[t], order - 1 - j] * values[t + j]
        values[order + t] = total
