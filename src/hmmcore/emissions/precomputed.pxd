from hmmcore.base.simd cimport vd
from hmmcore.emissions.base cimport Block, Emission


cdef class Precomputed(Emission):
    cdef void settle_special_rows(self, Block block, vd* out) noexcept nogil
