from hmmcore.emissions.base cimport Block
from hmmcore.base.simd cimport vd


cdef class Patches:
    cdef const double[:, ::1] log_densities
    cdef double[:, ::1] weights
    cdef const double[:, :, ::1] slopes

    cdef Py_ssize_t slot_of(self, const double* row, Py_ssize_t stride) noexcept nogil
    cdef void apply(self, Block block, vd* out) noexcept nogil
    cdef void record(self, Block block, const vd* weights, double* statistics) noexcept nogil
