from hmmcore.base.arrays cimport Buffer


cdef enum Kind:
    LOCATION  # any number
    SCALE  # positive
    RATE  # positive, and estimated by a count
    PROBABILITY  # the same, and those of a span sum to one
    DESIGN  # no parameter, but a running mean of what the law conditions on, which sets the information

cdef struct Span:
    Py_ssize_t first, end  # rows of the parameters

cdef class Estimable:
    cdef readonly int n_states
    cdef Py_ssize_t width  # n_states, padded
    cdef readonly Py_ssize_t n_parameters, n_statistics  # rows of each
    cdef Buffer parameters  # n_parameters padded rows

    cdef int hold(self, parameters, Py_ssize_t n_statistics) except -1
    cdef void refresh(self) noexcept nogil
    cdef Kind kind(self, Py_ssize_t row) noexcept nogil
    cdef Span span(self, Py_ssize_t row) noexcept nogil
    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil
    cdef void measure(self, double* out) noexcept nogil
    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil
    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil
    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil
    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil
    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil
