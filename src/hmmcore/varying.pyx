"""Transitions that change over time, read in place one step at a time."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.string cimport memcpy

from hmmcore.layout cimport interleave
from hmmcore.simd cimport splat


cdef void gather_matrix(Layout layout, const Varying* varying, int t, bint transposed) noexcept nogil:
    """Give varying.rows a row of n_vectors for each source, padded with zeros."""
    cdef const double* matrices[LANES]
    cdef Py_ssize_t p, i, j, n = layout.n_states
    cdef vd* rows = varying.rows
    cdef double* row
    if layout.by_lane:
        for p in range(LANES):
            matrices[p] = matrix_at(layout, varying, p, t)
        interleave(matrices, n * n, rows)
        for i in range(n if transposed else 0):
            for j in range(i):
                rows[i * n + j], rows[j * n + i] = rows[j * n + i], rows[i * n + j]
        return
    matrices[0] = matrix_at(layout, varying, 0, t)
    for i in range(n):
        rows[(i + 1) * layout.n_vectors - 1] = splat(0)
        row = <double*>(rows + i * layout.n_vectors)
        if transposed:
            for j in range(n):
                row[j] = matrices[0][j * n + i]
        else:
            memcpy(row, matrices[0] + i * n, n * sizeof(double))


def are_stochastic(const double[:, ::1] rows not None):
    """Whether every row is a law, to within rounding."""
    cdef Py_ssize_t row, j, n = rows.shape[1]
    cdef double total, least = 0
    cdef bint sums_to_one = True
    with nogil:
        for row in range(rows.shape[0]):
            total = 0
            for j in range(n):
                total += rows[row, j]
                least = min(least, rows[row, j])
            sums_to_one &= fabs(total - 1) <= 2 * n * DBL_EPSILON
    return sums_to_one and least == 0
