"""The base of transitions whose matrix into each step follows from the inputs in that step's row.

The matrices are worked out a *slot* at a time, with one in each lane. By lane, a slot is one step of all the pieces; by
state, it is consecutive steps of the one piece. A *page* of slots is kept in the block's scratch.

The table's N rows of the matrix hold only its mean, as design. Their statistics are the expected moves.
"""

import numpy as np

from libc.string cimport memset

from hmmcore.base.arrays cimport Series, series_of, zeros
from hmmcore.base.estimable cimport DESIGN, Kind
from hmmcore.base.layout cimport BLOCK, layout_of, n_pieces, padded, per_piece, specialise_for
from hmmcore.base.regression cimport usable
from hmmcore.base.simd cimport if_equal, if_less, lane, power_of_two, splat, sum_lanes, vfma, vmin
from hmmcore.base.triangles cimport PITCH
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.base cimport extent_of
from hmmcore.transitions.products cimport LARGEST_EXPONENT
from hmmcore.transitions.views cimport FORWARD, SUM_PRODUCT, Direction, Matrix, Semiring


cdef enum:
    PAGE_ENTRIES = 3200  # vectors, if that is enough for SHORTEST_PAGE slots
    SHORTEST_PAGE = 8
    HEADER = 5  # vectors, which hold the Page
    MOST_UNROLLED = 6  # states

cdef struct Product:
    const vd* matrix
    Py_ssize_t by_source, by_target  # its strides
    const vd* values
    vd* out


cdef inline void multiply_by_page(Layout layout, void* argument) noexcept nogil:
    cdef Product job = (<Product*>argument)[0]
    cdef Py_ssize_t i, j
    cdef vd total
    for j in range(layout.n_states):
        total = job.values[0] * job.matrix[j * job.by_target]
        for i in range(1, layout.n_states):
            total = vfma(job.values[i], job.matrix[i * job.by_source + j * job.by_target], total)
        job.out[j] = total


cdef inline Page* page_in(const TransitionBlock* block) noexcept nogil:
    return <Page*>(block.rows + 2 * block.layout.n_states * block.layout.stride)


cdef inline vd* inputs_in(const TransitionBlock* block) noexcept nogil:
    return <vd*>page_in(block) + HEADER


cdef inline vd spread_steps(Layout layout, const vd* rows, Py_ssize_t state, int slot, int n_steps) noexcept nogil:
    """A state's entries of a block's rows in one slot, with zeros beyond the block."""
    if layout.by_lane:
        return rows[slot * layout.stride + state]
    cdef double entries[LANES]
    cdef int p, t
    for p in range(LANES):
        t = slot * LANES + p
        entries[p] = (<const double*>(rows + t * layout.stride))[state] if t < n_steps else 0
    return (<vd*>entries)[0]


cdef class DrivenTransition(Transition):
    """A kind calls adopt(), and implements the next three methods and add_slopes."""

    cdef int adopt(self, mean_matrix, initial, Estimable coefficients, Py_ssize_t n_inputs) except -1:
        self.configure(initial)
        if not np.shape(mean_matrix) == (self.n_states, self.n_states) == (coefficients.n_states,) * 2:
            raise ValueError("the mean matrix, the coefficients and initial must have the same states")
        self.hold(mean_matrix, self.n_states)
        self.coefficients = coefficients
        self.n_inputs = n_inputs
        return 0

    cdef Py_ssize_t n_spare(self, Py_ssize_t pitch) noexcept nogil:
        """The vectors that Page.spare needs."""
        return 0

    cdef void fill_page(self, const Page* page) noexcept nogil:
        """Write page.matrices."""

    cdef void add_page(self, const Page* page, double* statistics) noexcept nogil:
        """Add to the coefficients' statistics, from page.gradients, which it may overwrite."""

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return DESIGN

    cdef int page_length(self, Layout layout) noexcept nogil:
        cdef int most = BLOCK if layout.by_lane else BLOCK // LANES
        return min(max(PAGE_ENTRIES // (self.n_states * self.n_states * SHORTEST_PAGE), 1) * SHORTEST_PAGE, most)

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        cdef Py_ssize_t pitch = self.page_length(layout) | 1
        return (Transition.scratch_size(self, layout) + HEADER + self.n_inputs * PITCH
                + 2 * self.n_states * self.n_states * pitch + self.n_spare(pitch))

    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil:
        """Read the block's inputs. Its pages wait until they are asked for."""
        cdef Layout layout = block.layout
        cdef Page* page = page_in(block)
        cdef vd* inputs = inputs_in(block)
        cdef Py_ssize_t first_column = (<Series>block.series).n_columns - extent_of(self, True).n_inputs
        cdef Py_ssize_t count = block.n_steps if layout.by_lane else padded(block.n_steps)
        cdef Py_ssize_t k, p, slot
        Transition.view(self, block, semiring, direction, out)
        for k in range(self.n_inputs):
            for p in range(n_pieces(layout)):
                (<Series>block.series).read_column(first_column + k, block.times[p], count,
                                                   <double*>(inputs + k * PITCH) + p, n_pieces(layout))
            for slot in range(slot_of(layout, count)):
                inputs[k * PITCH + slot] = usable(inputs[k * PITCH + slot])
        page.first = page.n_slots = 0
        page.pitch = self.page_length(layout) | 1
        page.opens = block.opens
        page.matrices = inputs + self.n_inputs * PITCH
        page.gradients = page.matrices + self.n_states * self.n_states * page.pitch
        page.spare = page.gradients + self.n_states * self.n_states * page.pitch

    cdef Page* page_at(self, const TransitionBlock* block, int slot) noexcept nogil:
        """The page that holds a slot of the block."""
        cdef Page* page = page_in(block)
        if page.first <= slot < page.first + page.n_slots:
            return page
        cdef int length = self.page_length(block.layout)
        page.first = slot - slot % length
        page.n_slots = min(length, slot_of(block.layout, block.n_steps - 1) + 1 - page.first)
        page.inputs = inputs_in(block) + page.first
        self.fill_page(page)
        return page

    cdef bint step(self, const Matrix* matrix, Semiring semiring, int t, WideRow values, WideRow out) noexcept nogil:
        """By lane, a page already has each piece's matrix in its own lane."""
        if semiring != SUM_PRODUCT or not matrix.layout.by_lane:
            return False
        cdef const Page* page = DrivenTransition.page_at(self, matrix.block, t)
        cdef Py_ssize_t by_row = page.pitch * self.n_states
        cdef bint is_forward = matrix.direction == FORWARD
        cdef Product job = Product(page.matrices + t - page.first, by_row if is_forward else page.pitch,
                                   page.pitch if is_forward else by_row, values.mantissa, out.mantissa)
        specialise_for(False, MOST_UNROLLED, multiply_by_page, matrix.layout, &job)
        return True

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        cdef Layout layout = block.layout
        cdef const Page* page = DrivenTransition.page_at(self, block, slot_of(layout, t))
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t by_source = page.pitch * (n if direction == FORWARD else 1)
        cdef Py_ssize_t by_target = page.pitch * (1 if direction == FORWARD else n)
        cdef const vd* matrix = page.matrices + t - page.first
        cdef vd* rows = block.rows
        cdef Py_ssize_t i, j
        for i in range(n):
            if layout.by_lane:
                for j in range(n):
                    rows[i * n + j] = matrix[i * by_source + j * by_target]
            else:
                rows[(i + 1) * layout.n_vectors - 1] = splat(0)
                for j in range(n):
                    (<double*>(rows + i * layout.n_vectors))[j] = entry_at(
                        page, page.matrices, i * by_source + j * by_target, t)

    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil:
        cdef const Page* page = self.page_at(block, slot_of(block.layout, t))
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t i, j
        if not block.layout.by_lane:
            for j in range(n):
                (<double*>out)[j] = entry_at(page, page.matrices, (<Py_ssize_t>lane(sources, 0) * n + j) * page.pitch,
                                             t)
            return
        for i in range(n):
            for j in range(n):
                out[j] = if_equal(sources, splat(i), page.matrices[(i * n + j) * page.pitch + t - page.first], out[j])

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t n = self.n_states
        cdef const Page* page
        cdef vd* gradients
        cdef vd weight
        cdef Py_ssize_t i, j
        cdef int slot
        cdef int first = 0
        while first <= slot_of(layout, block.n_steps - 1):
            page = self.page_at(block, first)
            for slot in range(page.n_slots):
                gradients = page.gradients + slot
                for j in range(n):
                    gradients[j * page.pitch] = spread_steps(layout, ratios, j, first + slot, block.n_steps)
                for i in reversed(range(n)):  # row 0 holds the ratios until last
                    weight = spread_steps(layout, filtered, i, first + slot, block.n_steps)
                    for j in range(n):
                        gradients[(i * n + j) * page.pitch] = weight * gradients[j * page.pitch]
            self.count_page(page, statistics)
            first += page.n_slots

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Page page = self.page_at(block, slot_of(layout, t))[0]
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t i, j
        cdef double is_own[LANES]
        cdef vd mantissa, exponent
        for i in range(LANES):
            is_own[i] = layout.by_lane or i == t % LANES
        page.inputs += slot_of(layout, t) - page.first
        page.matrices += slot_of(layout, t) - page.first
        page.n_slots = 1
        for i in range(n):
            for j in range(n):
                mantissa = (per_piece(layout, <double*>filtered.mantissa, i)
                            * per_piece(layout, <double*>ratio.mantissa, j))
                exponent = (per_piece(layout, <double*>filtered.exponent, i)
                            + per_piece(layout, <double*>ratio.exponent, j))
                page.gradients[(i * n + j) * page.pitch] = (
                    mantissa * (<vd*>is_own)[0] * power_of_two(vmin(exponent, splat(LARGEST_EXPONENT))))
        self.count_page(&page, statistics)

    cdef void count_page(self, const Page* page, double* statistics) noexcept nogil:
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t entry, at
        cdef vd moves
        for entry in range(n * n):
            moves = splat(0)
            for at in range(entry * page.pitch, entry * page.pitch + page.n_slots):
                # The slope in a move that cannot be made may be huge, and is of no use.
                page.gradients[at] = if_less(splat(0), page.matrices[at], page.gradients[at], splat(0))
                moves = vfma(page.gradients[at], page.matrices[at], moves)
            if not page.opens:
                statistics[entry // n * self.width + entry % n] += lane(sum_lanes(moves), 0)
        self.add_page(page, statistics + n * self.width)

    cdef void count(self, double* statistics, double* arrivals) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(self.n_states):
            for j in range(self.n_states):
                arrivals[j] += statistics[i * self.width + j]

    def matrices(self, rows):
        """(T, N, N): the matrix into each of these rows, which end with the chain's inputs."""
        cdef Series series = series_of(rows, False)
        cdef Py_ssize_t n = self.n_states
        if series.n_columns < extent_of(self, True).n_inputs:
            raise ValueError(f"the rows have {series.n_columns} columns, which are too few for the chain's inputs")
        result = np.empty((series.length, n, n))
        cdef double[:, :, ::1] out = result
        cdef TransitionBlock block
        cdef Matrix unused
        cdef const Page* page
        cdef Py_ssize_t first, i, j
        cdef int t
        memset(&block, 0, sizeof(TransitionBlock))
        block.layout = layout_of(n, False)
        scratch = zeros(self.scratch_size(block.layout) * LANES)
        block.series = <void*>series
        block.rows = <vd*>scratch.data
        for first in range(0, series.length, BLOCK):
            block.times[0] = first
            block.n_steps = min(<Py_ssize_t>BLOCK, series.length - first)
            self.view(&block, SUM_PRODUCT, FORWARD, &unused)
            for t in range(block.n_steps):
                page = self.page_at(&block, t // LANES)
                for i in range(n):
                    for j in range(n):
                        out[first + t, i, j] = entry_at(page, page.matrices, (i * n + j) * page.pitch, t)
        return result
