"""A matrix times a vector, all in logarithms, for transitions too small to be held as probabilities."""

from libc.math cimport INFINITY, log

from hmmcore.base.simd cimport LANES, all_less, lane, max_lanes, splat, sum_lanes, vd, vexp, vmax

PADDING = 8  # a whole number of vectors in every instruction set

cdef double NEGLIGIBLE = -50  # a term this far below the largest is lost to rounding, even among thousands


cdef inline double log_dot(const vd* row, const vd* vector, Py_ssize_t n_vectors) noexcept nogil:
    cdef vd terms
    cdef vd top = splat(-INFINITY)
    cdef vd total = splat(0)
    cdef Py_ssize_t k
    for k in range(n_vectors):
        top = vmax(row[k] + vector[k], top)
    top = max_lanes(top)
    if lane(top, 0) == -INFINITY:
        return -INFINITY
    for k in range(n_vectors):
        terms = row[k] + vector[k] - top
        if not all_less(terms, splat(NEGLIGIBLE)):
            total += vexp(terms)
    return lane(top, 0) + log(lane(sum_lanes(total), 0))


def log_product(const double[:, ::1] matrix not None, const double[::1] vector not None, double[::1] out not None):
    """out[i] = log of the sum over j of exp(matrix[i, j] + vector[j]). Pad j with -inf to a multiple of PADDING."""
    cdef Py_ssize_t i
    cdef Py_ssize_t width = vector.shape[0]
    if matrix.shape[0] != out.shape[0] or matrix.shape[1] != width or width == 0 or width % PADDING:
        raise ValueError(f"the shapes do not match, or the rows are not padded to a multiple of {PADDING}")
    with nogil:
        for i in range(out.shape[0]):
            out[i] = log_dot(<const vd*>&matrix[i, 0], <const vd*>&vector[0], width // LANES)
