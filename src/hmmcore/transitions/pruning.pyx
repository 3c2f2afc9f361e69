"""A step of a large dense chain from only those sources that can matter.

Every target gets at least the bound B = max over i of values[i] lows[i]. A source whose best move to another state
falls short of B cannot change a maximum. For a sum, `lows` is scaled by 2^-54 / N, so that all such sources together
are below the rounding of any target. Each piece has its own few sources, so their rows are read with the states in
the lanes.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport layout_of, max_states, n_pieces, padded, per_state
from hmmcore.base.simd cimport LANES, add_beside, bit_plane, lanes_less, splat, transpose, vfma, vmax


cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int count_bits "__builtin_popcountll"(uint64_t bits)

cdef enum:
    MOST_STATES = 4096
    MOST_WORDS = MOST_STATES // 64
    CACHED_STATES = 320  # beyond which the rows come from the last cache, or from memory
    WIDTH = 8  # vectors of targets that are accumulated together

cdef struct Sources:
    # One piece's, as the words of a bit set that are not zero.
    int count
    int firsts[MOST_WORDS]
    uint64_t words[MOST_WORDS]


cdef Buffer room_to_prune(Layout layout, bint maximises, Pruning* pruning):
    """Lay out `pruning`, and return its memory; or None if it could not repay, by a rough count of cycles."""
    cdef Py_ssize_t n = layout.n_states
    cdef Py_ssize_t row = padded(n)
    cdef Py_ssize_t pitch = (row + WIDTH * LANES - 1) // (WIDTH * LANES)
    cdef double saved = n * layout.n_vectors * (0.8 if maximises or not layout.by_lane else 0.5)
    saved -= 6 * layout.n_vectors + (24 * LANES if layout.by_lane else 60)
    pruning.most_sources = <int>(saved / (pitch * WIDTH * (4 if n > CACHED_STATES and layout.by_lane else 1) + 2))
    if n > MOST_STATES or pruning.most_sources < 3 * n_pieces(layout):
        return None
    pitch = pitch * WIDTH * LANES + LANES  # an odd number of vectors, for the cache
    pruning.pitch = pitch
    cdef Buffer room = zeros(3 * row + n * pitch)
    pruning.lows = room.data
    pruning.highs = room.data + row
    pruning.diagonal = room.data + 2 * row
    pruning.rows = room.data + 3 * row
    return room


cdef void set_pruning(Pruning* pruning, int n_states, bint maximises, const double* values, Py_ssize_t source_stride,
                      Py_ssize_t target_stride) noexcept nogil:
    cdef double low, high
    cdef double absent = -INFINITY if maximises else 0
    cdef double* row
    cdef Py_ssize_t source, target
    for source in range(n_states, padded(n_states)):
        pruning.lows[source] = pruning.highs[source] = pruning.diagonal[source] = absent
    for source in range(n_states):
        row = pruning.rows + source * pruning.pitch
        for target in range(n_states):
            row[target] = values[source * source_stride + target * target_stride]
        for target in range(n_states, pruning.pitch):
            row[target] = absent
        low = pruning.diagonal[source] = row[source]
        high = row[source] = absent
        for target in range(n_states):
            low = min(low, row[target] if target != source else low)
            high = max(high, row[target])
        pruning.lows[source] = low if maximises else low * 2.0 ** -54 / n_states
        pruning.highs[source] = high


cdef inline vd times(bint maximises, vd left, vd right) noexcept nogil:
    return left + right if maximises else left * right


cdef inline vd plus_times(bint maximises, vd total, vd left, vd right) noexcept nogil:
    return vmax(add_beside(left, right), total) if maximises else vfma(left, right, total)


cdef inline int find_sources(Layout layout, const uint8_t* masks, int piece, Sources* sources) noexcept nogil:
    """List a piece's sources from a mask of lanes for each vector, with zeros after the last. Returns their number."""
    cdef Py_ssize_t first, part
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t total = 0
    cdef uint64_t word
    for first in range(0, layout.n_states, 64):
        word = 0
        if layout.by_lane:
            word = bit_plane(masks + first, piece)
        else:
            for part in range(64 // LANES):
                word |= <uint64_t>masks[first // LANES + part] << LANES * part
        sources.firsts[count] = first
        sources.words[count] = word
        count = count + (word != 0)
        total += count_bits(word)
    sources.count = count
    return total


cdef inline void from_sources(Layout layout, bint maximises, const Sources* sources, const double* values,
                              const double* rows, Py_ssize_t pitch, vd* out, int spacing) noexcept nogil:
    cdef vd total[WIDTH]
    cdef vd value
    cdef uint64_t word
    cdef Py_ssize_t index, source, k
    for k in range(WIDTH):
        total[k] = splat(-INFINITY if maximises else 0)
    cdef const vd* row
    for index in range(sources.count):
        word = sources.words[index]
        while word:
            source = sources.firsts[index] + lowest_bit(word)
            word &= word - 1
            value = splat(values[source * n_pieces(layout)])
            row = <const vd*>(rows + source * pitch)
            for k in range(WIDTH):
                total[k] = plus_times(maximises, total[k], value, row[k])
    for k in range(WIDTH):
        out[k * spacing] = total[k]


cdef inline bint pruned(Layout layout, bint maximises, Pruning pruning, const vd* values, vd* out) noexcept nogil:
    """One step from the sources that matter. False, with nothing done, if there are too many."""
    cdef uint8_t masks[MOST_STATES + 64]
    cdef Sources sources[LANES]
    cdef vd totals[WIDTH * LANES]
    cdef vd square[LANES]
    cdef vd total
    cdef vd bound = splat(-INFINITY)
    cdef vd other = bound
    cdef Py_ssize_t k, p, tile, first, part
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t pieces = n_pieces(layout)
    cdef Py_ssize_t n_vectors = layout.n_vectors
    for k in range(0, n_vectors, 2):
        part = min(k + 1, n_vectors - 1)
        bound = vmax(times(maximises, values[k], per_state(layout, pruning.lows, k)), bound)
        other = vmax(times(maximises, values[part], per_state(layout, pruning.lows, part)), other)
    bound = max_states(layout, vmax(bound, other))
    for k in range(n_vectors):
        masks[k] = lanes_less(bound, times(maximises, values[k], per_state(layout, pruning.highs, k)))
    for k in range(64):
        masks[n_vectors + k] = 0
    for p in range(pieces):
        count += find_sources(layout, masks, p, sources + p)
    if count > pruning.most_sources:
        return False
    for tile in range((layout.n_states - 1) // (WIDTH * LANES) + 1):
        first = tile * WIDTH * LANES
        for p in range(pieces):
            from_sources(layout, maximises, sources + p, <const double*>values + p, pruning.rows + first, pruning.pitch,
                         totals + p, pieces)
        for part in range(WIDTH):
            for p in range(pieces):
                square[p] = totals[part * pieces + p]
            if layout.by_lane:
                transpose(square)
            for p in range(pieces):
                k = (first // LANES + part) * pieces + p
                if k < n_vectors:
                    total = plus_times(maximises, square[p], values[k], per_state(layout, pruning.diagonal, k))
                    out[k] = vmax(bound, total) if maximises else total
    if maximises and not layout.by_lane:
        for k in range(layout.n_states, n_vectors * LANES):
            (<double*>out)[k] = -INFINITY
    return True


cdef bint pruned_sum(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil:
    if layout.by_lane:
        return pruned(layout_of(layout.n_states, True), False, pruning[0], values, out)
    return pruned(layout_of(layout.n_states, False), False, pruning[0], values, out)


cdef bint pruned_max(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil:
    if layout.by_lane:
        return pruned(layout_of(layout.n_states, True), True, pruning[0], values, out)
    return pruned(layout_of(layout.n_states, False), True, pruning[0], values, out)
