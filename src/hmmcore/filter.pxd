from hmmcore.base.wide cimport WideRow
from hmmcore.engine.pieces cimport LogProb, value_of
from hmmcore.engine.recursion cimport Recursion, Work
from hmmcore.transitions.step cimport Matrix


cdef class Filter(Recursion):
    cdef const Matrix* forward[2]
    cdef double* filtered
    cdef double* predicted
    cdef double* filtered_exponents
    cdef double* predicted_exponents

    cdef void advance(self, Work* work, bint for_smoother, bint with_rows) noexcept nogil
    cdef void store_law(self, Work* work, WideRow rows, double* values, double* exponents) noexcept nogil

cdef bint proportional(int n_states, const double* left, const double* right, const double* weights,
                       double negligible_exponent) noexcept nogil
cdef double* rows_of(Recursion recursion, double[:, ::1] out) except? NULL
cdef tuple resume_with(Filter recursion, Py_ssize_t first, Py_ssize_t end, const double[::1] state, bint afresh)


cdef inline double gain_of(LogProb before, LogProb after) noexcept nogil:
    """The log-likelihood of the steps between, without the rounding of a long total."""
    return value_of(LogProb(after.total - before.total, after.error - before.error, after.product / before.product,
                          after.exponent - before.exponent))
