from hmmcore.base.arrays cimport Series
from hmmcore.base.estimable cimport Estimable
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.views cimport FORWARD, Direction, Matrix, Moves, Semiring, Term, TransitionBlock


cdef class Opening


cdef class Transition(Estimable):
    cdef const double[::1] initial  # the first state's law, which Viterbi reads as the row of a state N
    cdef Opening opening  # if not None, it gives each sequence that law, and `initial` only says which states it allows
    cdef Estimable coefficients  # of a matrix that depends on inputs; or None
    cdef Py_ssize_t n_inputs
    cdef bint parameters_are_entries  # they are the matrix itself, at every step

    # What the plans may count on. False or zero is always safe.
    cdef bint is_mixing  # no entry is zero, or nearly
    cdef bint is_banded  # the entries fill a few diagonals, so that a step by state wastes little
    cdef Py_ssize_t n_listed  # the entries of Matrix.listed; zero if there is none
    cdef bint takes_epsilon  # with_epsilon() works
    cdef bint has_epsilon  # it came from with_epsilon()

    cdef int configure(self, initial) except -1
    cdef int check_length(self, Py_ssize_t length) except -1
    cdef Transition later(self, Py_ssize_t time)
    cdef Transition with_epsilon(self, double epsilon)
    cdef int count_classes(self) except -1
    cdef double least_probability(self) except -1
    cdef object states_ever_reached(self)
    cdef double cost(self, Layout layout) noexcept nogil

    # A block's view of the chain.
    cdef int prepare(self, Semiring semiring, Direction direction, bint by_lane) except -1
    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil
    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil
    cdef void view_moves(self, const TransitionBlock* block, Moves* out) noexcept nogil
    cdef int tabulate_moves(self, Moves* out) except -1
    cdef int opening_scores(self, int previous, double* out) except -1
    cdef bint step(self, const Matrix* matrix, Semiring semiring, int t, WideRow values, WideRow out) noexcept nogil
    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil
    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil
    cdef bint fill_moves(self, const TransitionBlock* block, int t, vd previous, vd* scores, vd* logs) noexcept nogil

    # Estimation.
    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil
    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil
    cdef int finish_statistics(self, statistics) except -1
    cdef int prepare_slopes(self) except -1
    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil
    cdef void count(self, double* statistics, double* arrivals) noexcept nogil

    # Sampling.
    cdef int prepare_draws(self, Py_ssize_t length) except -1
    cdef int draw(self, Py_ssize_t time, int state, double uniform) noexcept nogil

cdef class Opening:
    cdef Estimable coefficients  # or None
    cdef Py_ssize_t n_inputs

    cdef void fill_law(self, Transition transition, Series series, Py_ssize_t time, double* out) noexcept nogil
    cdef void accumulate(self, Transition transition, Series series, Py_ssize_t time, const double* posterior,
                         double* statistics) noexcept nogil
    cdef void add_slopes(self, Transition transition, Series series, Py_ssize_t time, const Term* terms,
                         Py_ssize_t n_terms, double* log_slopes) noexcept nogil

cdef struct Extent:
    Py_ssize_t n_parameters, n_statistics, n_inputs

cdef Extent extent_of(Transition transition, bint with_opening) noexcept nogil
cdef void compute_moves(const TransitionBlock* block, int t, vd previous, vd* scores, vd* logs) noexcept nogil


cdef inline const vd* dense_matrix(Transition transition, const TransitionBlock* block, int t) noexcept nogil:
    """By state, the matrix of step t of the block, with a padded row for each source. After prepare_slopes()."""
    if transition.parameters_are_entries:
        return <const vd*>transition.parameters.data
    transition.fill_matrix(block, t, FORWARD)
    return block.rows
