from hmmcore.transitions.base cimport Opening, Transition
from hmmcore.transitions.max_plus_tables cimport MaxPlusTables
from hmmcore.transitions.packing cimport Packed
from hmmcore.transitions.sparse cimport Sparse
from hmmcore.transitions.views cimport Direction, Semiring


cdef class PackedTransition(Transition):
    cdef Sparse sparse
    cdef Py_ssize_t n_nonzero  # what a step costs
    cdef MaxPlusTables tables
    cdef void* forms[2][2][2]  # a Packed or NULL, by semiring, direction and by_lane: for use without the GIL
    cdef list owners  # of the forms

    cdef MaxPlusTables max_plus_tables(self)
    cdef Packed pack_form(self, Semiring semiring, Direction direction, bint by_lane)

cdef Transition constant_transition(matrix, initial, bint changes, Opening opening)
cdef Transition log_transition_of(log_matrix, to_scores)
