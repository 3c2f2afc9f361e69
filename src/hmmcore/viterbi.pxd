from hmmcore.base.arrays cimport Buffer, Series
from hmmcore.engine.recursion cimport Recursion, Work


cdef extern from *:
    const double LEAST_PRECISE_SCORE "(-0x1p26)"  # further below the best state's, a score has lost too many digits


cdef class Viterbi(Recursion):
    cdef Series states
    cdef bint prefers_last  # of equal states, at every step of the backtrack but its first
    cdef bint is_unrounded  # scores are plain sums of logarithms, never rescaled
    cdef Buffer first_scores
    cdef double least_score  # a path that falls below it is given up, as if the data were impossible
    cdef const unsigned char[:, ::1] reachable  # (T, N): the states that are not ruled out; or None for all
    cdef const int[::1] rough_path  # (T,): rules out whatever fits far better than it does; or None

    cdef void store_path(self, const Work* work) noexcept nogil
    cdef int keep_to(self, reachable) except -1
    cdef object decode(self, offsets, int workers, states)
    cdef object decode_precisely(self, offsets, int workers, states)
