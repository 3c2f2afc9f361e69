from hmmcore.viterbi cimport Viterbi


cdef Py_ssize_t merging_tail(Viterbi offline, Py_ssize_t available, double* future) except -1
cdef list stretches_by_forcing(Viterbi offline, Py_ssize_t max_lag, Py_ssize_t shortest, int workers)
