"""The structure of a transition matrix: which entries stand above zero, or above a background that fills their row."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.layout cimport MAX_FIXED
from hmmcore.base.tables cimport table_of


cdef enum:
    SPARSITY = 2  # a matrix is listed if at most one entry in this many stands out


cdef class Sparse:
    """Owns the memory of its Entries. `absent` is the semiring's zero: 0, or -inf for logarithms."""

    cdef object dense(self):
        cdef Py_ssize_t n = self.entries.size
        if self.columns is None:
            return self.values.reshape(n, n)
        matrix = (np.multiply if self.absent == 0 else np.add).outer(*self.backgrounds)
        matrix[np.repeat(np.arange(n), np.diff(self.starts)), self.columns] = self.values
        return matrix

    cdef Sparse transposed(self):
        cdef Entries old = self.entries
        cdef int row
        cdef int n = old.size
        if old.columns == NULL:
            return assembled(self.starts, None, self.values.reshape(n, n).T.ravel(), self.backgrounds, self.absent)
        cdef int64_t[::1] starts = np.zeros(n + 2, np.int64)  # one place on, while they serve as cursors
        cdef int32_t[::1] rows = np.empty_like(self.columns)
        cdef double[::1] values = np.empty_like(self.values)
        cdef Py_ssize_t at, slot
        for at in range(old.starts[n]):
            starts[old.columns[at] + 2] += 1
        for row in range(n):
            starts[row + 2] += starts[row + 1]
        for row in range(n):
            for at in range(old.starts[row], old.starts[row + 1]):
                slot = starts[old.columns[at] + 1]
                rows[slot] = row
                values[slot] = old.values[at]
                starts[old.columns[at] + 1] = slot + 1
        return assembled(starts.base[:n + 1], rows.base, values.base, self.backgrounds[::-1], self.absent)

    cdef Sparse mapped(self, function):
        """The same as logarithms or scores. `function` takes an array, and gives zero for a factor of one."""
        return assembled(self.starts, self.columns, function(self.values), function(self.backgrounds), -INFINITY)


cdef Sparse assembled(starts, columns, values, backgrounds, double absent):
    cdef Sparse sparse = Sparse.__new__(Sparse)
    cdef const int64_t[::1] start_view = starts
    cdef const int32_t[::1] column_view = columns
    cdef const double[::1] value_view = values
    cdef Table table = table_of(backgrounds, absent)
    cdef int i
    cdef int n = start_view.shape[0] - 1
    cdef const double* of_rows = table.rows.values
    cdef const double* of_columns = table.rows.values + table.rows.pitch
    cdef bint rows_have_one = False
    cdef bint columns_have_one = False
    for i in range(n):
        rows_have_one |= of_rows[i] != absent
        columns_have_one |= of_columns[i] != absent
    sparse.starts = starts
    sparse.columns = columns
    sparse.values = values
    sparse.backgrounds = backgrounds
    sparse.padded_backgrounds = table
    sparse.absent = absent
    sparse.entries = Entries(size=n, starts=&start_view[0], columns=NULL, values=NULL, row_backgrounds=of_rows,
                             column_backgrounds=of_columns, has_background=rows_have_one and columns_have_one)
    if value_view.shape[0] > 0:
        sparse.entries.values = &value_view[0]
    if columns is not None:
        sparse.entries.columns = &column_view[0] if column_view.shape[0] > 0 else <const int32_t*>&start_view[0]
    return sparse


cdef Sparse sparse_of(matrix, double absent, bint with_background):
    """From a C-ordered (N, N) array, whose structure is looked for; or from the arrays of a checked CSR matrix."""
    cdef int row, column
    cdef int n = len(matrix[0]) - 1 if isinstance(matrix, tuple) else len(matrix)
    backgrounds = np.empty((2, n))
    cdef double[:, ::1] levels = backgrounds
    for row in range(n):
        levels[0, row] = absent
        levels[1, row] = 1 if absent == 0 else 0
    if isinstance(matrix, tuple):
        return assembled(matrix[0], matrix[1], matrix[2], backgrounds, absent)

    cdef const double[:, ::1] dense = matrix
    starts = np.zeros(n + 1, np.int64)
    cdef int64_t[::1] bounds = starts
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t most = <Py_ssize_t>n * n // SPARSITY if n > MAX_FIXED else -1
    lowest = matrix.min(axis=1) if with_background and most > 0 else backgrounds[0]
    cdef const double[::1] background = lowest
    for row in range(n):
        if count > most:
            break
        for column in range(n):
            count += dense[row, column] > background[row]
        bounds[row + 1] = count
    if count > most:
        for row in range(n + 1):
            bounds[row] = <Py_ssize_t>row * n
        return assembled(starts, None, matrix.ravel(), backgrounds, absent)

    backgrounds[0] = lowest
    # One more, since every entry is written and only those that stand out are kept.
    cdef int32_t[::1] columns = np.empty(count + 1, np.int32)
    cdef double[::1] values = np.empty(count + 1)
    count = 0
    for row in range(n):
        for column in range(n):
            columns[count] = column
            values[count] = dense[row, column]
            count += dense[row, column] > background[row]
    return assembled(starts, columns.base[:count], values.base[:count], backgrounds, absent)
