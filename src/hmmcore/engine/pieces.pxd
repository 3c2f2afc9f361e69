# A piece is a run of consecutive steps of one sequence, with the vectors that stand for everything outside it.
from libc.math cimport INFINITY, isfinite, log

from hmmcore.base.simd cimport LN2, add_compensated, lane, splat, vd


cdef enum Mark:
    ABSENT  # only as a closing: the piece has no second pass
    OUTERMOST  # the sequence itself starts or ends here
    GIVEN  # the vector comes from the steps beyond, or from the caller
    GUESSED  # a stand-in, which a burn-in or a look-ahead must make the recursion forget
    STEPPED  # given, with the chain's step into the piece already taken

cdef struct Edge:
    # Where a pass comes into a piece.
    Mark mark
    const double* vector  # N values, then their N binary exponents

cdef enum Seam:
    # The vectors that a piece records as each pass comes into it and goes out of it.
    FIRST_IN
    FIRST_OUT
    SECOND_IN
    SECOND_OUT
    N_SEAMS

cdef struct LogProb:
    # total + error + log(product) + exponent log(2). A step multiplies into the product, and so takes no logarithm.
    double total
    double error  # what rounding has dropped from the total
    double product
    double exponent

cdef struct Piece:
    # Positions count in the direction of the first pass: position p is time p, or time -1 - p if it runs backward.
    Py_ssize_t start
    Py_ssize_t length
    Py_ssize_t burn_in  # steps before the start, run only so that a guessed entry is forgotten
    Py_ssize_t look_ahead  # steps after the end, run only so that the closing comes from further on
    Edge entry  # of the first pass, before the burn-in
    Edge closing  # of the second pass, after the look-ahead
    double* seams  # receives N_SEAMS vectors, unless it is NULL
    LogProb log_prob


cdef inline Edge outermost(const double* vector) noexcept nogil:
    return Edge(OUTERMOST, vector)


cdef inline Edge given(const double* vector) noexcept nogil:
    return Edge(GIVEN, vector)


cdef inline Edge guessed(const double* vector) noexcept nogil:
    return Edge(GUESSED, vector)


cdef inline Edge no_second_pass() noexcept nogil:
    return Edge(ABSENT, NULL)


cdef inline LogProb log_prob_of(double total) noexcept nogil:
    return LogProb(total=total, error=0, product=1, exponent=0)


cdef inline void add_log(LogProb* log_prob, double term) noexcept nogil:
    """Add a term to the total, and keep what rounding drops."""
    cdef vd total = splat(log_prob.total)
    cdef vd error = splat(log_prob.error)
    add_compensated(&total, &error, splat(term))
    log_prob.total = lane(total, 0)
    log_prob.error = lane(error, 0)


cdef inline double value_of(LogProb log_prob) noexcept nogil:
    """-inf for data that is impossible or invalid."""
    cdef double value = log_prob.total + (log_prob.error + log_prob.exponent * LN2)
    if log_prob.product != 1:
        value += log(log_prob.product)
    return value if isfinite(value) else -INFINITY


cdef inline Piece new_piece(Py_ssize_t start, Py_ssize_t length, Edge entry, double* seams) noexcept nogil:
    """With no burn-in and no second pass."""
    cdef Piece piece
    piece.start = start
    piece.length = length
    piece.burn_in = 0
    piece.look_ahead = 0
    piece.entry = entry
    piece.closing = no_second_pass()
    piece.seams = seams
    piece.log_prob = log_prob_of(0)
    return piece


cdef inline bint has_second_pass(const Piece* piece) noexcept nogil:
    return piece.closing.mark != ABSENT


cdef inline Py_ssize_t seams_size(Py_ssize_t n_states) noexcept nogil:
    """The doubles that a piece's seams take."""
    return N_SEAMS * 2 * n_states


cdef inline double* seam_of(const Piece* piece, Seam which, Py_ssize_t n_states) noexcept nogil:
    return piece.seams + <int>which * 2 * n_states


cdef inline Py_ssize_t pieces_size(Py_ssize_t count) noexcept nogil:
    """The doubles that this many pieces take, without their seams."""
    return count * <Py_ssize_t>(sizeof(Piece) // sizeof(double))
