from hmmcore.base.arrays cimport Buffer, Series
from hmmcore.transitions.base cimport Transition


cdef enum Boundary:
    INITIAL  # the first state's law
    UNIFORM  # a guess at the filter that rules nothing out
    NO_FUTURE  # ones: the smoother at the end of a sequence, or a guess
    NO_SCORE  # zeros: Viterbi at the end of a sequence
    UNKNOWN_SCORE  # the same, as a guess
    NO_PAST  # the row of Viterbi's tables that precedes the first state
    UNKNOWN_PAST  # a row of those tables that favours no state
    N_BOUNDARIES

cdef class Chain:
    cdef readonly int n_states
    cdef readonly Py_ssize_t n_carried  # half the doubles of a vector that a pass carries: the same, as a rule
    cdef object sums  # Passes of its own, for the filter and the smoother; or None
    cdef Transition kernel
    cdef Buffer boundaries

    cdef int adopt(self, Transition kernel) except -1
    cdef object maxima(self)
    cdef double* boundary(self, Boundary which) noexcept nogil
    cdef void set_initial(self, const double* law, int n_given) noexcept nogil
    cdef void open_at(self, Series series, Py_ssize_t time, double* vector) noexcept nogil

cdef Chain chain_of(Transition kernel)
