"""Tables whose rows are looked up by symbol or by state, and the exact scores that Viterbi adds up."""

import numpy as np

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LOG2_E, if_equal, if_less, lanes_less, splat, vabs, vlog, vround

cdef double DENOMINATOR = 2 ** 10 * 3 ** 3 * 5 ** 6 * 7


cdef enum:
    N_PRIMES = 6
    N_POWERS = 5

cdef struct Factor:
    double value, inverse, log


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


cdef inline vd rounded_log(vd x) noexcept nogil:
    return on_grid(vlog(x) * LOG2_E)


# Each prime to the powers 16, 8, 4, 2 and 1.
cdef Factor[N_PRIMES][N_POWERS] FACTORS = [
    [Factor(float(prime ** power), 1.0 / prime ** power, power * lane(rounded_log(splat(prime)), 0))
     for power in [16, 8, 4, 2, 1]]
    for prime in [2, 3, 5, 7, 11, 13]
]


cdef vd factored_log(vd whole) noexcept nogil:
    """The rounded logarithms of a whole number's small prime factors, and of what is left, in all."""
    cdef vd left[N_PRIMES]
    cdef vd totals[N_PRIMES]
    cdef vd quotient, product
    cdef vd total = splat(0)
    cdef vd taken = splat(1)
    cdef Factor factor
    cdef int prime, power
    for prime in range(N_PRIMES):
        left[prime] = whole
        totals[prime] = splat(0)
    # The primes take turns, so that none waits for its own last quotient.
    for power in range(N_POWERS):
        for prime in range(N_PRIMES):
            factor = FACTORS[prime][power]
            quotient = vround(left[prime] * factor.inverse)
            product = quotient * factor.value
            totals[prime] = if_equal(product, left[prime], totals[prime] + factor.log, totals[prime])
            left[prime] = if_equal(product, left[prime], quotient, left[prime])
    for prime in range(N_PRIMES):
        total += totals[prime]
        taken *= whole / left[prime]
    return total + rounded_log(whole / taken)


cdef double LOG_DENOMINATOR = lane(factored_log(splat(DENOMINATOR)), 0)


cdef void write_path_scores(const vd* probabilities, Py_ssize_t n_vectors, vd* scores, vd* logs) noexcept nogil:
    """Base-2 logarithms on the grid, which may overwrite the probabilities; and natural ones, unless `logs` is NULL.

    A simple fraction is scored by its prime factors, so that products that are equal on paper, such as 0.9 * 0.4
    and 0.6 * 0.6, tie exactly here too.
    """
    cdef vd probability, logarithm, numerator, whole, error
    cdef Py_ssize_t k
    for k in range(n_vectors):
        probability = probabilities[k]
        logarithm = vlog(probability)
        if logs != NULL:
            logs[k] = logarithm
        scores[k] = on_grid(logarithm * LOG2_E)
        numerator = if_less(probability, splat(2), probability * DENOMINATOR, splat(0))
        whole = vround(numerator)
        error = vabs(numerator - whole)
        if lanes_less(error, 1e-15 * whole):
            scores[k] = if_less(error, 1e-15 * whole, factored_log(whole) - LOG_DENOMINATOR, scores[k])


cdef object converted(probabilities, bint to_scores):
    given = np.asarray(probabilities, np.float64)
    cdef Buffer result = zeros(padded(given.size))
    entries = result.array[:given.size].reshape(given.shape)
    entries[...] = given
    cdef vd* vectors = <vd*>result.data
    cdef Py_ssize_t k
    if to_scores:
        write_path_scores(vectors, result.size // LANES, vectors, NULL)
    else:
        for k in range(result.size // LANES):
            vectors[k] = vlog(vectors[k])
    return entries


cpdef object path_scores(probabilities):
    return converted(probabilities, True)


cpdef object logarithms(probabilities):
    return converted(probabilities, False)
