from hmmcore.base.arrays cimport Buffer
from hmmcore.transitions.pruning cimport Pruning
from hmmcore.transitions.sparse cimport Sparse
from hmmcore.transitions.views cimport Matrix


cdef class Packed:
    cdef Matrix matrix
    cdef Buffer indices, storage
    cdef Py_ssize_t size
    cdef Packed listed
    cdef Pruning pruning
    cdef Buffer pruning_room

    cdef void fill(self, const double* values, Py_ssize_t source_stride, Py_ssize_t target_stride) noexcept nogil
    cdef void split(self) noexcept nogil

cdef Py_ssize_t count_listed(Sparse sparse) noexcept
cdef Packed pack(Sparse sparse, bint by_lane)
