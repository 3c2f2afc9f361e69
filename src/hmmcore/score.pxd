from hmmcore.arrays cimport Buffer
from hmmcore.recursion cimport Work
from hmmcore.tangent cimport Derivative, Tangent
from hmmcore.transition cimport Packed


cdef class Online(Tangent):
    cdef Packed packed
    cdef Buffer raw  # padded rows: Q, then the emission's parameters
    cdef Buffer log_slopes  # between sequences and chunks
    cdef Py_ssize_t n_seen, period

    cdef int open(self, chain, emission, jacobian) except -1
    cdef void adopt(self) noexcept nogil
    cdef void learn(self, Work* work, int t, Derivative derivative) noexcept nogil
    cdef object feed(self, observations, offsets, dict state, filtered)
