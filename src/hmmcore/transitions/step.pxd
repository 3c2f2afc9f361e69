from libc.math cimport INFINITY

from hmmcore.base.layout cimport MAX_FIXED, Kernel, Layout, n_pieces, per_piece, per_state, specialise_for
from hmmcore.base.simd cimport LANES, LOWEST, add_beside, splat, spread_lane, times_power_of_two, vd, vfma, vmax
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.views cimport MAX_PLUS, SUM_PRODUCT, WIDE_SUM_PRODUCT, Matrix, Semiring


cdef enum:
    TILE = MAX_FIXED  # output vectors that are accumulated together, in registers
    MOST_ROWS = 4  # that listed_step takes at once
    MOST_LISTED = 64  # states

cdef extern from *:
    enum: WIDEST_TILE "(LANES == 8 ? 16 : 10)"  # of a dense step by lane, with 32 registers or with 16

cdef struct Operands:
    const int* sources  # NULL for 0, 1, 2, ...
    Py_ssize_t n_sources
    Py_ssize_t pitch  # doubles from one source's weights to the next
    const double* weights
    const double* weight_exponents
    const vd* values
    const vd* exponents
    const vd* out_exponents

cdef void sum_product(const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil
cdef void max_plus(const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil
cdef void wide_sum_product(const Matrix* matrix, int t, WideRow values, WideRow out) noexcept nogil
cdef void dense_step(int n_sources, int n_targets, const double* weights, Py_ssize_t pitch, const vd* values,
                     vd* out) noexcept nogil


cdef inline void specialise_steps(const Matrix* matrix, int most, Kernel kernel, void* argument) noexcept nogil:
    """Call an inline kernel that steps through this matrix. Only one in tiles can have copies of a fixed size."""
    specialise_for(matrix.block != NULL, most, kernel, matrix.layout, argument)


cdef inline Operands plain_operands(const double* weights, const vd* values) noexcept nogil:
    """For tiles that will each set their own sources and pitch."""
    return Operands(sources=NULL, n_sources=0, pitch=0, weights=weights, weight_exponents=NULL, values=values,
                    exponents=NULL, out_exponents=NULL)


cdef inline Operands dense_operands(Py_ssize_t n_sources, const double* weights, Py_ssize_t pitch,
                                    const vd* values) noexcept nogil:
    """For a tile that reads every source."""
    cdef Operands x = plain_operands(weights, values)
    x.n_sources = n_sources
    x.pitch = pitch
    return x


cdef inline Operands with_exponents(Operands x, const double* of_weights, const vd* of_values,
                                    const vd* of_out) noexcept nogil:
    x.weight_exponents = of_weights
    x.exponents = of_values
    x.out_exponents = of_out
    return x


cdef inline vd either(Semiring semiring, vd left, vd right) noexcept nogil:
    return vmax(left, right) if semiring == MAX_PLUS else left + right


cdef inline vd source_of(Layout layout, int width, const vd* row, Py_ssize_t source) noexcept nogil:
    """A source's entry of a row, in each piece's lanes. A row of one vector need not go through memory."""
    if layout.fixed and not layout.by_lane:
        return spread_lane(row[0], source)
    if not layout.by_lane and width == 1 and source < 0:
        return (<const vd*>(<const double*>row + ~source))[0]
    return per_piece(layout, <const double*>row, source)


cdef inline void add_source(Layout layout, Layout of_weights, Semiring semiring, int width, Operands x,
                            Py_ssize_t entry, vd* total) noexcept nogil:
    cdef Py_ssize_t k
    cdef Py_ssize_t source = entry if x.sources == NULL else x.sources[entry]
    cdef vd weight, exponent
    cdef vd value = source_of(layout, width, x.values, source)
    for k in range(width):
        weight = per_state(of_weights, x.weights + entry * x.pitch, k)
        if semiring == MAX_PLUS:
            total[k] = vmax(value + weight if width <= 4 else add_beside(value, weight), total[k])
        elif semiring == SUM_PRODUCT:
            total[k] = vfma(value, weight, total[k])
        else:
            exponent = source_of(layout, width, x.exponents, source) + per_state(
                of_weights, x.weight_exponents + entry * x.pitch, k)
            exponent -= vmax(x.out_exponents[k], splat(LOWEST))
            total[k] = vfma(value, times_power_of_two(weight, exponent), total[k])


cdef inline int count_sums(Layout layout, int width) noexcept nogil:
    """A narrow tile keeps several sums, so that each term need not wait for the one before."""
    if width > 4 or layout.fixed and layout.by_lane and width < 4:
        return 1
    return 2 if width > 1 else 4


cdef inline void tile_of(Layout layout, Layout of_weights, Semiring semiring, int width, Operands x,
                         vd* out) noexcept nogil:
    """out[k] = the sum over sources i of values[i] * weights[i][k], for k < width, in the given semiring."""
    cdef vd total[2 * TILE]
    cdef int n_sums = count_sums(layout, width)
    cdef bint is_one_vector = layout.fixed and not layout.by_lane  # whose lanes must be picked by constants
    cdef int most_left = LANES if is_one_vector else n_sums - 1
    cdef Py_ssize_t part, k
    cdef Py_ssize_t entry = 0
    for k in range(n_sums * width):
        total[k] = splat(-INFINITY if semiring == MAX_PLUS else 0)
    while not is_one_vector and entry + n_sums <= x.n_sources:
        for part in range(n_sums):
            add_source(layout, of_weights, semiring, width, x, entry + part, total + part * width)
        entry += n_sums
    for part in range(most_left):
        if entry + part < x.n_sources:
            add_source(layout, of_weights, semiring, width, x, entry + part, total + part % n_sums * width)
    for k in range(width):
        if n_sums == 4:
            total[0] = either(semiring, total[0], total[2])
            total[1] = either(semiring, total[1], total[3])
        out[k] = either(semiring, total[k], total[width + k]) if n_sums > 1 else total[k]


cdef inline void tile(Layout layout, Semiring semiring, int width, Operands x, vd* out) noexcept nogil:
    """One tile of a step, with weights that all pieces share."""
    tile_of(layout, layout, semiring, width, x, out)


cdef inline Py_ssize_t pitch_of(Layout layout, int width) noexcept nogil:
    return width * (LANES // n_pieces(layout))


cdef inline int tile_width(Layout layout, int width, int index) noexcept nogil:
    return min(width, layout.n_vectors - index * width)


cdef inline int count_tiles(Layout layout, int width) noexcept nogil:
    return (layout.n_vectors + width - 1) // width


cdef inline void step(Layout layout, Semiring semiring, const Matrix* matrix, int t, const vd* values,
                      vd* out) noexcept nogil:
    """One step of the chain, in plain numbers: the one that leads into step t of the block, or back out of it."""
    cdef Py_ssize_t pitch = pitch_of(layout, layout.n_vectors)
    if layout.fixed:
        tile(layout, semiring, layout.n_vectors, dense_operands(layout.n_states, matrix.weights, pitch, values), out)
    elif semiring == MAX_PLUS:
        max_plus(matrix, t, values, out)
    else:
        sum_product(matrix, t, values, out)


cdef inline void wide_step(Layout layout, const Matrix* matrix, int t, WideRow values, WideRow out) noexcept nogil:
    """One step of the chain in wide numbers: each output takes the largest exponent among its terms."""
    cdef Py_ssize_t pitch = pitch_of(layout, layout.n_vectors)
    cdef Operands x
    if layout.fixed:
        x = dense_operands(layout.n_states, matrix.exponents, pitch, values.exponent)
        tile(layout, MAX_PLUS, layout.n_vectors, x, out.exponent)
        x = dense_operands(layout.n_states, matrix.mantissas, pitch, values.mantissa)
        x = with_exponents(x, matrix.exponents, values.exponent, out.exponent)
        tile(layout, WIDE_SUM_PRODUCT, layout.n_vectors, x, out.mantissa)
    else:
        wide_sum_product(matrix, t, values, out)


cdef inline void listed_step(Semiring semiring, int n_states, int n_rows, Py_ssize_t stride, const Matrix* matrix,
                             WideRow factors, WideRow values, WideRow out) noexcept nogil:
    """A step by lane, for several rows at once, in scores or in wide numbers. Any `factors` weigh the sources first."""
    cdef const int* starts = matrix.tile_starts
    cdef const int* sources = matrix.sources
    cdef const double* weight_levels = matrix.weights if semiring == MAX_PLUS else matrix.exponents
    cdef const double* mantissas = matrix.mantissas
    cdef const vd* factor_levels = factors.mantissa if semiring == MAX_PLUS else factors.exponent
    cdef const vd* levels = values.mantissa if semiring == MAX_PLUS else values.exponent
    cdef vd* out_levels = out.mantissa if semiring == MAX_PLUS else out.exponent
    cdef vd top[MOST_ROWS]
    cdef vd total[MOST_ROWS]
    cdef vd level, weight
    cdef Py_ssize_t target, entry, source, row
    for target in range(n_states):
        for row in range(n_rows):
            top[row] = splat(-INFINITY)
            total[row] = splat(0)
        for entry in range(starts[target], starts[target + 1]):
            source = sources[entry]
            level = splat(weight_levels[entry])
            if factors.mantissa != NULL:
                level += factor_levels[source]
            for row in range(n_rows):
                top[row] = vmax(levels[row * stride + source] + level, top[row])
        for row in range(n_rows):
            out_levels[row * stride + target] = top[row]
            top[row] = vmax(top[row], splat(LOWEST))
        if semiring == MAX_PLUS:
            continue
        for entry in range(starts[target], starts[target + 1]):
            source = sources[entry]
            level = splat(weight_levels[entry])
            weight = splat(mantissas[entry])
            if factors.mantissa != NULL:
                level = level + factor_levels[source]
                weight = weight * factors.mantissa[source]
            for row in range(n_rows):
                total[row] = vfma(values.mantissa[row * stride + source],
                                  times_power_of_two(weight, levels[row * stride + source] + level - top[row]),
                                  total[row])
        for row in range(n_rows):
            out.mantissa[row * stride + target] = total[row]
