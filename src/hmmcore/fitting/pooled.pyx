"""A prior that draws every state to the pooled data: each observation also counts, by a small share, for all states.

The objective is log L + share * (the sum over steps t and states i of log b_i(y[t])). That term is added to each of a
step's log-densities alike, which leaves the posterior as it is. A state takes no share of what it cannot emit.
"""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport Layout, padded, per_state, sum_states
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport if_less, splat, vd
from hmmcore.emissions.base cimport Block, Emission, count_histories
from hmmcore.emissions.wrapper cimport Wrapper


cdef inline vd if_possible(vd log_density, vd value) noexcept nogil:
    return if_less(splat(-INFINITY), log_density, value, splat(0))


cdef class Pooled(Wrapper):
    """Pooled(family, share). Of the histories of a family with earlier states, those that stay in one state take it."""

    cdef Buffer shares  # a padded row

    def __init__(self, Emission family not None, double share):
        Wrapper.__init__(self, family)
        self.n_columns = family.n_columns
        self.n_interim_statistics = family.n_interim_statistics
        self.cost = 2 * family.cost
        n_histories = count_histories(family)
        self.shares = zeros(padded(n_histories))
        self.shares.array[np.arange(self.n_states) * ((n_histories - 1) // max(self.n_states - 1, 1))] = share

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t t, k
        cdef vd* row
        cdef vd term
        self.family.log_density(block, out)
        for t in range(block.n_steps):
            row = out + t * layout.stride
            term = splat(0)
            for k in range(layout.n_vectors):
                term += if_possible(row[k], per_state(layout, self.shares.data, k) * row[k])
            term = sum_states(layout, term)
            for k in range(layout.n_vectors):
                row[k] += term

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Scratch scratch
        cdef vd* rows = claim(&scratch, block.n_steps * layout.stride)
        cdef Py_ssize_t t, k, at
        cdef vd total  # one, or zero in a lane whose step does not count
        self.family.log_density(block, rows)
        for t in range(block.n_steps):
            total = splat(0)
            for k in range(layout.n_vectors):
                total += weights[t * layout.stride + k]
            total = sum_states(layout, total)
            for k in range(layout.n_vectors):
                at = t * layout.stride + k
                rows[at] = weights[at] + if_possible(rows[at], per_state(layout, self.shares.data, k) * total)
        self.family.accumulate(block, rows, statistics)
        release(&scratch)

    cdef void finish_statistics(self, double* statistics) noexcept nogil:
        self.family.finish_statistics(statistics)
