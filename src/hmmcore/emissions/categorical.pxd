from hmmcore.base.simd cimport vd
from hmmcore.base.tables cimport Rows, Table
from hmmcore.emissions.base cimport Block, Emission


cdef class Categorical(Emission):
    cdef Table logs, densities, log_scales, scores

    cdef void transpose_tables(self) noexcept nogil
    cdef void take_rows(self, Block block, Rows rows, vd* out) noexcept nogil
