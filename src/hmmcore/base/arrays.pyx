"""Aligned working memory, and the caller's arrays read or written in place, whatever their type and strides."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDED, PyBUF_STRIDED_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AsString
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from hmmcore.base.simd cimport prefetch


cdef enum:
    CACHE_LINE = 64
    ROWS_IN_CACHE = 256
    SMALL_BUFFER = 1 << 16  # bytes
    ALWAYS_KEPT = 1 << 20  # doubles in one buffer
    MOST_KEPT = 1 << 25  # in all, for a larger one; about half of that is never touched

ctypedef fused number:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# Fresh memory costs a page fault every 4 kB, which is more than a short call's arithmetic.
cdef list spare = []


cdef class Buffer:
    """Doubles that start on a cache line."""

    @property
    def array(self):
        """The same memory, for NumPy."""
        return np.frombuffer(self.owner, np.float64, self.size, self.offset)


cdef Buffer zeros(Py_ssize_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    cdef Py_ssize_t n_bytes = size * <Py_ssize_t>sizeof(double) + CACHE_LINE
    cdef unsigned char[::1] view
    cdef char* memory
    # A bytearray is quicker to make; NumPy asks for huge pages, and touches none until they are used.
    if n_bytes < SMALL_BUFFER:
        buffer.owner = bytearray(n_bytes)
        memory = PyByteArray_AsString(buffer.owner)
    else:
        buffer.owner = np.zeros(n_bytes, np.uint8)
        view = buffer.owner
        memory = <char*>&view[0]
    buffer.offset = -<uintptr_t>memory % CACHE_LINE
    buffer.data = <double*>(memory + buffer.offset)
    buffer.size = size
    return buffer


cdef Buffer borrow(Py_ssize_t size):
    """At least `size` doubles, with arbitrary contents."""
    cdef Buffer buffer = spare.pop() if spare else None
    return buffer if buffer is not None and buffer.size >= size else zeros(size)


cdef int give_back(Buffer buffer) except -1:
    if buffer.size <= ALWAYS_KEPT or buffer.size + sum([(<Buffer>kept).size for kept in spare]) <= MOST_KEPT:
        spare.append(buffer)
    return 0


cdef inline void widen(Series series, const number* source, Excerpt excerpt, double* out) noexcept nogil:
    cdef Py_ssize_t i, column
    cdef Py_ssize_t n_columns = excerpt.n_columns
    cdef const char* entry
    if series.contiguous and n_columns == series.n_columns == excerpt.pitch:
        for i in range(excerpt.count * n_columns):
            out[i] = <double>source[i]
        return
    if n_columns > 1 and series.column_stride == sizeof(number):  # each row is one run, wherever the next lies
        for i in range(excerpt.count):
            entry = <const char*>source + i * series.row_stride
            for column in range(n_columns):
                out[i * excerpt.pitch + column] = <double>(<const number*>entry)[column]
        return
    if n_columns > 1 and 0 < series.column_stride < series.row_stride:  # a row's entries share cache lines
        for i in range(excerpt.count):
            entry = <const char*>source + i * series.row_stride
            for column in range(n_columns):
                out[i * excerpt.pitch + column] = <double>(<const number*>(entry + column * series.column_stride))[0]
        return
    for column in range(n_columns):
        entry = <const char*>source + column * series.column_stride
        for i in range(excerpt.count):
            out[i * excerpt.pitch + column] = <double>(<const number*>(entry + i * series.row_stride))[0]


cdef inline void narrow(Series series, number* target, int count, const double* values) noexcept nogil:
    cdef Py_ssize_t i
    if series.contiguous:
        for i in range(count):
            target[i] = <number><int32_t>values[i]
    else:
        for i in range(count):
            (<number*>(<char*>target + i * series.row_stride))[0] = <number><int32_t>values[i]


class SideBySide:
    """SideBySide(columns, lags): (T,) arrays that the kernels read as one of shape (T, D), with no copy made.

    Row t has entry t - lag of each, or zero if there is none.
    """

    def __init__(self, columns, lags):
        self.columns = columns
        self.lags = lags
        self.shape = len(columns[0]), len(columns)

    def __len__(self):
        return self.shape[0]

    def __array__(self, dtype=None, copy=None):
        cdef Series series = series_of(self, False)
        result = np.empty(self.shape)
        cdef double[:, ::1] rows = result
        cdef Py_ssize_t first
        for first in range(0, series.length, ROWS_IN_CACHE):
            series.read(first, min(<Py_ssize_t>ROWS_IN_CACHE, series.length - first), &rows[first, 0])
        return result


cdef class Series:
    """A NumPy array of shape (T,) or (T, D), or a SideBySide, as rows of doubles."""

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef const double* read(self, Py_ssize_t first, int count, double* staging) noexcept nogil:
        """`count` rows from row `first`: the array's own memory if it has that form, else converted in `staging`."""
        cdef Py_ssize_t column
        if self.kind == c"f" and self.view.itemsize == 8 and self.contiguous:
            return <const double*>self.view.buf + first * self.n_columns
        if self.part_pointers == NULL:
            self.convert(Excerpt(first=first, count=count, first_column=0, n_columns=self.n_columns,
                                 pitch=self.n_columns), staging)
        else:
            for column in range(self.n_columns):
                self.read_column(column, first, count, staging + column, self.n_columns)
        return staging

    cdef void read_column(self, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count, double* out,
                          Py_ssize_t pitch) noexcept nogil:
        """Into entries that lie `pitch` apart. A row beyond either end reads as zero."""
        if self.part_pointers != NULL:
            (<Series>self.part_pointers[column]).read_column(0, first, count, out, pitch)
            return
        first -= self.lag
        cdef Py_ssize_t i
        cdef Py_ssize_t start = min(max(-first, 0), count)
        cdef Py_ssize_t end = max(min(self.length - first, count), start)
        for i in range(start):
            out[i * pitch] = 0
        for i in range(end, count):
            out[i * pitch] = 0
        if start < end:
            self.convert(Excerpt(first=first + start, count=end - start, first_column=column, n_columns=1, pitch=pitch),
                         out + start * pitch)

    cdef void convert(self, Excerpt excerpt, double* out) noexcept nogil:
        cdef const char* source = (<const char*>self.view.buf + excerpt.first * self.row_stride
                                   + excerpt.first_column * self.column_stride)
        cdef Py_ssize_t size = self.view.itemsize
        if self.kind == c"f":
            if size == 4:
                widen(self, <const float*>source, excerpt, out)
            else:
                widen(self, <const double*>source, excerpt, out)
        elif self.kind == c"i":
            if size == 1:
                widen(self, <const int8_t*>source, excerpt, out)
            elif size == 2:
                widen(self, <const int16_t*>source, excerpt, out)
            elif size == 4:
                widen(self, <const int32_t*>source, excerpt, out)
            else:
                widen(self, <const int64_t*>source, excerpt, out)
        elif size == 1:
            widen(self, <const uint8_t*>source, excerpt, out)
        elif size == 2:
            widen(self, <const uint16_t*>source, excerpt, out)
        elif size == 4:
            widen(self, <const uint32_t*>source, excerpt, out)
        else:
            widen(self, <const uint64_t*>source, excerpt, out)

    cdef void read_ahead(self, Py_ssize_t first, int count) noexcept nogil:
        """Start to fetch rows, in range or not: the processor does not foresee so many streams by itself."""
        cdef Py_ssize_t line, column
        if self.part_pointers != NULL:
            for column in range(self.n_columns):
                (<Series>self.part_pointers[column]).read_ahead(first, count)
            return
        if not self.contiguous and self.row_stride == self.view.itemsize:
            for column in range(self.n_columns):
                for line in range(count * self.row_stride // CACHE_LINE):
                    prefetch(<const char*>self.view.buf + column * self.column_stride + first * self.row_stride
                             + line * CACHE_LINE)
        if self.contiguous and self.row_stride <= CACHE_LINE:
            for line in range(count * self.row_stride // CACHE_LINE):
                prefetch(<const char*>self.view.buf + first * self.row_stride + line * CACHE_LINE)

    cdef void write(self, Py_ssize_t first, int count, const double* values) noexcept nogil:
        """Store small whole numbers, none negative, in a one-dimensional integer array."""
        cdef char* target = <char*>self.view.buf + first * self.row_stride
        if self.view.itemsize == 1:
            narrow(self, <uint8_t*>target, count, values)
        elif self.view.itemsize == 2:
            narrow(self, <uint16_t*>target, count, values)
        elif self.view.itemsize == 4:
            narrow(self, <uint32_t*>target, count, values)
        else:
            narrow(self, <int64_t*>target, count, values)


cdef int join_parts(Series series, columns, lags) except -1:
    cdef Series part
    cdef Py_ssize_t index
    series.parts = tuple([series_of(column, False) for column in columns])
    series.length, series.n_columns = series.array.shape
    series.part_storage = zeros(series.n_columns)
    series.part_pointers = <void**>series.part_storage.data
    for index, part in enumerate(series.parts):
        if part.length != series.length or part.n_columns != 1:
            raise ValueError("columns that lie side by side must be one-dimensional, and equally long")
        part.lag = lags[index]
        series.part_pointers[index] = <void*>part
    return 0


cdef Series series_of(array, bint writable):
    """Floats of 32 or 64 bits, integers or booleans; only integers if `writable`. Or a Series, which is returned."""
    if isinstance(array, Series) and not writable:
        return array
    cdef Series series = Series.__new__(Series)
    series.array = array
    if type(array) is SideBySide and not writable:
        join_parts(series, array.columns, array.lags)
        return series
    dtype = array.dtype
    cdef str kind = dtype.kind
    PyObject_GetBuffer(array, &series.view, PyBUF_STRIDED if writable else PyBUF_STRIDED_RO)
    cdef Py_ssize_t size = series.view.itemsize
    if not (kind in "iu" or not writable and (kind == "b" or kind == "f" and size in (4, 8))) or not dtype.isnative:
        raise TypeError(f"an array of {dtype} cannot be {'written' if writable else 'read'} in place")
    if not 1 <= series.view.ndim <= 2 - writable:
        raise ValueError(f"an array of shape {array.shape} is not a series")
    if (<uintptr_t>series.view.buf | series.view.strides[0] | series.view.strides[series.view.ndim - 1]) & (size - 1):
        if writable:
            raise ValueError("an array that is not aligned cannot be written in place")
        return series_of(array.copy(), False)
    series.kind = ord(kind[0])
    series.length = series.view.shape[0]
    series.row_stride = series.view.strides[0]
    series.n_columns = 1
    series.column_stride = size
    if series.view.ndim == 2 and series.view.shape[1] != 1:
        series.n_columns = series.view.shape[1]
        series.column_stride = series.view.strides[1]
    series.contiguous = series.column_stride == size and series.row_stride == size * series.n_columns
    return series
