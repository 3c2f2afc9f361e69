from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport lane, power_of_two, splat, vd
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.views cimport Matrix


cdef enum:
    LARGEST_EXPONENT = 1020  # of a slope in an entry of Q, which is at most 1 / Q: only a zero, or nearly, reaches it

cdef void add_products(Layout layout, int n_steps, const vd* filtered, const vd* ratios, const Matrix* tiles,
                       double* totals) noexcept nogil
cdef void add_wide_product(Layout layout, WideRow filtered, WideRow ratio, double* totals) noexcept nogil


cdef inline double joint_share(WideRow filtered, WideRow inverse, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
    """filtered[source] inverse[target], from rows as Transition.add_slopes takes them."""
    cdef double share = (<double*>filtered.mantissa)[source] * (<double*>inverse.mantissa)[target]
    if filtered.exponent == NULL:
        return share
    cdef double exponent = (<double*>filtered.exponent)[source] + (<double*>inverse.exponent)[target]
    return share * lane(power_of_two(splat(min(exponent, <double>LARGEST_EXPONENT))), 0)
