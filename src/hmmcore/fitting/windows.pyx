"""Rough estimates of one state from each of many short windows of data, for a family that has no formula for them."""

import numpy as np

from libc.math cimport isfinite
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK, layout_of
from hmmcore.base.simd cimport LANES, vd
from hmmcore.emissions.base cimport Block, Emission


def fit_windows(Emission emission not None, const double[:, :, ::1] windows not None, double prior_count, int n_steps,
                const double[:] floors not None):
    """(K, W): where `n_steps` M-steps on each of (W, length, D) windows take a kernel of one state, which is spoilt."""
    cdef Py_ssize_t size = emission.n_parameters
    if emission.n_states != 1 or windows.shape[2] != emission.n_columns or floors.shape[0] != size:
        raise ValueError("the kernel must have one state, the windows' columns, and a floor for each parameter")
    result = np.empty((size, windows.shape[0]))
    cdef double[:, ::1] estimates = result
    cdef double[::1] start = emission.parameters.array.copy()
    cdef double[::1] ones = np.ones(max(size, <Py_ssize_t>BLOCK) * LANES)
    cdef double[::1] prior_counts = np.full(emission.n_columns * LANES, prior_count)
    cdef Buffer statistics = zeros(emission.n_statistics * LANES)
    cdef Buffer moved = zeros(size * LANES)
    cdef Block block = Block(layout=layout_of(1, False), n_steps=0, n_columns=emission.n_columns, observed=NULL)
    cdef Py_ssize_t window, first, row
    for window in range(windows.shape[0]):
        memcpy(emission.parameters.data, &start[0], size * sizeof(vd))
        for _ in range(n_steps):
            emission.refresh()
            memset(statistics.data, 0, statistics.size * sizeof(double))
            for first in range(0, windows.shape[1], BLOCK):
                block.n_steps = min(<Py_ssize_t>BLOCK, windows.shape[1] - first)
                block.observed = &windows[window, first, 0]
                emission.accumulate(block, <const vd*>&ones[0], statistics.data)
            emission.maximise(statistics.data, &prior_counts[0], &ones[0], moved.data)
            for row in range(size):
                if isfinite(moved.data[row * LANES]):
                    emission.parameters.data[row * LANES] = max(moved.data[row * LANES], floors[row])
        for row in range(size):
            estimates[row, window] = emission.parameters.data[row * LANES]
    return result
