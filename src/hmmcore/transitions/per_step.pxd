from hmmcore.transitions.base cimport Transition


cdef Transition per_step_transition(const double[:, :, ::1] matrices, initial)
