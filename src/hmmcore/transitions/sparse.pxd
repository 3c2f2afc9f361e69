from libc.stdint cimport int32_t, int64_t

from hmmcore.base.tables cimport Table


cdef struct Entries:
    # A square matrix by rows. An entry that is not listed is at its background, which is the product (for logarithms,
    # the sum) of its row's number and its column's. A listed entry is above that.
    int size
    const int64_t* starts
    const int32_t* columns  # NULL if every entry is listed
    const double* values
    const double* row_backgrounds  # these two are padded
    const double* column_backgrounds
    bint has_background  # one that is not the semiring's zero

cdef class Sparse:
    cdef Entries entries
    cdef object starts, columns, values, backgrounds
    cdef Table padded_backgrounds
    cdef double absent

    cdef object dense(self)
    cdef Sparse transposed(self)
    cdef Sparse mapped(self, function)

cdef Sparse sparse_of(matrix, double absent, bint with_background)


cdef inline int column_of(Entries entries, int row, Py_ssize_t at) noexcept nogil:
    return entries.columns[at] if entries.columns != NULL else at - entries.starts[row]
