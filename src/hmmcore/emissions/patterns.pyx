"""For batch EM on data that has few different rows, or *patterns*: the family meets each just once in a step."""

import numpy as np

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK, layout_of
from hmmcore.base.simd cimport LANES, vd
from hmmcore.emissions.base cimport Block, Emission, part_of
from hmmcore.emissions.categorical cimport Categorical
from hmmcore.emissions.wrapper cimport Wrapper


cdef class Patterns(Wrapper):
    """Patterns(family, patterns), of shape (M, the family's columns). An observation is the number of its pattern."""

    cdef Categorical symbols  # whose tables hold the family's densities
    cdef const double[:, ::1] patterns
    cdef Block all_patterns
    cdef Buffer prior_counts

    def __init__(self, Emission family not None, const double[:, ::1] patterns not None):
        if patterns.shape[0] == 0 or patterns.shape[1] != family.n_columns or family.n_earlier_states:
            raise ValueError("the patterns must be rows of the family, whose density depends on one state")
        Wrapper.__init__(self, family)
        self.patterns = patterns
        self.symbols = Categorical(np.ones((self.n_states, patterns.shape[0])))
        self.n_columns = 1
        self.cost = self.symbols.cost
        self.n_interim_statistics = patterns.shape[0]
        self.n_statistics += self.n_interim_statistics
        self.all_patterns = Block(layout_of(self.n_states, False), patterns.shape[0], family.n_columns, &patterns[0, 0])
        self.all_patterns.layout.stride = self.width // LANES
        self.prior_counts = zeros(family.n_columns * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef Block block
        cdef Py_ssize_t index, at
        self.family.refresh()
        for index in range((self.all_patterns.n_steps + BLOCK - 1) // BLOCK):
            block = part_of(self.all_patterns, index * BLOCK, BLOCK)
            at = index * BLOCK * self.width
            self.family.log_density(block, <vd*>(self.symbols.logs.rows.values + at))
            self.family.density(block, <vd*>(self.symbols.densities.rows.values + at),
                                <vd*>self.symbols.log_scales.rows.values + index * BLOCK)
        self.symbols.transpose_tables()

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.symbols.log_density(block, out)

    cdef void density(self, Block block, vd* out, vd* log_scale) noexcept nogil:
        self.symbols.density(block, out, log_scale)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        self.symbols.accumulate(block, weights, statistics + self.family.n_statistics * self.width)

    cdef void finish_statistics(self, double* statistics) noexcept nogil:
        cdef const double* counts = statistics + self.family.n_statistics * self.width
        cdef Py_ssize_t index
        for index in range((self.all_patterns.n_steps + BLOCK - 1) // BLOCK):
            self.family.accumulate(part_of(self.all_patterns, index * BLOCK, BLOCK),
                                   <const vd*>(counts + index * BLOCK * self.width), statistics)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t at
        for at in range(self.prior_counts.size):
            self.prior_counts.data[at] = prior_count[at % self.width]
        self.family.maximise(statistics, self.prior_counts.data, is_free, out)
