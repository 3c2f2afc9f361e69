from libc.string cimport memcpy, memset

from hmmcore.base.estimable cimport Estimable, Kind, Span
from hmmcore.emissions.base cimport Emission
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.chain cimport Chain


cdef enum:
    MAX_PARTS = 4

cdef struct Part:
    void* kernel  # an Estimable
    Py_ssize_t row, statistic  # the first of each that is its own

cdef class MutableModel:
    cdef Part parts[MAX_PARTS]  # the transition, any coefficients of the chain, and the emission
    cdef int n_parts
    cdef Chain chain  # that the recursions run on
    cdef Transition transition  # between the states, even if that chain is of their histories
    cdef Emission emission
    cdef Py_ssize_t n_states
    cdef Py_ssize_t width  # n_states, padded

    # The parts of a table of parameters. The transition's rows come first.
    cdef Py_ssize_t opening_row
    cdef Py_ssize_t emission_row
    cdef Py_ssize_t initial_row
    cdef Py_ssize_t n_rows

    # The parts of a table of statistics, in the smoother's order. Again the transition's rows come first.
    cdef Py_ssize_t first_states_row
    cdef Py_ssize_t emission_statistics_row
    cdef Py_ssize_t n_statistic_rows

    # Tables of parameters, each (n_rows, width).
    cdef double[:, ::1] table
    cdef double[:, ::1] previous  # the table before the step in progress
    cdef double[:, ::1] is_free
    cdef double[:, ::1] floors
    cdef double[:, ::1] units  # see measure()

    cdef double[:, ::1] column_prior_counts  # scratch for maximise()

    cdef double[:, ::1] new_table(self, Py_ssize_t n_rows)
    cdef object view(self, double[:, ::1] table)
    cdef int read(self, table, double[:, ::1] out) except -1
    cdef object written(self, double[:, ::1] table)
    cdef Part part_at(self, Py_ssize_t row) noexcept nogil
    cdef Kind kind(self, Py_ssize_t row) noexcept nogil
    cdef Span span(self, Py_ssize_t row) noexcept nogil
    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil
    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil
    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil
    cdef void adopt(self) noexcept nogil
    cdef void measure(self) noexcept nogil
    cdef void project(self) noexcept nogil
    cdef bint constrain(self) noexcept nogil
    cdef void raise_counts(self, const double[::1] exposures, bint with_initial) noexcept nogil
    cdef void count_transitions(self, double[:, ::1] statistics, double[::1] occupancy) noexcept nogil
    cdef void maximise(self, double[:, ::1] counts, const double[::1] prior_count, const double* shares) noexcept nogil


cdef inline bint is_law_of_states(MutableModel model, Py_ssize_t row) noexcept nogil:
    """Whether a row is one of the transition matrix, or the initial law. In the others, a column is one owner's."""
    return row < model.n_states or row == model.initial_row


cdef inline Py_ssize_t owner(MutableModel model, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """The state whose visits inform a number of the table; N stands for the starts of sequences."""
    if row < model.n_states:
        return row
    return model.n_states if model.opening_row <= row < model.emission_row or row == model.initial_row else column


cdef inline void copy_table(double[:, ::1] source, double[:, ::1] target) noexcept nogil:
    memcpy(&target[0, 0], &source[0, 0], source.shape[0] * source.shape[1] * sizeof(double))


cdef inline void clear_table(double[:, ::1] table) noexcept nogil:
    memset(&table[0, 0], 0, table.shape[0] * table.shape[1] * sizeof(double))
