"""Independent normal columns. Every form is centred on the state's mean, so that a large offset loses nothing."""

import numpy as np

from hmmcore.arrays cimport Buffer, zeros
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.layout cimport Layout, deposit, per_piece, per_state, specialise
from hmmcore.simd cimport LANES, if_equal, if_less, splat, vd, vfma, vlog, vmax, vmin, vsqrt

cdef double LOG_TWO_PI = 1.8378770664093453
cdef double STEEPEST = 1e150  # its square is finite, so that a state of weight zero adds zero and not NaN


cdef struct Column:
    Block block
    int index, n_columns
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
        y = per_piece(layout, column.block.observed, <Py_ssize_t>t * column.n_columns + column.index)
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
    """Gaussian(means, variances), both (N, D).

    Parameters: D means, then D variances. Statistics: for each column, the weighted sums of 1, r and r^2, where
    r = y - mean.
    """

    cdef Buffer scales, constants

    def __init__(self, means, variances):
        if means.ndim != 2 or means.shape != variances.shape:
            raise ValueError(f"means {means.shape} and variances {variances.shape} must both be (N, D)")
        self.configure(np.concatenate([means.T, variances.T]), means.shape[1], 3 * means.shape[1])
        self.scales, self.constants = zeros(self.n_columns * self.width), zeros(self.n_columns * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef const vd* variances = <const vd*>(self.parameters.data + self.n_columns * self.width)
        cdef vd variance
        cdef Py_ssize_t k
        for k in range(self.n_columns * self.width // LANES):
            variance = if_less(splat(0), variances[k], variances[k], splat(1))  # the padding is zero
            (<vd*>self.scales.data)[k] = splat(0.7071067811865476) / vsqrt(variance)
            (<vd*>self.constants.data)[k] = -0.5 * (LOG_TWO_PI + vlog(variance))

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Column column
        cdef Py_ssize_t at
        cdef int index
        for index in range(self.n_columns):
            at = index * self.width
            column = Column(block, index, self.n_columns, self.parameters.data + at, self.scales.data + at,
                            self.constants.data + at, self.padding.data, out)
            specialise(add_column, block.layout, &column)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd mean, y, weight, r, count, first, second
        cdef Py_ssize_t column, t, k
        for column in range(self.n_columns):
            for k in range(layout.n_vectors):
                mean = per_state(layout, self.parameters.data + column * self.width, k)
                count = first = second = splat(0)
                for t in range(block.n_steps):
                    y = per_piece(layout, block.observed, t * self.n_columns + column)
                    weight = if_equal(y, y, weights[t * layout.stride + k], splat(0))
                    r = if_equal(y, y, y - mean, splat(0))
                    count += weight
                    first = vfma(weight, r, first)
                    second = vfma(weight * r, r, second)
                deposit(layout, statistics + 3 * column * self.width, k, count)
                deposit(layout, statistics + (3 * column + 1) * self.width, k, first)
                deposit(layout, statistics + (3 * column + 2) * self.width, k, second)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t column, k, n_vectors = self.width // LANES
        cdef vd y, precision, slope
        for column in range(self.n_columns):
            y = splat(observed[column])
            for k in range(column * n_vectors, (column + 1) * n_vectors):
                precision = 2.0 * (<vd*>self.scales.data)[k] * (<vd*>self.scales.data)[k]
                slope = vmax(vmin((y - (<vd*>self.parameters.data)[k]) * precision, splat(STEEPEST)), splat(-STEEPEST))
                (<vd*>out)[k] = if_equal(y, y, slope, splat(0))
                (<vd*>out)[self.n_columns * n_vectors + k] = if_equal(y, y, 0.5 * (slope * slope - precision), splat(0))
