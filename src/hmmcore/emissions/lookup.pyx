"""Small whole numbers whose log-densities the caller supplies, so that a path's sum has the caller's own bits."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.emissions.base cimport Block, Emission
from hmmcore.layout cimport Layout, per_piece, specialise
from hmmcore.simd cimport if_less, splat, vd
from hmmcore.tables cimport Rows, Table, table_of, take_row


cdef struct Job:
    Block block
    double n_values
    Rows rows
    vd* out


cdef inline void look_up(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef vd y, invalid = splat(job.n_values)
    cdef int t
    for t in range(job.block.n_steps):
        y = per_piece(layout, job.block.observed, t * job.block.n_columns)
        y = if_less(y, splat(0), invalid, if_less(y, invalid, y, invalid))
        take_row(layout, job.rows, y, job.out + t * layout.stride)


cdef class Lookup(Emission):
    """Lookup(logs), of shape (M, N), for one column of integers. Any outside 0 to M - 1 has density zero."""

    cdef Table logs

    def __init__(self, logs):
        self.configure(np.empty((0, logs.shape[1])), 1, 0)
        self.logs = table_of(np.vstack([logs, np.full(self.n_states, -INFINITY)]), -INFINITY)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Job job = Job(block, self.logs.n_rows - 1, self.logs.rows, out)
        specialise(look_up, block.layout, &job)
