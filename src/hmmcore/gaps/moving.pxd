from libc.stdint cimport int64_t

from hmmcore.emissions.base cimport Block
from hmmcore.emissions.patches cimport Patches
from hmmcore.base.layout cimport BLOCK


cdef class MovingPatches(Patches):
    cdef list passes
    cdef const int64_t[::1] steps
    cdef Py_ssize_t time, slot  # the next row and gap step
    # Of the latest block.
    cdef Block block
    cdef bint is_gap_step[BLOCK]
    cdef const double* table
    cdef Py_ssize_t width
    cdef double[:, ::1] own_log_densities
    cdef double[:, :, ::1] own_slopes
    cdef object counter, error

    cdef void prepare(self, Block block, const double* table, Py_ssize_t width) noexcept nogil
    cdef void fill(self) noexcept with gil
