from hmmcore.arrays cimport Series
from hmmcore.recursion cimport Recursion
from hmmcore.transition cimport Matrix


cdef class Viterbi(Recursion):
    cdef const Matrix* best[2]
    cdef Series states
