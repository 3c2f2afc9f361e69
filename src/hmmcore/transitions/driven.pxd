from hmmcore.base.estimable cimport Estimable
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport LANES, vd
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.views cimport TransitionBlock


cdef struct Page:
    # The matrices of some consecutive slots. Entry (i, j) of slot s is at (i N + j) pitch + s.
    int first, n_slots
    Py_ssize_t pitch
    bint opens  # as TransitionBlock has it
    const vd* inputs  # input k of slot s is at k PITCH + s
    vd* matrices
    vd* gradients  # d log L / d matrices
    vd* spare

cdef class DrivenTransition(Transition):
    cdef int adopt(self, mean_matrix, initial, Estimable coefficients, Py_ssize_t n_inputs) except -1

    # What a kind gives.
    cdef Py_ssize_t n_spare(self, Py_ssize_t pitch) noexcept nogil
    cdef void fill_page(self, const Page* page) noexcept nogil
    cdef void add_page(self, const Page* page, double* statistics) noexcept nogil

    cdef int page_length(self, Layout layout) noexcept nogil
    cdef Page* page_at(self, const TransitionBlock* block, int slot) noexcept nogil
    cdef void count_page(self, const Page* page, double* statistics) noexcept nogil


cdef inline int slot_of(Layout layout, int t) noexcept nogil:
    return t if layout.by_lane else t // LANES


cdef inline double entry_at(const Page* page, const vd* table, Py_ssize_t row_offset, int t) noexcept nogil:
    """By state, step t's entry of the row that begins at this offset in one of the page's arrays."""
    return (<const double*>(table + row_offset))[t - page.first * LANES]
