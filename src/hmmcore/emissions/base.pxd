from hmmcore.arrays cimport Buffer
from hmmcore.layout cimport Layout
from hmmcore.simd cimport vd


cdef enum Kind:
    LOCATION  # any number
    SCALE  # positive
    RATE  # positive, and estimated by a count
    PROBABILITY  # the same, and a state's sum to one

cdef struct Block:
    Layout layout
    int n_steps
    Py_ssize_t n_columns  # a family reads the first of them
    const double* observed  # entry (step * n_columns + column) of each piece; NaN is missing

cdef class Emission:
    cdef readonly int n_states, n_columns
    cdef Py_ssize_t width  # n_states, padded
    cdef Py_ssize_t n_parameters, n_statistics  # for each state
    cdef double cost  # of one density, relative to one exponential
    cdef double clip  # statistics and slopes treat an observation as at most this many deviations out
    cdef Buffer parameters  # n_parameters padded rows
    cdef Buffer padding  # 0 for a state, -inf beyond the last

    cdef int configure(self, parameters, int n_columns, Py_ssize_t n_statistics) except -1
    cdef void refresh(self) noexcept nogil
    cdef int prepare_scores(self) except -1
    cdef void log_density(self, Block block, vd* out) noexcept nogil
    cdef void density(self, Block block, vd* out, vd* log_scale) noexcept nogil
    cdef void score(self, Block block, const vd* log_density, vd* out) noexcept nogil
    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil
    cdef void slopes(self, const double* observed, double* out) noexcept nogil
    cdef Kind kind(self, Py_ssize_t row) noexcept nogil
    cdef void measure(self, double* out) noexcept nogil
    cdef void maximise(self, const double* statistics, const double* inertia, const double* is_free,
                       double* out) noexcept nogil


cdef inline void blend_counts(Py_ssize_t size, Py_ssize_t stride, const double* counts, double inertia,
                              const double* law, double* out) noexcept nogil:
    """The M-step for one probability vector. `out` may be `law`."""
    cdef Py_ssize_t i
    cdef double total = inertia
    for i in range(size):
        total += counts[i * stride]
    for i in range(size):
        out[i * stride] = (counts[i * stride] + inertia * law[i * stride]) / total
