from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.views cimport Matrix


cdef enum:
    LARGEST_EXPONENT = 1020  # of a slope in an entry of Q, which is at most 1 / Q: only a zero, or nearly, reaches it

cdef void add_products(Layout layout, int n_steps, const vd* filtered, const vd* ratios, const Matrix* tiles,
                       double* totals) noexcept nogil
cdef void add_wide_product(Layout layout, WideRow filtered, WideRow ratio, double* totals) noexcept nogil
