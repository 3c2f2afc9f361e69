from hmmcore.base.arrays cimport Buffer
from hmmcore.engine.pieces cimport Piece, Seam
from hmmcore.engine.recursion cimport Recursion


cdef class Partition:
    cdef Recursion recursion
    cdef Piece* whole
    cdef Piece* pieces
    cdef Py_ssize_t count
    cdef char* repaired  # a flag for each piece
    cdef Buffer storage

    cdef int allocate(self, Recursion recursion, Piece* whole, Py_ssize_t count, Py_ssize_t n_extra) except -1
    cdef void place(self, Py_ssize_t index, Py_ssize_t first, Py_ssize_t end) noexcept
    cdef int cut(self, Recursion recursion, Piece* whole, Py_ssize_t length) except -1
    cdef double* seam(self, Py_ssize_t index, Seam which) noexcept
    cdef void guess_entries(self, Py_ssize_t burn_in) noexcept

    # For a subclass to override.
    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept
    cdef bint second_pass_fits(self, Py_ssize_t index) noexcept
    cdef int run(self, Py_ssize_t index) except -1

    cdef Py_ssize_t count_misfits(self) noexcept
    cdef int repair(self, Py_ssize_t index) except -1
    cdef bint join(self) except -1
