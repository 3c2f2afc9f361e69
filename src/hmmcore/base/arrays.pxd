cdef class Buffer:
    cdef double* data
    cdef Py_ssize_t size
    cdef object owner
    cdef Py_ssize_t offset

cdef Buffer zeros(Py_ssize_t size)
cdef Buffer borrow(Py_ssize_t size)
cdef int give_back(Buffer buffer) except -1

cdef class Series:
    cdef Py_buffer view
    cdef Py_ssize_t length, n_columns, row_stride, column_stride
    cdef char kind
    cdef bint contiguous

    cdef const double* read(self, Py_ssize_t first, int count, double* staging) noexcept nogil
    cdef void read_ahead(self, Py_ssize_t first, int count) noexcept nogil
    cdef void write(self, Py_ssize_t first, int count, const double* values) noexcept nogil

cdef Series series_of(array, bint writable)
