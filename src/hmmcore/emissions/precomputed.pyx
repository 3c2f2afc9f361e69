"""Observations that are log-densities already, one column a state."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.emissions.base cimport Block, Emission
from hmmcore.base.layout cimport Layout, n_pieces, per_piece, per_state, specialise
from hmmcore.base.simd cimport all_less, if_equal, if_less, splat, vd


cdef struct Copy:
    Block block
    const double* padding
    vd* out
    bint all_ordinary


cdef inline void copy_rows(Layout layout, void* argument) noexcept nogil:
    cdef Copy* job = <Copy*>argument
    cdef Py_ssize_t t, k
    cdef Py_ssize_t row_size = job.block.n_columns * n_pieces(layout)
    cdef vd* row
    cdef vd total = splat(0)
    for t in range(job.block.n_steps):
        row = job.out + t * layout.stride
        if not layout.by_lane:
            row[layout.n_vectors - 1] = per_state(layout, job.padding, layout.n_vectors - 1)
            memcpy(row, job.block.observed + t * row_size, layout.n_states * sizeof(double))
        for k in range(layout.n_vectors):
            if layout.by_lane:
                row[k] = per_piece(layout, job.block.observed + t * row_size, k)
            total = if_less(row[k], splat(INFINITY), total, splat(1))
    job.all_ordinary = all_less(total, splat(1))


cdef class Precomputed(Emission):
    """Precomputed(n_states). A row of NaN is missing; a row with +inf, or only some NaN, cannot be taken."""

    def __init__(self, int n_states):
        self.configure(np.empty((0, n_states)), n_states, 0)
        self.cost = 1.25

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Copy job = Copy(block, self.padding.data, out, True)
        specialise(copy_rows, block.layout, &job)
        if not job.all_ordinary:
            self.settle_special_rows(block, out)

    cdef void settle_special_rows(self, Block block, vd* out) noexcept nogil:
        cdef Layout layout = block.layout
        cdef const double* observed
        cdef vd y, n_missing, n_special, replacement
        cdef Py_ssize_t t, i, k
        for t in range(block.n_steps):
            observed = block.observed + t * block.n_columns * n_pieces(layout)
            n_missing = n_special = splat(0)
            for i in range(self.n_states):
                y = per_piece(layout, observed, i)
                n_missing += if_equal(y, y, splat(0), splat(1))
                n_special += if_less(y, splat(INFINITY), splat(0), splat(1))
            replacement = if_equal(n_missing, splat(self.n_states), splat(0), splat(-INFINITY))
            for k in range(layout.n_vectors):
                out[t * layout.stride + k] = if_equal(n_special, splat(0), out[t * layout.stride + k],
                                                      replacement + per_state(layout, self.padding.data, k))
