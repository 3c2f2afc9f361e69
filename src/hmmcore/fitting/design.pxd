from hmmcore.base.arrays cimport Series
from hmmcore.engine.recursion cimport Work
from hmmcore.fitting.online cimport Online


cdef class DesignFollower:
    cdef double[:, ::1] emission_statistics  # of this period
    cdef double[:, ::1] estimates  # the M-step's table
    cdef double[:, ::1] prior_counts  # a row for each of the emission's columns
    # Only if the chain has inputs.
    cdef bint follows_chain
    cdef double[:, ::1] chain_statistics
    cdef double[:, ::1] laws  # filtered, at each step of this period
    cdef double[:, ::1] inputs  # of the move out of each
    cdef Series input_series
    cdef double[:, ::1] ones
    cdef double[::1] scratch

    cdef void note_step(self, Online estimator, Work* work, int t, Py_ssize_t slot) noexcept nogil
    cdef void note_opening(self, Online estimator, Py_ssize_t time) noexcept nogil
    cdef void follow(self, Online estimator, Work* work, Py_ssize_t n_steps, double n_remembered,
                     const double[::1] mean_visits) noexcept nogil
    cdef void add_moves(self, Online estimator, Work* work, Py_ssize_t n_steps) noexcept nogil
