from hmmcore.emissions.base cimport Block


cdef double stirling_remainder(double count) noexcept nogil
cdef bint log_factorials(Block block, Py_ssize_t column, double limit, double* out) noexcept nogil
