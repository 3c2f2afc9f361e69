"""Transitions that change over time, read in place one step at a time."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.string cimport memcpy

from hmmcore.base.layout cimport interleave, padded
from hmmcore.base.simd cimport prefetch, splat


cdef enum:
    AHEAD = 64  # doubles; a transposed matrix is read by a sweep or a trace that runs backward


cdef void gather_matrix(Layout layout, const Varying* varying, int t, bint transposed) noexcept nogil:
    """Give varying.rows a row of n_vectors for each source, padded with zeros."""
    cdef const double* matrices[LANES]
    cdef Py_ssize_t p, i, j, n = layout.n_states, count = padded(n * n) if n > 1 else 1
    cdef vd* rows = varying.rows
    cdef double* row
    if layout.by_lane:
        for p in range(LANES):
            matrices[p] = matrix_at(layout, varying, p, t)
            prefetch(matrices[p] + (AHEAD if not transposed else -AHEAD))
            # Whole vectors are quicker, where the next matrix is there to be read into.
            count = n * n if varying.times[p] + t >= varying.last else count
        interleave(matrices, count, rows)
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


cdef inline bint are_laws(const double* rows, Py_ssize_t n_rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t row, j, faults = 0
    cdef double total
    for row in range(n_rows):
        total = 0
        for j in range(n):
            total += rows[row * n + j]
            faults |= rows[row * n + j] < 0
        faults |= not fabs(total - 1) <= 2 * n * DBL_EPSILON
    return faults == 0


def are_stochastic(const double[:, ::1] rows not None):
    """Whether every row is a law, to within rounding."""
    cdef Py_ssize_t n_rows = rows.shape[0], n = rows.shape[1]
    cdef const double* first = &rows[0, 0]
    if n == 2:
        return are_laws(first, n_rows, 2)
    if n == 3:
        return are_laws(first, n_rows, 3)
    return are_laws(first, n_rows, 4) if n == 4 else are_laws(first, n_rows, n)
