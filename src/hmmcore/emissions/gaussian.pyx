"""Independent normal columns. Every form is centred on the state's mean, so that a large offset loses nothing."""

import numpy as np

from libc.math cimport INFINITY, sqrt

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport LOCATION, SCALE, Kind
from hmmcore.emissions.base cimport Block, Emission, is_complete
from hmmcore.base.triangles cimport LOG_TWO_PI, STEEPEST
from hmmcore.base.layout cimport Layout, deposit, per_piece, per_state, specialise, specialise_briefly
from hmmcore.base.simd cimport LANES, clamp, if_equal, if_less, splat, vd, vfma, vlog, vsqrt

cdef double ROOT_HALF = 0.7071067811865476


cdef enum:
    TILE = 4  # steps, or columns, that are held in registers together
    LONG_TILE = 8

cdef struct Job:
    Block block
    Py_ssize_t n_columns, width
    const double* means
    const double* scales
    const double* constants  # for each column, and then their sum
    const double* offsets
    bint is_careful  # of missing values, and of the clip
    double clip
    vd* rows  # log-densities to write, or weights to read
    double* statistics


cdef inline void complete_steps(Layout layout, const Job* job, Py_ssize_t first) noexcept nogil:
    """A tile of one column's steps, over which each state's parameters are loaded once."""
    cdef vd observed[LONG_TILE]
    cdef vd z, mean, scale, constant
    cdef Py_ssize_t k, t
    for t in range(LONG_TILE):
        observed[t] = per_piece(layout, job.block.observed, (first + t) * job.block.n_columns)
    for k in range(layout.n_vectors):
        mean = per_state(layout, job.means, k)
        scale = per_state(layout, job.scales, k)
        constant = per_state(layout, job.constants + job.width, k)
        for t in range(LONG_TILE):
            z = (observed[t] - mean) * scale
            job.rows[(first + t) * layout.stride + k] = vfma(-z, z, constant)


cdef inline void one_column(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef vd y, z
    cdef int t, k
    cdef int n_tiles = 0
    if layout.by_lane and not layout.fixed and is_complete(job.block, 1):
        n_tiles = job.block.n_steps // LONG_TILE
    for t in range(n_tiles):
        complete_steps(layout, &job, t * LONG_TILE)
    for t in range(n_tiles * LONG_TILE, job.block.n_steps):
        y = per_piece(layout, job.block.observed, t * job.block.n_columns)
        for k in range(layout.n_vectors):
            z = (y - per_state(layout, job.means, k)) * per_state(layout, job.scales, k)
            job.rows[t * layout.stride + k] = if_equal(
                y, y, vfma(-z, z, per_state(layout, job.constants + job.width, k)), per_state(layout, job.offsets, k))


cdef inline void sum_columns(Layout layout, const Job* job, Py_ssize_t first, int n_steps,
                             bint is_careful) noexcept nogil:
    """Care changes no bit of a complete row."""
    cdef vd squares[TILE]
    cdef vd constants[TILE]
    cdef const double* starts = job.offsets if is_careful else job.constants + job.n_columns * job.width
    cdef vd y, z, mean, scale
    cdef Py_ssize_t k, t, column, at
    for k in range(layout.n_vectors):
        for t in range(n_steps):
            squares[t] = splat(0)
            constants[t] = per_state(layout, starts, k)
        for column in range(job.n_columns):
            at = column * job.width
            mean = per_state(layout, job.means + at, k)
            scale = per_state(layout, job.scales + at, k)
            for t in range(n_steps):
                y = per_piece(layout, job.block.observed, (first + t) * job.block.n_columns + column)
                z = (y - mean) * scale
                if is_careful:
                    squares[t] = if_equal(y, y, vfma(z, z, squares[t]), squares[t])
                    constants[t] = if_equal(y, y, constants[t] + per_state(layout, job.constants + at, k), constants[t])
                else:
                    squares[t] = vfma(z, z, squares[t])
        for t in range(n_steps):
            job.rows[(first + t) * layout.stride + k] = constants[t] - squares[t]


cdef inline void many_columns(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t
    cdef Py_ssize_t n_tiles = job.block.n_steps // TILE
    for t in range(n_tiles):
        if job.is_careful:
            sum_columns(layout, &job, t * TILE, TILE, True)
        else:
            sum_columns(layout, &job, t * TILE, TILE, False)
    for t in range(n_tiles * TILE, job.block.n_steps):
        sum_columns(layout, &job, t, 1, True)


cdef inline void sum_steps(Layout layout, const Job* job, Py_ssize_t first, int n_columns,
                           bint is_careful) noexcept nogil:
    cdef vd means[TILE]
    cdef vd limits[TILE]
    cdef vd sums[3 * TILE]
    cdef vd y, r, weight
    cdef Py_ssize_t k, t, c
    for k in range(layout.n_vectors):
        for c in range(n_columns):
            means[c] = per_state(layout, job.means + (first + c) * job.width, k)
            limits[c] = splat(ROOT_HALF * job.clip) / per_state(layout, job.scales + (first + c) * job.width, k)
            sums[3 * c] = sums[3 * c + 1] = sums[3 * c + 2] = splat(0)
        for t in range(job.block.n_steps):
            for c in range(n_columns):
                y = per_piece(layout, job.block.observed, t * job.block.n_columns + first + c)
                weight = job.rows[t * layout.stride + k]
                r = y - means[c]
                if is_careful:
                    weight = if_equal(y, y, weight, splat(0))
                    r = if_equal(y, y, clamp(r, limits[c]), splat(0))
                sums[3 * c] += weight
                sums[3 * c + 1] += weight * r
                sums[3 * c + 2] = vfma(weight * r, r, sums[3 * c + 2])
        for c in range(3 * n_columns):
            deposit(layout, job.statistics + (3 * first + c) * job.width, k, sums[c])


cdef inline void add_statistics(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t column = 0
    while column < job.n_columns:
        if job.is_careful:
            sum_steps(layout, &job, column, 1, True)
        elif column + TILE <= job.n_columns:
            sum_steps(layout, &job, column, TILE, False)
            column += TILE - 1
        else:
            sum_steps(layout, &job, column, 1, False)
        column += 1


cdef class Gaussian(Emission):
    """Gaussian(means, variances, offsets=None).

    Means are (N, D); variances are (N, D), or (1, D) or (1, 1) if shared; offsets, (N,), are added to log-densities.
    Parameters: D means, then D variances. Statistics: for each column, the weighted sums of 1, r and r^2, where
    r = y - mean.
    """

    cdef Buffer scales, constants, offsets
    cdef Py_ssize_t states_sharing, columns_sharing

    def __init__(self, means, variances, offsets=None):
        n_states, n_columns = means.shape
        self.configure(np.concatenate([means.T, (variances * np.ones_like(means)).T]), n_columns, 3 * n_columns)
        self.states_sharing = n_states // variances.shape[0]
        self.columns_sharing = n_columns // variances.shape[1]
        self.scales = zeros(self.n_columns * self.width)
        self.constants = zeros((self.n_columns + 1) * self.width)
        self.offsets = self.padded_offsets(offsets)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef const vd* variances = <const vd*>(self.parameters.data + self.n_columns * self.width)
        cdef vd variance, total
        cdef Py_ssize_t k, column, at
        cdef Py_ssize_t n_vectors = self.width // LANES
        for k in range(n_vectors):
            total = (<vd*>self.offsets.data)[k]
            for column in range(self.n_columns):
                at = column * n_vectors + k
                variance = if_less(splat(0), variances[at], variances[at], splat(1))  # the padding is zero
                (<vd*>self.scales.data)[at] = splat(ROOT_HALF) / vsqrt(variance)
                (<vd*>self.constants.data)[at] = -0.5 * (LOG_TWO_PI + vlog(variance))
                total += (<vd*>self.constants.data)[at]
            (<vd*>self.constants.data)[self.n_columns * n_vectors + k] = total

    cdef inline Job job(self, Block block, bint is_careful, const vd* rows, double* statistics) noexcept nogil:
        return Job(block, self.n_columns, self.width, self.parameters.data, self.scales.data, self.constants.data,
                   self.offsets.data, is_careful, self.clip, <vd*>rows, statistics)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Job job = self.job(block, self.n_columns > 1 and not is_complete(block, self.n_columns), out, NULL)
        if self.n_columns == 1:
            specialise(one_column, block.layout, &job)
        else:
            specialise_briefly(many_columns, block.layout, &job)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Job job = self.job(block, self.clip < INFINITY or not is_complete(block, self.n_columns), weights,
                                statistics)
        specialise_briefly(add_statistics, block.layout, &job)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t column, k
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd y, inverse, slope
        for column in range(self.n_columns):
            y = splat(observed[column])
            for k in range(column * n_vectors, (column + 1) * n_vectors):
                inverse = (2 * ROOT_HALF) * (<vd*>self.scales.data)[k]
                slope = clamp((y - (<vd*>self.parameters.data)[k]) * inverse, splat(self.clip))
                slope = clamp(slope * inverse, splat(STEEPEST))
                (<vd*>out)[k] = if_equal(y, y, slope, splat(0))
                (<vd*>out)[self.n_columns * n_vectors + k] = if_equal(
                    y, y, 0.5 * (slope - inverse) * (slope + inverse), splat(0))

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return LOCATION if row < self.n_columns else SCALE

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t size = self.n_columns * self.width
        for i in range(size):
            out[i] = sqrt(self.parameters.data[size + i])
            out[size + i] = self.parameters.data[size + i] / ROOT_HALF

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t pool_column, pool_state, column, i, at
        cdef Py_ssize_t size = self.n_columns * self.width
        cdef Py_ssize_t n_pooled_columns = self.columns_sharing
        cdef Py_ssize_t n_pooled_states = self.states_sharing
        cdef const double* sums
        cdef double count, shift, pooled_count, pooled_squares
        for pool_column in range(self.n_columns // n_pooled_columns):
            for pool_state in range(self.n_states // n_pooled_states):
                pooled_count = pooled_squares = 0
                for column in range(pool_column, pool_column + n_pooled_columns):
                    for i in range(pool_state, pool_state + n_pooled_states):
                        at = column * self.width + i
                        sums = statistics + 3 * column * self.width + i
                        count = sums[0] + prior_count[at]
                        shift = is_free[at] * sums[self.width] / count
                        out[at] = self.parameters.data[at] + shift
                        pooled_count += count
                        pooled_squares += (sums[2 * self.width] - shift * sums[self.width]
                                           + prior_count[at] * self.parameters.data[size + at])
                for column in range(pool_column, pool_column + n_pooled_columns):
                    for i in range(pool_state, pool_state + n_pooled_states):
                        out[size + column * self.width + i] = pooled_squares / pooled_count
