from hmmcore.base.simd cimport vd
from hmmcore.base.wide cimport WideRow
from hmmcore.engine.recursion cimport Work
from hmmcore.stays.laws cimport Tally
from hmmcore.stays.sums cimport Sums, windows_of


cdef struct Sheet:
    # Each is a padded row or several, or has an entry for each state.
    double** cells  # their posteriors at the first saved step. They lie as the first pass's do.
    vd* young  # for each step of a leap, the posterior of the stay that begins with the next
    vd* earlier  # of the stays that began before the leap, and that reach the step at hand
    vd* ending  # the chance that a stay ends with that step
    WideRow shares  # for each step of a leap: an earlier cell times its chance, times this, ends there
    vd* laws  # for each step of the leap that was last undone

    # Expected counts.
    Tally* tallies
    vd* jumps  # between observed steps, with a row for each target
    vd* last_jumps  # after the last step
    vd* stays  # from one observed step to the next
    vd* young_counts  # of the stays that began and ended within a leap, with a row for each length
    double* counts  # of the others, by their extra length
    Py_ssize_t pitch  # of those
    Py_ssize_t n_lengths  # that have any

cdef class Smoothing(Sums):
    cdef Py_ssize_t sheet_size(self) noexcept nogil
    cdef void lay_out(self, Work* work) noexcept nogil
    cdef void close(self, Work* work) noexcept nogil
    cdef void undo_leap(self, Work* work, bint counts, bint is_last) noexcept nogil
    cdef void count_open_stays(self, Work* work) noexcept nogil
    cdef void hand_in(self, Work* work) noexcept nogil


cdef inline Sheet* sheet_of(Smoothing smoothing, const Work* work) noexcept nogil:
    return <Sheet*>windows_of(work)[smoothing.n_states - 1].end
