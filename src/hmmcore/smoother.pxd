from hmmcore.base.arrays cimport Buffer
from hmmcore.base.simd cimport vd
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport Filter


cdef class Smoother(Filter):
    cdef double* posterior  # (T, N), or NULL
    cdef double negligible_exponent  # a seam need not fit in a state whose posterior is under this power of two

    cdef int heed_tiny_probabilities(self) except -1
    cdef Py_ssize_t first_states_row(self) noexcept nogil
    cdef Buffer new_statistics(self)
    cdef object finished(self, Buffer statistics)
    cdef void count(self, Work* work, vd inside) noexcept nogil
    cdef void count_openings(self, Work* work, const double* opens) noexcept nogil
