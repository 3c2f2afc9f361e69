from libc.string cimport memcpy

from hmmcore.base.wide cimport WideRow
from hmmcore.engine.pieces cimport FIRST_OUT, LogProb, Piece, seam_of, value_of
from hmmcore.engine.recursion cimport Recursion, Work


cdef enum:
    LOG_PROB_SIZE = 4  # the doubles of the LogProb that ends a stream's state

cdef enum Saving:
    NOTHING
    LAWS  # the filtered and the predicted
    FOR_SMOOTHER  # the filtered laws and the scaled densities, for every step of the piece and not only of the block

cdef class Filter(Recursion):
    # (T, N) results, each of which may be NULL.
    cdef double* filtered
    cdef double* predicted
    cdef double* filtered_exponents
    cdef double* predicted_exponents
    cdef double* log_scores  # (T,): log c

    cdef int write_to(self, tuple results) except -1
    cdef int run_chunk(self, Piece* whole) except -1
    cdef void advance(self, Work* work, Saving saving) noexcept nogil
    cdef void store_law(self, Work* work, WideRow rows, double* values, double* exponents) noexcept nogil
    cdef void store_scores(self, const Work* work) noexcept nogil

cdef bint proportional(int n_states, const double* left, const double* right, const double* weights,
                       double negligible_exponent) noexcept nogil
cdef double* rows_of(Recursion recursion, double[:, ::1] out) except? NULL
cdef double* scores_of(Recursion recursion, double[::1] out) except? NULL
cdef tuple resume_with(Filter recursion, Py_ssize_t first, Py_ssize_t end, const double[::1] state, bint afresh)


cdef inline double gain_of(LogProb before, LogProb after) noexcept nogil:
    """The log-likelihood of the steps between, without the rounding of a long total."""
    return value_of(LogProb(total=after.total - before.total, error=after.error - before.error,
                            product=after.product / before.product, exponent=after.exponent - before.exponent))


cdef inline void write_state(const Piece* piece, Py_ssize_t n_states, double* state) noexcept nogil:
    """Write a stream's state after this piece: the vector that it ended with, then its log-probability."""
    memcpy(state, seam_of(piece, FIRST_OUT, n_states), 2 * n_states * sizeof(double))
    memcpy(state + 2 * n_states, &piece.log_prob, sizeof(LogProb))
