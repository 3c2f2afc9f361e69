from libc.stdint cimport int32_t

from hmmcore.base.arrays cimport Buffer


cdef struct Junction:
    # One step of a path.
    int32_t state
    int32_t detour  # the best state that is yet to be tried here
    Py_ssize_t since  # the step at which its stay began
    double loss  # of score by the detour; or inf if there is none
    double log_prob  # of the path from the move into this step on

cdef struct Row:
    # For each state that one step may take.
    const double* moves
    const double* future  # the best score from that step on, which is to be added to `moves`
    const double* logs  # of the move
    const double* log_density

cdef class Path:
    cdef Buffer storage
    cdef Junction* steps
    cdef Py_ssize_t first_open  # a detour at an earlier step belongs to a path that came before
    cdef Py_ssize_t best_open  # the step of the least loss
    cdef double loss  # against the best path
    cdef double log_prob

cdef class Ranking:
    cdef int n_states
    cdef Py_ssize_t length
    cdef bint heeds_stays

    cdef Row row(self, Py_ssize_t t, const Junction* before) noexcept
    cdef Junction best_junction(self, Py_ssize_t t, const Junction* before) noexcept
    cdef void try_next(self, Row row, Junction* junction) noexcept
    cdef Path new_path(self)
    cdef double finish(self, Junction* steps, Py_ssize_t first, const Junction* best) noexcept
    cdef Path branch(self, Path parent, const Junction* best)
    cdef tuple ranked(self, Py_ssize_t count)

cdef int check_size(Py_ssize_t count, Py_ssize_t length, Py_ssize_t n_states) except -1
cdef tuple no_paths(Py_ssize_t length)
