from hmmcore.chain cimport Chain
from hmmcore.emissions.base cimport Emission
from hmmcore.recursion cimport Recursion, Work
from hmmcore.transition cimport Matrix


cdef class Filter(Recursion):
    cdef const Matrix* forward[2]
    cdef double* filtered
    cdef double* predicted

    cdef void advance(self, Work* work, bint for_smoother, bint with_rows) noexcept nogil

cdef bint proportional(int n_states, const double* left, const double* right, const double* weights) noexcept nogil
cdef double* rows_of(Recursion recursion, double[:, ::1] out) except? NULL
cdef tuple resume_with(Filter recursion, Py_ssize_t first, Py_ssize_t end, const double[::1] state, bint afresh)
