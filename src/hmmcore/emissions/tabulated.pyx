"""The kernel of a family that is written in Python: it reads what Python has worked out, from the observations."""

import numpy as np

from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport LOCATION, SCALE, Kind
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.base.layout cimport Layout, n_pieces
from hmmcore.base.simd cimport if_equal, lane, splat, sum_lanes, vd, vfma

from hmmcore.emissions.precomputed import Precomputed


cdef class Tabulated(Emission):
    """Tabulated(parameters, is_positive, units, has_slopes), of shapes (K, N), (K,) and (K, N).

    A row of observations is N log-densities and then, with `has_slopes`, their K x N finite derivatives. The
    statistics are the weighted sums of those. The M-step is left to the caller.
    """

    cdef Emission densities
    cdef Buffer is_positive, unit_storage
    cdef readonly object units
    """What measure() gives. The caller may write to it."""

    def __init__(self, parameters, is_positive, units, bint has_slopes):
        n_parameters, n_states = parameters.shape
        self.configure(parameters, n_states * (1 + has_slopes * n_parameters), has_slopes * n_parameters)
        self.densities = Precomputed(n_states)
        self.cost = 1.25
        self.is_positive = zeros(n_parameters)
        self.unit_storage = zeros(self.parameters.size)
        self.units = self.unit_storage.array.reshape(n_parameters, self.width)[:, :n_states]
        self.is_positive.array[:], self.units[:] = np.asarray(is_positive), units

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.densities.log_density(block, out)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t row, t, i
        cdef Py_ssize_t n = self.n_states
        cdef const double* slopes
        cdef vd slope, total
        for row in range(self.n_statistics):
            slopes = block.observed + (1 + row) * n * n_pieces(layout)
            if layout.by_lane:
                for i in range(n):
                    total = splat(0)
                    for t in range(block.n_steps):
                        slope = (<const vd*>slopes)[t * block.n_columns + i]  # NaN in an idle lane
                        total = if_equal(slope, slope, vfma(weights[t * layout.stride + i], slope, total), total)
                    statistics[row * self.width + i] += lane(sum_lanes(total), 0)
            else:
                for t in range(block.n_steps):
                    for i in range(n):
                        statistics[row * self.width + i] += ((<const double*>(weights + t * layout.stride))[i]
                                                             * slopes[t * block.n_columns + i])

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t row, i
        cdef Py_ssize_t n = self.n_states
        for row in range(self.n_statistics):
            for i in range(self.width):
                out[row * self.width + i] = observed[(1 + row) * n + i] if i < n else 0

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return SCALE if self.is_positive.data[row] else LOCATION

    cdef void measure(self, double* out) noexcept nogil:
        memcpy(out, self.unit_storage.data, self.unit_storage.size * sizeof(double))
