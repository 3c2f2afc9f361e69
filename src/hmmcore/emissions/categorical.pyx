"""Symbols 0 to M - 1. Every form of the density is a row of a table, so no step takes an exponential."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.laws cimport blend_counts
from hmmcore.base.estimable cimport PROBABILITY, Kind
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.base.layout cimport Layout, deposit, layout_of, n_pieces, per_piece, specialise
from hmmcore.base.simd cimport LANES, if_equal, if_less, lane, max_lanes, splat, transpose, vd, vlog, vmax, vround
from hmmcore.base.tables cimport Rows, blank_table, path_scores, table_of, take_row


cdef struct Lookup:
    Block block
    double n_symbols
    Rows rows
    vd* out


cdef inline vd row_index(vd y, double n_symbols) noexcept nogil:
    """The symbol itself, n_symbols if it is missing, and n_symbols + 1 if it is no symbol."""
    cdef vd invalid = splat(n_symbols + 1)
    cdef vd index = if_equal(vmax(vround(y), splat(0)), y, if_less(y, splat(n_symbols), y, invalid), invalid)
    return if_equal(y, y, index, splat(n_symbols))


cdef inline void look_up(Layout layout, void* argument) noexcept nogil:
    cdef Lookup job = (<Lookup*>argument)[0]
    cdef vd y
    cdef int t
    for t in range(job.block.n_steps):
        y = per_piece(layout, job.block.observed, t * job.block.n_columns)
        take_row(layout, job.rows, row_index(y, job.n_symbols), job.out + t * layout.stride)


cdef class Categorical(Emission):
    """Categorical(probs), of shape (N, M). Parameters: M probabilities. Statistics: M weighted counts."""

    def __init__(self, probs):
        n_states, n_symbols = probs.shape
        self.configure(probs.T, 1, n_symbols)
        self.cost = 0.25
        self.logs, self.densities = blank_table(n_symbols + 2, n_states), blank_table(n_symbols + 2, n_states)
        self.log_scales = blank_table(n_symbols + 2, 1)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t symbol, k, at
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* densities = <vd*>self.densities.rows.values
        cdef vd top
        for symbol in range(self.n_parameters + 2):
            at = symbol * n_vectors
            top = splat(0)
            for k in range(n_vectors):
                if symbol < self.n_parameters:
                    densities[at + k] = (<vd*>self.parameters.data)[at + k]
                elif symbol == self.n_parameters:
                    densities[at + k] = if_equal((<vd*>self.padding.data)[k], splat(0), splat(1), splat(0))
                (<vd*>self.logs.rows.values)[at + k] = vlog(densities[at + k])
                top = vmax(densities[at + k], top)
            top = max_lanes(top)
            (<vd*>self.log_scales.rows.values)[symbol] = vlog(top)
            for k in range(n_vectors):
                densities[at + k] = if_less(splat(0), top, densities[at + k] / top, splat(0))
        self.transpose_tables()

    cdef void transpose_tables(self) noexcept nogil:
        self.logs.transpose()
        self.densities.transpose()
        self.log_scales.transpose()

    cdef int prepare_viterbi_weights(self) except -1:
        if self.scores is None:
            probs = self.parameters.array.reshape(-1, self.width)[:, :self.n_states]
            rows = np.vstack([probs, np.ones(self.n_states), np.zeros(self.n_states)])
            scores = table_of(path_scores(rows), -INFINITY)
            if self.scores is None:  # another thread may be running on its own by now
                self.scores = scores
        return 0

    cdef void take_rows(self, Block block, Rows rows, vd* out) noexcept nogil:
        cdef Lookup job = Lookup(block, self.n_parameters, rows, out)
        specialise(look_up, block.layout, &job)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.take_rows(block, self.logs.rows, out)

    cdef void density(self, Block block, vd* out, vd* log_scale) noexcept nogil:
        self.take_rows(block, self.densities.rows, out)
        block.layout = layout_of(1, block.layout.by_lane)
        self.take_rows(block, self.log_scales.rows, log_scale)

    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil:
        self.take_rows(block, self.scores.rows, out)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t symbol, t, k, p
        cdef Py_ssize_t pieces = n_pieces(layout)
        cdef vd total
        cdef double y
        if layout.by_lane and self.n_parameters <= LANES:
            for symbol in range(self.n_parameters):
                for k in range(layout.n_vectors):
                    total = splat(0)
                    for t in range(block.n_steps):
                        total += if_equal(per_piece(layout, block.observed, t * block.n_columns), splat(symbol),
                                          weights[t * layout.stride + k], splat(0))
                    deposit(layout, statistics + symbol * self.width, k, total)
            return
        cdef vd square[LANES]
        for t in range(block.n_steps):
            for k in range(self.width // LANES):
                # Some states' weights, with a vector for each piece.
                square[0] = weights[t * layout.stride + k]
                if layout.by_lane:
                    for p in range(LANES):
                        square[p] = (weights[t * layout.stride + k * LANES + p] if k * LANES + p < self.n_states
                                     else splat(0))
                    transpose(square)
                for p in range(pieces):
                    y = block.observed[t * block.n_columns * pieces + p]
                    if 0 <= y < self.n_parameters:
                        (<vd*>(statistics + <Py_ssize_t>y * self.width))[k] += square[p]

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef Py_ssize_t symbol = <Py_ssize_t>lane(row_index(splat(observed[0]), self.n_parameters), 0)
        cdef vd probability
        memset(out, 0, self.n_parameters * self.width * sizeof(double))
        if symbol < self.n_parameters:
            for k in range(symbol * n_vectors, (symbol + 1) * n_vectors):
                probability = (<vd*>self.parameters.data)[k]
                (<vd*>out)[k] = if_less(splat(0), probability, splat(1) / probability, splat(0))

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return PROBABILITY

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_states):
            blend_counts(self.n_parameters, self.width, statistics + i, prior_count[i], self.parameters.data + i,
                         out + i)
