"""Symmetric matrices, one in each lane, held as their lower triangles row by row."""

from libc.math cimport sqrt

from hmmcore.base.layout cimport deposit, specialise_briefly
from hmmcore.base.simd cimport LANES, if_less, splat, vfma, vlog, vmax, vsqrt


cdef enum:
    ROWS = 4

cdef double LEAST_PIVOT = 1e-290

cdef struct Products:
    Py_ssize_t k, n_steps, size, width
    const vd* columns
    const vd* weights
    double* totals


cdef vd factorise(Py_ssize_t size, vd* matrix, const vd* floors, vd* lacks) noexcept nogil:
    """Cholesky's factor in place, but with the inverse of its diagonal. Returns the log-determinant.

    A pivot below its floor is raised to it, as if the amount put in `lacks` had been added to the diagonal. Without
    those two, the floor is the pivot's rounding error.
    """
    cdef Py_ssize_t i, j, m
    cdef vd* row
    cdef const vd* earlier
    cdef vd rest, pivot
    cdef vd log_determinant = splat(0)
    for i in range(size):
        row = matrix + triangle(i)
        pivot = row[i]
        for j in range(i):
            rest = row[j]
            earlier = matrix + triangle(j)
            for m in range(j):
                rest = vfma(-row[m], earlier[m], rest)
            row[j] = rest * earlier[j]
            pivot = vfma(-row[j], row[j], pivot)
        rest = vmax(pivot, 1e-16 * row[i] if floors == NULL else floors[i])
        if lacks != NULL:
            lacks[i] = rest - pivot
        rest = if_less(splat(0), rest, rest, splat(1))  # the padding is zero
        log_determinant += vlog(rest)
        row[i] = splat(1) / vsqrt(rest)
    return log_determinant


cdef void invert(Py_ssize_t size, vd* root) noexcept nogil:
    """From what factorise() leaves to the inverse of the factor."""
    cdef Py_ssize_t i, j, m
    cdef vd* row
    cdef vd total
    for i in range(size):
        row = root + triangle(i)
        for j in range(i):
            total = splat(0)
            for m in range(j, i):
                total = vfma(row[m], root[triangle(m) + j], total)
            row[j] = -total * row[i]


cdef double solve(Py_ssize_t size, double* matrix, double* changes, const double* least_pivots) noexcept nogil:
    """One system of plain numbers, by Cholesky's method. `changes` is the right-hand side, and then the solution.

    An unknown whose pivot is too small stays zero. Returns solution . right-hand side.
    """
    cdef double* row
    cdef const double* earlier
    cdef double gain = 0
    cdef Py_ssize_t i, j, m
    for i in range(size):
        row = matrix + triangle(i)
        for j in range(i):
            earlier = matrix + triangle(j)
            for m in range(j):
                row[j] -= row[m] * earlier[m]
            row[j] *= earlier[j]
            row[i] -= row[j] * row[j]
            changes[i] -= row[j] * changes[j]
        row[i] = 1 / sqrt(row[i]) if row[i] > max(least_pivots[i], LEAST_PIVOT) else 0
        changes[i] *= row[i]
        gain += changes[i] * changes[i]
    for i in reversed(range(size)):
        for j in range(i + 1, size):
            changes[i] -= matrix[triangle(j) + i] * changes[j]
        changes[i] *= matrix[triangle(i) + i]
    return gain


cdef inline void add_tile(Layout layout, const Products* job, const vd* weighted, Py_ssize_t row, int n_rows,
                          Py_ssize_t column, int n_columns, bint is_diagonal) noexcept nogil:
    cdef vd sums[ROWS * ROWS]
    cdef Py_ssize_t t
    cdef int i, j
    for i in range(ROWS * ROWS):
        sums[i] = splat(0)
    for t in range(job.n_steps):
        for i in range(n_rows):
            for j in range(n_columns):
                if j <= i or not is_diagonal:
                    sums[i * ROWS + j] = vfma(weighted[t * n_rows + i], job.columns[(column + j) * PITCH + t],
                                              sums[i * ROWS + j])
    for i in range(n_rows):
        for j in range(n_columns):
            if j <= i or not is_diagonal:
                deposit(layout, job.totals + (triangle(row + i) + column + j) * job.width, job.k, sums[i * ROWS + j])


cdef inline void add_rows(Layout layout, const Products* job, vd* weighted, Py_ssize_t row, int n_rows) noexcept nogil:
    cdef Py_ssize_t t, i
    cdef Py_ssize_t column = 0
    for t in range(job.n_steps):
        for i in range(n_rows):
            weighted[t * n_rows + i] = job.weights[t] * job.columns[(row + i) * PITCH + t]
    while LANES == 8 and column + 4 <= row:  # only AVX-512 has the registers
        add_tile(layout, job, weighted, row, n_rows, column, 4, False)
        column += 4
    while column + 2 <= row:
        add_tile(layout, job, weighted, row, n_rows, column, 2, False)
        column += 2
    if column < row:
        add_tile(layout, job, weighted, row, n_rows, column, 1, False)
    add_tile(layout, job, weighted, row, n_rows, row, n_rows, True)


cdef inline void add_triangle(Layout layout, void* argument) noexcept nogil:
    cdef Products job = (<Products*>argument)[0]
    cdef vd weighted[ROWS * BLOCK]
    cdef Py_ssize_t row = job.size % ROWS
    if row == 1:
        add_rows(layout, &job, weighted, 0, 1)
    elif row == 2:
        add_rows(layout, &job, weighted, 0, 2)
    elif row == 3:
        add_rows(layout, &job, weighted, 0, 3)
    while row < job.size:
        add_rows(layout, &job, weighted, row, ROWS)
        row += ROWS


cdef void add_products(Layout layout, Py_ssize_t k, int n_steps, Py_ssize_t size, const vd* columns, const vd* weights,
                       double* totals, Py_ssize_t width) noexcept nogil:
    """Add the triangle of sum_t weights[t] u u^T, with u[j] = columns[j PITCH + t], to vector k of padded rows."""
    cdef Products job = Products(k, n_steps, size, width, columns, weights, totals)
    specialise_briefly(add_triangle, layout, &job)
