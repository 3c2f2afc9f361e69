from hmmcore.base.arrays cimport Buffer
from hmmcore.transitions.max_plus_tables cimport MaxPlusTables
from hmmcore.transitions.sparse cimport Sparse
from hmmcore.transitions.step cimport Matrix


cdef enum Direction:
    FORWARD  # sums over the state now, for each next state
    BACKWARD  # sums over the next state, for each state now

cdef enum Boundary:
    INITIAL  # the first state's law
    UNIFORM  # a guess at the filter that rules nothing out
    NO_FUTURE  # ones: the smoother at the end of a sequence, or a guess
    NO_SCORE  # zeros: Viterbi at the end of a sequence, or a guess
    NO_PAST  # the row of Viterbi's tables that precedes the first state
    UNKNOWN_PAST  # a row of those tables that favours no state
    N_BOUNDARIES

cdef class Chain:
    cdef readonly int n_states
    cdef readonly object initial
    cdef object dense
    cdef Sparse sparse
    cdef Py_ssize_t n_nonzero  # what a step costs
    cdef Py_ssize_t n_listed  # the entries of Matrix.listed; zero if there is none
    cdef bint is_banded  # its entries fill a few diagonals, so that a step by state wastes little
    cdef bint is_mixing  # no entry is zero, or nearly
    cdef const double* law
    cdef double* values  # of a chain that changes
    cdef const double[:, :, ::1] steps  # of one that varies
    cdef bint varies, has_epsilon
    cdef dict with_epsilons
    cdef Buffer boundaries
    cdef list packed
    cdef void* sums[4]  # the same, for use without the GIL
    cdef MaxPlusTables best

    cdef int set_boundaries(self, initial) except -1
    cdef double* boundary(self, Boundary which) noexcept nogil
    cdef const Matrix* matrix(self, Direction direction, bint by_lane) except NULL
    cdef MaxPlusTables moves(self)
    cdef Chain with_epsilon(self, double epsilon)
    cdef void set_initial(self, const double* law) noexcept nogil
    cdef void assign(self, const double* transition, Py_ssize_t pitch) noexcept nogil
