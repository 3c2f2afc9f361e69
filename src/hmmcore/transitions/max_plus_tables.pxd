from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd
from hmmcore.base.tables cimport take_row
from hmmcore.transitions.base cimport compute_moves
from hmmcore.transitions.sparse cimport Sparse
from hmmcore.transitions.views cimport Choices, Direction, Moves


cdef class MaxPlusTables:
    cdef Moves moves
    cdef Sparse sparse_scores
    cdef Direction direction  # of the backtrack, whose sources are the rows
    cdef list owners

    cdef Sparse scores_going(self, Direction direction)

cdef MaxPlusTables tables_of(Sparse scores, Sparse logs, first_scores, first_logs, Direction direction)
cdef void spell_out(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil


cdef inline void take_choices(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil:
    """Give each piece the row of its own previous state."""
    if not layout.fixed and choices.is_listed:
        spell_out(layout, choices, previous, out)
    else:
        take_row(layout, choices.rows, previous, out)


cdef inline bint spell_moves(Layout layout, const Moves* moves, int t, vd previous, vd* scores,
                             vd* logs) noexcept nogil:
    """Write both rows for step t of the block. False, with nothing done, if whole tables hold them."""
    if layout.fixed:
        return False
    if moves.block != NULL:
        compute_moves(moves.block, t, previous, scores, logs)
        return True
    if moves.scores.is_listed:
        spell_out(layout, &moves.scores, previous, scores)
        spell_out(layout, &moves.logs, previous, logs)
        return True
    return False
