"""One step of the chain, as a sum of products or a maximum of sums, over a matrix packed in register-sized tiles."""

from hmmcore.base.layout cimport largest, layout_of, max_states, padded, sum_states
from hmmcore.base.simd cimport (
    LN2,
    all_less,
    firsts_of_pairs,
    if_equal,
    if_less,
    power_of_two,
    seconds_of_pairs,
    splat_pair,
    vexp,
    vmin,
)
from hmmcore.base.tables cimport write_path_scores
from hmmcore.base.wide cimport normalise, split_number
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.pruning cimport Pruner, pruned_max, pruned_sum, shortlisted_max
from hmmcore.transitions.views cimport MOST_CLASSES, Classes


cdef extern from * nogil:
    void unreachable "__builtin_unreachable"()

cdef enum:
    FEWEST_SCREENED = 3  # states

cdef double CLEAR_LEAD = 1 + 2.0 ** -20  # far more than a score is rounded by
cdef double LEAST_PRODUCT = 2.0 ** -900  # that is sure to have its digits


cdef inline void paired_tile(int width, Operands x, vd* out) noexcept nogil:
    """As tile() by lane for a sum, and to the same bits. Loads would be the limit, so each brings two targets' weights.

    A total holds both targets, for the first piece of each pair of lanes or for the second.
    """
    cdef vd total[2 * TILE]
    cdef vd value, first, second, weights
    cdef Py_ssize_t entry, k
    for k in range(width):
        total[k] = splat(0)
    for entry in range(x.n_sources):
        value = x.values[entry if x.sources == NULL else x.sources[entry]]
        first = firsts_of_pairs(value, value)
        second = seconds_of_pairs(value, value)
        if width % 2:
            total[width - 1] = vfma(value, splat(x.weights[entry * x.pitch + width - 1]), total[width - 1])
        for k in range(width // 2):
            weights = splat_pair(x.weights + entry * x.pitch + 2 * k)
            total[2 * k] = vfma(first, weights, total[2 * k])
            total[2 * k + 1] = vfma(second, weights, total[2 * k + 1])
    for k in range(width // 2):
        out[2 * k] = firsts_of_pairs(total[2 * k], total[2 * k + 1])
        out[2 * k + 1] = seconds_of_pairs(total[2 * k], total[2 * k + 1])
    if width % 2:
        out[width - 1] = total[width - 1]


cdef inline void wide_tile(Layout layout, Semiring semiring, int width, Operands x, vd* out) noexcept nogil:
    if semiring == SUM_PRODUCT:
        paired_tile(width, x, out)
    else:
        tile(layout, semiring, width, x, out)


cdef inline void any_wide_tile(Layout layout, Semiring semiring, int width, Operands x, vd* out) noexcept nogil:
    if width == 9:
        wide_tile(layout, semiring, 9, x, out)
    elif width == 10 or WIDEST_TILE == 10:
        wide_tile(layout, semiring, 10, x, out)
    elif width == 11:
        wide_tile(layout, semiring, 11, x, out)
    elif width == 12:
        wide_tile(layout, semiring, 12, x, out)
    elif width == 13:
        wide_tile(layout, semiring, 13, x, out)
    elif width == 14:
        wide_tile(layout, semiring, 14, x, out)
    elif width == 15:
        wide_tile(layout, semiring, 15, x, out)
    else:
        wide_tile(layout, semiring, 16, x, out)


cdef inline void any_tile(Layout layout, Semiring semiring, int width, Operands x, vd* out) noexcept nogil:
    """A tile's accumulators stay in registers only if its width is a constant."""
    if layout.by_lane and width > TILE:
        if semiring != WIDE_SUM_PRODUCT:
            any_wide_tile(layout, semiring, width, x, out)
            return
        tile(layout, semiring, TILE, x, out)
        x.weights += TILE
        x.weight_exponents += TILE
        x.out_exponents += TILE
        out += TILE
        width -= TILE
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
    for index in range(matrix.n_tiles):
        x.sources = sources + starts[index]
        x.n_sources = starts[index + 1] - starts[index]
        if x.sources == NULL:
            unreachable()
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


cdef inline void own_tiles_of(Layout layout, Semiring semiring, const vd* weights, Operands x, vd* out) noexcept nogil:
    cdef int k
    x.n_sources = layout.n_states
    x.pitch = layout.n_vectors * LANES
    for k in range(layout.n_vectors):
        x.weights = <const double*>(weights + k)
        tile_of(layout, layout_of(layout.n_states, False), semiring, 1, x, out + k)
        if semiring == WIDE_SUM_PRODUCT:
            x.weight_exponents += LANES
            x.out_exponents += 1


cdef inline void own_tiles(Layout layout, Semiring semiring, const vd* weights, Operands x, vd* out) noexcept nogil:
    """Over a matrix that was filled for one step, in which each piece has weights of its own.

    A constant size lets the compiler unroll the short loops.
    """
    if not layout.by_lane or semiring == WIDE_SUM_PRODUCT:
        own_tiles_of(layout, semiring, weights, x, out)
    elif layout.n_states == 2:
        own_tiles_of(layout_of(2, True), semiring, weights, x, out)
    elif layout.n_states == 3:
        own_tiles_of(layout_of(3, True), semiring, weights, x, out)
    elif layout.n_states == 4:
        own_tiles_of(layout_of(4, True), semiring, weights, x, out)
    else:
        own_tiles_of(layout_of(layout.n_states, True), semiring, weights, x, out)


cdef inline vd through_background(Layout layout, Semiring semiring, const double* weights,
                                  const vd* values) noexcept nogil:
    """A background acts as one more state, which every source leads into and which leads into every target."""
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
    all_tiles(layout, semiring, matrix, plain_operands(weights, values), out)
    if matrix.background < 0:
        return
    cdef vd weight
    cdef vd hub = through_background(layout, semiring, weights + matrix.background, values)
    cdef int k
    for k in range(layout.n_vectors):
        weight = per_state(layout, weights + matrix.background + padded(layout.n_states), k)
        out[k] = vmax(hub + weight, out[k]) if semiring == MAX_PLUS else vfma(hub, weight, out[k])


cdef void packed_max_plus(const Matrix* matrix, const double* weights, const vd* values, vd* out) noexcept nogil:
    plain_step(matrix.layout, MAX_PLUS, matrix, weights, values, out)


cdef inline bint was_pruned(Pruner pruner, const Matrix* matrix, const vd* values, vd* out) noexcept nogil:
    """After a failure, the block's copy of the matrix tries no more: but not by state, where streams cut the blocks."""
    if matrix.pruning == NULL:
        return False
    if pruner(&matrix.layout, matrix.pruning, values, out):
        return True
    if matrix.layout.by_lane:
        (<Matrix*>matrix).pruning = NULL
    return False


cdef inline bint was_shortlisted(const Matrix* matrix, const vd* values, vd* out) noexcept nogil:
    """After a failure, the block's copy of the matrix tries no more."""
    if matrix.shortlists == NULL:
        return False
    if shortlisted_max(&matrix.layout, matrix.shortlists, values, out):
        return True
    (<Matrix*>matrix).shortlists = NULL
    return False


cdef inline const Matrix* quickest(const Matrix* matrix) noexcept nogil:
    return matrix.listed if matrix.listed != NULL and not matrix.layout.by_lane else matrix


cdef inline vd* filled(const Matrix* matrix, int t) noexcept nogil:
    """Have the Transition write the probabilities of step t, for a matrix that has no tiles."""
    (<Transition>matrix.block.transition).fill_matrix(matrix.block, t, matrix.direction)
    return matrix.block.rows


cdef inline bint took_own_step(const Matrix* matrix, Semiring semiring, int t, WideRow values,
                               WideRow out) noexcept nogil:
    return matrix.block != NULL and (<Transition>matrix.block.transition).step(matrix, semiring, t, values, out)


cdef void sum_product(const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil:
    matrix = quickest(matrix)
    cdef Layout layout = matrix.layout
    if took_own_step(matrix, SUM_PRODUCT, t, WideRow(<vd*>values, NULL), WideRow(out, NULL)):
        return
    if matrix.block != NULL:
        own_tiles(layout, SUM_PRODUCT, filled(matrix, t), plain_operands(NULL, values), out)
    elif not was_pruned(pruned_sum, matrix, values, out):
        plain_step(layout, SUM_PRODUCT, matrix, matrix.weights, values, out)


cdef void max_plus(const Matrix* matrix, int t, const vd* values, vd* out) noexcept nogil:
    matrix = quickest(matrix)
    if took_own_step(matrix, MAX_PLUS, t, WideRow(<vd*>values, NULL), WideRow(out, NULL)):
        return
    if matrix.block != NULL:
        filled_max_plus(matrix.layout, filled(matrix, t), values, out)
    elif not (was_pruned(pruned_max, matrix, values, out) or was_shortlisted(matrix, values, out)):
        packed_max_plus(matrix, matrix.weights, values, out)


cdef inline bint screened_max_plus(Layout layout, vd* rows, const vd* values, vd* out) noexcept nogil:
    """By lane, find each target's best source by products, so that only that move needs a logarithm.

    False if some runner-up comes so close that the rounded scores might choose otherwise.
    """
    cdef Py_ssize_t source, target
    cdef Py_ssize_t n = layout.n_states
    cdef vd* shares = rows + n * n
    cdef vd* chosen_moves = shares + n
    cdef vd move, product, best, second, chosen_move, chosen_value
    cdef vd top = largest(layout, values)
    for source in range(n):
        shares[source] = vexp((values[source] - top) * LN2)
    for target in range(n):
        best = second = splat(LEAST_PRODUCT)
        chosen_move = chosen_value = splat(0)
        for source in range(n):
            move = rows[source * n + target]
            product = shares[source] * move
            chosen_move = if_less(best, product, move, chosen_move)
            chosen_value = if_less(best, product, values[source], chosen_value)
            second = vmax(vmin(product, best), second)
            best = vmax(product, best)
        if not all_less(second * CLEAR_LEAD, best):
            return False
        chosen_moves[target] = chosen_move
        out[target] = chosen_value
    write_path_scores(chosen_moves, n, chosen_moves, NULL)
    for target in range(n):
        out[target] += chosen_moves[target]
    return True


cdef inline void filled_max_plus(Layout layout, vd* rows, const vd* values, vd* out) noexcept nogil:
    if layout.by_lane and layout.n_states >= FEWEST_SCREENED:
        if screened_max_plus(layout_of(layout.n_states, True), rows, values, out):
            return
    write_path_scores(rows, <Py_ssize_t>layout.n_states * layout.n_vectors, rows, NULL)
    own_tiles(layout, MAX_PLUS, rows, plain_operands(NULL, values), out)


cdef inline void filled_wide_step(Layout layout, vd* rows, WideRow values, WideRow out) noexcept nogil:
    cdef Py_ssize_t k
    cdef Py_ssize_t size = <Py_ssize_t>layout.n_states * layout.n_vectors
    cdef vd* exponents = rows + size
    for k in range(size):
        split_number(rows[k], rows + k, exponents + k)
    own_tiles(layout, MAX_PLUS, exponents, plain_operands(NULL, values.exponent), out.exponent)
    cdef Operands x = plain_operands(NULL, values.mantissa)
    x = with_exponents(x, <const double*>exponents, values.exponent, out.exponent)
    own_tiles(layout, WIDE_SUM_PRODUCT, rows, x, out.mantissa)


cdef inline void step_by_classes(Layout layout, const Matrix* matrix, int t, WideRow values,
                                 WideRow out) noexcept nogil:
    """One exponent serves a whole class, since a source that then underflows is lost in every sum that it joins."""
    cdef Classes classes = matrix.classes
    cdef vd tops[MOST_CLASSES]
    cdef vd top, level
    cdef int index, k
    for index in range(classes.count):
        top = splat(LOWEST)
        for k in range(layout.n_vectors):
            top = vmax(if_equal(per_state(layout, classes.of_sources, k), splat(index), values.exponent[k],
                                splat(LOWEST)), top)
        tops[index] = max_states(layout, top)
    for k in range(layout.n_vectors):
        level = values.exponent[k] - top_of_class(layout, classes.count, tops, classes.of_sources, k)
        out.exponent[k] = values.mantissa[k] * power_of_two(vmin(splat(0), level))
    sum_product(matrix, t, out.exponent, out.mantissa)
    for k in range(layout.n_vectors):
        out.exponent[k] = top_of_class(layout, classes.count, tops, classes.of_targets, k)
    normalise(layout, out)


cdef inline vd top_of_class(Layout layout, int count, const vd* tops, const double* classes, int k) noexcept nogil:
    cdef vd top = tops[0]
    cdef int index
    for index in range(1, count):
        top = if_equal(per_state(layout, classes, k), splat(index), tops[index], top)
    return top


cdef void wide_sum_product(const Matrix* matrix, int t, WideRow values, WideRow out) noexcept nogil:
    if matrix.block == NULL and matrix.classes.count > 0:
        if matrix.layout.by_lane:
            step_by_classes(layout_of(matrix.layout.n_states, True), matrix, t, values, out)
        else:
            step_by_classes(layout_of(matrix.layout.n_states, False), matrix, t, values, out)
        return
    matrix = quickest(matrix)
    cdef Layout layout = matrix.layout
    if took_own_step(matrix, WIDE_SUM_PRODUCT, t, values, out):
        return
    if matrix.block != NULL:
        filled_wide_step(layout, filled(matrix, t), values, out)
        return
    if matrix.listed != NULL:
        listed_step(WIDE_SUM_PRODUCT, layout.n_states, 1, 0, matrix.listed, WideRow(NULL, NULL), values, out)
        return
    packed_max_plus(matrix, matrix.exponents, values.exponent, out.exponent)
    cdef Operands x = plain_operands(matrix.mantissas, values.mantissa)
    x = with_exponents(x, matrix.exponents, values.exponent, out.exponent)
    all_tiles(layout, WIDE_SUM_PRODUCT, matrix, x, out.mantissa)
    if matrix.background >= 0:
        add_wide_background(layout, matrix.mantissas + matrix.background, matrix.exponents + matrix.background, values,
                            out)


cdef void add_wide_background(Layout layout, const double* mantissas, const double* exponents, WideRow values,
                              WideRow out) noexcept nogil:
    cdef vd top = through_background(layout, MAX_PLUS, exponents, values.exponent)
    cdef vd hub = splat(0)
    cdef Py_ssize_t k
    cdef Py_ssize_t row = padded(layout.n_states)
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
                 dense_operands(n_sources, weights + index * TILE, pitch, values), out + index * TILE)
