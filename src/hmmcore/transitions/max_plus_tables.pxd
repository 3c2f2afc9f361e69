from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd
from hmmcore.base.tables cimport Rows, take_row
from hmmcore.transitions.per_step cimport Varying
from hmmcore.transitions.sparse cimport Entries, Sparse
from hmmcore.transitions.step cimport Matrix


cdef struct Choices:
    # For each state, a number for each state that a trace may go to next. Two more rows open a trace: row N from
    # its true start, and row N + 1 from a guess.
    Rows rows  # all of them, or only the last two if the others are listed
    Entries listed
    bint is_listed

cdef class MaxPlusTables:
    cdef Choices scores, logs
    cdef const double* margins  # by which staying beats any move, for each row of the scores; NULL if they are listed
    cdef Sparse sparse_scores
    cdef list owners, packed

    cdef const Matrix* matrix(self, bint as_traced, bint by_lane) except NULL

cdef MaxPlusTables tables_of(Sparse scores, Sparse logs, first_scores, first_logs)
cdef void spell_out(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil
cdef void vary(Layout layout, const Varying* varying, const double* initial, int t, vd previous, vd* scores,
               vd* logs) noexcept nogil


cdef inline void take_choices(Layout layout, const Choices* choices, vd previous, vd* out) noexcept nogil:
    """Give each piece the row of its own previous state."""
    if not layout.fixed and choices.is_listed:
        spell_out(layout, choices, previous, out)
    else:
        take_row(layout, choices.rows, previous, out)
