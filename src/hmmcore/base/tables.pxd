from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport Layout, copy_row, interleave
from hmmcore.base.simd cimport LANES, lane, lookup_by_low_bits, vd


cdef extern from *:
    const double GRID_ROUNDER "0x1.8p22"  # adding it rounds to a multiple of 2^-30
    const double INDEXER "0x1p52"  # adding it moves a whole number into the low bits

cdef struct Rows:
    double* values  # a padded row for each index
    double* columns  # the transpose, if the table is short enough for lookup(); else NULL
    Py_ssize_t pitch

cdef class Table:
    cdef Rows rows
    cdef Buffer storage
    cdef Py_ssize_t n_rows, n_columns

    cdef void transpose(self) noexcept nogil

cdef Table blank_table(Py_ssize_t n_rows, Py_ssize_t n_columns)
cdef Table table_of(const double[:, :] values, double padding)
cdef void write_path_scores(const vd* probabilities, Py_ssize_t n_vectors, vd* scores, vd* logs) noexcept nogil
cpdef object path_scores(probabilities)
cpdef object logarithms(probabilities)


cdef inline vd on_grid(vd bits) noexcept nogil:
    """Round a base-2 logarithm so that sums of such numbers are exact while they stay under 2^23."""
    return (bits + GRID_ROUNDER) - GRID_ROUNDER


cdef inline void take_indexed_row(Layout layout, Rows rows, vd index, vd low_bits, vd* out) noexcept nogil:
    """take_row, for a caller that has index + INDEXER sooner than the index."""
    cdef const double* chosen[LANES]
    cdef int k
    if not layout.by_lane:
        copy_row(layout, <const vd*>(rows.values + <int>lane(index, 0) * rows.pitch), out)
    elif rows.columns != NULL:
        for k in range(layout.n_vectors):
            out[k] = lookup_by_low_bits(rows.columns + 2 * LANES * k, low_bits)
    else:
        for k in range(LANES):
            chosen[k] = rows.values + <int>lane(index, k) * rows.pitch
        interleave(chosen, layout.n_vectors, out)


cdef inline void take_row(Layout layout, Rows rows, vd index, vd* out) noexcept nogil:
    """Give each piece the row of its own index."""
    take_indexed_row(layout, rows, index, index + INDEXER, out)
