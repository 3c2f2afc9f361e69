# The chain as the inner loops see it for one block: plain structs, which any kind of Transition can fill.
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport LANES, vd
from hmmcore.base.tables cimport Rows
from hmmcore.transitions.pruning cimport Pruning, Shortlists
from hmmcore.transitions.sparse cimport Entries


cdef extern from *:
    const double MIXING "0x1p-100"  # a chain mixes if every entry is above this

cdef enum:
    MOST_CLASSES = 8

cdef enum Semiring:
    SUM_PRODUCT  # of probabilities
    MAX_PLUS  # of Viterbi's scores
    WIDE_SUM_PRODUCT  # each term scaled by 2^(its exponent - the output's); it reads the matrices of SUM_PRODUCT

cdef enum Direction:
    FORWARD  # sums over the state now, for each next state
    BACKWARD  # sums over the next state, for each state now

cdef struct TransitionBlock:
    # The steps of the chain that one block of a group takes.
    void* transition
    void* series  # the rows of the data, which end with the chain's inputs
    Layout layout
    int n_steps
    bint opens  # its one step is no move, but the matrix whose stationary law a sequence begins in
    Py_ssize_t times[LANES]  # for each piece, the time that its step 0 leads into; any at all for an idle piece
    vd* rows  # Transition.scratch_size vectors

cdef struct Classes:
    # Each source of a class leads to all of that class's targets, none with a tiny probability, and to no others. A
    # mixing chain has one, and a dense chain of period d has d.
    int count  # zero if the matrix is not so
    double* of_sources  # padded rows, with -1 for a state that is in none
    double* of_targets

cdef struct Matrix:
    # A step of the chain, from sources to targets. A tile lists only the sources that lead into its targets, so a
    # banded or sparse chain costs what its non-zeros do.
    Layout layout  # here, since passing it by value would cost a small step dearly
    int width  # of a tile, in vectors
    int n_tiles
    int* tile_starts
    int* sources  # ~s, in a tile of one vector by state, is a diagonal: lane k comes from source s + k
    double* weights
    double* mantissas
    double* exponents
    Py_ssize_t background  # among the weights: a padded row for its sources, then one for its targets; or -1
    const Matrix* listed  # the same in tiles of one vector, where that is quicker for some steps; or NULL
    const Pruning* pruning  # for a large dense chain; or NULL
    const Shortlists* shortlists  # the same, for Viterbi
    Classes classes
    const TransitionBlock* block  # if set, there are no tiles, and each step's matrix is asked of the Transition
    Direction direction  # of that matrix

cdef struct Choices:
    # For each state, a number for each state that the backtrack may go to next. Two more rows open a backtrack: row N
    # at the edge of the sequence, and row N + 1 from a guess.
    Rows rows  # all of them, or only the last two if the others are listed
    Entries listed
    bint is_listed

cdef struct Moves:
    # The chain as Viterbi's backtrack reads it, a row at a time.
    Choices scores  # to compare
    Choices logs  # to report
    const double* margins  # by which staying beats any move, for each row of the scores; or NULL
    const TransitionBlock* block  # if set, there are no tables, and each step's rows are asked of the Transition

cdef struct Term:
    # An entry of the Jacobian of the model's parameter table in theta.
    int row  # of the table: the chain's parameters, then the emission's
    int state  # the column there
    int parameter  # in theta
    Py_ssize_t target  # where it adds, among the doubles of the tangent's log_slopes
    double coefficient


cdef inline Py_ssize_t count_chunks(const Term* terms, Py_ssize_t n_terms) noexcept nogil:
    """How many chunks of LANES parameters reach as far as these terms' do."""
    cdef Py_ssize_t e
    cdef Py_ssize_t count = 0
    for e in range(n_terms):
        count = max(count, terms[e].parameter // LANES + 1)
    return count
