"""A constant matrix as Viterbi's backtrack reads it: scores to compare, and logarithms to report."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport n_pieces, per_piece, per_state
from hmmcore.base.simd cimport LANES, LOWEST, lane
from hmmcore.base.tables cimport Rows, Table, table_of
from hmmcore.transitions.sparse cimport Entries


cdef enum:
    MOST_TABULATED = 128  # states: up to here, a row is quicker read than spelt out


cdef class MaxPlusTables:
    """Owns the memory of its Moves."""

    cdef Sparse scores_going(self, Direction direction):
        """The scores, with the sources of a step in this direction as their rows."""
        return self.sparse_scores if direction == self.direction else self.sparse_scores.transposed()


cdef Choices choices_of(Sparse sparse, first, list owners) except *:
    cdef Py_ssize_t n = sparse.entries.size
    cdef bint is_listed = sparse.entries.columns != NULL and n > MOST_TABULATED
    if is_listed:
        rows = np.zeros((2, n))
        rows[0] = first
        owners.append(sparse)
    else:
        rows = np.zeros((n + 2, n))
        rows[:n] = sparse.dense()
        rows[n] = first
    cdef Table table = table_of(rows, -INFINITY)
    owners.append(table)
    return Choices(rows=table.rows, listed=sparse.entries, is_listed=is_listed)


cdef const double* margins_of(Rows scores, int n_states, list owners) except NULL:
    """By how much staying beats the best move, for each state; and -inf for the two rows that open a backtrack."""
    cdef Buffer margins = zeros(n_states + 2)
    cdef const double* row
    cdef Py_ssize_t i, j
    cdef double best_move
    for i in range(n_states):
        row = scores.values + i * scores.pitch
        best_move = LOWEST
        for j in range(n_states):
            if j != i:
                best_move = max(best_move, row[j])
        margins.data[i] = row[i] - best_move
    margins.data[n_states] = margins.data[n_states + 1] = -INFINITY
    owners.append(margins)
    return margins.data


cdef MaxPlusTables tables_of(Sparse scores, Sparse logs, first_scores, first_logs, Direction direction):
    """Row i of the matrices is for a backtrack that has come from state i, and `first` is for its first state."""
    cdef MaxPlusTables tables = MaxPlusTables.__new__(MaxPlusTables)
    cdef Moves* moves = &tables.moves
    tables.sparse_scores = scores
    tables.direction = direction
    tables.owners = []
    moves.scores = choices_of(scores, first_scores, tables.owners)
    moves.logs = moves.scores if logs is scores else choices_of(logs, first_logs, tables.owners)
    if not moves.scores.is_listed:
        moves.margins = margins_of(moves.scores.rows, scores.entries.size, tables.owners)
    return tables


cdef void spell_out(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil:
    """Write each piece's listed choices as a whole row."""
    cdef Entries listed = choices.listed
    cdef Py_ssize_t at, p, row
    cdef Py_ssize_t pieces = n_pieces(layout)
    cdef Py_ssize_t n = layout.n_states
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
