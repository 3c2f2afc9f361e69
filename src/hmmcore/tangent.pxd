from hmmcore.base.arrays cimport Buffer
from hmmcore.base.simd cimport LANES, vd
from hmmcore.emissions.patches cimport Patches
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport Filter
from hmmcore.transitions.views cimport Term


cdef extern from *:
    # Below this log-density, an observation's slopes are large enough for their rounding to show in later steps.
    const double WILD_LOG_DENSITY "(-1e4)"

cdef struct Derivative:
    # The parameters come a chunk of LANES at a time.
    Py_ssize_t end_chunk  # those from here on are left out
    vd* log_slopes  # [chunk][state]: d log p / d theta
    vd* score  # [chunk]
    vd* ahead  # [state]
    double* joint  # [state][next state]
    double* emission_slopes

cdef class Tangent(Filter):
    cdef Py_ssize_t n_parameters, n_chunks, n_terms
    cdef Py_ssize_t n_transition_terms, n_chain_terms  # the first of the terms; the latter with the opening's
    cdef Py_ssize_t emission_row  # of the parameter table
    cdef Term* terms
    cdef Buffer term_storage
    cdef Term* emitted  # the emission's terms, for each row and entry of its slopes
    cdef Py_ssize_t n_emitted
    cdef Buffer emitted_storage
    cdef Py_ssize_t n_row_chunks
    cdef Buffer by_row  # [chunk][next state] coefficients, and then each parameter's row of Q
    cdef Buffer start  # log_slopes at the start of a sequence
    cdef Patches patches  # the emission's, if it has any

    cdef int set_jacobian(self, rows, parameters, coefficients, start) except -1
    cdef int list_emitted(self) except -1
    cdef int group_by_row(self) except -1
    cdef Derivative derivative_of(self, Work* work) noexcept nogil
    cdef void spread(self, const double* log_slopes, vd* chunks) noexcept nogil
    cdef void begin_slopes(self, Py_ssize_t time, vd* log_slopes) noexcept nogil
    cdef void differentiate(self, Work* work, int t, const Derivative* derivative) noexcept nogil


cdef inline Py_ssize_t position(Py_ssize_t n_states, Py_ssize_t state, Py_ssize_t parameter) noexcept nogil:
    """Among the doubles of log_slopes."""
    return (parameter // LANES * n_states + state) * LANES + parameter % LANES
