from hmmcore.base.arrays cimport Buffer
from hmmcore.transitions.pruning cimport Pruning, Shortlists
from hmmcore.transitions.sparse cimport Entries, Sparse
from hmmcore.transitions.views cimport Matrix


cdef class Packed:
    cdef Matrix matrix
    cdef Buffer indices, storage
    cdef Py_ssize_t size
    cdef Packed listed
    cdef Pruning pruning
    cdef Shortlists shortlists
    cdef tuple shortlists_room
    cdef Buffer pruning_room, classes_room
    cdef int n_classes
    cdef Py_ssize_t n_within_classes  # pairs of a source and a target

    cdef void fill(self, const double* values, Py_ssize_t source_stride, Py_ssize_t target_stride) noexcept nogil
    cdef void split(self) noexcept nogil
    cdef int find_classes(self, Entries entries) except -1
    cdef void check_classes(self) noexcept nogil

cdef Py_ssize_t count_listed(Sparse sparse) noexcept
cdef Packed pack(Sparse sparse, bint by_lane)
