from hmmcore.arrays cimport Buffer
from hmmcore.filter cimport Filter
from hmmcore.recursion cimport Work
from hmmcore.simd cimport LANES, vd


cdef struct Term:
    # An entry of the Jacobian of the model's raw numbers in theta.
    int row  # of the raw numbers: N rows of Q, then the emission's parameters
    int state  # the column there
    int parameter
    double coefficient

cdef struct Derivative:
    # One worker's share of the parameters, a chunk of LANES at a time.
    Py_ssize_t first_chunk, end_chunk
    vd* log_slopes  # [chunk][state]: d log p / d theta
    vd* score  # [chunk]
    vd* ahead  # [state]
    double* joint  # [state][next state]
    double* emission_slopes

cdef class Tangent(Filter):
    cdef Py_ssize_t n_parameters, n_chunks, n_terms, n_transition_terms
    cdef Term* terms
    cdef Buffer term_storage
    cdef Buffer transition  # padded rows
    cdef Buffer start  # log_slopes at the start of a sequence

    cdef int set_jacobian(self, rows, parameters, coefficients, start) except -1
    cdef Derivative derivative_of(self, Work* work) noexcept nogil
    cdef void spread(self, const double* log_slopes, vd* chunks) noexcept nogil
    cdef void differentiate(self, Work* work, int t, Derivative derivative) noexcept nogil


cdef inline double* entry(vd* chunks, int n_states, int state, int parameter) noexcept nogil:
    cdef size_t index = parameter
    return <double*>(chunks + index // LANES * n_states + state) + index % LANES
