"""Independent normal columns. Every form is centred on the state's mean, so that a large offset loses nothing."""

import numpy as np

from libc.math cimport sqrt

from hmmcore.arrays cimport Buffer, zeros
from hmmcore.emissions.base cimport LOCATION, SCALE, Block, Emission, Kind
from hmmcore.layout cimport Layout, deposit, per_piece, per_state, specialise
from hmmcore.simd cimport LANES, clamp, if_equal, if_less, splat, vd, vfma, vlog, vsqrt

cdef double LOG_TWO_PI = 1.8378770664093453
cdef double ROOT_HALF = 0.7071067811865476
cdef double STEEPEST = 1e150  # its square is finite, so that a state of weight zero adds zero and not NaN


cdef struct Column:
    Block block
    int index
    const double* means
    const double* scales
    const double* constants
    const double* padding
    vd* out


cdef inline void add_column(Layout layout, void* argument) noexcept nogil:
    cdef Column column = (<Column*>argument)[0]
    cdef vd* row
    cdef vd y, z, term
    cdef int t, k
    for t in range(column.block.n_steps):
        y = per_piece(layout, column.block.observed, t * column.block.n_columns + column.index)
        row = column.out + t * layout.stride
        for k in range(layout.n_vectors):
            z = (y - per_state(layout, column.means, k)) * per_state(layout, column.scales, k)
            term = if_equal(y, y, vfma(-z, z, per_state(layout, column.constants, k)), splat(0))
            if column.index > 0:
                term += row[k]
            elif not layout.by_lane:
                term += per_state(layout, column.padding, k)
            row[k] = term


cdef class Gaussian(Emission):
    """Gaussian(means, variances): (N, D), and then (N, D), or (1, D) or (1, 1) for variances that are shared.

    Parameters: D means, then D variances. Statistics: for each column, the weighted sums of 1, r and r^2, where
    r = y - mean.
    """

    cdef Buffer scales, constants
    cdef Py_ssize_t states_sharing, columns_sharing

    def __init__(self, means, variances):
        n_states, n_columns = means.shape
        self.configure(np.concatenate([means.T, (variances * np.ones_like(means)).T]), n_columns, 3 * n_columns)
        self.states_sharing, self.columns_sharing = n_states // variances.shape[0], n_columns // variances.shape[1]
        self.scales, self.constants = zeros(self.n_columns * self.width), zeros(self.n_columns * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef const vd* variances = <const vd*>(self.parameters.data + self.n_columns * self.width)
        cdef vd variance
        cdef Py_ssize_t k
        for k in range(self.n_columns * self.width // LANES):
            variance = if_less(splat(0), variances[k], variances[k], splat(1))  # the padding is zero
            (<vd*>self.scales.data)[k] = splat(ROOT_HALF) / vsqrt(variance)
            (<vd*>self.constants.data)[k] = -0.5 * (LOG_TWO_PI + vlog(variance))

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Column column
        cdef Py_ssize_t at
        cdef int index
        for index in range(self.n_columns):
            at = index * self.width
            column = Column(block, index, self.parameters.data + at, self.scales.data + at,
                            self.constants.data + at, self.padding.data, out)
            specialise(add_column, block.layout, &column)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd mean, y, weight, r, limit, count, first, second
        cdef Py_ssize_t column, t, k
        for column in range(self.n_columns):
            for k in range(layout.n_vectors):
                mean = per_state(layout, self.parameters.data + column * self.width, k)
                limit = splat(ROOT_HALF * self.clip) / per_state(layout, self.scales.data + column * self.width, k)
                count = first = second = splat(0)
                for t in range(block.n_steps):
                    y = per_piece(layout, block.observed, t * block.n_columns + column)
                    weight = if_equal(y, y, weights[t * layout.stride + k], splat(0))
                    r = if_equal(y, y, clamp(y - mean, limit), splat(0))
                    count += weight
                    first = vfma(weight, r, first)
                    second = vfma(weight * r, r, second)
                deposit(layout, statistics + 3 * column * self.width, k, count)
                deposit(layout, statistics + (3 * column + 1) * self.width, k, first)
                deposit(layout, statistics + (3 * column + 2) * self.width, k, second)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t column, k, n_vectors = self.width // LANES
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
        cdef Py_ssize_t i, size = self.n_columns * self.width
        for i in range(size):
            out[i] = sqrt(self.parameters.data[size + i])
            out[size + i] = self.parameters.data[size + i] / ROOT_HALF

    cdef void maximise(self, const double* statistics, const double* inertia, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t pool_column, pool_state, column, i, at, size = self.n_columns * self.width
        cdef Py_ssize_t n_pooled_columns = self.columns_sharing, n_pooled_states = self.states_sharing
        cdef const double* sums
        cdef double count, shift, pooled_count, pooled_squares
        for pool_column in range(self.n_columns // n_pooled_columns):
            for pool_state in range(self.n_states // n_pooled_states):
                pooled_count = pooled_squares = 0
                for column in range(pool_column, pool_column + n_pooled_columns):
                    for i in range(pool_state, pool_state + n_pooled_states):
                        at, sums = column * self.width + i, statistics + 3 * column * self.width + i
                        count = sums[0] + inertia[at]
                        shift = is_free[at] * sums[self.width] / count
                        out[at] = self.parameters.data[at] + shift
                        pooled_count += count
                        pooled_squares += (sums[2 * self.width] - shift * sums[self.width]
                                           + inertia[at] * self.parameters.data[size + at])
                for column in range(pool_column, pool_column + n_pooled_columns):
                    for i in range(pool_state, pool_state + n_pooled_states):
                        out[size + column * self.width + i] = pooled_squares / pooled_count
