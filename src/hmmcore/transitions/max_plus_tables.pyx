"""A chain as Viterbi reads it: scores to compare, and logarithms to report."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport n_pieces, per_piece, per_state
from hmmcore.base.simd cimport LANES, LOWEST, lane, splat, vlog
from hmmcore.base.tables cimport Table, path_score, table_of
from hmmcore.transitions.packing cimport Packed, pack
from hmmcore.transitions.per_step cimport matrix_at


cdef enum:
    MOST_TABULATED = 128  # states: up to here, a row is quicker read than spelt out


cdef class MaxPlusTables:
    cdef const Matrix* matrix(self, bint as_traced, bint by_lane) except NULL:
        """A step in the direction of the trace, or else of the sweep."""
        cdef int slot = 2 * as_traced + by_lane
        cdef Packed packed
        if self.packed[slot] is None:
            packed = pack(self.sparse_scores if as_traced else self.sparse_scores.transposed(), by_lane)
            if self.packed[slot] is None:  # another thread may be running on its own by now
                self.packed[slot] = packed
        packed = self.packed[slot]
        return &packed.matrix


cdef Choices choices_of(Sparse sparse, first, list owners) except *:
    cdef Py_ssize_t n = sparse.entries.size
    cdef bint is_listed = sparse.entries.columns != NULL and n > MOST_TABULATED
    rows = np.zeros((2 if is_listed else n + 2, n))
    rows[len(rows) - 2] = first
    if not is_listed:
        rows[:n] = sparse.dense()
    cdef Table table = table_of(rows, -INFINITY)
    owners += [table, sparse if is_listed else None]
    return Choices(table.rows, sparse.entries, is_listed)


cdef const double* margins_of(Rows scores, int n_states, list owners) except NULL:
    cdef Buffer margins = zeros(n_states + 2)
    cdef Py_ssize_t i, j
    cdef double best_move
    for i in range(n_states):
        best_move = LOWEST
        for j in range(n_states):
            best_move = max(best_move, scores.values[i * scores.pitch + j] if j != i else LOWEST)
        margins.data[i] = scores.values[i * scores.pitch + i] - best_move
    margins.data[n_states] = margins.data[n_states + 1] = -INFINITY
    owners.append(margins)
    return margins.data


cdef MaxPlusTables tables_of(Sparse scores, Sparse logs, first_scores, first_logs):
    """Row i of the matrices is for a trace that has come from state i, and `first` is for its first state."""
    cdef MaxPlusTables moves = MaxPlusTables.__new__(MaxPlusTables)
    moves.sparse_scores, moves.owners, moves.packed = scores, [], [None] * 4
    moves.scores = choices_of(scores, first_scores, moves.owners)
    moves.logs = moves.scores if logs is scores else choices_of(logs, first_logs, moves.owners)
    if not moves.scores.is_listed:
        moves.margins = margins_of(moves.scores.rows, scores.entries.size, moves.owners)
    return moves


cdef void spell_out(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil:
    """Listed choices, as a whole row."""
    cdef Entries listed = choices.listed
    cdef Py_ssize_t at, p, row, pieces = n_pieces(layout), n = layout.n_states
    cdef double backgrounds[LANES]
    for p in range(pieces):
        backgrounds[p] = listed.row_backgrounds[min(<Py_ssize_t>lane(previous, p), n - 1)]
    for at in range(layout.n_vectors):
        out[at] = per_piece(layout, backgrounds, 0) + per_state(layout, listed.column_backgrounds, at)
    for p in range(pieces):
        row = <Py_ssize_t>lane(previous, p)
        if row < n:
            for at in range(listed.starts[row], listed.starts[row + 1]):
                (<double*>out)[listed.columns[at] * pieces + p] = listed.values[at]
        else:
            for at in range(n):
                (<double*>out)[at * pieces + p] = choices.rows.values[(row - n) * choices.rows.pitch + at]


cdef void vary(Layout layout, const Varying* varying, const double* initial, int t, vd previous, vd* scores,
               vd* logs) noexcept nogil:
    """Both rows at step t of the block, for transitions that change over time."""
    cdef Py_ssize_t i, p, row, pieces = n_pieces(layout), n = layout.n_states
    cdef const double* law
    scores[layout.n_vectors - 1] = splat(0)
    for p in range(pieces):
        row = <Py_ssize_t>lane(previous, p)
        law = matrix_at(layout, varying, p, t) + row * n if row < n else initial
        for i in range(n):
            (<double*>scores)[i * pieces + p] = law[i] if row <= n else 1
    for i in range(layout.n_vectors):
        logs[i] = vlog(scores[i])
        scores[i] = path_score(scores[i], logs[i])
