# One value a state is held in a row of vectors, in one of two ways:
#
#   by lane:   vector k is state k, and each lane follows a different piece of the data;
#   by state:  one piece, with vector k holding states k LANES to (k + 1) LANES - 1, padded at the end.
#
# The helpers below hide the difference, so that each kernel is written once.
from hmmcore.base.simd cimport LANES, LOWEST, lane, max_lanes, splat, sum_lanes, transpose, vd, vmax


cdef enum:
    BLOCK = 64  # steps that pass through the stages of a recursion together, while they are in cache
    MAX_FIXED = 8  # rows of up to this many vectors get kernels that keep them in registers

cdef struct Layout:
    bint by_lane
    bint fixed  # n_vectors is a compile-time constant
    int n_states
    int n_vectors
    Py_ssize_t stride  # vectors from one step's row to the next

ctypedef void (*Kernel)(Layout layout, void* argument) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES * LANES


cdef inline Layout layout_of(int n_states, bint by_lane) noexcept nogil:
    cdef int n_vectors = n_states if by_lane else padded(n_states) // LANES
    # Rows a large power of two apart would all compete for a few sets of the cache.
    cdef Py_ssize_t stride = n_vectors + 1 if n_vectors % 16 == 0 else n_vectors
    return Layout(by_lane=by_lane, fixed=False, n_states=n_states, n_vectors=n_vectors, stride=stride)


cdef inline Layout fixed_by_lane(int n_states) noexcept nogil:
    return Layout(by_lane=True, fixed=True, n_states=n_states, n_vectors=n_states, stride=n_states)


cdef inline void specialise_for(bint any_size, int most, Kernel kernel, Layout layout, void* argument) noexcept nogil:
    """Call an inline kernel through a copy compiled for the way that this layout lies.

    Unless `any_size`, that copy is also for its size: one vector by state, or by lane up to `most`, a constant.
    """
    cdef int n = layout.n_states if layout.by_lane and not any_size else 0
    if n == 2 and most >= 2:
        kernel(fixed_by_lane(2), argument)
    elif n == 3 and most >= 3:
        kernel(fixed_by_lane(3), argument)
    elif n == 4 and most >= 4:
        kernel(fixed_by_lane(4), argument)
    elif n == 5 and most >= 5:
        kernel(fixed_by_lane(5), argument)
    elif n == 6 and most >= 6:
        kernel(fixed_by_lane(6), argument)
    elif n == 7 and most >= 7:
        kernel(fixed_by_lane(7), argument)
    elif n == 8 and most >= 8:
        kernel(fixed_by_lane(8), argument)
    elif layout.by_lane:
        kernel(Layout(by_lane=True, fixed=False, n_states=layout.n_states, n_vectors=layout.n_states,
                      stride=layout.stride), argument)
    elif layout.n_vectors == 1 and not any_size:
        kernel(Layout(by_lane=False, fixed=True, n_states=layout.n_states, n_vectors=1, stride=1), argument)
    else:
        kernel(Layout(by_lane=False, fixed=False, n_states=layout.n_states, n_vectors=layout.n_vectors,
                      stride=layout.stride), argument)


cdef inline void specialise_briefly(Kernel kernel, Layout layout, void* argument) noexcept nogil:
    specialise_for(False, 0, kernel, layout, argument)


cdef inline void specialise(Kernel kernel, Layout layout, void* argument) noexcept nogil:
    specialise_for(False, MAX_FIXED, kernel, layout, argument)


cdef inline int n_pieces(Layout layout) noexcept nogil:
    """Entry i of piece p, in a row of states or of observations, is double number i * n_pieces + p."""
    return LANES if layout.by_lane else 1


cdef inline vd per_state(Layout layout, const double* values, Py_ssize_t k) noexcept nogil:
    """Vector k of a padded array that has one value a state."""
    return splat(values[k]) if layout.by_lane else (<const vd*>values)[k]


cdef inline vd per_piece(Layout layout, const double* values, Py_ssize_t i) noexcept nogil:
    """Entry i of each piece, in the lanes that belong to that piece."""
    return (<const vd*>values)[i] if layout.by_lane else splat(values[i])


cdef inline void put_piece(Layout layout, double* values, Py_ssize_t i, vd entries) noexcept nogil:
    """The inverse of per_piece()."""
    if layout.by_lane:
        (<vd*>values)[i] = entries
    else:
        values[i] = lane(entries, 0)


cdef inline vd sum_states(Layout layout, vd partial) noexcept nogil:
    """Finish a sum over the vectors of a row."""
    return partial if layout.by_lane else sum_lanes(partial)


cdef inline vd max_states(Layout layout, vd partial) noexcept nogil:
    return partial if layout.by_lane else max_lanes(partial)


cdef inline vd largest(Layout layout, const vd* row) noexcept nogil:
    """Each piece's largest entry of a row; LOWEST if all are -inf."""
    cdef vd even = vmax(row[layout.n_vectors - 1], splat(LOWEST))
    cdef vd odd = even
    cdef Py_ssize_t k
    for k in range(layout.n_vectors // 2):
        even = vmax(row[2 * k], even)
        odd = vmax(row[2 * k + 1], odd)
    return max_states(layout, vmax(even, odd))


cdef inline vd weigh(Layout layout, const vd* left, const vd* right, vd* out) noexcept nogil:
    """out = left * right. Returns its sum over the vectors, kept in two halves so that each add need not wait."""
    cdef Py_ssize_t k
    cdef vd odd, first, second
    cdef vd even = left[0] * right[0]
    out[0] = even
    if layout.n_vectors == 1:
        return even
    odd = left[1] * right[1]
    out[1] = odd
    for k in range(1, layout.n_vectors // 2):
        first = left[2 * k] * right[2 * k]
        second = left[2 * k + 1] * right[2 * k + 1]
        out[2 * k] = first
        out[2 * k + 1] = second
        even += first
        odd += second
    if layout.n_vectors % 2:
        first = left[layout.n_vectors - 1] * right[layout.n_vectors - 1]
        out[layout.n_vectors - 1] = first
        even += first
    return even + odd


cdef inline void deposit(Layout layout, double* totals, Py_ssize_t k, vd amount) noexcept nogil:
    """Add vector k of a row, over all pieces, to a padded array that has one total a state."""
    if layout.by_lane:
        totals[k] += lane(sum_lanes(amount), 0)
    else:
        (<vd*>totals)[k] += amount


cdef inline void copy_row(Layout layout, const vd* source, vd* target) noexcept nogil:
    cdef int k
    for k in range(layout.n_vectors):
        target[k] = source[k]


cdef inline void interleave(const double** rows, Py_ssize_t count, vd* out) noexcept nogil:
    """Lane p of out[i] becomes rows[p][i]."""
    cdef vd square[LANES]
    cdef Py_ssize_t i = 0
    cdef int p
    while i + LANES <= count:
        for p in range(LANES):
            square[p] = (<const vd*>(rows[p] + i))[0]
        transpose(square)
        for p in range(LANES):
            out[i + p] = square[p]
        i += LANES
    while i < count:
        for p in range(LANES):
            (<double*>(out + i))[p] = rows[p][i]
        i += 1


cdef inline void deinterleave(const vd* vectors, Py_ssize_t count, double** rows, Py_ssize_t at) noexcept nogil:
    """rows[p][at + i] becomes lane p of vectors[i]."""
    cdef vd square[LANES]
    cdef Py_ssize_t i = 0
    cdef int p
    while i + LANES <= count:
        for p in range(LANES):
            square[p] = vectors[i + p]
        transpose(square)
        for p in range(LANES):
            (<vd*>(rows[p] + at + i))[0] = square[p]
        i += LANES
    while i < count:
        for p in range(LANES):
            rows[p][at + i] = (<const double*>(vectors + i))[p]
        i += 1
