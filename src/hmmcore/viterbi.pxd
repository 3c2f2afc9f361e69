from hmmcore.arrays cimport Buffer, Series
from hmmcore.moves cimport Moves
from hmmcore.recursion cimport Recursion
from hmmcore.transition cimport Matrix


cdef class Viterbi(Recursion):
    cdef Moves moves
    cdef const Matrix* best[2]
    cdef Series states
    cdef bint prefers_last  # of equal states, at every step of the trace but its first
    cdef bint is_unrounded  # scores are plain sums of logarithms, never rescaled
    cdef Buffer first_scores

    cdef object decode(self, offsets, int workers, states)
