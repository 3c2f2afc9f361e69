from hmmcore.base.arrays cimport Buffer
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport Filter
from hmmcore.transitions.step cimport Matrix


cdef class Smoother(Filter):
    cdef const Matrix* backward[2]
    cdef double* posterior
    cdef double negligible_exponent  # a seam need not fit in a state whose posterior is under this power of two

    cdef int heed_tiny_probabilities(self) except -1
    cdef Buffer new_statistics(self)
    cdef void count(self, Work* work, const void* steps) noexcept nogil
