"""Small whole numbers whose log-densities the caller supplies, so that a path's sum has the caller's own bits."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, per_piece, specialise
from hmmcore.base.simd cimport if_less, splat, vd
from hmmcore.base.tables cimport Rows, Table, table_of, take_row
from hmmcore.emissions.base cimport Block, Emission

from hmmcore.viterbi import scores_of


cdef struct LookupBlock:
    Block block
    double n_values
    Rows rows
    vd* out


cdef inline void look_up(Layout layout, void* argument) noexcept nogil:
    cdef LookupBlock job = (<LookupBlock*>argument)[0]
    cdef vd y
    cdef vd invalid = splat(job.n_values)
    cdef int t
    for t in range(job.block.n_steps):
        y = per_piece(layout, job.block.observed, t * job.block.n_columns)
        y = if_less(y, splat(0), invalid, if_less(y, invalid, y, invalid))
        take_row(layout, job.rows, y, job.out + t * layout.stride)


cdef class Lookup(Emission):
    """Lookup(logs), of shape (M, N), for one column of integers. Any outside 0 to M - 1 has density zero."""

    cdef object values
    cdef Table logs, scores

    def __init__(self, logs):
        self.configure(np.empty((0, logs.shape[1])), 1, 0)
        self.values = np.empty((len(logs) + 1, self.n_states))
        self.values[:len(logs)] = logs
        self.values[len(logs)] = -INFINITY
        self.logs = table_of(self.values, -INFINITY)
        self.cost = 0.25

    cdef int prepare_viterbi_weights(self) except -1:
        if self.scores is None:
            # Rounded as the transitions are, so that an emission ties with a transition of the same probability.
            scores = table_of(scores_of(self.values), -INFINITY)
            if self.scores is None:  # another thread may be running on its own by now
                self.scores = scores
        return 0

    cdef void take_rows(self, Block block, Rows rows, vd* out) noexcept nogil:
        cdef LookupBlock job
        job.block = block
        job.n_values = self.logs.n_rows - 1
        job.rows = rows
        job.out = out
        specialise(look_up, block.layout, &job)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.take_rows(block, self.logs.rows, out)

    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil:
        self.take_rows(block, self.scores.rows, out)
