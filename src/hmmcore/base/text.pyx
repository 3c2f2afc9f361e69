"""The loops over text that would otherwise cost the command line more than decoding does."""

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy


cdef enum:
    NO_CODE = 255
    STRIDE = 192
    ROW_FILLED = 0
    ROW_BLANK = 1
    ROW_EMPTY_CELLS = 2

SKIPPED = NO_CODE
FILLED = ROW_FILLED
BLANK = ROW_BLANK
EMPTY_CELLS = ROW_EMPTY_CELLS


def translate(const uint8_t[::1] text not None, const uint8_t[::1] table not None):
    """Each byte's entry in the table, leaving out those whose entry is SKIPPED."""
    if table.shape[0] != 256:
        raise ValueError("the table must have 256 entries")
    result = np.empty(text.shape[0] + 1, np.uint8)
    cdef uint8_t[::1] codes = result
    cdef uint8_t* out = &codes[0]
    cdef uint8_t code
    cdef Py_ssize_t i
    cdef Py_ssize_t length = 0
    with nogil:
        for i in range(text.shape[0]):
            code = table[text[i]]
            out[length] = code
            length += code != NO_CODE
    return result[:length]


def count(const uint8_t[::1] text not None, uint8_t wanted):
    """How often a byte occurs."""
    cdef const uint8_t* start = &text[0]
    cdef Py_ssize_t i
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t total = 0
    cdef uint8_t found
    with nogil:
        # Counts that fit a byte let the compiler compare a whole register at a time.
        while first + STRIDE <= text.shape[0]:
            found = 0
            for i in range(STRIDE):
                found += start[first + i] == wanted
            first = first + STRIDE
            total = total + found
        for i in range(first, text.shape[0]):
            total += start[i] == wanted
    return total


cdef inline Py_ssize_t find(const uint8_t[::1] text, uint8_t wanted, Py_ssize_t start) noexcept nogil:
    """The first position from `start` that holds a byte, or the text's length if none does."""
    cdef const uint8_t* found = <const uint8_t*>memchr(&text[start], wanted, text.shape[0] - start)
    return text.shape[0] if found == NULL else found - &text[0]


cdef inline bint is_at_edge(
    const uint8_t[::1] text, Py_ssize_t position, Py_ssize_t step, const uint8_t* parts_cells
) noexcept nogil:
    """Whether only spaces lie between a position and the start (`step` is -1) or the end (1) of its cell."""
    position += step
    while 0 <= position < text.shape[0]:
        if parts_cells[text[position]]:
            return True
        if text[position] != c" ":
            return False
        position += step
    return True


cdef inline Py_ssize_t join_cell(uint8_t[::1] text, Py_ssize_t at, const uint8_t* parts_cells) noexcept nogil:
    """Turn the line feeds of a quoted cell, from `at`, into carriage returns. Returns its closing mark's position."""
    cdef bint has_lines = False
    cdef bint can_close = True
    while at < text.shape[0]:
        if text[at] == c"\n" or text[at] == c"\r":
            text[at] = c"\r"
            has_lines = True
        elif text[at] == c'"' and can_close:
            if at + 1 < text.shape[0] and text[at + 1] == c'"':
                at += 1
            elif not has_lines or is_at_edge(text, at, 1, parts_cells):
                break
            else:
                can_close = False
        at += 1
    return at


def one_line_per_row(bytes text not None, bytes delimiters not None):
    """The text of a table, with each line feed inside a quoted cell turned into a carriage return.

    The text starts at a row. Every line feed that is left ends one, so the text can be cut there. As in Arrow's
    reader, a quotation mark opens a cell only at its start. A cell of several lines that does not end at its closing
    mark has swallowed other rows, and counts as open to the end of the text.
    """
    if memchr(<const char*>text, c'"', len(text)) == NULL:
        return text
    joined = bytearray(text)
    edges = bytearray(256)
    for byte in delimiters + b"\n":
        edges[byte] = True
    cdef uint8_t[::1] out = joined
    cdef const uint8_t* parts_cells = edges
    cdef Py_ssize_t at
    cdef Py_ssize_t size = len(text)
    with nogil:
        at = find(out, c'"', 0)
        while at < size:
            if is_at_edge(out, at, -1, parts_cells):
                at = join_cell(out, at + 1, parts_cells)
            at = find(out, c'"', min(at + 1, size))
    return bytes(joined)


def row_kinds(const uint8_t[::1] text not None, uint8_t delimiter):
    """For each line: BLANK if it has only white space, EMPTY_CELLS if delimiters or quotes too, or else FILLED."""
    result = np.empty(count(text, c"\n"), np.uint8)
    cdef uint8_t[::1] kinds = result
    cdef Py_ssize_t row
    cdef Py_ssize_t at = 0
    with nogil:
        for row in range(kinds.shape[0]):
            kinds[row] = ROW_BLANK
            while text[at] != c"\n":
                if text[at] == delimiter or text[at] == c'"':
                    kinds[row] = ROW_EMPTY_CELLS
                elif text[at] != c" " and text[at] != c"\t":
                    kinds[row] = ROW_FILLED
                    at = find(text, c"\n", at)
                    break
                at += 1
            at += 1
    return result


cdef inline int count_digits(uint64_t value) noexcept nogil:
    cdef int n_digits = 1
    while value >= 10:
        value = value // 10
        n_digits = n_digits + 1
    return n_digits


cdef int measure(column, int64_t[::1] widths) except -1:
    """Add each cell's length, with its separator, to its row's."""
    cdef const int64_t[:] numbers
    cdef Py_ssize_t row, size
    if len(column) != widths.shape[0]:
        raise ValueError("the columns differ in length")
    if isinstance(column, list):
        for row in range(widths.shape[0]):
            PyUnicode_AsUTF8AndSize((<list>column)[row], &size)
            widths[row] += size + 1
        return 0
    numbers = column
    for row in range(widths.shape[0]):
        if numbers[row] < 0:
            raise ValueError("a column of numbers must not be negative")
        widths[row] += count_digits(numbers[row]) + 1
    return 0


cdef int prepend(column, uint8_t closing, int64_t[::1] ends, uint8_t* out) except -1:
    """Write each cell and its closing byte just before its row's entry in `ends`, and move that back."""
    cdef const int64_t[:] numbers = None if isinstance(column, list) else column
    cdef const char* text
    cdef Py_ssize_t row, size, at
    cdef uint64_t value
    for row in range(ends.shape[0]):
        at = ends[row] - 1
        out[at] = closing
        if numbers is None:
            text = PyUnicode_AsUTF8AndSize((<list>column)[row], &size)
            at -= size
            memcpy(out + at, text, size)
        else:
            value = numbers[row]
            while True:
                at -= 1
                out[at], value = c"0" + value % 10, value // 10
                if value == 0:
                    break
        ends[row] = at
    return 0


def join_rows(columns, str separator):
    """Lines of UTF-8 text, from columns that are lists of strings or int64 arrays of natural numbers."""
    widths = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        measure(column, widths)
    ends = widths.cumsum()
    lines = np.empty(widths.sum() + 1, np.uint8)
    cdef uint8_t[::1] out = lines
    for position, column in enumerate(reversed(columns)):
        prepend(column, ord(separator if position else "\n"), ends, &out[0])
    return lines[:len(lines) - 1].tobytes()
