"""A matrix of log-weights for each step, read in place and measured from its own largest."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, deposit, n_pieces, per_piece
from hmmcore.base.simd cimport LOWEST, lane, splat, times_power_of_two, vd, vexp, vfma, vmax
from hmmcore.base.tables cimport on_grid
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.chain cimport chain_of
from hmmcore.transitions.views cimport FORWARD, MAX_PLUS, SUM_PRODUCT, Direction, Matrix, Semiring, TransitionBlock
from hmmcore.trellis.scores cimport Columns, Scores
from hmmcore.trellis.weights cimport count_wide_row, shared, shares_of, widen_weight


cdef class StepWeights(Transition):
    """Its statistics are the expected counts. The scratch holds one matrix as given after the 2 N rows."""

    cdef Scores matrices  # a row of N * N for each step
    cdef const double[::1] tops  # each step's largest weight

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        return 3 * self.n_states * layout.stride

    cdef const double* matrix_at(self, const TransitionBlock* block, Py_ssize_t time) noexcept nogil:
        """The weights that lead into this time, less their largest; or zeros, where nothing does."""
        cdef double* matrix = <double*>(block.rows + 2 * self.n_states * block.layout.stride)
        cdef Py_ssize_t i
        cdef Py_ssize_t size = self.matrices.n_columns
        cdef Py_ssize_t sequence = self.matrices.sequence_of(time)
        cdef Py_ssize_t step = time - self.matrices.bounds[sequence]
        if step <= 0 or time >= self.matrices.length:
            for i in range(size):
                matrix[i] = 0
            return matrix
        self.matrices.copy_rows(sequence, step, 1, Columns(size, NULL), matrix, size)
        for i in range(size):
            matrix[i] -= self.tops[time]
        return matrix

    cdef vd* fill_logs(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        """As fill_matrix(), but with logarithms, padded with -inf. Returns block.rows."""
        cdef Layout layout = block.layout
        cdef Py_ssize_t p, i, j
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t pieces = n_pieces(layout)
        cdef Py_ssize_t source_stride = n if direction == FORWARD else 1
        cdef Py_ssize_t target_stride = 1 if direction == FORWARD else n
        cdef const double* matrix
        cdef double* row
        for i in range(n):
            block.rows[(i + 1) * layout.n_vectors - 1] = splat(-INFINITY)
        for p in range(pieces):
            matrix = self.matrix_at(block, block.times[p] + t)
            for i in range(n):
                row = <double*>(block.rows + i * layout.n_vectors) + p
                for j in range(n):
                    row[j * pieces] = matrix[i * source_stride + j * target_stride]
        return block.rows

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        cdef vd* rows = self.fill_logs(block, t, direction)
        cdef Py_ssize_t k
        for k in range(<Py_ssize_t>self.n_states * block.layout.n_vectors):
            rows[k] = vexp(rows[k])

    cdef bint step(self, const Matrix* matrix, Semiring semiring, int t, WideRow values, WideRow out) noexcept nogil:
        """Scores and wide numbers are made from the logarithms, since the exponentials may underflow."""
        if semiring == SUM_PRODUCT:
            return False
        cdef Layout layout = matrix.layout
        cdef vd* rows = self.fill_logs(matrix.block, t, matrix.direction)
        cdef Py_ssize_t i, k
        cdef Py_ssize_t size = <Py_ssize_t>self.n_states * layout.n_vectors
        if semiring == MAX_PLUS:
            for k in range(size):
                rows[k] = on_grid(rows[k])
            take_maxima(layout, rows, values.mantissa, out.mantissa)
            return True
        cdef vd* exponents = rows + size
        cdef vd total, exponent
        for k in range(size):
            widen_weight(rows[k], WideRow(rows + k, exponents + k), 0)
        take_maxima(layout, exponents, values.exponent, out.exponent)
        for k in range(layout.n_vectors):
            total = splat(0)
            for i in range(self.n_states):
                exponent = per_piece(layout, <double*>values.exponent, i) + exponents[i * layout.n_vectors + k]
                exponent -= vmax(out.exponent[k], splat(LOWEST))
                total = vfma(per_piece(layout, <double*>values.mantissa, i),
                             times_power_of_two(rows[i * layout.n_vectors + k], exponent), total)
            out.mantissa[k] = total
        return True

    cdef bint fill_moves(self, const TransitionBlock* block, int t, vd previous, vd* scores, vd* logs) noexcept nogil:
        cdef Py_ssize_t p, j, source
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef const double* matrix
        logs[block.layout.n_vectors - 1] = splat(-INFINITY)
        for p in range(pieces):
            source = <Py_ssize_t>lane(previous, p)
            matrix = self.matrix_at(block, block.times[p] + t)
            for j in range(n):
                (<double*>logs)[j * pieces + p] = matrix[source * n + j] if source < n else 0
        for j in range(block.layout.n_vectors):
            scores[j] = on_grid(logs[j])
        return True

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd shares = shares_of(block)
        cdef vd source, count
        cdef Py_ssize_t t, i, k
        for t in range(block.n_steps):
            self.fill_matrix(block, t, FORWARD)
            for i in range(self.n_states):
                source = per_piece(layout, <const double*>(filtered + t * layout.stride), i)
                for k in range(layout.n_vectors):
                    count = source * block.rows[i * layout.n_vectors + k] * ratios[t * layout.stride + k]
                    deposit(layout, statistics + i * self.width, k, shared(shares, count))

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        cdef const vd* rows = self.fill_logs(block, t, FORWARD)
        cdef vd shares = shares_of(block)
        cdef Py_ssize_t i
        for i in range(self.n_states):
            count_wide_row(block.layout, filtered, i, rows + i * block.layout.n_vectors, ratio, shares,
                           statistics + i * self.width)


cdef void take_maxima(Layout layout, const vd* rows, const vd* values, vd* out) noexcept nogil:
    """A max-plus step, in which each piece has its own matrix."""
    cdef Py_ssize_t i, k
    cdef vd best
    for k in range(layout.n_vectors):
        best = splat(-INFINITY)
        for i in range(layout.n_states):
            best = vmax(per_piece(layout, <const double*>values, i) + rows[i * layout.n_vectors + k], best)
        out[k] = best


def chain_of_steps(Scores matrices not None, const double[::1] tops not None, Py_ssize_t n_states):
    """From checked rows of N * N log-weights, and a finite number for each concatenated step that none is above."""
    cdef StepWeights weights = StepWeights.__new__(StepWeights)
    weights.configure(np.ones(n_states))
    weights.matrices = matrices
    weights.tops = tops
    return chain_of(weights)
