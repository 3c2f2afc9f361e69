from libc.math cimport INFINITY, isfinite, log

from hmmcore.base.arrays cimport Series
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport LN2, vd
from hmmcore.base.threads cimport Tasks
from hmmcore.base.wide cimport WideRow
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.transitions.chain cimport Chain
from hmmcore.transitions.per_step cimport Varying
from hmmcore.transitions.step cimport Matrix


cdef enum Seam:
    # The vectors that a piece records, each 2 N doubles: values, then their binary exponents.
    FIRST_IN
    FIRST_OUT
    SECOND_IN
    SECOND_OUT
    N_SEAMS

cdef struct LogProb:
    # A log-probability: total + error + log(product) + exponent log(2).
    double total, error, product, exponent

cdef struct Piece:
    # Positions count in the direction of the sweep: position p is time p, or time -1 - p if it runs backward.
    Py_ssize_t start, length
    Py_ssize_t burn_in, look_ahead  # steps before and after, run only so that a guess is forgotten
    const double* entry  # the sweep's vector before the lead
    const double* closing  # the trace's vector after the tail; NULL for no trace
    double* seams  # N_SEAMS vectors, or NULL
    LogProb log_prob

cdef struct SavedRows:
    Py_ssize_t length
    WideRow filtered, predicted, scaled_density
    char* is_wide
    vd* scores
    vd* log_density
    vd* best_scores

cdef struct Work:
    # One group of pieces in progress.
    Piece* pieces
    int n_pieces
    Block block
    Py_ssize_t step  # of the block, counted from the start of the pieces
    bint saves_rows
    WideRow first_vector, second_vector  # the carried vectors
    bint first_is_wide, second_is_wide
    vd* log_prob  # the four fields of a LogProb
    vd* spare  # four rows
    vd* density  # these two have a row for each step of a block
    vd* log_density
    vd* log_scale  # a vector for each step of a block
    WideRow wide_density  # density and log_scale again, for steps in wide numbers
    vd* wide_log_scale
    SavedRows saved
    vd* posterior
    vd* scores
    vd* path
    vd* path_log_prob
    double* discarded
    double* staging  # a block of observations or results for each lane
    double* interleaved
    double* statistics
    double* extra
    void* tasks  # for a step that is long enough to poll them itself
    Varying varying

cdef class Recursion:
    cdef Chain chain
    cdef Emission emission
    cdef Series observations
    cdef int n_states
    cdef bint runs_backward, saves_wide_rows
    cdef bint maximises  # its numbers are scores, not wide probabilities
    cdef bint leaves_rows  # a result for each step
    cdef bint takes_epsilon  # it may run on a chain with a floor added
    cdef double negligible  # and then gives a probability under this as zero
    cdef bint is_serial  # it must not be split
    cdef const double* start_entry
    cdef const double* guessed_entry
    cdef const double* final_closing  # NULL if there is no trace
    cdef const double* guessed_closing
    cdef Py_ssize_t n_statistics, n_extra
    cdef double effort  # the cost of a step, relative to the filter's
    cdef double overlap_margin  # how much longer than a sample of them the slowest merges take

    cdef int bind(self, Chain chain, Emission emission, observations) except -1
    cdef int prepare(self, bint by_lane) except -1
    cdef void first_pass(self, Work* work) noexcept nogil
    cdef void second_pass(self, Work* work) noexcept nogil
    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil
    cdef bint second_passes_agree(self, const double* left, const double* right, const double* weights) noexcept nogil

    cdef const Matrix* stepping(self, bint backward, bint by_lane) except NULL
    cdef bint open_second_pass(self, const double* closing, double* vector) except -1

    cdef double step_cost(self, bint by_lane) noexcept nogil
    cdef Py_ssize_t saved_bytes(self, bint by_lane) noexcept nogil
    cdef Py_ssize_t staging_size(self) noexcept nogil
    cdef Py_ssize_t arrange(self, Work* work, bint by_lane, Py_ssize_t n_steps, double* scratch) noexcept nogil
    cdef Piece whole(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil
    cdef Py_ssize_t first_time(self, const Work* work, int piece) noexcept nogil
    cdef Matrix matrix_for(self, Work* work, const Matrix* packed, int shift, bint transposed) noexcept nogil
    cdef void load(self, Work* work) noexcept nogil
    cdef void store(self, const Work* work, const vd* rows, double* out) noexcept nogil
    cdef void run(self, Work* work, Tasks tasks, int worker) noexcept nogil
    cdef bint run_first_pass(self, Work* work, Py_ssize_t end, Tasks tasks, int worker) noexcept nogil
    cdef void run_second_pass(self, Work* work, Tasks tasks, int worker) noexcept nogil

cdef void widen_densities(Emission emission, Work* work, int first) noexcept nogil
cdef void put_vector(Layout layout, WideRow row, int piece, const double* vector) noexcept nogil
cdef void get_vector(Layout layout, WideRow row, int piece, double* vector) noexcept nogil


cdef inline bint in_body(const Work* work, int piece) noexcept nogil:
    """Whether the block belongs to the piece, rather than to its lead or tail, or to an idle lane."""
    return piece < work.n_pieces and 0 <= work.step < work.pieces[piece].length


cdef inline double value_of(LogProb log_prob) noexcept nogil:
    """-inf for data that is impossible or invalid."""
    cdef double value = log_prob.total + (log_prob.error + log_prob.exponent * LN2)
    if log_prob.product != 1:
        value += log(log_prob.product)
    return value if isfinite(value) else -INFINITY
