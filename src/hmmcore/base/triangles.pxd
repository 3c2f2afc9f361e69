from hmmcore.base.layout cimport BLOCK, Layout
from hmmcore.base.simd cimport vd


cdef extern from *:
    const double LOG_TWO_PI "1.8378770664093453"
    const double STEEPEST "1e150"  # its square is finite, so that a state of weight zero adds zero and not NaN

cdef enum:
    PITCH = BLOCK + 1  # vectors from one column of a block to the next; odd, so that they spread over the cache

cdef vd factorise(Py_ssize_t size, vd* matrix, const vd* floors, vd* lacks) noexcept nogil
cdef void invert(Py_ssize_t size, vd* root) noexcept nogil
cdef double solve(Py_ssize_t size, double* matrix, double* changes, const double* least_pivots) noexcept nogil
cdef void add_products(Layout layout, Py_ssize_t k, int n_steps, Py_ssize_t size, const vd* columns, const vd* weights,
                       double* totals, Py_ssize_t width) noexcept nogil


cdef inline Py_ssize_t triangle(Py_ssize_t size) noexcept nogil:
    """The entries in a lower triangle; and so, where its row `size` starts."""
    return size * (size + 1) >> 1


cdef inline Py_ssize_t symmetric(Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return triangle(i) + j if j <= i else triangle(j) + i
