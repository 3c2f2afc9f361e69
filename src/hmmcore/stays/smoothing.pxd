from hmmcore.engine.recursion cimport Work
from hmmcore.stays.laws cimport Tally
from hmmcore.stays.sums cimport Sums, windows_of


cdef struct Posterior:
    # Of one state's stays that are under way.
    double* cells  # at the first saved step. They lie as the first pass's do.
    double tail
    double ending  # the chance that a stay ends with the step at hand
    double* counts  # of the stays that have ended, by their extra length

cdef struct Sheet:
    Posterior* posteriors
    Tally* tallies
    double* jumps  # their expected numbers, with a padded row for each source
    double* moves  # the same between observed steps, with the stays on the diagonal
    Py_ssize_t pitch  # of the counts
    Py_ssize_t n_lengths  # that have any

cdef class Smoothing(Sums):
    cdef void lay_out(self, Work* work) noexcept nogil
    cdef void close_at(self, Work* work, Py_ssize_t end) noexcept nogil
    cdef void undo_jumps(self, Work* work, Py_ssize_t time, bint counts, bint is_observed) noexcept nogil
    cdef void step_back(self, Work* work, Py_ssize_t time, bint counts, bint is_last, double* law) noexcept nogil
    cdef void count_open_stays(self, Work* work, Py_ssize_t end) noexcept nogil
    cdef void hand_in(self, Work* work) noexcept nogil


cdef inline Sheet* sheet_of(Smoothing smoothing, const Work* work) noexcept nogil:
    return <Sheet*>windows_of(work)[smoothing.n_states - 1].end
