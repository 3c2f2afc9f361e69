"""A transition matrix laid out in tiles, as the steps of the chain read it."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport MAX_FIXED, Layout, layout_of, padded
from hmmcore.base.simd cimport LANES, lane, splat, vd
from hmmcore.base.wide cimport split_number
from hmmcore.transitions.pruning cimport draw_up_shortlists, room_to_prune, set_pruning
from hmmcore.transitions.sparse cimport column_of
from hmmcore.transitions.step cimport MOST_LISTED, TILE, WIDEST_TILE, count_tiles, pitch_of, tile_width
from hmmcore.transitions.views cimport MIXING, MOST_CLASSES, Classes


cdef enum:
    SMALLEST_MEAN_CLASS = 4  # states, for a step by classes to repay


cdef class Packed:
    """Owns the memory of a Matrix."""

    cdef void fill(self, const double* values, Py_ssize_t source_stride, Py_ssize_t target_stride) noexcept nogil:
        """Change the probabilities to values[source][target], which has the same zeros and no background."""
        cdef Matrix matrix = self.matrix
        cdef Layout layout = matrix.layout
        cdef double* weights = matrix.weights
        cdef const double* row
        cdef Py_ssize_t i, first, pitch
        cdef int index, entry, source
        for index in range(matrix.n_tiles):
            first = index * pitch_of(layout, matrix.width)
            pitch = pitch_of(layout, tile_width(layout, matrix.width, index))
            for entry in range(matrix.tile_starts[index], matrix.tile_starts[index + 1]):
                source = matrix.sources[entry]
                row = values + (source if source >= 0 else ~source) * source_stride + first * target_stride
                for i in range(min(pitch, layout.n_states - first)):
                    weights[i] = row[i * (target_stride if source >= 0 else target_stride + source_stride)]
                weights += pitch
        self.split()
        self.check_classes()
        if matrix.pruning != NULL:
            set_pruning(&self.pruning, layout.n_states, False, values, source_stride, target_stride)
        if self.listed is not None:
            self.listed.fill(values, source_stride, target_stride)

    cdef void split(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size // LANES):
            split_number((<vd*>self.matrix.weights)[i], <vd*>self.matrix.mantissas + i, <vd*>self.matrix.exponents + i)

    cdef int find_classes(self, Entries entries) except -1:
        """A source is of the class of its first target, which is a new one unless an earlier source leads there."""
        cdef Py_ssize_t at
        cdef Py_ssize_t row = padded(entries.size)
        cdef Py_ssize_t[MOST_CLASSES] n_targets
        cdef int source, target
        cdef int count = 0
        cdef bint is_new = False
        self.classes_room = zeros(2 * row)
        cdef double* of_sources = self.classes_room.data
        cdef double* of_targets = of_sources + row
        for at in range(2 * row):
            of_sources[at] = -1
        for source in range(entries.size):
            for at in range(entries.starts[source], entries.starts[source + 1]):
                target = column_of(entries, source, at)
                if entries.values[at] == 0:
                    continue
                if of_sources[source] < 0:
                    is_new = of_targets[target] < 0
                    if is_new:
                        if count == min(<int>MOST_CLASSES, entries.size // SMALLEST_MEAN_CLASS):
                            return 0
                        n_targets[count] = 0
                        count += 1
                    of_sources[source] = count - 1 if is_new else of_targets[target]
                if is_new and of_targets[target] < 0:
                    of_targets[target] = of_sources[source]
                    n_targets[count - 1] += 1
                if of_targets[target] != of_sources[source]:
                    return 0
            if of_sources[source] >= 0:
                self.n_within_classes += n_targets[<int>of_sources[source]]
        self.n_classes = count
        self.matrix.classes = Classes(0, of_sources, of_targets)
        self.check_classes()
        return 0

    cdef void check_classes(self) noexcept nogil:
        """They hold for as long as every move within one has more than a tiny probability."""
        cdef Py_ssize_t i
        cdef Py_ssize_t count = 0
        for i in range(self.size if self.n_classes else 0):
            count += self.matrix.weights[i] > MIXING
        self.matrix.classes.count = self.n_classes if count == self.n_within_classes else 0


cdef Py_ssize_t count_sources(Entries entries, double absent, int span, bint with_zeros, int* counts) noexcept nogil:
    """The sources that tiles of `span` targets list in all. Each tile's are added to `counts`, unless that is NULL."""
    cdef Py_ssize_t at
    cdef Py_ssize_t total = 0
    cdef int source, target, end
    for source in range(entries.size):
        end = 0
        for at in range(entries.starts[source], entries.starts[source + 1]):
            target = column_of(entries, source, at)
            if target >= end and (entries.values[at] != absent or with_zeros):
                total += 1
                end = (target // span + 1) * span
                if counts != NULL:
                    counts[target // span] += 1
    return total


cdef double rough_cycles(Layout layout, int width, Py_ssize_t n_entries) noexcept nogil:
    """The time of a step. By state, the weights come no faster than a vector a cycle."""
    return max(width / 2.0 if layout.by_lane else width, 2.0) * n_entries + 8 * count_tiles(layout, width)


cdef double cycles_of(const Matrix* matrix) noexcept nogil:
    return rough_cycles(matrix.layout, matrix.width, matrix.tile_starts[matrix.n_tiles])


cdef int best_width(Layout layout, Entries entries, double absent) noexcept nogil:
    """The width of a tile, in vectors. Wide tiles keep the arithmetic busy; narrow ones hold fewer zeros."""
    cdef int width
    cdef int best = (layout.n_vectors - 1) // count_tiles(layout, TILE) + 1
    cdef double cycles
    cdef double fewest = INFINITY
    if layout.by_lane and entries.columns == NULL:
        return (layout.n_vectors - 1) // count_tiles(layout, WIDEST_TILE) + 1
    width = best
    while width > 0 and entries.columns != NULL:
        cycles = rough_cycles(layout, width, count_sources(entries, absent, pitch_of(layout, width), False, NULL))
        if cycles < fewest:
            best = width
            fewest = cycles
        width //= 2
    return best


cdef Py_ssize_t count_listed(Sparse sparse) noexcept:
    """The entries of Matrix.listed, which is made only where it beats wide tiles."""
    cdef Py_ssize_t count
    cdef Py_ssize_t n = sparse.entries.size
    if n > MOST_LISTED or sparse.entries.has_background:
        return 0
    count = count_sources(sparse.entries, sparse.absent, 1, False, NULL)
    return count if n <= MAX_FIXED or 3 * count <= 2 * n * n else 0


cdef Packed pack(Sparse sparse, bint by_lane):
    """Rows are sources. Probabilities serve sum_product and wide_step, and logarithms serve max_plus."""
    cdef Layout layout = layout_of(sparse.entries.size, by_lane)
    # Kernels of a fixed size read every source.
    cdef Packed packed = tiled(sparse, layout, best_width(layout, sparse.entries, sparse.absent),
                               layout.n_states <= MAX_FIXED)
    if by_lane and count_listed(sparse):
        packed.listed = tiled(sparse, layout, 1, False)
    elif not by_lane and sparse.entries.columns != NULL and layout.n_vectors > 2:
        packed.listed = by_diagonals(tiled(sparse, layout, 1, False), sparse.absent)
        if cycles_of(&packed.listed.matrix) >= cycles_of(&packed.matrix):
            packed.listed = None
    if packed.listed is not None:
        packed.matrix.listed = &packed.listed.matrix
    if sparse.absent == 0 and not sparse.entries.has_background and layout.n_states > MAX_FIXED:
        packed.find_classes(sparse.entries)
    if sparse.entries.columns == NULL:
        packed.pruning_room = room_to_prune(layout, sparse.absent != 0, &packed.pruning)
    if packed.pruning_room is not None:
        set_pruning(&packed.pruning, layout.n_states, sparse.absent != 0, sparse.entries.values, layout.n_states, 1)
        packed.matrix.pruning = &packed.pruning
        if sparse.absent != 0:
            packed.shortlists_room = draw_up_shortlists(layout, sparse.entries.values, &packed.pruning,
                                                        &packed.shortlists)
    if packed.shortlists_room is not None:
        packed.matrix.shortlists = &packed.shortlists
    return packed


cdef Packed tiled(Sparse sparse, Layout layout, int width, bint with_zeros):
    """In tiles of `width` vectors of targets. Unless `with_zeros`, each lists only the sources that lead into it."""
    cdef Packed packed = Packed.__new__(Packed)
    cdef Entries entries = sparse.entries
    cdef double value
    cdef double absent = sparse.absent
    cdef int index, source, target, end
    cdef int n_tiles = count_tiles(layout, width)
    cdef int span = pitch_of(layout, width)
    cdef Py_ssize_t at, slot, size
    cdef Py_ssize_t row = padded(entries.size)
    cdef Buffer cursors = zeros(n_tiles // 2 + 1)
    cdef int* following = <int*>cursors.data  # each tile's number of sources, and then the place of its next one
    packed.indices = zeros((count_sources(entries, absent, span, with_zeros, following) + n_tiles) // 2 + 1)
    cdef int* starts = <int*>packed.indices.data
    cdef int* sources = starts + n_tiles + 1
    for index in range(n_tiles):
        starts[index + 1] = starts[index] + following[index]
        following[index] = starts[index]
    cdef Py_ssize_t last_pitch = pitch_of(layout, tile_width(layout, width, n_tiles - 1))
    size = padded(<Py_ssize_t>starts[n_tiles - 1] * span + (starts[n_tiles] - starts[n_tiles - 1]) * last_pitch)
    packed.size = size + 2 * row if entries.has_background else size
    packed.storage = zeros(3 * packed.size if absent == 0 else packed.size)
    cdef double* weights = packed.storage.data
    packed.matrix.layout = layout
    packed.matrix.width = width
    packed.matrix.n_tiles = n_tiles
    packed.matrix.tile_starts = starts
    packed.matrix.sources = sources
    packed.matrix.weights = weights
    packed.matrix.background = size if entries.has_background else -1
    if absent != 0:
        for at in range(size):
            weights[at] = absent
    if entries.has_background:
        memcpy(weights + size, entries.row_backgrounds, row * sizeof(double))
        memcpy(weights + size + row, entries.column_backgrounds, row * sizeof(double))
    for source in range(entries.size):
        end = slot = 0
        for at in range(entries.starts[source], entries.starts[source + 1]):
            target = column_of(entries, source, at)
            value = entries.values[at]
            if target >= end and (value != absent or with_zeros):
                index = target // span
                slot = (following[index] - starts[index]) * (last_pitch if index == n_tiles - 1 else span)
                slot += (<Py_ssize_t>starts[index] - index) * span
                sources[following[index]] = source
                end = (index + 1) * span
                following[index] += 1
            if absent == 0 and entries.has_background:
                value -= entries.row_backgrounds[source] * entries.column_backgrounds[target]
            if target < end:
                weights[slot + target] = value
    if absent == 0:
        packed.matrix.mantissas = weights + packed.size
        packed.matrix.exponents = weights + 2 * packed.size
        packed.split()
    return packed


cdef Packed by_diagonals(Packed packed, double absent):
    """Rewrite each tile of one vector by its diagonals, where they are fewer than its sources and lie inside a row."""
    cdef Matrix matrix = packed.matrix
    cdef Py_ssize_t n = matrix.layout.n_states
    cdef Py_ssize_t index, entry, i, at, count, first
    cdef Py_ssize_t end = 0
    cdef Py_ssize_t done = 0
    cdef Buffer room = zeros((n + LANES) * LANES)
    cdef vd* diagonals = <vd*>room.data  # by the source of their first lane, plus LANES
    cdef vd* weights = <vd*>matrix.weights
    cdef unsigned char[::1] is_used = np.zeros(n + LANES, np.uint8)
    cdef Py_ssize_t[::1] used = np.empty(n + LANES, np.intp)
    cdef bint is_inside
    for index in range(matrix.n_tiles):
        first = end
        end = matrix.tile_starts[index + 1]
        count = 0
        is_inside = True
        for entry in range(first, end):
            for i in reversed(range(LANES)):
                at = matrix.sources[entry] - i + LANES
                if lane(weights[entry], i) == absent:
                    continue
                if not is_used[at]:
                    is_used[at] = True
                    used[count] = at
                    count += 1
                    diagonals[at] = splat(absent)
                    is_inside &= LANES <= at <= n
                (<double*>(diagonals + at))[i] = lane(weights[entry], i)
        for entry in range(count):
            is_used[used[entry]] = False
        if is_inside and count < end - first:
            for entry in range(count):
                matrix.sources[done] = ~(used[entry] - LANES)
                weights[done] = diagonals[used[entry]]
                done += 1
        else:
            for entry in range(first, end):
                matrix.sources[done] = matrix.sources[entry]
                weights[done] = weights[entry]
                done += 1
        matrix.tile_starts[index + 1] = done
    if absent == 0:
        packed.split()
    return packed
