"""Tables whose rows are looked up by symbol or by state, and the exact scores that Viterbi adds up."""

import numpy as np

from libc.math cimport INFINITY, fabs, log2, rint
from libc.stdint cimport int64_t

from hmmcore.arrays cimport zeros
from hmmcore.layout cimport padded
from hmmcore.simd cimport splat

cdef int[6] PRIMES = [2, 3, 5, 7, 11, 13]
cdef int64_t DENOMINATOR = 2 ** 10 * 3 ** 3 * 5 ** 6 * 7


cdef class Table:
    cdef void transpose(self) noexcept nogil:
        """Bring `rows.columns` up to date with `rows.values`."""
        cdef Py_ssize_t row, column
        if self.rows.columns != NULL:
            for row in range(self.n_rows):
                for column in range(self.n_columns):
                    self.rows.columns[2 * LANES * column + row] = self.rows.values[row * self.rows.pitch + column]


cdef Table blank_table(Py_ssize_t n_rows, Py_ssize_t n_columns):
    cdef Table table = Table.__new__(Table)
    cdef Py_ssize_t pitch = padded(n_columns)
    cdef bint is_short = n_rows <= 2 * LANES
    table.n_rows, table.n_columns = n_rows, n_columns
    table.storage = zeros(n_rows * pitch + is_short * 2 * LANES * n_columns)
    table.rows = Rows(table.storage.data, NULL, pitch)
    if is_short:
        table.rows.columns = table.storage.data + n_rows * pitch
    return table


cdef Table table_of(const double[:, :] values, double padding):
    cdef Table table = blank_table(values.shape[0], values.shape[1])
    cdef Py_ssize_t row, column, pitch = table.rows.pitch
    for row in range(table.n_rows):
        for column in range(pitch):
            table.rows.values[row * pitch + column] = values[row, column] if column < table.n_columns else padding
    table.transpose()
    return table


cdef inline double rounded_log(double x) noexcept nogil:
    return lane(on_grid(splat(log2(x))), 0)


cdef double factored_log(int64_t whole) noexcept nogil:
    cdef double total = 0
    cdef int prime
    for prime in PRIMES:
        while whole % prime == 0:
            whole //= prime
            total += rounded_log(prime)
    return total + rounded_log(whole)


cdef object path_scores(probabilities):
    """Base-2 logarithms on the grid.

    A simple fraction is scored by its prime factors, so that products that are equal on paper, such as 0.9 * 0.4
    and 0.6 * 0.6, tie exactly here too.
    """
    scores = np.array(probabilities, dtype=np.float64, order="C")
    cdef double[::1] entries = scores.reshape(-1)
    cdef double numerator, whole, denominator = factored_log(DENOMINATOR)
    cdef Py_ssize_t i
    for i in range(entries.shape[0]):
        numerator = entries[i] * DENOMINATOR
        whole = rint(numerator)
        if numerator == 0:
            entries[i] = -INFINITY
        elif fabs(numerator - whole) <= 1e-15 * whole:
            entries[i] = factored_log(<int64_t>whole) - denominator
        else:
            entries[i] = rounded_log(entries[i])
    return scores
