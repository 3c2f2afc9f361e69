"""One matrix of log-weights for every step, none of them above zero.

A weight may be too small for a double. A plain step then reads it as zero, which is harmless since the filter takes
such a step only if every state gets far more from elsewhere. A wide step reads its mantissa and exponent, which are
made from the logarithm.
"""

import numpy as np

from libc.math cimport exp

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK, deposit, put_piece
from hmmcore.base.simd cimport lane, power_of_two, sum_lanes, vexp, vfma, vmin
from hmmcore.base.tables cimport GRID_ROUNDER
from hmmcore.transitions.chain cimport chain_of
from hmmcore.transitions.constant cimport PackedTransition
from hmmcore.transitions.max_plus_tables cimport MaxPlusTables, tables_of
from hmmcore.transitions.packing cimport Packed, count_listed, pack
from hmmcore.transitions.products cimport LARGEST_EXPONENT, add_products
from hmmcore.transitions.pruning cimport room_to_prune, set_pruning
from hmmcore.transitions.sparse cimport Entries, sparse_of
from hmmcore.transitions.views cimport FORWARD, MAX_PLUS, Direction, Semiring

from hmmcore.trellis.levels import extremes

cdef double LOG_MIXING = -64


def rounded(weights):
    """Viterbi's scores for an array of log-weights."""
    return (weights + GRID_ROUNDER) - GRID_ROUNDER


cdef int exponentiate(Packed packed) except -1:
    """Turn packed log-weights into the three arrays that the sums read."""
    cdef Buffer storage = zeros(3 * packed.size)
    cdef const vd* logs = <const vd*>packed.matrix.weights
    cdef WideRow wide = WideRow(<vd*>(storage.data + packed.size), <vd*>(storage.data + 2 * packed.size))
    cdef int k
    for k in range(packed.size // LANES):
        (<vd*>storage.data)[k] = vexp(logs[k])
        widen_weight(logs[k], wide, k)
    packed.storage = storage
    packed.matrix.weights = storage.data
    packed.matrix.mantissas = <double*>wide.mantissa
    packed.matrix.exponents = <double*>wide.exponent
    return 0 if packed.listed is None else exponentiate(packed.listed)


cdef inline vd wide_move(vd mantissa, vd exponent, vd weight) noexcept nogil:
    """The probability of a move: the wide product of the filter and the ratio, times the weight's exponential."""
    cdef vd weight_mantissa, weight_exponent
    widen_weight(weight, WideRow(&weight_mantissa, &weight_exponent), 0)
    return mantissa * weight_mantissa * power_of_two(vmin(splat(LARGEST_EXPONENT), exponent + weight_exponent))


cdef void count_wide_row(Layout layout, WideRow filtered, Py_ssize_t source, const vd* weights, WideRow ratio,
                         vd shares, double* totals) noexcept nogil:
    """Add one step's moves out of `source`, whose log-weights are a row of this layout, to a padded row."""
    cdef vd mantissa = per_piece(layout, <double*>filtered.mantissa, source)
    cdef vd exponent = per_piece(layout, <double*>filtered.exponent, source)
    cdef int k
    for k in range(layout.n_vectors):
        deposit(layout, totals, k,
                shared(shares, wide_move(mantissa * ratio.mantissa[k], exponent + ratio.exponent[k], weights[k])))


cdef class Weights(PackedTransition):
    """Its statistics have a number for each entry of `values`, N to a row, and then the same again.

    The first are slopes in the weights' exponentials. The others are the counts of steps whose slopes would overflow.
    """

    cdef const double[::1] values  # the whole matrix, or those of its arcs
    cdef bint is_whole

    cdef MaxPlusTables max_plus_tables(self):
        if self.tables is None:
            tables = tables_of(self.sparse.mapped(rounded), self.sparse, 0, 0, FORWARD)
            if self.tables is None:  # another thread may be running on its own by now
                self.tables = tables
        return self.tables

    cdef Packed pack_form(self, Semiring semiring, Direction direction, bint by_lane):
        if semiring == MAX_PLUS:
            return PackedTransition.pack_form(self, semiring, direction, by_lane)
        cdef Packed packed = pack(self.sparse if direction == FORWARD else self.sparse.transposed(), by_lane)
        cdef const double[::1] plain
        cdef Py_ssize_t n = self.n_states
        exponentiate(packed)
        packed.matrix.pruning = NULL
        if packed.pruning_room is not None:
            packed.pruning_room = room_to_prune(packed.matrix.layout, False, &packed.pruning)
        if packed.pruning_room is not None:
            with np.errstate(under="ignore"):
                plain = np.exp(self.values)
            set_pruning(&packed.pruning, n, False, &plain[0], n if direction == FORWARD else 1,
                        1 if direction == FORWARD else n)
            packed.matrix.pruning = &packed.pruning
        return packed

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        return BLOCK * layout.stride

    cdef inline Py_ssize_t place_of(self, Py_ssize_t entry) noexcept nogil:
        return entry // self.n_states * self.width + entry % self.n_states

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd shares = shares_of(block)
        cdef Py_ssize_t k
        if (<Scores>block.series).shares != NULL:
            for k in range(block.n_steps * layout.stride):
                block.rows[k] = shared(shares, ratios[k])
            ratios = block.rows
        if self.is_whole:
            add_products(layout, block.n_steps, filtered, ratios, NULL, statistics)
        else:
            self.add_arc_products(layout, block.n_steps, filtered, ratios, statistics)

    cdef void add_arc_products(self, Layout layout, int n_steps, const vd* filtered, const vd* ratios,
                               double* statistics) noexcept nogil:
        cdef Entries arcs = self.sparse.entries
        cdef Py_ssize_t source, arc, t
        cdef vd total
        for source in range(self.n_states):
            for arc in range(arcs.starts[source], arcs.starts[source + 1]):
                total = splat(0)
                for t in range(n_steps):
                    total = vfma(per_piece(layout, <const double*>(filtered + t * layout.stride), source),
                                 per_piece(layout, <const double*>(ratios + t * layout.stride), arcs.columns[arc]),
                                 total)
                statistics[self.place_of(arc)] += over_pieces(layout, total)

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Entries arcs = self.sparse.entries
        cdef vd shares = shares_of(block)
        cdef vd mantissa, exponent
        cdef Py_ssize_t source, target, arc
        cdef Py_ssize_t n = self.n_states
        statistics += self.n_statistics // 2 * self.width
        for source in range(n):
            if self.is_whole:
                block.rows[layout.n_vectors - 1] = splat(-INFINITY)
                for target in range(n):
                    put_piece(layout, <double*>block.rows, target, splat(self.values[source * n + target]))
                count_wide_row(layout, filtered, source, block.rows, ratio, shares, statistics + source * self.width)
                continue
            for arc in range(arcs.starts[source], arcs.starts[source + 1]):
                target = arcs.columns[arc]
                mantissa = (per_piece(layout, <double*>filtered.mantissa, source)
                            * per_piece(layout, <double*>ratio.mantissa, target))
                exponent = (per_piece(layout, <double*>filtered.exponent, source)
                            + per_piece(layout, <double*>ratio.exponent, target))
                statistics[self.place_of(arc)] += over_pieces(
                    layout, shared(shares, wide_move(mantissa, exponent, splat(arcs.values[arc]))))

    cdef int finish_statistics(self, statistics) except -1:
        """Leave the expected counts in the first half."""
        cdef double[:, :] table = statistics
        cdef Py_ssize_t entry, row, column
        for entry in range(self.values.shape[0]):
            row = entry // self.n_states
            column = entry % self.n_states
            table[row, column] = (table[row, column] * exp(self.values[entry])
                                  + table[self.n_statistics // 2 + row, column])
        return 0


cdef inline double over_pieces(Layout layout, vd value) noexcept nogil:
    return lane(sum_lanes(value) if layout.by_lane else value, 0)


def chain_of_weights(matrix, Py_ssize_t n_states):
    """From a C-ordered (N, N) array, or from the starts, columns and values of a checked CSR matrix of over 8 states.

    It may begin in any state, at a weight of one. The first of its statistics, in C order, are the expected counts of
    the entries as they were given.
    """
    cdef Weights weights = Weights.__new__(Weights)
    weights.configure(np.ones(n_states))
    weights.is_whole = not isinstance(matrix, tuple)
    weights.values = matrix.ravel() if weights.is_whole else matrix[2]
    weights.sparse = sparse_of(matrix, -INFINITY, False)
    weights.n_nonzero = weights.sparse.entries.starts[n_states]
    weights.n_listed = count_listed(weights.sparse)
    weights.n_statistics = 2 * ((weights.values.shape[0] + n_states - 1) // n_states)
    weights.is_mixing = weights.is_whole and extremes(matrix)[0] > LOG_MIXING
    weights.owners = []
    return chain_of(weights)
