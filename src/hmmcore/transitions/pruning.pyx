"""A step of a large dense chain from only those sources that can matter.

Every target gets at least the bound B = max over i of values[i] lows[i]. A source whose best move to another state
falls short of B cannot change a maximum. For a sum, `lows` is scaled by 2^-54 / N, so that all such sources together
are below the rounding of any target. Each piece has its own few sources, so their rows are read with the states in
the lanes.

Where the data leaves too many sources, a maximum can still go by the matrix. A few *leading* sources are taken as
above. Each target then tries its *shortlist*, best move first, until no source that is left could make the next move
win. Under a matrix of uneven entries, that is after a few dozen.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint8_t, uint64_t

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport largest, layout_of, max_states, n_pieces, padded, per_piece, per_state, sum_states
from hmmcore.base.simd cimport LANES, add_beside, bit_plane, gathered, if_less, lanes_less, splat, transpose, vfma, vmax


cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int count_bits "__builtin_popcountll"(uint64_t bits)

cdef enum:
    MOST_STATES = 4096
    MOST_WORDS = MOST_STATES // 64
    CACHED_STATES = 320  # beyond which the rows come from the last cache, or from memory
    WIDTH = 8  # vectors of targets that are accumulated together
    GROUP = 8  # targets whose shortlists are read together
    STAGE = 8  # ranks of a shortlist between two looks at the bound
    FEWEST_SHORTLISTED = 96  # states, by lane
    FEWEST_SHORTLISTED_BY_STATE = 384
    ROOTS_IN_A_SHORTLIST = 6  # its greatest length, in square roots of N
    MOST_LEADERS = 20
    HALVINGS = 6  # in the search for their level

# In bits: the gaps between the best source and the leaders' level that are tried.
cdef double NARROWEST_GAP = 2.0 ** -10
cdef double WIDEST_GAP = 2.0 ** 6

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
    cdef vd bound = splat(-INFINITY)
    cdef vd other = bound
    cdef Py_ssize_t k, part
    cdef Py_ssize_t n_vectors = layout.n_vectors
    for k in range(0, n_vectors, 2):
        part = min(k + 1, n_vectors - 1)
        bound = vmax(times(maximises, values[k], per_state(layout, pruning.lows, k)), bound)
        other = vmax(times(maximises, values[part], per_state(layout, pruning.lows, part)), other)
    bound = max_states(layout, vmax(bound, other))
    for k in range(n_vectors):
        masks[k] = lanes_less(bound, times(maximises, values[k], per_state(layout, pruning.highs, k)))
    return from_masked(layout, maximises, pruning, masks, bound, values, out)


cdef inline bint from_masked(Layout layout, bint maximises, Pruning pruning, uint8_t* masks, vd bound,
                             const vd* values, vd* out) noexcept nogil:
    """Every stay, and the moves from the sources in `masks`, unless those are too many. No maximum is under `bound`."""
    cdef Sources sources[LANES]
    cdef vd totals[WIDTH * LANES]
    cdef vd square[LANES]
    cdef vd total
    cdef Py_ssize_t k, p, tile, first, part
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t pieces = n_pieces(layout)
    cdef Py_ssize_t n_vectors = layout.n_vectors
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


cdef tuple draw_up_shortlists(Layout layout, const double* scores, const Pruning* whole, Shortlists* shortlists):
    """Fill `shortlists` from scores[source][target], and return their memory; or None if they could not repay."""
    cdef Py_ssize_t n = layout.n_states
    if n < (FEWEST_SHORTLISTED if layout.by_lane else FEWEST_SHORTLISTED_BY_STATE):
        return None
    cdef Py_ssize_t longest = min(n // (3 if layout.by_lane else 10), <Py_ssize_t>(ROOTS_IN_A_SHORTLIST * sqrt(n)))
    cdef Py_ssize_t length = longest // STAGE * STAGE + 1
    costs = np.full((n + (GROUP - n % GROUP) % GROUP, n), INFINITY)
    np.negative(np.asarray(<const double[:n, :n]>scores).T, out=costs[:n])
    best = np.argpartition(costs, length - 1)[:, :length]
    best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(), 1)
    cdef const int[:, :, ::1] sources = by_groups(best, np.intc)
    cdef const double[:, :, ::1] moves = by_groups(-np.take_along_axis(costs, best, 1), np.float64)
    shortlists[0] = Shortlists(sources=&sources[0, 0, 0], scores=&moves[0, 0, 0], length=length, whole=whole)
    return sources, moves


cdef object by_groups(by_target, dtype):
    return np.ascontiguousarray(by_target.reshape(len(by_target) // GROUP, GROUP, -1).swapaxes(1, 2), dtype)


cdef inline int group_width(Layout layout) noexcept nogil:
    """In vectors."""
    return GROUP if layout.by_lane else GROUP // LANES


cdef inline bint from_shortlists(Layout layout, const int* sources, const double* scores, Py_ssize_t length,
                                 const vd* values, vd top, vd* best) noexcept nogil:
    """Raise a group's `best` by its shortlists. False if a source beyond them, of at most `top`, might do better."""
    cdef Py_ssize_t _stage, _rank, k
    cdef unsigned is_open
    cdef vd value
    for _stage in range(length // STAGE):
        for _rank in range(STAGE):
            for k in range(group_width(layout)):
                value = values[sources[k]] if layout.by_lane else gathered(<const double*>values, sources + k * LANES)
                best[k] = vmax(add_beside(value, per_state(layout, scores, k)), best[k])
            sources += GROUP
            scores += GROUP
        is_open = 0
        for k in range(group_width(layout)):
            is_open |= lanes_less(best[k], top + per_state(layout, scores, k))
        if not is_open:
            return True
    return False


cdef inline void from_every_source(Layout layout, const Pruning* whole, Py_ssize_t first, const vd* values,
                                   vd* best) noexcept nogil:
    """Raise `best` for the group from target `first` on, by every move but a stay."""
    cdef Py_ssize_t source, k
    cdef vd value
    for source in range(layout.n_states):
        value = per_piece(layout, <const double*>values, source)
        for k in range(group_width(layout)):
            best[k] = plus_times(True, best[k], value, per_state(layout, whole.rows + source * whole.pitch + first, k))


cdef inline vd below_the_leaders(Layout layout, const vd* values) noexcept nogil:
    """For each piece, a level with nearly as many values above it as there are to be leaders, but no more."""
    cdef vd top = largest(layout, values)
    cdef vd most = splat(min(sqrt(layout.n_states), <double>MOST_LEADERS))
    cdef vd gap = splat(NARROWEST_GAP)
    cdef vd level, count, other
    cdef double factor = WIDEST_GAP / NARROWEST_GAP
    cdef Py_ssize_t _halving, k
    for _halving in range(HALVINGS):
        factor = sqrt(factor)
        level = top - gap * factor
        count = other = splat(0)
        for k in range(layout.n_vectors):
            count, other = other, if_less(level, values[k], count + 1.0, count)
        gap = if_less(most, sum_states(layout, count + other), gap, gap * factor)
    return if_less(splat(NARROWEST_GAP), gap, top - gap, top)


cdef inline bint shortlisted(Layout layout, Shortlists lists, const vd* values, vd* out) noexcept nogil:
    """One step by the leaders and the shortlists. False, with `out` spoilt, if too many of those run out."""
    cdef uint8_t masks[MOST_STATES + 64]
    cdef vd best[GROUP]
    cdef vd top = below_the_leaders(layout, values)
    cdef Py_ssize_t group, k
    cdef Py_ssize_t n_run_out = 0
    cdef Py_ssize_t size = lists.length * GROUP
    cdef int width = group_width(layout)
    for k in range(layout.n_vectors):
        masks[k] = lanes_less(top, values[k])
    if not from_masked(layout, True, lists.whole[0], masks, splat(-INFINITY), values, out):
        return False
    for group in range((layout.n_states + GROUP - 1) // GROUP):
        for k in range(width):
            best[k] = out[min(group * width + k, layout.n_vectors - 1)]
        if not from_shortlists(layout, lists.sources + group * size, lists.scores + group * size, lists.length, values,
                               top, best):
            n_run_out += 1
            if 4 * n_run_out > group + 8:
                return False
            from_every_source(layout, lists.whole, group * GROUP, values, best)
        for k in range(width):
            if group * width + k < layout.n_vectors:
                out[group * width + k] = best[k]
    return True


cdef bint shortlisted_max(const Layout* layout, const Shortlists* shortlists, const vd* values, vd* out) noexcept nogil:
    if layout.by_lane:
        return shortlisted(layout_of(layout.n_states, True), shortlists[0], values, out)
    return shortlisted(layout_of(layout.n_states, False), shortlists[0], values, out)
