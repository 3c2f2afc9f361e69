"""Two ways to run a kernel on a table that Python makes on demand, from the observations."""

import numpy as np

from cpython.exc cimport PyErr_SetInterrupt
from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport Kind, Span
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.base.layout cimport BLOCK, interleave, layout_of, n_pieces
from hmmcore.base.simd cimport LANES, flush_subnormals, prefetch, restore_float_mode, splat, vd


cdef enum:
    N_PAGES = 24  # two for each lane, and some to spare

cdef struct Page:
    Py_ssize_t first, end  # its rows
    const double* entries
    Py_ssize_t row_stride, column_stride
    Py_ssize_t last_use


cdef class Adapter(Emission):
    """Has the parameters and statistics of `inner`, but other observations."""

    cdef Emission inner
    cdef object tabulate
    cdef unsigned float_mode  # Python's own, which does not flush subnormal numbers

    cdef int wrap(self, Emission inner, tabulate, int n_columns) except -1:
        self.inner = inner
        self.tabulate = tabulate
        self.stand_for(inner)
        self.n_columns = n_columns
        self.cost = inner.cost + 1
        self.float_mode = flush_subnormals()
        restore_float_mode(self.float_mode)
        return 0

    cdef void rule_out(self, Block block, vd* out) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(block.n_steps * block.layout.stride):
            out[k] = splat(-INFINITY)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return self.inner.kind(row)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return self.inner.span(row)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.inner.n_trials(row, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.inner.coupling(row, other, state)

    cdef void measure(self, double* out) noexcept nogil:
        self.inner.measure(out)


cdef class Paged(Adapter):
    """Paged(inner, tabulate, page_size), for one call with one worker. The observations are row numbers.

    `tabulate(first, end)` gives those rows of what `inner` reads, or as many as there are. The pages in use are
    kept. If it raises, the rest of the data is impossible, and the caller must raise `error`.
    """

    cdef readonly object error
    cdef bint has_failed
    cdef Py_ssize_t page_size, clock
    cdef Page pages[N_PAGES]
    cdef list tables
    cdef Buffer staging

    def __init__(self, Emission inner not None, tabulate, Py_ssize_t page_size):
        self.wrap(inner, tabulate, 1)
        self.page_size = page_size
        self.tables = [None] * N_PAGES
        self.staging = zeros(<Py_ssize_t>BLOCK * LANES * inner.n_columns)

    cdef void fetch(self, int slot, Py_ssize_t row) noexcept with gil:
        cdef Py_ssize_t first = row - row % self.page_size
        cdef const double[:, :] table
        restore_float_mode(self.float_mode)
        try:
            self.tables[slot] = table = self.tabulate(first, first + self.page_size)
            if table.shape[0] <= row - first or table.shape[1] != self.inner.n_columns:
                raise ValueError(f"the page for row {row} has shape ({table.shape[0]}, {table.shape[1]})")
            self.pages[slot] = Page(first, first + table.shape[0], &table[0, 0],
                                    table.strides[0] // <Py_ssize_t>sizeof(double),
                                    table.strides[1] // <Py_ssize_t>sizeof(double), 0)
        except BaseException as error:
            self.error = error
            self.has_failed = True
        flush_subnormals()

    cdef const Page* page_of(self, Py_ssize_t row) noexcept nogil:
        cdef int slot
        cdef int oldest = 0
        for slot in range(N_PAGES):
            if self.pages[slot].first <= row < self.pages[slot].end:
                break
            if self.pages[slot].last_use < self.pages[oldest].last_use:
                oldest = slot
        else:
            slot = oldest
            self.fetch(slot, row)
        self.clock += 1
        self.pages[slot].last_use = self.clock
        return self.pages + slot

    cdef bint interleave_lanes(self, const Block* block) noexcept nogil:
        """The usual case, a vector at a time: each lane's rows lie in one page, and all pages in the same order."""
        cdef Py_ssize_t t, row, column
        cdef Py_ssize_t n_columns = self.inner.n_columns
        cdef const double* rows[LANES]
        cdef Py_ssize_t strides[LANES]
        cdef vd run[BLOCK]
        cdef bint by_row = True
        cdef bint by_column = True
        cdef const Page* page
        cdef int p
        for p in range(LANES):
            row = <Py_ssize_t>block.observed[p if block.observed[p] == block.observed[p] else 0]
            page = self.page_of(row)
            if self.has_failed or row + block.n_steps > page.end:
                return False
            rows[p] = page.entries + (row - page.first) * page.row_stride
            strides[p] = page.column_stride
            by_row &= page.row_stride == n_columns and page.column_stride == 1
            by_column &= page.row_stride == 1
        if by_row:
            interleave(rows, block.n_steps * n_columns, <vd*>self.staging.data)
        elif by_column:
            for column in range(n_columns):
                interleave(rows, block.n_steps, run)
                for t in range(block.n_steps):
                    (<vd*>self.staging.data)[t * n_columns + column] = run[t]
                for p in range(LANES):
                    for t in range(BLOCK // 8):
                        prefetch(rows[p] + BLOCK + 8 * t)
                    rows[p] += strides[p]
        return by_row or by_column

    cdef bint stage(self, Block* block) noexcept nogil:
        """Replace the block's row numbers, which are consecutive in each piece, by those rows. False on failure."""
        cdef Py_ssize_t p, t, column, row, step, count
        cdef Py_ssize_t n_columns = self.inner.n_columns
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t pitch = n_columns * pieces
        cdef const double* source
        cdef double* target
        cdef Page page
        cdef bint is_done = self.has_failed or (block.layout.by_lane and block.observed[0] == block.observed[0]
                                                and self.interleave_lanes(block))
        for p in range(0 if is_done else pieces):
            if block.observed[p] != block.observed[p]:  # an idle lane, for which zeros are valid
                for t in range(block.n_steps * n_columns):
                    self.staging.data[t * pieces + p] = 0
                continue
            step = 0
            row = <Py_ssize_t>block.observed[p]
            while step < block.n_steps and not self.has_failed:
                page = self.page_of(row)[0]
                count = 0 if self.has_failed else min(block.n_steps - step, page.end - row)
                for column in range(n_columns):
                    source = page.entries + (row - page.first) * page.row_stride + column * page.column_stride
                    target = self.staging.data + step * pitch + column * pieces + p
                    for t in range(count):
                        target[t * pitch] = source[t * page.row_stride]
                step = step + count
                row = row + count
        block.observed = self.staging.data
        block.n_columns = n_columns
        return not self.has_failed

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        if self.stage(&block):
            self.inner.log_density(block, out)
        else:
            self.rule_out(block, out)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        if self.stage(&block):
            self.inner.accumulate(block, weights, statistics)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Block block
        block.layout = layout_of(self.n_states, False)
        block.n_steps = 1
        block.observed = observed
        if self.stage(&block):
            self.inner.slopes(block.observed, out)


cdef class Direct(Adapter):
    """Direct(plain, with_slopes, tabulate, n_columns) stands wherever a compiled family does, on any thread.

    It calls `tabulate(rows, has_slopes)` for every block, and so is slow. If that raises, the block is impossible
    or its statistics are NaN.
    """

    cdef Emission plain

    def __init__(self, Emission plain not None, Emission with_slopes not None, tabulate, int n_columns):
        self.wrap(with_slopes, tabulate, n_columns)
        self.plain = plain

    cdef object staged(self, Block* block, bint has_slopes):
        """Point the block at its table, and return the owner of that; or None on failure."""
        cdef Py_ssize_t t, column, p
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef unsigned mode = flush_subnormals()
        cdef double[:, :, ::1] entries
        restore_float_mode(self.float_mode)
        try:
            entries = rows = np.empty((block.n_steps, pieces, self.n_columns))
            for t in range(block.n_steps):
                for column in range(self.n_columns):
                    for p in range(pieces):
                        entries[t, p, column] = block.observed[(t * block.n_columns + column) * pieces + p]
            table = self.tabulate(rows.reshape(-1, self.n_columns), has_slopes)
            entries = table = table.reshape(block.n_steps, pieces, -1).transpose(0, 2, 1).copy()
            block.observed = &entries[0, 0, 0]
            block.n_columns = entries.shape[1]
            return table
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                PyErr_SetInterrupt()
            return None
        finally:
            restore_float_mode(mode)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.rule_out(block, out)
        with gil:
            table = self.staged(&block, False)
            if table is not None:
                self.plain.log_density(block, out)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        with gil:
            table = self.staged(&block, True)
            if table is not None:
                self.inner.accumulate(block, weights, statistics)
            else:
                memset(statistics, 0xff, self.n_statistics * self.width * sizeof(double))

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Block block
        block.layout = layout_of(self.n_states, False)
        block.n_steps = 1
        block.observed = observed
        with gil:
            table = self.staged(&block, True)
            if table is not None:
                self.inner.slopes(block.observed, out)
            else:
                memset(out, 0xff, self.n_parameters * self.width * sizeof(double))
