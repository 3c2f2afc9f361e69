"""One step of the chain, as a sum of products or a maximum of sums, over a matrix packed in register-sized tiles."""

from hmmcore.arrays cimport zeros
from hmmcore.layout cimport layout_of, max_states, padded, sum_states
from hmmcore.pruning cimport Pruner, pruned_max, pruned_sum, room_to_prune, set_pruning
from hmmcore.simd cimport power_of_two, vlog
from hmmcore.sparse cimport Entries, column_of
from hmmcore.tables cimport path_score
from hmmcore.varying cimport gather_matrix
from hmmcore.wide cimport split_number


cdef inline int tile_width(Layout layout, int width, int index) noexcept nogil:
    return min(width, layout.n_vectors - index * width)


cdef class Packed:
    """Owns the memory of a Matrix."""

    cdef void fill(self, const double* values, Py_ssize_t source_stride, Py_ssize_t target_stride) noexcept nogil:
        """Change the probabilities to values[source][target], which has the same zeros and no floor."""
        cdef Matrix matrix = self.matrix
        cdef double* weights = matrix.weights
        cdef const double* row
        cdef Py_ssize_t i, first, pitch
        cdef int index, entry
        for index in range(count_tiles(self.layout, matrix.width)):
            first = index * pitch_of(self.layout, matrix.width)
            pitch = pitch_of(self.layout, tile_width(self.layout, matrix.width, index))
            for entry in range(matrix.tile_starts[index], matrix.tile_starts[index + 1]):
                row = values + matrix.sources[entry] * source_stride + first * target_stride
                for i in range(min(pitch, self.layout.n_states - first)):
                    weights[i] = row[i * target_stride]
                weights += pitch
        self.split()
        if matrix.pruning != NULL:
            set_pruning(&self.pruning, self.layout.n_states, False, values, source_stride, target_stride)
        if self.listed is not None:
            self.listed.fill(values, source_stride, target_stride)

    cdef void split(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size // LANES):
            split_number((<vd*>self.matrix.weights)[i], <vd*>self.matrix.mantissas + i, <vd*>self.matrix.exponents + i)


cdef Py_ssize_t count_sources(Entries entries, double absent, int span, bint with_zeros, int* counts) noexcept nogil:
    """In all, for tiles of `span` targets; and for each tile, if there are `counts` to add to."""
    cdef Py_ssize_t at, total = 0
    cdef int source, target, end
    for source in range(entries.size):
        end = 0
        for at in range(entries.starts[source], entries.starts[source + 1]):
            target = column_of(entries, source, at)
            if target >= end and (entries.values[at] != absent or with_zeros):
                total, end = total + 1, (target // span + 1) * span
                if counts != NULL:
                    counts[target // span] += 1
    return total


cdef int best_width(Layout layout, Entries entries, double absent) noexcept nogil:
    """Wide tiles keep the arithmetic busy; narrow ones hold fewer zeros."""
    cdef int width, best = (layout.n_vectors - 1) // count_tiles(layout, TILE) + 1
    cdef double cycles, fewest = INFINITY
    width = best
    while width > 0 and entries.columns != NULL:
        # By state, the weights come no faster than a vector a cycle.
        cycles = max(width / 2.0 if layout.by_lane else width, 2.0) * count_sources(
            entries, absent, pitch_of(layout, width), False, NULL) + 8 * count_tiles(layout, width)
        if cycles < fewest:
            best, fewest = width, cycles
        width //= 2
    return best


cdef Py_ssize_t count_listed(Sparse sparse) noexcept:
    """The entries of Matrix.listed, which is made only where it beats wide tiles."""
    cdef Py_ssize_t count, n = sparse.entries.size
    if n > MOST_LISTED or sparse.entries.has_floor:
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
        packed.matrix.listed = &packed.listed.matrix
    if sparse.entries.columns == NULL:
        packed.pruning_room = room_to_prune(layout, sparse.absent != 0, &packed.pruning)
    if packed.pruning_room is not None:
        set_pruning(&packed.pruning, layout.n_states, sparse.absent != 0, sparse.entries.values, layout.n_states, 1)
        packed.matrix.pruning = &packed.pruning
    return packed


cdef Packed tiled(Sparse sparse, Layout layout, int width, bint with_zeros):
    cdef Packed packed = Packed.__new__(Packed)
    cdef Entries entries = sparse.entries
    cdef double absent = sparse.absent, value
    cdef int index, source, target, end
    cdef int n_tiles = count_tiles(layout, width), span = pitch_of(layout, width)
    cdef Py_ssize_t at, slot, size, row = padded(entries.size)
    cdef Buffer cursors = zeros(n_tiles // 2 + 1)
    cdef int* following = <int*>cursors.data
    packed.layout = layout
    packed.indices = zeros((count_sources(entries, absent, span, with_zeros, following) + n_tiles) // 2 + 1)
    cdef int* starts = <int*>packed.indices.data
    cdef int* sources = starts + n_tiles + 1
    for index in range(n_tiles):
        starts[index + 1], following[index] = starts[index] + following[index], starts[index]
    cdef Py_ssize_t last_pitch = pitch_of(layout, tile_width(layout, width, n_tiles - 1))
    size = padded(<Py_ssize_t>starts[n_tiles - 1] * span + (starts[n_tiles] - starts[n_tiles - 1]) * last_pitch)
    packed.size = size + 2 * row * entries.has_floor
    packed.storage = zeros(3 * packed.size if absent == 0 else packed.size)
    cdef double* weights = packed.storage.data
    packed.matrix = Matrix(width, starts, sources, weights, NULL, NULL, size if entries.has_floor else -1, NULL, NULL,
                           NULL, False)
    for at in range(size if absent != 0 else 0):
        weights[at] = absent
    for at in range(row * entries.has_floor):
        weights[size + at], weights[size + row + at] = entries.row_floors[at], entries.column_floors[at]
    for source in range(entries.size):
        end = slot = 0
        for at in range(entries.starts[source], entries.starts[source + 1]):
            target, value = column_of(entries, source, at), entries.values[at]
            if target >= end and (value != absent or with_zeros):
                index = target // span
                slot = (following[index] - starts[index]) * (last_pitch if index == n_tiles - 1 else span)
                slot += (<Py_ssize_t>starts[index] - index) * span
                sources[following[index]], end = source, (index + 1) * span
                following[index] += 1
            if absent == 0 and entries.has_floor:
                value -= entries.row_floors[source] * entries.column_floors[target]
            if target < end:
                weights[slot + target] = value
    if absent == 0:
        packed.matrix.mantissas, packed.matrix.exponents = weights + packed.size, weights + 2 * packed.size
        packed.split()
    return packed


cdef inline void any_tile(Layout layout, Semiring semiring, int width, Operands x, vd* out) noexcept nogil:
    """A tile's accumulators stay in registers only if its width is a constant."""
    if width == TILE:
        tile(layout, semiring, TILE, x, out)
    elif width == 7:
        tile(layout, semiring, 7, x, out)
    elif width == 6:
        tile(layout, semiring, 6, x, out)
    elif width == 5:
        tile(layout, semiring, 5, x, out)
    elif width == 4:
        tile(layout, semiring, 4, x, out)
    elif width == 3:
        tile(layout, semiring, 3, x, out)
    elif width == 2:
        tile(layout, semiring, 2, x, out)
    else:
        tile(layout, semiring, 1, x, out)


cdef inline void each_tile(Layout layout, Semiring semiring, const Matrix* matrix, int width, Operands x,
                           vd* out) noexcept nogil:
    cdef const int* starts = matrix.tile_starts
    cdef const int* sources = matrix.sources
    cdef int index
    for index in range(count_tiles(layout, width)):
        x.sources, x.n_sources = sources + starts[index], starts[index + 1] - starts[index]
        x.pitch = pitch_of(layout, 1 if width == 1 else tile_width(layout, width, index))
        any_tile(layout, semiring, 1 if width == 1 else tile_width(layout, width, index), x, out + index * width)
        x.weights += x.n_sources * x.pitch
        if semiring == WIDE_SUM_PRODUCT:
            x.weight_exponents += x.n_sources * x.pitch
            x.out_exponents += width


cdef inline void all_tiles(Layout layout, Semiring semiring, const Matrix* matrix, Operands x, vd* out) noexcept nogil:
    """Narrow tiles are many and short, so they get a loop of their own."""
    if layout.by_lane and matrix.width == 1:
        each_tile(layout_of(layout.n_states, True), semiring, matrix, 1, x, out)
    elif layout.by_lane:
        each_tile(layout_of(layout.n_states, True), semiring, matrix, matrix.width, x, out)
    elif matrix.width == 1:
        each_tile(layout_of(layout.n_states, False), semiring, matrix, 1, x, out)
    else:
        each_tile(layout_of(layout.n_states, False), semiring, matrix, matrix.width, x, out)


cdef inline void own_tiles(Layout layout, Semiring semiring, const vd* weights, Operands x, vd* out) noexcept nogil:
    """Over a gathered matrix, in which each piece has weights of its own."""
    cdef int k
    x.n_sources, x.pitch = layout.n_states, layout.n_vectors * LANES
    for k in range(layout.n_vectors):
        x.weights = <const double*>(weights + k)
        tile_of(layout, layout_of(layout.n_states, False), semiring, 1, x, out + k)
        if semiring == WIDE_SUM_PRODUCT:
            x.weight_exponents += LANES
            x.out_exponents += 1


cdef inline vd through_floor(Layout layout, Semiring semiring, const double* weights, const vd* values) noexcept nogil:
    """A floor acts as one more state, which every source leads into and which leads into every target."""
    cdef vd total = splat(-INFINITY if semiring == MAX_PLUS else 0)
    cdef int k
    for k in range(layout.n_vectors):
        if semiring == MAX_PLUS:
            total = vmax(values[k] + per_state(layout, weights, k), total)
        else:
            total = vfma(values[k], per_state(layout, weights, k), total)
    return max_states(layout, total) if semiring == MAX_PLUS else sum_states(layout, total)


cdef inline void plain_step(Layout layout, Semiring semiring, const Matrix* matrix, const double* weights,
                            const vd* values, vd* out) noexcept nogil:
    all_tiles(layout, semiring, matrix, Operands(NULL, 0, 0, weights, NULL, values, NULL, NULL), out)
    if matrix.floor < 0:
        return
    cdef vd hub = through_floor(layout, semiring, weights + matrix.floor, values), weight
    cdef int k
    for k in range(layout.n_vectors):
        weight = per_state(layout, weights + matrix.floor + padded(layout.n_states), k)
        out[k] = vmax(hub + weight, out[k]) if semiring == MAX_PLUS else vfma(hub, weight, out[k])


cdef void packed_max_plus(Layout layout, const Matrix* matrix, const double* weights, const vd* values,
                          vd* out) noexcept nogil:
    plain_step(layout, MAX_PLUS, matrix, weights, values, out)


cdef inline bint was_pruned(Layout layout, Pruner pruner, const Matrix* matrix, const vd* values,
                            vd* out) noexcept nogil:
    """After a failure, the block's copy of the matrix tries no more: but not by state, where streams cut the blocks."""
    if matrix.pruning == NULL:
        return False
    if pruner(layout, matrix.pruning, values, out):
        return True
    if layout.by_lane:
        (<Matrix*>matrix).pruning = NULL
    return False


cdef void sum_product(Layout layout, const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil:
    if was_pruned(layout, pruned_sum, matrix, values, out):
        return
    if matrix.varying == NULL:
        plain_step(layout, SUM_PRODUCT, matrix, matrix.weights, values, out)
    else:
        gather_matrix(layout, matrix.varying, t, matrix.transposed)
        own_tiles(layout, SUM_PRODUCT, matrix.varying.rows, Operands(NULL, 0, 0, NULL, NULL, values, NULL, NULL), out)


cdef void max_plus(Layout layout, const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil:
    if was_pruned(layout, pruned_max, matrix, values, out):
        return
    if matrix.varying == NULL:
        packed_max_plus(layout, matrix, matrix.weights, values, out)
        return
    cdef vd* rows = matrix.varying.rows
    cdef Py_ssize_t k
    gather_matrix(layout, matrix.varying, t, matrix.transposed)
    for k in range(<Py_ssize_t>layout.n_states * layout.n_vectors):
        rows[k] = path_score(rows[k], vlog(rows[k]))
    own_tiles(layout, MAX_PLUS, rows, Operands(NULL, 0, 0, NULL, NULL, values, NULL, NULL), out)


cdef void wide_sum_product(Layout layout, const Matrix* matrix, int t, WideRow values, WideRow out) noexcept nogil:
    cdef Operands x = Operands(NULL, 0, 0, matrix.mantissas, matrix.exponents, values.mantissa, values.exponent,
                               out.exponent)
    cdef Py_ssize_t k, size = <Py_ssize_t>layout.n_states * layout.n_vectors
    cdef vd* rows
    if matrix.varying != NULL:
        rows = matrix.varying.rows
        gather_matrix(layout, matrix.varying, t, matrix.transposed)
        for k in range(size):
            split_number(rows[k], rows + k, rows + size + k)
        own_tiles(layout, MAX_PLUS, rows + size, Operands(NULL, 0, 0, NULL, NULL, values.exponent, NULL, NULL),
                  out.exponent)
        x.weight_exponents = <const double*>(rows + size)
        own_tiles(layout, WIDE_SUM_PRODUCT, rows, x, out.mantissa)
        return
    if matrix.listed != NULL:
        listed_step(WIDE_SUM_PRODUCT, layout.n_states, 1, 0, matrix.listed, WideRow(NULL, NULL), values, out)
        return
    packed_max_plus(layout, matrix, matrix.exponents, values.exponent, out.exponent)
    all_tiles(layout, WIDE_SUM_PRODUCT, matrix, x, out.mantissa)
    if matrix.floor >= 0:
        add_wide_floor(layout, matrix.mantissas + matrix.floor, matrix.exponents + matrix.floor, values, out)


cdef void add_wide_floor(Layout layout, const double* mantissas, const double* exponents, WideRow values,
                         WideRow out) noexcept nogil:
    cdef vd top = through_floor(layout, MAX_PLUS, exponents, values.exponent), hub = splat(0)
    cdef Py_ssize_t k, row = padded(layout.n_states)
    for k in range(layout.n_vectors):
        hub = vfma(values.mantissa[k] * per_state(layout, mantissas, k),
                   power_of_two(values.exponent[k] + per_state(layout, exponents, k) - top), hub)
    hub = sum_states(layout, hub)
    for k in range(layout.n_vectors):
        out.mantissa[k] = vfma(hub * per_state(layout, mantissas + row, k),
                               power_of_two(top + per_state(layout, exponents + row, k) - out.exponent[k]),
                               out.mantissa[k])


cdef void dense_step(int n_sources, int n_targets, const double* weights, Py_ssize_t pitch, const vd* values,
                     vd* out) noexcept nogil:
    """sum_product by lane, over weights[source][target] that change too often to repay packing."""
    cdef Layout layout = layout_of(n_targets, True)
    cdef int index
    for index in range(count_tiles(layout, TILE)):
        any_tile(layout, SUM_PRODUCT, tile_width(layout, TILE, index),
                 Operands(NULL, n_sources, pitch, weights + index * TILE, NULL, values, NULL, NULL), out + index * TILE)
