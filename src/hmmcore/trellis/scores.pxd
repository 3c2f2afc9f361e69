from libc.stdint cimport int32_t, int64_t

from hmmcore.base.arrays cimport Series


cdef struct Columns:
    Py_ssize_t count
    const int32_t* indices  # NULL for the first `count`

cdef class Scores(Series):
    cdef Py_ssize_t n_sequences
    cdef Py_ssize_t n_given  # columns in the caller's array
    cdef const char** first_rows  # of each sequence
    cdef const char* only_first_row
    cdef bint takes_missing
    cdef const int64_t* bounds  # where each sequence starts among the concatenated steps, then their number
    cdef int64_t only_bounds[2]
    cdef Columns columns
    # Each of these may be NULL.
    cdef const double* initial
    cdef const double* final
    cdef const int32_t* known_states
    cdef const double* shares
    cdef list owners

    cdef int find_sequences(self, values, offsets) except -1
    cdef Py_ssize_t sequence_of(self, Py_ssize_t time) noexcept nogil
    cdef void copy_rows(self, Py_ssize_t sequence, Py_ssize_t step, Py_ssize_t count, Columns columns, double* out,
                        Py_ssize_t pitch) noexcept nogil
    cdef void settle_missing(self, double* row, Py_ssize_t count) noexcept nogil

cdef void* memory_of(array) except? NULL


cdef inline Py_ssize_t length_of(Scores scores, Py_ssize_t sequence) noexcept nogil:
    return scores.bounds[sequence + 1] - scores.bounds[sequence]


cdef inline const char* row_at(Scores scores, Py_ssize_t sequence, Py_ssize_t step) noexcept nogil:
    return scores.first_rows[sequence] + step * scores.row_stride


cdef inline double score_at(Scores scores, Py_ssize_t sequence, Py_ssize_t step, Py_ssize_t column) noexcept nogil:
    cdef const char* entry = row_at(scores, sequence, step) + column * scores.column_stride
    return (<const float*>entry)[0] if scores.view.itemsize == 4 else (<const double*>entry)[0]
