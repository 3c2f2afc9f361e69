from libc.stdint cimport int8_t, int64_t

from hmmcore.continuous.costs cimport Chain
from hmmcore.base.threads cimport Tasks


cdef enum Outcome:
    UNSOLVED
    SOLVED
    OUT_OF_MEMORY

cdef struct Problem:
    Chain chain
    const double* y  # NaN is missing; the last is observed
    double* x
    Py_ssize_t n


cdef class Paths(Tasks):
    cdef Chain chain
    cdef const double[::1] y
    cdef double[::1] x
    cdef const int64_t[::1] bounds
    cdef int8_t[::1] outcomes

    cdef Problem trimmed(self, Py_ssize_t sequence) noexcept nogil
    cdef void conclude(self, Py_ssize_t sequence, const Problem* problem, Outcome outcome) noexcept nogil
    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil
    cdef bint solve_in_pieces(self, const Problem* problem, int workers) except -1
    cdef object find(self, double work_per_step, int workers)
