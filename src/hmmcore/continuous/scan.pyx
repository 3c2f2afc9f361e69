"""Guess the segments of a long random walk with Laplace steps, many pieces at a time in the lanes of vectors.

The rule is that of `laplace.next_segment`, without branches. Each piece starts as if nothing came before it, so it
is right only from the first jump that it shares with the true path; `laplace` finds that jump.
"""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hmmcore.base.simd cimport LANES, if_equal, if_less, lanes_less, prefetch, splat, vd, vmax, vmin
from hmmcore.base.threads cimport Tasks

cdef enum:
    PIECES = 32  # in a task: enough vectors to hide the latency of each
    LONGEST_PIECE = 24000
    MOST_PASSES = 16  # on a smooth ramp the rule rereads so much that knots are faster

cdef double WHOLE = 2.0 ** 52  # a whole number plus this has that number in its low bits


cdef struct Lanes:
    # Times count from the task's first step and include WHOLE.
    double cursor[PIECES]
    double start[PIECES]
    double end[PIECES]
    double floor_at[PIECES]
    double ceiling_at[PIECES]
    double y[PIECES]
    double value[PIECES]
    double entering[PIECES]
    double base[PIECES]
    double total[PIECES]
    double count[PIECES]
    double floor[PIECES]
    double ceiling[PIECES]

cdef union Bits:
    double number
    uint64_t bits


cdef inline Py_ssize_t index_of(double time) noexcept nogil:
    cdef Bits time_bits
    time_bits.number = time
    return <uint32_t>time_bits.bits


cdef inline vd* at(double* field, int group) noexcept nogil:
    return <vd*>field + group


cdef inline unsigned read_one(Lanes* lanes, int g, vd limit) noexcept nogil:
    """Take each lane of group g one observation on, or back to the end of its segment. Returns the lanes at work."""
    cdef vd zero = splat(0)
    cdef vd one = splat(1)
    cdef vd cursor = at(lanes.cursor, g)[0]
    cdef vd end = at(lanes.end, g)[0]
    cdef vd y = if_less(cursor, end, at(lanes.y, g)[0], splat(NAN))
    cdef vd base = if_equal(at(lanes.count, g)[0], zero, y, at(lanes.base, g)[0])
    cdef vd count = at(lanes.count, g)[0] + if_equal(y, y, one, zero)
    cdef vd total = at(lanes.total, g)[0] + if_equal(y, y, y - base, zero)
    cdef vd share = one / count
    cdef vd low = (total - limit) * share
    cdef vd high = (total + limit) * share
    cdef vd floor = at(lanes.floor, g)[0]
    cdef vd ceiling = at(lanes.ceiling, g)[0]
    cdef vd floor_at = at(lanes.floor_at, g)[0]
    cdef vd ceiling_at = at(lanes.ceiling_at, g)[0]

    cdef vd jump = if_less(ceiling, low, limit, if_less(high, floor, zero - limit, zero))
    cdef vd restart = if_less(ceiling, low, ceiling_at, floor_at) + one
    at(lanes.value, g)[0] = base + if_less(ceiling, low, ceiling, floor)
    at(lanes.cursor, g)[0] = if_equal(jump, zero, vmin(cursor + one, end), restart)
    at(lanes.start, g)[0] = if_equal(jump, zero, at(lanes.start, g)[0], restart)
    at(lanes.entering, g)[0] = if_equal(jump, zero, at(lanes.entering, g)[0], jump)
    at(lanes.base, g)[0] = base
    at(lanes.count, g)[0] = if_equal(jump, zero, count, zero)
    at(lanes.total, g)[0] = if_equal(jump, zero, total, zero - jump)
    at(lanes.floor, g)[0] = if_equal(jump, zero, vmax(low, floor), splat(-INFINITY))
    at(lanes.ceiling, g)[0] = if_equal(jump, zero, vmin(high, ceiling), splat(INFINITY))
    at(lanes.floor_at, g)[0] = if_less(low, floor, floor_at, cursor)
    at(lanes.ceiling_at, g)[0] = if_less(ceiling, high, ceiling_at, cursor)
    return lanes_less(cursor, end)


cdef inline void spread(double* x, Py_ssize_t n) noexcept nogil:
    """Copy each value over the NaNs that follow it, by masks, since segments end unpredictably."""
    cdef Bits entry, value
    cdef Py_ssize_t t
    value.number = NAN
    for t in range(n):
        entry.number = x[t]
        value.bits ^= (value.bits ^ entry.bits) & (<uint64_t>(entry.number != entry.number) - 1)
        x[t] = value.number


cdef class Scan(Tasks):
    cdef const double[::1] y
    cdef double[::1] x
    cdef double limit
    cdef Py_ssize_t length
    cdef int64_t[::1] reached
    cdef double[::1] entering

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Lanes lanes
        cdef Py_ssize_t starts[PIECES]
        cdef Py_ssize_t t
        cdef Py_ssize_t length = self.length
        cdef Py_ssize_t offset = task * PIECES * length
        cdef const double* y = &self.y[offset]
        cdef double* x = &self.x[offset]
        cdef vd limit = splat(self.limit)
        cdef unsigned working = 1
        cdef int i
        for t in range(PIECES * length):
            x[t] = NAN
        for i in range(PIECES):
            starts[i] = i * length
            lanes.cursor[i] = lanes.start[i] = lanes.floor_at[i] = lanes.ceiling_at[i] = WHOLE + starts[i]
            lanes.end[i] = lanes.start[i] + (length - 1)
            lanes.value[i] = lanes.entering[i] = lanes.base[i] = lanes.total[i] = lanes.count[i] = 0
            lanes.floor[i] = -INFINITY
            lanes.ceiling[i] = INFINITY
        for t in range(MOST_PASSES * length):
            for i in range(PIECES):
                lanes.y[i] = y[index_of(lanes.cursor[i])]
            for i in range(PIECES):
                # Only the last value written to a segment's start counts: the one with which the segment ends.
                x[starts[i]] = lanes.value[i]
                starts[i] = index_of(lanes.start[i])
            if not working:
                break
            i = t % PIECES
            prefetch(x + starts[i] + 32)
            prefetch(y + starts[i] + 32)
            working = 0
            for i in range(PIECES // LANES):
                working |= read_one(&lanes, i, limit)
        for i in range(PIECES):
            x[starts[i]] = lanes.value[i]
            spread(x + i * length, index_of(lanes.start[i]) - i * length)
            self.reached[task * PIECES + i] = offset + index_of(lanes.start[i])
            self.entering[task * PIECES + i] = lanes.entering[i]
        self.interrupted(worker, 3 * PIECES * length)


def guess(const double[::1] y, double[::1] x, double limit, int workers):
    """Returns the length of a piece and, for each, the time of its last jump and that jump's force.

    x holds each piece's guess up to that time.
    """
    cdef Scan scan = Scan()
    cdef Py_ssize_t n_tasks = 2 * (1 + y.shape[0] // (2 * PIECES * LONGEST_PIECE))
    scan.length = y.shape[0] // (n_tasks * PIECES)
    # Pieces a multiple of a page apart would share their cache sets.
    scan.length -= (scan.length - 8) % 16
    reached = np.empty(n_tasks * PIECES, np.int64)
    entering = np.empty(n_tasks * PIECES)
    scan.y = y
    scan.x = x
    scan.limit = limit
    scan.reached = reached
    scan.entering = entering
    scan.run(n_tasks, 3 * y.shape[0], workers)
    return scan.length, reached, entering
