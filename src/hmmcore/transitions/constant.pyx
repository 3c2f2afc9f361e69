"""One matrix for every step, in the forms that the recursions read. Each form is made when it is first needed."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.laws cimport drawn
from hmmcore.base.layout cimport Layout, layout_of, n_pieces
from hmmcore.base.simd cimport lane, splat, vd
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.max_plus_tables cimport tables_of, take_choices
from hmmcore.transitions.packing cimport count_listed, pack
from hmmcore.transitions.products cimport add_products, add_wide_product, joint_share
from hmmcore.transitions.sparse cimport Entries, column_of, sparse_of
from hmmcore.transitions.views cimport (
    BACKWARD,
    FORWARD,
    MAX_PLUS,
    MIXING,
    SUM_PRODUCT,
    Matrix,
    Moves,
    Term,
    TransitionBlock,
)

from hmmcore.base.tables import logarithms, path_scores


cdef enum:
    MOST_MADE_DENSE = 64  # states: up to here, a SciPy matrix is read as an array
    FULLEST_DIAGONALS = 4  # a band's diagonals have at most this many places for each entry
    SPARSITY_FOR_TILES = 8  # moves are counted tile by tile if under one entry in this many is not zero

cdef double LOG_MIXING = -64
cdef double ENTRY_COST = 8  # the most terms that an entry which is not zero can cost, with the zeros in its tile


cdef class PackedTransition(Transition):
    """A matrix that is packed once, and viewed alike by every block. A subclass says what its numbers are."""

    cdef MaxPlusTables max_plus_tables(self):
        return self.tables

    cdef Packed pack_form(self, Semiring semiring, Direction direction, bint by_lane):
        if semiring != MAX_PLUS:
            raise TypeError("these transitions serve only Viterbi")
        return pack(self.max_plus_tables().scores_going(direction), by_lane)

    cdef double cost(self, Layout layout) noexcept nogil:
        return min(<double>self.n_states * layout.n_vectors, ENTRY_COST * self.n_nonzero)

    cdef int prepare(self, Semiring semiring, Direction direction, bint by_lane) except -1:
        cdef void** form = &self.forms[<int>semiring][<int>direction][by_lane]
        if form[0] == NULL:
            packed = self.pack_form(semiring, direction, by_lane)
            self.owners.append(packed)
            if form[0] == NULL:  # another thread may be running on its own by now
                form[0] = <void*>packed
        return 0

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        return 0

    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil:
        out[0] = (<Packed>self.forms[<int>semiring][<int>direction][block.layout.by_lane]).matrix

    cdef void view_moves(self, const TransitionBlock* block, Moves* out) noexcept nogil:
        out[0] = self.tables.moves

    cdef int tabulate_moves(self, Moves* out) except -1:
        out[0] = self.max_plus_tables().moves
        return 0

    cdef int opening_scores(self, int previous, double* out) except -1:
        cdef MaxPlusTables tables = self.max_plus_tables()
        take_choices(layout_of(self.n_states, False), &tables.moves.scores, splat(previous), <vd*>out)
        return 0


cdef class ConstantTransition(PackedTransition):
    """A matrix Q of probabilities. Its parameters are its entries, and its statistics are d log L / d Q."""

    cdef object dense  # None until it is needed, if Q came as a large SciPy matrix
    cdef bint changes  # an estimator overwrites `parameters`, but not their zeros
    cdef dict with_epsilons

    cdef object matrix(self):
        if self.dense is None:
            self.dense = self.sparse.dense()
        return self.dense

    cdef Transition with_epsilon(self, double epsilon):
        cdef Transition raised = self.with_epsilons.get(epsilon)
        if raised is None:
            raised = constant_transition(self.matrix() + epsilon, self.initial, False, None)
            raised.has_epsilon = True
            self.with_epsilons[epsilon] = raised
        return raised

    cdef int count_classes(self) except -1:
        self.prepare(SUM_PRODUCT, FORWARD, False)
        return (<Packed>self.forms[<int>SUM_PRODUCT][<int>FORWARD][False]).matrix.classes.count

    cdef double least_probability(self) except -1:
        if self.is_mixing:
            return 1
        cdef const double[:, :] matrix = self.matrix()
        cdef double least = 1
        cdef Py_ssize_t source, target
        for source in range(self.n_states):
            for target in range(self.n_states):
                if matrix[source, target] > 0:
                    least = min(least, matrix[source, target])
        return least

    cdef object states_ever_reached(self):
        cdef Sparse sparse = sparse_of(self.matrix(), 0, False) if self.sparse.entries.has_background else self.sparse
        cdef Entries rows = sparse.entries
        reached = np.asarray(self.initial) > 0
        cdef unsigned char[::1] is_reached = reached.view(np.uint8)
        cdef list unexplored = np.flatnonzero(reached).tolist()
        cdef Py_ssize_t at
        cdef int source, target
        while unexplored:
            source = unexplored.pop()
            for at in range(rows.starts[source], rows.starts[source + 1]):
                target = column_of(rows, source, at)
                if rows.values[at] > 0 and not is_reached[target]:
                    is_reached[target] = True
                    unexplored.append(target)
        return reached

    cdef MaxPlusTables max_plus_tables(self):
        if self.tables is None:
            tables = tables_of(self.sparse.mapped(path_scores), self.sparse.mapped(logarithms),
                               path_scores(self.initial), logarithms(self.initial), FORWARD)
            if self.tables is None:  # another thread may be running on its own by now
                self.tables = tables
        return self.tables

    cdef Packed pack_form(self, Semiring semiring, Direction direction, bint by_lane):
        if semiring == MAX_PLUS:
            return PackedTransition.pack_form(self, semiring, direction, by_lane)
        cdef Packed packed = pack(self.sparse if direction == FORWARD else self.sparse.transposed(), by_lane)
        if self.changes:
            self.refill(packed, direction)
        return packed

    cdef void refill(self, Packed packed, Direction direction) noexcept nogil:
        if direction == FORWARD:
            packed.fill(self.parameters.data, self.width, 1)
        else:
            packed.fill(self.parameters.data, 1, self.width)

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        """After prepare_slopes(), as is fill_rows()."""
        cdef Py_ssize_t i, j
        cdef Py_ssize_t n_vectors = block.layout.n_vectors
        cdef double entry
        for i in range(self.n_states):
            block.rows[(i + 1) * n_vectors - 1] = splat(0)
            for j in range(self.n_states):
                entry = self.parameters.data[i * self.width + j if direction == FORWARD else j * self.width + i]
                if block.layout.by_lane:
                    block.rows[i * n_vectors + j] = splat(entry)
                else:
                    (<double*>(block.rows + i * n_vectors))[j] = entry

    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil:
        cdef Py_ssize_t j, p
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        for p in range(pieces):
            for j in range(self.n_states):
                (<double*>out)[j * pieces + p] = self.parameters.data[<Py_ssize_t>lane(sources, p) * self.width + j]

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        cdef const Matrix* tiles = &(<Packed>self.forms[<int>SUM_PRODUCT][<int>FORWARD][block.layout.by_lane]).matrix
        if SPARSITY_FOR_TILES * self.n_nonzero >= <Py_ssize_t>self.n_states * self.n_states or tiles.background >= 0:
            tiles = NULL
        add_products(block.layout, block.n_steps, filtered, ratios, tiles, statistics)

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        add_wide_product(block.layout, filtered, ratio, statistics)

    cdef int finish_statistics(self, statistics) except -1:
        statistics[self.matrix() == 0] = 0
        return 0

    cdef int prepare_slopes(self) except -1:
        cdef Buffer rows
        if self.parameters is None:
            rows = zeros(self.n_states * self.width)
            rows.array.reshape(self.n_states, self.width)[:, :self.n_states] = self.matrix()
            if self.parameters is None:  # another thread may be running on its own by now
                self.parameters = rows
        return 0

    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil:
        cdef Term term
        for term in terms[:n_terms]:
            log_slopes[term.target] += term.coefficient * joint_share(filtered, inverse, term.row, term.state)

    cdef void refresh(self) noexcept nogil:
        """For the filter and the smoother only: Viterbi's tables stay as they were."""
        cdef const double* rows = self.parameters.data
        cdef Py_ssize_t i, j
        cdef Py_ssize_t n_small = 0
        cdef int direction, by_lane
        cdef void* form
        for i in range(self.n_states):
            for j in range(self.n_states):
                n_small += not rows[i * self.width + j] > MIXING
        self.is_mixing = n_small == 0
        for direction in range(2):
            for by_lane in range(2):
                form = self.forms[<int>SUM_PRODUCT][direction][by_lane]
                if form != NULL:
                    self.refill(<Packed>form, <Direction>direction)

    cdef void count(self, double* statistics, double* arrivals) noexcept nogil:
        """The counts are the expected numbers of each move."""
        cdef const double* probabilities
        cdef double* counts
        cdef Py_ssize_t i, j
        for i in range(self.n_states):
            probabilities = self.parameters.data + i * self.width
            counts = statistics + i * self.width
            for j in range(self.n_states):
                counts[j] = counts[j] * probabilities[j] if probabilities[j] > 0 else 0
                arrivals[j] += counts[j]

    cdef int prepare_draws(self, Py_ssize_t length) except -1:
        if self.sparse.entries.has_background:
            raise ValueError("a path cannot be drawn from the listed entries of a matrix that has a background")
        return 0

    cdef int draw(self, Py_ssize_t time, int state, double uniform) noexcept nogil:
        cdef const Entries* rows = &self.sparse.entries
        cdef Py_ssize_t first = rows.starts[state]
        cdef Py_ssize_t count = rows.starts[state + 1] - first
        if count == 0:
            return state
        return column_of(rows[0], state, first + drawn(count, 1, rows.values + first, uniform))


cdef class OpenedTransition(ConstantTransition):
    """With an opening. Viterbi's tables would hold one first law for all sequences, so its rows come step by step."""

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        return Transition.scratch_size(self, layout)

    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil:
        if semiring == MAX_PLUS:
            Transition.view(self, block, semiring, direction, out)
        else:
            ConstantTransition.view(self, block, semiring, direction, out)

    cdef void view_moves(self, const TransitionBlock* block, Moves* out) noexcept nogil:
        Transition.view_moves(self, block, out)


cdef tuple compressed(matrix):
    """The arrays of a SciPy matrix by rows, in order and without zeros."""
    matrix = matrix.tocsr().astype(np.float64)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


cdef bint fills_a_band(Sparse sparse) except -1:
    cdef Py_ssize_t n = sparse.entries.size
    if sparse.columns is None:
        return False
    diagonals = sparse.columns + np.repeat(np.arange(n, 0, -1), np.diff(sparse.starts))
    return np.count_nonzero(np.bincount(diagonals)) * n <= FULLEST_DIAGONALS * len(diagonals)


cdef Transition constant_transition(matrix, initial, bint changes, Opening opening):
    """From an (N, N) array, which is kept and searched for structure, or from a SciPy sparse matrix."""
    cdef ConstantTransition transition = ConstantTransition() if opening is None else OpenedTransition()
    transition.configure(initial)
    cdef Py_ssize_t n = transition.n_states
    cdef Sparse sparse
    if np.shape(matrix) != (n, n):
        raise ValueError(f"transition has shape {np.shape(matrix)}, but initial has {n} states")
    if hasattr(matrix, "tocsr") and n > MOST_MADE_DENSE:
        sparse = sparse_of(compressed(matrix), 0, False)
    else:
        transition.dense = np.ascontiguousarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)
        transition.is_mixing = transition.dense.min() > MIXING
        sparse = sparse_of(transition.dense, 0, not changes)
    transition.sparse = sparse
    transition.n_nonzero = sparse.entries.starts[n] + (2 * n if sparse.entries.has_background else 0)
    transition.n_listed = count_listed(sparse)
    transition.is_banded = fills_a_band(sparse)
    transition.parameters_are_entries = True
    transition.takes_epsilon = not changes
    transition.changes = changes
    transition.owners = []
    transition.with_epsilons = {}
    if changes:
        transition.prepare_slopes()
        transition.dense = transition.parameters.array.reshape(n, transition.width)[:, :n]
    if opening is not None:
        transition.opening = opening
        transition.n_listed = 0
        transition.takes_epsilon = False
        transition.prepare_slopes()
    return transition


cdef Transition log_transition_of(log_matrix, to_scores):
    """From an (N, N) array of logarithms, for a Viterbi whose backtrack goes backward in time. It has no initial law.

    `to_scores` maps an array of logarithms to scores. If it is None, they serve as scores themselves.
    """
    cdef PackedTransition transition = PackedTransition.__new__(PackedTransition)
    transition.configure(np.zeros(len(log_matrix)))
    cdef Sparse logs = sparse_of(log_matrix, -INFINITY, True).transposed()
    transition.tables = tables_of(logs if to_scores is None else logs.mapped(to_scores), logs, 0, 0, BACKWARD)
    transition.n_nonzero = logs.entries.starts[transition.n_states]
    transition.n_listed = count_listed(logs)
    transition.is_mixing = log_matrix.min() > LOG_MIXING
    transition.owners = []
    return transition
