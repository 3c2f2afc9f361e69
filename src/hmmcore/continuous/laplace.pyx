"""Exact paths for Laplace steps.

Knots solve every case. A long random walk under normal observations has a faster way, because all that one segment
passes to the next is the force of the jump between them, +limit or -limit. So pieces are guessed side by side, and
the true path joins a guess at the first jump that they share.
"""

import numpy as np

from hmmcore.continuous.scan import guess

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, isnan
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from hmmcore.continuous.costs cimport Chain, is_flat
from hmmcore.continuous.knots cimport (
    Curve,
    Interval,
    advance,
    count_settled,
    knots_visited,
    next_state,
    restart_curve,
    start_curve,
    step_limit,
    trace_back,
)
from hmmcore.continuous.paths cimport OUT_OF_MEMORY, SOLVED, UNSOLVED, Outcome, Paths, Problem
from hmmcore.base.simd cimport LANES, lane, max_lanes, splat, vd, vmax, vmin
from hmmcore.base.threads cimport Tasks

cdef Py_ssize_t BLOCK = 1024
cdef Py_ssize_t MOST_KNOTS = 4096  # to visit at every step; beyond this Newton's method is faster
cdef Py_ssize_t READS_PER_STEP = 16  # what the direct rule may spend before knots take over
cdef Py_ssize_t MOST_DEBT = 1 << 18

cdef enum:
    STRIDE = 64

cdef double[STRIDE] COUNTS = list(range(1, STRIDE + 1))


cdef struct Jump:
    Py_ssize_t time  # of the state after it
    double force

# Over a segment's first `count` observations, its value less `base` must lie within (total -+ limit) / count.
cdef struct Segment:
    double base
    double total  # the sum of y - base, less the force of the jump before
    double count
    double floor  # the tightest of those bounds so far, and the last times at which they were set
    double ceiling
    Py_ssize_t floor_at
    Py_ssize_t ceiling_at


cdef inline Py_ssize_t last_place(const double* values, double value) noexcept nogil:
    cdef Py_ssize_t i = STRIDE - 1
    while values[i] != value:
        i -= 1
    return i


cdef inline bint take_stride(Segment* segment, const double* y, Py_ssize_t t, double limit) noexcept nogil:
    """Read STRIDE observations without a branch for each, unless they hold a gap or the end of the segment."""
    cdef double totals[STRIDE]
    cdef double lows[STRIDE]
    cdef double highs[STRIDE]
    cdef double floor, ceiling
    cdef double total = segment.total
    cdef vd share
    cdef vd floors = splat(-INFINITY)
    cdef vd ceilings = splat(INFINITY)
    cdef int i
    for i in range(STRIDE):
        total = totals[i] = total + (y[t + i] - segment.base)
    for i in range(STRIDE // LANES):
        share = splat(1) / ((<vd*>COUNTS)[i] + segment.count)
        (<vd*>lows)[i], (<vd*>highs)[i] = ((<vd*>totals)[i] - limit) * share, ((<vd*>totals)[i] + limit) * share
        floors = vmax((<vd*>lows)[i], floors)
        ceilings = vmin((<vd*>highs)[i], ceilings)
    floor = lane(max_lanes(floors), 0)
    ceiling = -lane(max_lanes(splat(0) - ceilings), 0)
    if not isfinite(total) or max(floor, segment.floor) > min(ceiling, segment.ceiling):
        return False
    if floor >= segment.floor:
        segment.floor, segment.floor_at = floor, t + last_place(lows, floor)
    if ceiling <= segment.ceiling:
        segment.ceiling, segment.ceiling_at = ceiling, t + last_place(highs, ceiling)
    segment.total = total
    segment.count = segment.count + STRIDE
    return True


cdef double next_segment(const double* y, Py_ssize_t n, double limit, Jump* jump, Py_ssize_t* reads) noexcept nogil:
    """Return the value of the segment that starts at `jump`, and move `jump` to its end.

    Once no value is within the bounds, the segment ends where the broken bound was set. At the end of the data, no
    force may be left over.
    """
    cdef Py_ssize_t t = jump.time
    while isnan(y[t]):
        t += 1
    cdef Segment segment = Segment(y[t], -jump.force, 0, -INFINITY, INFINITY, t, t)
    cdef double share
    cdef double low = 0
    cdef double high = 0
    while t < n:
        if t % STRIDE == 0 and segment.count > 0 and t + STRIDE < n and take_stride(&segment, y, t, limit):
            t += STRIDE
            continue
        if not isnan(y[t]):
            segment.total += y[t] - segment.base
            segment.count += 1
        share = 1 / segment.count
        low = (segment.total - limit) * share
        high = (segment.total + limit) * share
        if t == n - 1:
            low = high = segment.total * share
        if low > segment.ceiling or high < segment.floor:
            break
        if low >= segment.floor:
            segment.floor = low
            segment.floor_at = t
        if high <= segment.ceiling:
            segment.ceiling = high
            segment.ceiling_at = t
        t += 1
    reads[0] += t - jump.time
    if t == n:
        jump.time = n
        return segment.base + low
    if low > segment.ceiling:
        jump[0] = Jump(segment.ceiling_at + 1, limit)
        return segment.base + segment.ceiling
    jump[0] = Jump(segment.floor_at + 1, -limit)
    return segment.base + segment.floor


cdef inline double force_of_jump(double before, double after, double limit) noexcept nogil:
    """Zero unless the jump is too large to be rounding, whose sign would mean nothing."""
    if not fabs(after - before) > 1e-9 * limit + 4 * DBL_EPSILON * fabs(after):
        return 0
    return limit if after > before else -limit


cdef class Joiner(Tasks):
    """One task: follow the true path from the start, and skip ahead whenever it meets a guess."""

    cdef const Problem* problem
    cdef Curve curve
    cdef double[:, ::1] intervals
    cdef Py_ssize_t length
    cdef const int64_t[::1] reached
    cdef const double[::1] entering
    cdef Py_ssize_t overwritten  # guesses before this time are lost
    cdef bint failed

    def __dealloc__(self):
        free(self.curve.buffer)

    cdef Jump follow_knots(self, Py_ssize_t start, Py_ssize_t window) noexcept nogil:
        """Advance the curve from `start` until a jump settles in the later half of what it has read."""
        cdef Interval* intervals = <Interval*>&self.intervals[0, 0]
        cdef Py_ssize_t t
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t n = self.problem.n - start
        cdef double* x = self.problem.x + start
        cdef double force
        while True:
            window = min(window, n)
            if not advance(&self.curve, self.problem.y + start + done, window - done, intervals + done, self, 0):
                self.failed = True
                return Jump(start + n, 0)
            if window == n:
                trace_back(1, intervals, n, next_state(&self.curve), x)
                return Jump(start + n, 0)
            t = count_settled(1, intervals, window, x)
            self.overwritten = max(self.overwritten, start + t)
            for t in range(t - 1, window // 2 - 1, -1):
                force = force_of_jump(x[t - 1], x[t], self.curve.limit)
                if force != 0:
                    return Jump(start + t, force)
            done = window
            window = 2 * window

    cdef bint is_guessed(self, Jump jump) noexcept nogil:
        cdef Py_ssize_t piece = jump.time // self.length
        if jump.time <= max(self.overwritten, piece * self.length) or piece >= self.reached.shape[0]:
            return False
        cdef const double* x = self.problem.x + jump.time - 1
        return jump.time < self.reached[piece] and force_of_jump(x[0], x[1], self.curve.limit) == jump.force

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t t, start, piece
        cdef Py_ssize_t debt = 0
        cdef Py_ssize_t n = self.problem.n
        cdef Jump jump = Jump(0, 0)
        cdef double value
        cdef bint guessed
        if not is_flat(&self.problem.chain.first):
            jump = self.follow_knots(0, 64)
        while jump.time < n:
            start = jump.time
            value = next_segment(self.problem.y, n, self.curve.limit, &jump, &debt)
            guessed = self.is_guessed(jump)
            for t in range(start, jump.time):
                self.problem.x[t] = value
            self.overwritten = max(self.overwritten, jump.time)
            if guessed:
                piece = jump.time // self.length
                jump = Jump(self.reached[piece], self.entering[piece])
            debt = max(debt - READS_PER_STEP * (jump.time - start), 0)
            if self.interrupted(0, jump.time - start):
                return
            if debt > MOST_DEBT and jump.time < n:
                restart_curve(&self.curve, jump.force)
                jump = self.follow_knots(jump.time, 2 * debt)
                debt = 0


cdef class LaplacePaths(Paths):
    cdef Outcome follow(self, Curve* curve, const Problem* problem, Interval* intervals, int worker) noexcept nogil:
        cdef Py_ssize_t count
        cdef Py_ssize_t start = 0
        while start < problem.n:
            count = min(BLOCK, problem.n - start)
            if not advance(curve, problem.y + start, count, intervals + start, self, worker):
                return OUT_OF_MEMORY
            start += count
            if knots_visited(curve) > MOST_KNOTS:
                return UNSOLVED
        trace_back(problem.chain.a, intervals, problem.n, next_state(curve), problem.x)
        return SOLVED

    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil:
        cdef Curve curve
        cdef Outcome outcome = OUT_OF_MEMORY
        cdef Interval* intervals = <Interval*>malloc(problem.n * sizeof(Interval))
        if start_curve(&curve, &problem.chain) and intervals != NULL:
            outcome = self.follow(&curve, problem, intervals, worker)
        free(curve.buffer)
        free(intervals)
        return outcome

    cdef bint solve_in_pieces(self, const Problem* problem, int workers) except -1:
        cdef double limit = step_limit(&problem.chain)
        if problem.chain.a != 1 or problem.chain.observation.weight > 0 or limit == 0:
            return False
        cdef Py_ssize_t start = problem.x - &self.x[0]
        cdef Py_ssize_t end = start + problem.n
        cdef Joiner joiner = Joiner()
        joiner.length, joiner.reached, joiner.entering = guess(self.y[start:end], self.x[start:end], limit, workers)
        joiner.problem = problem
        joiner.intervals = np.empty((problem.n, 2))
        joiner.failed = not start_curve(&joiner.curve, &problem.chain)
        if not joiner.failed:
            joiner.run(1, 0, 1)
        if joiner.failed:
            raise MemoryError
        return True


def solve(Chain chain, const double[::1] y, double[::1] x, const int64_t[::1] bounds, int workers):
    """Returns the numbers of the sequences that were left for Newton's method."""
    return LaplacePaths(chain, y, x, bounds).find(25, workers)
