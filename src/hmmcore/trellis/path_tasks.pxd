from libc.stdint cimport int32_t

from hmmcore.engine.scheduler cimport ScratchTasks
from hmmcore.trellis.scores cimport Scores


cdef extern from *:
    const double LEAST_EXACT_SCORE "(-0x1p23)"  # sums on Viterbi's grid are exact down to here


cdef class PathTasks(ScratchTasks):
    cdef Scores scores
    cdef int32_t* path  # for each of the concatenated steps
    cdef double* log_probs

    cdef double decode(self, Py_ssize_t sequence, double* scratch, int worker) noexcept nogil
    cdef tuple decode_all(self, double work, int workers)
