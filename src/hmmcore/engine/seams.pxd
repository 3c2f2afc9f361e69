from hmmcore.base.arrays cimport Buffer
from hmmcore.engine.pieces cimport Piece, Seam
from hmmcore.engine.recursion cimport Recursion


cdef enum Kind:
    WAVES  # each is solved in its turn
    SPECULATED  # all have been run already, from guesses
    CONNECTED  # all have been run already, from true entries
    SERIAL  # each is swept in its turn, and traced on the way back

ctypedef int (*Solver)(Recursion recursion, Piece* whole, double* statistics, int workers) except -1

cdef class Partition:
    cdef Recursion recursion
    cdef Piece* whole
    cdef Piece* pieces
    cdef char* repaired
    cdef Py_ssize_t count
    cdef Kind kind
    cdef int workers
    cdef double* statistics
    cdef list wave_statistics
    cdef Buffer storage
    cdef Solver solve  # for waves

    cdef double* seam(self, Py_ssize_t index, Seam which) noexcept nogil
    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept nogil
    cdef bint second_pass_fits(self, Py_ssize_t index) noexcept nogil
    cdef Py_ssize_t count_misfits(self) noexcept nogil
    cdef int run_from_truth(self, Py_ssize_t index) except -1
    cdef int join(self) except -1

cdef Partition cut(Recursion recursion, Piece* whole, Py_ssize_t length, Kind kind, double* statistics, int workers)
