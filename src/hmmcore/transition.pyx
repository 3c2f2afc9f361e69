"""One step of the chain, as a sum of products or a maximum of sums, over a matrix packed in register-sized tiles."""

from hmmcore.arrays cimport zeros
from hmmcore.layout cimport layout_of, padded
from hmmcore.simd cimport TINY, exponent_of, if_equal, if_less, mantissa_of


cdef inline int tile_width(Layout layout, int index) noexcept nogil:
    return min(<int>TILE, layout.n_vectors - index * TILE)


cdef inline int count_tiles(Layout layout) noexcept nogil:
    return (layout.n_vectors + TILE - 1) // TILE


cdef class Packed:
    """Owns the memory of a Matrix."""

    cdef void fill(self, const double* values, Py_ssize_t source_stride, Py_ssize_t target_stride,
                   double absent) noexcept nogil:
        """Set the weights from values[source][target], which must be `absent` wherever it was when packed."""
        cdef Matrix matrix = self.matrix
        cdef double* weights = matrix.weights
        cdef const double* row
        cdef Py_ssize_t i, first, pitch, count
        cdef int index, entry
        cdef vd weight, boost
        for index in range(count_tiles(self.layout)):
            first = index * pitch_of(self.layout, TILE)
            pitch = pitch_of(self.layout, tile_width(self.layout, index))
            count = min(pitch, self.layout.n_states - first)
            for entry in range(matrix.tile_starts[index], matrix.tile_starts[index + 1]):
                row = values + matrix.sources[entry] * source_stride + first * target_stride
                for i in range(pitch):
                    weights[i] = row[i * target_stride] if i < count else absent
                weights += pitch
        if matrix.mantissas != NULL:
            for i in range(self.size // LANES):
                weight = (<vd*>matrix.weights)[i]
                boost = if_less(weight, splat(TINY), splat(64), splat(0))
                weight = weight * power_of_two(boost)
                (<vd*>matrix.mantissas)[i] = mantissa_of(weight)
                (<vd*>matrix.exponents)[i] = if_equal(weight, splat(0), splat(-INFINITY), exponent_of(weight) - boost)


cdef Packed pack(const double[:, :] values, bint by_lane, Semiring semiring):
    """Pack values[source][target]. A matrix packed for SUM_PRODUCT serves wide_step too."""
    cdef Packed packed = Packed.__new__(Packed)
    cdef Layout layout = layout_of(values.shape[0], by_lane)
    cdef int index, source, target, n_entries = 0, n_states = layout.n_states, n_tiles = count_tiles(layout)
    cdef int span = pitch_of(layout, TILE)
    cdef double absent = -INFINITY if semiring == MAX_PLUS else 0
    cdef Py_ssize_t size = 0
    packed.layout = layout
    packed.indices = zeros(n_tiles * (n_states + 2) // 2 + 1)
    cdef int* starts = <int*>packed.indices.data
    cdef int* sources = starts + n_tiles + 1
    for index in range(n_tiles):
        for source in range(n_states):
            for target in range(index * span, min((index + 1) * span, n_states)):
                # Kernels of a fixed size read every source.
                if values[source, target] != absent or n_states <= MAX_FIXED:
                    sources[n_entries] = source
                    n_entries += 1
                    size += pitch_of(layout, tile_width(layout, index))
                    break
        starts[index + 1] = n_entries
    packed.size = size = padded(size)
    packed.storage = zeros(size if semiring == MAX_PLUS else 3 * size)
    packed.matrix = Matrix(starts, sources, packed.storage.data, NULL, NULL)
    if semiring != MAX_PLUS:
        packed.matrix.mantissas, packed.matrix.exponents = packed.storage.data + size, packed.storage.data + 2 * size
    packed.fill(&values[0, 0], values.strides[0] // 8, values.strides[1] // 8, absent)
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


cdef inline void all_tiles(Layout layout, Semiring semiring, const Matrix* matrix, Operands x, vd* out) noexcept nogil:
    cdef int index, width
    for index in range(count_tiles(layout)):
        width = tile_width(layout, index)
        x.sources = matrix.sources + matrix.tile_starts[index]
        x.n_sources = matrix.tile_starts[index + 1] - matrix.tile_starts[index]
        x.pitch = pitch_of(layout, width)
        if layout.by_lane:
            any_tile(layout_of(layout.n_states, True), semiring, width, x, out + index * TILE)
        else:
            any_tile(layout_of(layout.n_states, False), semiring, width, x, out + index * TILE)
        x.weights += x.n_sources * x.pitch
        if semiring == WIDE_SUM_PRODUCT:
            x.weight_exponents += x.n_sources * x.pitch
            x.out_exponents += TILE


cdef void sum_product(Layout layout, const Matrix* matrix, const vd* values, vd* out) noexcept nogil:
    all_tiles(layout, SUM_PRODUCT, matrix, Operands(NULL, 0, 0, matrix.weights, NULL, values, NULL, NULL), out)


cdef void max_plus(Layout layout, const Matrix* matrix, const vd* values, vd* out) noexcept nogil:
    all_tiles(layout, MAX_PLUS, matrix, Operands(NULL, 0, 0, matrix.weights, NULL, values, NULL, NULL), out)


cdef void wide_sum_product(Layout layout, const Matrix* matrix, WideRow values, WideRow out) noexcept nogil:
    cdef Matrix exponents = matrix[0]
    exponents.weights = matrix.exponents
    max_plus(layout, &exponents, values.exponent, out.exponent)
    all_tiles(layout, WIDE_SUM_PRODUCT, matrix,
              Operands(NULL, 0, 0, matrix.mantissas, matrix.exponents, values.mantissa, values.exponent, out.exponent),
              out.mantissa)


cdef void dense_step(int n_sources, int n_targets, const double* weights, Py_ssize_t pitch, const vd* values,
                     vd* out) noexcept nogil:
    """sum_product by lane, over weights[source][target] that change too often to repay packing."""
    cdef Layout layout = layout_of(n_targets, True)
    cdef int index
    for index in range(count_tiles(layout)):
        any_tile(layout, SUM_PRODUCT, tile_width(layout, index),
                 Operands(NULL, n_sources, pitch, weights + index * TILE, NULL, values, NULL, NULL), out + index * TILE)
