from libc.stdint cimport int64_t, uint16_t

from hmmcore.engine.recursion cimport Recursion, Work
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.views cimport Moves


cdef struct Frontier:
    # The best path into each next state, for every state that has one. With n_seen observations each is
    # n_seen + 1 states long, and they are kept in lexicographic order.
    int64_t n_seen
    int64_t n_settled  # the length of the prefix that no future can change
    int64_t n_forced
    int64_t n_paths
    int64_t best  # the last state of the best path so far
    double* scores  # by state
    int64_t* order  # by rank: the state
    int64_t* shared  # by rank: the length of the prefix in common with the path ranked next

cdef struct Candidates:
    # The survivors that the latest observation leaves possible, by rank, and which of them each next state takes.
    int count
    int best
    double* scores
    int64_t* states
    int64_t* shared
    double* chosen  # by next state
    int64_t* slots

cdef class Survivors(Recursion):
    cdef Moves moves
    cdef bint moves_late  # the chain has inputs, and `moves` are those of `staying`
    cdef Transition staying
    cdef Frontier frontier
    cdef uint16_t* pointers  # for each step, from the first of the piece: the predecessor of each next state
    cdef int64_t* settled_counts  # if not NULL, receives n_settled after each step
    cdef int64_t max_lag
    cdef bint failed
    cdef bint has_rescored  # some observation fitted an unreachable state far better than any survivor

    cdef void enter(self, int row) noexcept nogil
    cdef void move_late(self, Work* work, int t, Frontier* frontier, Candidates* live) noexcept nogil
