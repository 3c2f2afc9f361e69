from hmmcore.base.arrays cimport Buffer
from hmmcore.emissions.base cimport Emission, Kind
from hmmcore.transitions.chain cimport Chain


cdef class MutableModel:
    cdef Chain chain
    cdef Emission emission
    cdef Py_ssize_t n_states, n_rows, width
    cdef Buffer raw, is_free, floors, units, previous, column_prior_counts

    cdef object view(self, Buffer table)
    cdef int read(self, table, double* out) except -1
    cdef object written(self, const double* table)
    cdef Kind kind(self, Py_ssize_t row) noexcept nogil
    cdef void adopt(self) noexcept nogil
    cdef void measure(self) noexcept nogil
    cdef void project(self) noexcept nogil
    cdef bint constrain(self) noexcept nogil
    cdef void raise_counts(self, const double* exposures, bint with_initial) noexcept nogil
    cdef void count_transitions(self, double* statistics, double* occupancy) noexcept nogil
    cdef void maximise(self, const double* counts, const double* prior_count, const double* shares) noexcept nogil


cdef inline Py_ssize_t owner(MutableModel estimate, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """The state whose visits inform a raw number; N stands for the starts of sequences."""
    if row < estimate.n_states:
        return row
    return column if row < estimate.n_rows - 1 else estimate.n_states
