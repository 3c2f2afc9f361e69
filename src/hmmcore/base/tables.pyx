"""Tables whose rows are looked up by symbol or by state, and the exact scores that Viterbi adds up."""

import numpy as np

from libc.stdint cimport uint64_t

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LOG2_E, first_lane, lanes_less, splat, vabs, vlog, vmin, vround

cdef double DENOMINATOR = 2 ** 10 * 3 ** 3 * 5 ** 6 * 7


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
    table.n_rows = n_rows
    table.n_columns = n_columns
    table.storage = zeros(n_rows * pitch + (2 * LANES * n_columns if is_short else 0))
    table.rows = Rows(values=table.storage.data, columns=NULL, pitch=pitch)
    if is_short:
        table.rows.columns = table.storage.data + n_rows * pitch
    return table


cdef Table table_of(const double[:, :] values, double padding):
    cdef Table table = blank_table(values.shape[0], values.shape[1])
    cdef Py_ssize_t row, column
    cdef Py_ssize_t pitch = table.rows.pitch
    for row in range(table.n_rows):
        for column in range(pitch):
            table.rows.values[row * pitch + column] = values[row, column] if column < table.n_columns else padding
    table.transpose()
    return table


cdef inline double rounded_log(double x) noexcept nogil:
    return lane(on_grid(vlog(splat(x)) * LOG2_E), 0)


cdef double[6] PRIME_LOGS = [rounded_log(prime) for prime in (2, 3, 5, 7, 11, 13)]


cdef inline double take_out(uint64_t* whole, uint64_t prime, int index) noexcept nogil:
    cdef double total = 0
    while whole[0] % prime == 0:
        whole[0] //= prime
        total += PRIME_LOGS[index]
    return total


cdef double factored_log(uint64_t whole) noexcept nogil:
    cdef double total = take_out(&whole, 2, 0)
    total += take_out(&whole, 3, 1)
    total += take_out(&whole, 5, 2)
    total += take_out(&whole, 7, 3)
    total += take_out(&whole, 11, 4)
    total += take_out(&whole, 13, 5)
    return total + rounded_log(whole) if whole > 1 else total


cdef double LOG_DENOMINATOR = factored_log(<uint64_t>DENOMINATOR)


cdef vd path_score(vd probability, vd logarithm) noexcept nogil:
    """The base-2 logarithm on the grid.

    A simple fraction is scored by its prime factors, so that products that are equal on paper, such as 0.9 * 0.4
    and 0.6 * 0.6, tie exactly here too.
    """
    cdef vd score = on_grid(logarithm * LOG2_E)
    cdef vd numerator = vmin(probability, splat(2)) * DENOMINATOR
    cdef vd whole = vround(numerator)
    cdef unsigned simple = lanes_less(vabs(numerator - whole), 1e-15 * whole) & lanes_less(probability, splat(2))
    cdef int index
    while simple:
        index = first_lane(simple)
        simple &= simple - 1
        (<double*>&score)[index] = factored_log(<uint64_t>lane(whole, index)) - LOG_DENOMINATOR
    return score


cdef object converted(probabilities, bint to_scores):
    given = np.asarray(probabilities, np.float64)
    cdef Buffer result = zeros(padded(given.size))
    entries = result.array[:given.size].reshape(given.shape)
    entries[...] = given
    cdef vd* vectors = <vd*>result.data
    cdef Py_ssize_t k
    for k in range(result.size // LANES):
        vectors[k] = path_score(vectors[k], vlog(vectors[k])) if to_scores else vlog(vectors[k])
    return entries


cpdef object path_scores(probabilities):
    return converted(probabilities, True)


cpdef object logarithms(probabilities):
    return converted(probabilities, False)
