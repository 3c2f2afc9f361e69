"""What a recursion asks of the chain's transitions, whatever their kind.

A kind whose matrix changes over time implements fill_matrix, fill_rows and draw, and the methods here do the rest. One
that has tables made in advance overrides the views instead. Either may add statistics, slopes and an M-step.
"""

import numpy as np

from libc.string cimport memcpy, memset

from hmmcore.base.estimable cimport PROBABILITY, Kind
from hmmcore.base.laws cimport blend_counts
from hmmcore.base.layout cimport n_pieces, padded
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport all_less, lane, splat, vmin
from hmmcore.base.tables cimport write_path_scores, path_scores


cdef enum:
    MOST_STATES = 1 << 20

# An entry that is fetched or computed for one step costs this many terms of a packed matrix.
cdef double ENTRY_COST_BY_STATE = 4
cdef double ENTRY_COST_BY_LANE = 16


cdef class Transition(Estimable):
    """Shared by the threads of any number of calls. Only an estimator's own ever changes its numbers.

    Its own rows of the parameters and of the statistics are N: the matrix or its mean, and the moves.
    """

    cdef int configure(self, initial) except -1:
        """Keep the initial law, of shape (N,), and allow N rows of parameters and of statistics."""
        self.initial = np.ascontiguousarray(initial, dtype=np.float64)
        if not 0 < self.initial.shape[0] <= MOST_STATES:
            raise ValueError(f"initial has {self.initial.shape[0]} states, but a chain takes 1 to {<int>MOST_STATES}")
        self.n_states = self.initial.shape[0]
        self.width = padded(self.n_states)
        self.n_parameters = self.n_states
        self.n_statistics = self.n_states
        return 0

    cdef int check_length(self, Py_ssize_t length) except -1:
        """Raise ValueError unless it has a matrix for each of this many steps."""
        return 0

    cdef Transition later(self, Py_ssize_t time):
        """The transitions for observations that begin at this time."""
        return self

    cdef Transition with_epsilon(self, double epsilon):
        """The same with `epsilon` added to every entry."""
        raise TypeError("no epsilon can be added to these transitions")

    cdef int count_classes(self) except -1:
        """Of a constant matrix, as in Matrix.classes. With more than one, the filter never forgets their shares."""
        return 0

    cdef double least_probability(self) except -1:
        """The smallest positive entry that is a parameter, if it may be tiny; or else one."""
        return 1

    cdef object states_ever_reached(self):
        """(N,) flags, set at least for the states that some path from the initial law can reach."""
        return np.ones(self.n_states, bool)

    cdef double cost(self, Layout layout) noexcept nogil:
        """Of one step, in multiplies and adds of a vector."""
        return <double>self.n_states * self.n_states * (ENTRY_COST_BY_LANE if layout.by_lane else ENTRY_COST_BY_STATE)

    cdef int prepare(self, Semiring semiring, Direction direction, bint by_lane) except -1:
        """Called, with the GIL, before view() is asked for this form; and with MAX_PLUS, before view_moves() is."""
        return 0

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        """The vectors that TransitionBlock.rows needs. The steps take the first 2 N rows; a kind may ask for more."""
        return 2 * self.n_states * layout.stride

    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil:
        """Fill `out` with what step() needs for the steps of a block."""
        memset(out, 0, sizeof(Matrix))
        out.layout = block.layout
        out.block = block
        out.direction = direction

    cdef void view_moves(self, const TransitionBlock* block, Moves* out) noexcept nogil:
        """Fill `out` with what Viterbi's backtrack needs for the steps of a block."""
        memset(out, 0, sizeof(Moves))
        out.block = block

    cdef int tabulate_moves(self, Moves* out) except -1:
        """Fill `out` with tables that hold at every step."""
        raise ValueError("a chain that varies has no one transition matrix")

    cdef int opening_scores(self, int previous, double* out) except -1:
        """Fill a padded row with the scores of the moves from a state, or from N or N + 1 as in Choices.

        They only choose where a backtrack starts, which is verified later, so a guess will do.
        """
        cdef const double[::1] scores
        memset(out, 0, self.width * sizeof(double))
        if previous == self.n_states:
            scores = path_scores(self.initial)
            memcpy(out, &scores[0], self.n_states * sizeof(double))
        return 0

    cdef bint step(self, const Matrix* matrix, Semiring semiring, int t, WideRow values, WideRow out) noexcept nogil:
        """Take a step in some quicker way than by fill_matrix(), or say False. Only WIDE_SUM_PRODUCT has exponents."""
        return False

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        """Write each piece's probabilities for step t to block.rows: n_vectors for each source, padded with zeros.

        Going BACKWARD, the sources are the later states. Steps beyond the ends of the data are asked for too, but not
        used, so any matrix will do for them.
        """

    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil:
        """Write one row of step t's probabilities for each piece: that of the state in its lane of `sources`."""

    cdef bint fill_moves(self, const TransitionBlock* block, int t, vd previous, vd* scores, vd* logs) noexcept nogil:
        """Do what compute_moves() does in some better way than by fill_rows(), or say False."""
        return False

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        """Add the block's statistics to n_statistics padded rows.

        Both arrays have a row for each step. The posterior probability of the move from i to j at step t is
        filtered[t][i] Q[i, j] ratios[t][j], and the ratios are zero in a lane or at a step that does not count.
        """

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        """Add the statistics of a step whose ratios are too large for plain numbers. accumulate() sees zeros there."""

    cdef int finish_statistics(self, statistics) except -1:
        """Put an (n_statistics, N) array of totals, in place, in the form that Python is given."""
        return 0

    cdef int prepare_slopes(self) except -1:
        """Called before add_slopes() or dense_matrix() is."""
        return 0

    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil:
        """By state, add what these terms of the Jacobian do at step t to the slopes of the next predicted law.

        For next state j that is the sum over i of filtered[i] (d Q[i, j] / d theta) inverse[j]. The rows' exponents are
        NULL at a step in plain numbers.
        """

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return PROBABILITY

    cdef void count(self, double* statistics, double* arrivals) noexcept nogil:
        """Turn totals into what maximise() takes, in place. Add the expected moves into each state to `arrivals`."""

    cdef void maximise(self, const double* counts, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """Each row follows its counts, as if its state had also made `prior_count` typical moves."""
        cdef Py_ssize_t i, at
        for i in range(self.n_states):
            at = i * self.width
            blend_counts(self.n_states, 1, counts + at, prior_count[i], self.parameters.data + at, out + at)

    cdef int prepare_draws(self, Py_ssize_t length) except -1:
        """Called before draw() is, for a path of this length."""
        return self.check_length(length)

    cdef int draw(self, Py_ssize_t time, int state, double uniform) noexcept nogil:
        """The state at `time` that a uniform number picks, given the state before it."""
        return state


cdef class Opening:
    """A law of the first state that depends on the inputs in the sequence's first row, which is at `time`.

    Its own inputs are the last columns of the rows. `statistics` and the terms' rows are those of the whole chain.
    """

    cdef void fill_law(self, Transition transition, Series series, Py_ssize_t time, double* out) noexcept nogil:
        """Write its N probabilities."""

    cdef void accumulate(self, Transition transition, Series series, Py_ssize_t time, const double* posterior,
                         double* statistics) noexcept nogil:
        """Add the statistics of a first state that has this posterior law."""

    cdef void add_slopes(self, Transition transition, Series series, Py_ssize_t time, const Term* terms,
                         Py_ssize_t n_terms, double* log_slopes) noexcept nogil:
        """Add what these terms of the Jacobian do to the logarithm of the law."""


cdef inline void extend(Extent* extent, Estimable part) noexcept nogil:
    if part is not None:
        extent.n_parameters += part.n_parameters
        extent.n_statistics += part.n_statistics


cdef Extent extent_of(Transition transition, bint with_opening) noexcept nogil:
    """A chain's share of the tables and of the data's rows: the transition's own, its coefficients', its opening's."""
    cdef Extent extent = Extent(n_parameters=0, n_statistics=0, n_inputs=transition.n_inputs)
    extend(&extent, transition)
    extend(&extent, transition.coefficients)
    if with_opening and transition.opening is not None:
        extend(&extent, transition.opening.coefficients)
        extent.n_inputs += transition.opening.n_inputs
    return extent


cdef void write_first_laws(Transition transition, const TransitionBlock* block, int t, vd previous,
                           double* out) noexcept nogil:
    """For each piece whose previous state is N, the first state's law; and ones for each whose is N + 1."""
    cdef Py_ssize_t i, p
    cdef Py_ssize_t pieces = n_pieces(block.layout)
    cdef Py_ssize_t n = transition.n_states
    cdef Scratch scratch
    cdef double* own = <double*>claim(&scratch, n)
    cdef const double* law = &transition.initial[0] if transition.opening is None else own
    for p in range(pieces):
        if lane(previous, p) == n and transition.opening is not None:
            transition.opening.fill_law(transition, <Series>block.series, block.times[p] + t, own)
        if lane(previous, p) >= n:
            for i in range(n):
                out[i * pieces + p] = law[i] if lane(previous, p) == n else 1
    release(&scratch)


cdef void compute_moves(const TransitionBlock* block, int t, vd previous, vd* scores, vd* logs) noexcept nogil:
    """For transitions that have no tables, the rows of Moves at step t for each piece's previous state."""
    cdef Layout layout = block.layout
    cdef Py_ssize_t n = layout.n_states
    if (<Transition>block.transition).fill_moves(block, t, previous, scores, logs):
        return
    scores[layout.n_vectors - 1] = splat(0)
    (<Transition>block.transition).fill_rows(block, t, vmin(previous, splat(n - 1)), scores)
    if not all_less(previous, splat(n)):
        write_first_laws(<Transition>block.transition, block, t, previous, <double*>scores)
    write_path_scores(scores, layout.n_vectors, scores, logs)
