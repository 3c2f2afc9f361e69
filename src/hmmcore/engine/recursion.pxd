from hmmcore.base.arrays cimport Series
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport LANES, add_compensated, exponent_of, mantissa_of, vd
from hmmcore.base.threads cimport Tasks
from hmmcore.base.wide cimport WideRow
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.engine.pieces cimport ABSENT, Edge, LogProb, Piece, new_piece
from hmmcore.transitions.base cimport Transition, extent_of
from hmmcore.transitions.chain cimport Chain
from hmmcore.transitions.views cimport BACKWARD, FORWARD, Direction, Matrix, Semiring, TransitionBlock


cdef struct LaneLogProbs:
    # The fields of a LogProb, with a piece in each lane.
    vd total
    vd error
    vd product
    vd exponent

cdef struct SavedRows:
    # What a first pass saves for the second, with a row for each step. A recursion uses only some of these, so they
    # share memory: see Recursion.arrange.
    Py_ssize_t length  # the steps that there is room for
    WideRow filtered
    WideRow predicted
    WideRow scaled_density  # the densities over their predicted mean, which the smoother saves in place of `predicted`
    char* is_wide  # for each step, whether the rows above have exponents
    vd* scores  # Viterbi's
    vd* log_density  # Viterbi's
    vd* best_scores  # Viterbi's: one vector for each step

cdef struct Work:
    # One group of pieces in progress, and one worker's scratch.
    Piece* pieces
    int n_pieces
    Block block
    TransitionBlock transitions
    Py_ssize_t step  # the block's first, counted from the start of the pieces: negative in a burn-in
    void* tasks  # for a step that is long enough to poll them itself
    double* statistics  # to add to, or NULL

    # What the passes carry from block to block.
    WideRow first_vector
    WideRow second_vector
    bint first_is_wide
    bint second_is_wide
    LaneLogProbs* log_prob
    bint saves_rows
    bint is_returning  # the second pass has begun
    SavedRows saved

    # A row for each step of the block.
    vd* log_density
    vd* density  # over the step's largest
    WideRow wide_density
    vd* scores  # log-densities on Viterbi's grid
    vd* posterior
    double* discarded  # where a lane that has no results writes them

    # A vector for each step of the block.
    vd* log_scale  # the logarithm of what `density` was divided by
    vd* wide_log_scale  # the same for `wide_density`
    vd* log_factor  # where the filter gives its laws, c is exp(log_factor) times `normaliser`
    vd* normaliser
    vd* path  # Viterbi's states

    vd* spare  # N_SPARE_ROWS rows, which do not outlive a step
    double* staging  # a block of observations for each lane
    double* interleaved  # the same, by lane
    double* extra  # Recursion.n_extra doubles, which a subclass lays out
    double* own  # for the Passes of a chain that has them

cdef class Recursion


cdef class Passes:
    cdef double cost  # rough nanoseconds for a step of the first pass
    cdef Py_ssize_t saved_bytes  # for each step

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil
    cdef void put_first(self, Work* work, const double* vector) noexcept nogil
    cdef void get_first(self, const Work* work, double* vector) noexcept nogil
    cdef void put_second(self, Work* work, const double* vector) noexcept nogil
    cdef void get_second(self, const Work* work, double* vector) noexcept nogil
    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil
    cdef bint second_passes_agree(self, const double* left, const double* right) noexcept nogil
    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil
    cdef void retreat(self, Work* work) noexcept nogil


cdef class Recursion:
    cdef Chain chain
    cdef Passes passes  # the chain's, which take every step in this recursion's place; or None
    cdef Transition transition  # the chain's, unless a plan has added an epsilon to it
    cdef Emission emission
    cdef Series observations
    cdef int n_states  # of the chain, which may be histories
    cdef Py_ssize_t n_carried  # half of the doubles in one of its vectors
    cdef int n_shown  # columns of the results: as many, or the emission's states, over whose histories they are sums
    cdef bint runs_backward  # its first pass goes from the last observation to the first
    cdef bint has_opening  # its first pass begins in a law that the chain's opening gives, and not in start_entry
    cdef bint saves_wide_rows
    cdef bint maximises  # its numbers are Viterbi's scores, not probabilities
    cdef bint leaves_rows  # it gives a result for each step
    cdef bint takes_epsilon  # it may run on a chain with an epsilon added to every transition
    cdef double negligible  # and then gives a probability under this as zero
    cdef bint may_need_epsilon  # its second pass has met a move that may owe more than that to the epsilon
    cdef bint is_serial  # its sequences must not be cut into pieces that run side by side
    cdef Edge start_entry
    cdef Edge guessed_entry
    cdef Edge final_closing  # this and the next are ABSENT if there is no second pass
    cdef Edge guessed_closing
    cdef Py_ssize_t n_statistics  # doubles
    cdef Py_ssize_t n_extra
    cdef double effort  # the cost of a step, relative to the filter's
    cdef double filter_costs[2]  # of the filter's step, by state and by lane
    cdef double overlap_margin  # how much longer than a sample of them the slowest merges take

    # For a subclass to implement.
    cdef int bind(self, Chain chain, Emission emission, observations) except -1
    cdef int prepare(self, bint by_lane) except -1
    cdef void first_pass(self, Work* work) noexcept nogil
    cdef void second_pass(self, Work* work) noexcept nogil
    cdef void put_first(self, Work* work, int piece, const double* vector) noexcept nogil
    cdef void get_first(self, const Work* work, int piece, double* vector) noexcept nogil
    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil
    cdef double bits_apart(self, const double* left, const double* right) noexcept nogil
    cdef bint second_passes_agree(self, const double* left, const double* right, const double* first) noexcept nogil
    cdef Edge open_second_pass(self, Edge closing, double* vector) except *

    cdef void share_inputs(self, Recursion other) noexcept
    cdef void use_transition(self, Transition transition) noexcept
    cdef void use_passes(self, Passes passes) noexcept
    cdef double step_cost(self, bint by_lane) noexcept nogil
    cdef Py_ssize_t saved_bytes(self, bint by_lane) noexcept nogil
    cdef Py_ssize_t staging_size(self) noexcept nogil
    cdef Py_ssize_t arrange(self, Work* work, bint by_lane, Py_ssize_t n_steps, double* scratch) noexcept nogil
    cdef Py_ssize_t first_time(self, const Work* work, int piece) noexcept nogil
    cdef void view_chain(self, Work* work, Semiring semiring, Direction direction, int shift,
                         Matrix* out) noexcept nogil
    cdef void load(self, Work* work) noexcept nogil
    cdef void store(self, const Work* work, const vd* rows, double* out) noexcept nogil
    cdef void run(self, Work* work, Tasks tasks, int worker) noexcept nogil
    cdef bint run_first_pass(self, Work* work, Py_ssize_t end, Tasks tasks, int worker) noexcept nogil
    cdef void run_second_pass(self, Work* work, Tasks tasks, int worker) noexcept nogil

cdef void widen_densities(Emission emission, Work* work, int first) noexcept nogil
cdef void put_vector(Layout layout, WideRow row, int piece, const double* vector) noexcept nogil
cdef void get_vector(Layout layout, WideRow row, int piece, double* vector) noexcept nogil


cdef inline Py_ssize_t row_width(Chain chain, Emission emission) noexcept nogil:
    """A row of the data has the emission's columns, and then the chain's inputs."""
    return emission.n_columns + extent_of(chain.kernel, True).n_inputs


cdef inline int lanes_of(Recursion recursion) noexcept nogil:
    """The most pieces that a group can have."""
    return LANES if recursion.passes is None else 1


cdef inline void add_step(LaneLogProbs* log_prob, vd log_scale, vd normaliser) noexcept nogil:
    """Add log c, which is log_scale + log(normaliser)."""
    add_compensated(&log_prob.total, &log_prob.error, log_scale)
    cdef vd product = log_prob.product * normaliser
    log_prob.product = mantissa_of(product)
    log_prob.exponent += exponent_of(product)


cdef inline void put_log_prob(LaneLogProbs* lanes, int piece, LogProb log_prob) noexcept nogil:
    (<double*>&lanes.total)[piece] = log_prob.total
    (<double*>&lanes.error)[piece] = log_prob.error
    (<double*>&lanes.product)[piece] = log_prob.product
    (<double*>&lanes.exponent)[piece] = log_prob.exponent


cdef inline LogProb get_log_prob(const LaneLogProbs* lanes, int piece) noexcept nogil:
    cdef LogProb log_prob
    log_prob.total = (<const double*>&lanes.total)[piece]
    log_prob.error = (<const double*>&lanes.error)[piece]
    log_prob.product = (<const double*>&lanes.product)[piece]
    log_prob.exponent = (<const double*>&lanes.exponent)[piece]
    return log_prob


cdef inline bint in_body(const Work* work, int piece) noexcept nogil:
    """Whether the block belongs to the piece, rather than to its burn-in or look-ahead, or to an idle lane."""
    return piece < work.n_pieces and 0 <= work.step < work.pieces[piece].length


cdef inline Piece whole_sequence(Recursion recursion, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """The piece that is the whole sequence of times first to end - 1."""
    cdef Piece piece = new_piece(-end if recursion.runs_backward else first, end - first, recursion.start_entry, NULL)
    piece.closing = recursion.final_closing
    return piece


cdef inline Direction first_direction(Recursion recursion) noexcept nogil:
    """The way that the first pass goes in time."""
    return BACKWARD if recursion.runs_backward else FORWARD


cdef inline bint has_two_passes(Recursion recursion) noexcept nogil:
    return recursion.final_closing.mark != ABSENT
