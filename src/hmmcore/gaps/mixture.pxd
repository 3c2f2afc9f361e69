from libc.stdint cimport int32_t, int64_t

from hmmcore.gaps.step cimport Frame, Model, Origin, Spare


cdef struct Cursor:
    # Where the filter stands between two steps.
    Py_ssize_t time, slot, sequence  # the next row, gap step and start of a sequence
    Py_ssize_t n_lags, n_given  # as in a Mixture
    Py_ssize_t n_components, n_unknown
    Origin origin

cdef class Gaps:
    cdef const double[:] series
    cdef const int64_t[::1] starts, step_rows
    cdef Py_ssize_t order, first, most_unknown
    cdef readonly object steps

cdef class Frames:
    cdef Frame* frames
    cdef double[:, :, ::1] numbers
    cdef object owners

cdef class MixtureFilter:
    cdef Gaps gaps
    cdef Py_ssize_t n_states, most_components, most_branches, n_numbers
    cdef object numbers, entry
    cdef const double[:, :, :] transitions
    cdef const int32_t[:] known_states
    cdef const double[:, ::1] seeds
    # Of the pass that is under way.
    cdef Model model
    cdef Spare spare
    cdef void* log_initial
    cdef Py_ssize_t width
    cdef double work_since_poll
    cdef object owners

    cdef int open(self, Py_ssize_t first_slope, Py_ssize_t width) except -1
    cdef Frames new_frames(self, Py_ssize_t count)
    cdef Cursor enter(self, Frames frames, Py_ssize_t first_slope) except *
    cdef void lay_out(self, Frame* frame, Py_ssize_t n_components, Py_ssize_t n_unknown) noexcept nogil
    cdef bint seek(self, Cursor* cursor) noexcept nogil
    cdef void plan(self, Cursor* cursor, const Frame* before, Frame* frame) noexcept nogil
    cdef int advance(self, Cursor* cursor, const Frame* before, Frame* frame) except -1 nogil
    cdef object leave(self, Cursor cursor, Frames frames, Py_ssize_t index)


cdef inline double largest_variance(double noise) noexcept nogil:
    """To which an explosive state may take an unknown lag, given the largest of the model's own variances."""
    return 1e200 * min(noise, 1e90)


cdef inline Py_ssize_t carried_size(Py_ssize_t n_states, Py_ssize_t n_components, Py_ssize_t n_unknown) noexcept nogil:
    """How many numbers, at the start of a frame, the next step needs."""
    return n_states + n_components * (1 + n_unknown + n_unknown * n_unknown)
