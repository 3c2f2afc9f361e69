from hmmcore.base.arrays cimport Buffer
from hmmcore.base.threads cimport MAX_WORKERS, Tasks
from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef class ScratchTasks(Tasks):
    cdef Py_ssize_t n_tasks
    cdef Py_ssize_t scratch_size  # doubles, for each worker
    cdef list buffers
    cdef double* scratch[MAX_WORKERS]

    cdef int launch(self, double work, int workers) except -1

cdef class PieceTasks(ScratchTasks):
    cdef Recursion recursion
    cdef Piece* pieces
    cdef Py_ssize_t n_pieces, n_groups
    cdef bint by_lane
    cdef const char* selected
    cdef Buffer statistics
    cdef double* destination

    cdef int allow(self, bint by_lane, Py_ssize_t n_steps) except -1
    cdef int divide(self, Py_ssize_t n_groups, double* statistics) except -1
    cdef void collect(self) noexcept nogil
    cdef void run_group(self, Py_ssize_t group, double* statistics, int worker) noexcept nogil
    cdef void run_pieces(self, Piece* pieces, int count, bint by_lane, double* statistics, int worker) noexcept nogil

cdef PieceTasks tasks_for(Recursion recursion, Piece* pieces, Py_ssize_t n_pieces, bint by_lane, double* statistics)
cdef int run_alone(Recursion recursion, Piece* piece, double* statistics) except -1
cdef void add_to(double* totals, const double* amounts, Py_ssize_t count) noexcept nogil
