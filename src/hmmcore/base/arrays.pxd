cdef class Buffer:
    cdef double* data
    cdef Py_ssize_t size
    cdef object owner
    cdef Py_ssize_t offset

cdef Buffer zeros(Py_ssize_t size)
cdef Buffer borrow(Py_ssize_t size)
cdef int give_back(Buffer buffer) except -1

cdef struct Excerpt:
    # Some columns of some rows of a Series, to be written in rows that lie `pitch` apart.
    Py_ssize_t first, count, first_column, n_columns, pitch

cdef class Series:
    cdef readonly object array
    cdef Py_buffer view
    cdef Py_ssize_t length, n_columns, row_stride, column_stride
    cdef char kind
    cdef bint contiguous
    cdef tuple parts  # for a SideBySide, a Series for each column, and then nothing else here is set but the shape
    cdef void** part_pointers
    cdef Buffer part_storage
    cdef Py_ssize_t lag  # of such a part

    cdef const double* read(self, Py_ssize_t first, int count, double* staging) noexcept nogil
    cdef void read_column(self, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count, double* out,
                          Py_ssize_t pitch) noexcept nogil
    cdef void convert(self, Excerpt excerpt, double* out) noexcept nogil
    cdef void read_ahead(self, Py_ssize_t first, int count) noexcept nogil
    cdef void write(self, Py_ssize_t first, int count, const double* values) noexcept nogil

cdef Series series_of(array, bint writable)
