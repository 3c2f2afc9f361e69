"""Exact paths for Laplace steps.

Knots solve every case. A random walk under normal observations has a faster way, segment by segment, because all that
one passes to the next is the force of the jump between them, +limit or -limit. So the pieces of a long one can be
guessed side by side, and the true path joins a guess at the first jump that they share.
"""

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
from hmmcore.base.simd cimport LANES, gathered, lane, max_lanes, splat, vd, vmax, vmin
from hmmcore.base.threads cimport Tasks

cdef Py_ssize_t BLOCK = 1024
cdef Py_ssize_t MOST_KNOTS = 4096  # to visit at every step; beyond this Newton's method is faster
cdef Py_ssize_t READS_PER_STEP = 16  # what the direct rule may spend before knots take over
cdef Py_ssize_t MOST_DEBT = 1 << 18

cdef enum:
    STRIDE = 64
    PART_VECTORS = 2  # each lane of which sums a part of a stride
    SHORTEST_BY_SEGMENTS = 128  # steps: below this the call itself costs more than the knots
    MOST_SAMPLES = 8  # stretches, in which segments are counted
    SAMPLED_SHARE = 8  # one step in this many, or so
    SAMPLE_LENGTH = 4096
    LONG_SEGMENT = 600  # steps, on average, from which guesses do not repay

cdef double QUIET_ROOM = 0.02  # of the limit: a running sum with less than this to spare will hardly keep within it

cdef double[STRIDE] COUNTS = list(range(1, STRIDE + 1))


cdef struct Jump:
    Py_ssize_t time  # of the state after it
    double force

cdef struct Guesses:
    # As scan.guess() returns them, for pieces of one length.
    Py_ssize_t count
    Py_ssize_t length
    const int64_t* reached
    const double* entering

cdef struct Walk:
    const Problem* problem
    Curve* curve
    Interval* intervals
    Guesses guesses
    Py_ssize_t overwritten  # guesses before this time are lost
    bint failed
    void* tasks
    int worker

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


cdef inline bint pass_stride(Segment* segment, const double* y, double limit) noexcept nogil:
    """Read STRIDE observations if their running sum alone shows that they tighten no bound, as most do in a long run.

    Each lane follows its own part of them, measured from the middle of the bounds.
    """
    cdef double middle = 0.5 * (segment.floor + segment.ceiling)
    cdef double room = limit - 0.5 * (segment.ceiling - segment.floor) * (segment.count + STRIDE)
    cdef double total = segment.total - middle * segment.count
    if not fabs(total) + QUIET_ROOM * limit < room:
        return False
    cdef vd sums[PART_VECTORS]
    cdef vd lowest[PART_VECTORS]
    cdef vd highest[PART_VECTORS]
    cdef int starts[STRIDE]
    cdef int i, k, part
    cdef int n_parts = PART_VECTORS * LANES
    for part in range(n_parts):
        starts[part] = part * (STRIDE // n_parts)
    for k in range(PART_VECTORS):
        sums[k] = lowest[k] = highest[k] = splat(0)
    for i in range(STRIDE // n_parts):
        for k in range(PART_VECTORS):
            sums[k] += (gathered(y + i, starts + k * LANES) - segment.base) - middle
            lowest[k] = vmin(lowest[k], sums[k])
            highest[k] = vmax(highest[k], sums[k])
    for part in range(n_parts):
        if not (-room < total + (<double*>lowest)[part] and total + (<double*>highest)[part] < room):
            return False
        total += (<double*>sums)[part]
    segment.count = segment.count + STRIDE
    segment.total = total + middle * segment.count
    return True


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
        if t % STRIDE == 0 and segment.count > 0 and t + STRIDE < n:
            if pass_stride(&segment, y + t, limit) or take_stride(&segment, y, t, limit):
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


cdef bint has_long_segments(const double* y, Py_ssize_t n, double limit) noexcept nogil:
    """By a few samples. Strides then read faster than guesses can, which seldom find a jump to join at."""
    cdef Py_ssize_t sample, t
    cdef Py_ssize_t n_segments = 0
    cdef Py_ssize_t reads = 0
    cdef const double* stretch
    cdef Jump jump
    cdef Py_ssize_t n_samples = min(1 + n // (SAMPLED_SHARE * SAMPLE_LENGTH), <Py_ssize_t>MOST_SAMPLES)
    for sample in range(n_samples):
        stretch = y + sample * (n // n_samples)
        t = min(<Py_ssize_t>SAMPLE_LENGTH, n // n_samples)
        while t > 0 and isnan(stretch[t - 1]):
            t -= 1
        jump = Jump(0, 0)
        while jump.time < t:
            next_segment(stretch, t, limit, &jump, &reads)
            n_segments += 1
            if n_segments * LONG_SEGMENT > n_samples * SAMPLE_LENGTH:
                return False
    return True


cdef inline double force_of_jump(double before, double after, double limit) noexcept nogil:
    """Zero unless the jump is too large to be rounding, whose sign would mean nothing."""
    if not fabs(after - before) > 1e-9 * limit + 4 * DBL_EPSILON * fabs(after):
        return 0
    return limit if after > before else -limit


cdef Jump follow_knots(Walk* walk, Py_ssize_t start, Py_ssize_t window) noexcept nogil:
    """Advance the curve from `start` until a jump settles in the later half of what it has read."""
    cdef Py_ssize_t t
    cdef Py_ssize_t done = 0
    cdef Py_ssize_t n = walk.problem.n - start
    cdef double* x = walk.problem.x + start
    cdef double force
    while True:
        window = min(window, n)
        if not advance(walk.curve, walk.problem.y + start + done, window - done, walk.intervals + done,
                       <Tasks>walk.tasks, walk.worker):
            walk.failed = True
            return Jump(start + n, 0)
        if window == n:
            trace_back(1, walk.intervals, n, next_state(walk.curve), x)
            return Jump(start + n, 0)
        t = count_settled(1, walk.intervals, window, x)
        walk.overwritten = max(walk.overwritten, start + t)
        for t in range(t - 1, window // 2 - 1, -1):
            force = force_of_jump(x[t - 1], x[t], walk.curve.limit)
            if force != 0:
                return Jump(start + t, force)
        done = window
        window = 2 * window


cdef inline bint is_guessed(const Walk* walk, Jump jump) noexcept nogil:
    if walk.guesses.count == 0:
        return False
    cdef Py_ssize_t piece = jump.time // walk.guesses.length
    if jump.time <= max(walk.overwritten, piece * walk.guesses.length) or piece >= walk.guesses.count:
        return False
    cdef const double* x = walk.problem.x + jump.time - 1
    return jump.time < walk.guesses.reached[piece] and force_of_jump(x[0], x[1], walk.curve.limit) == jump.force


cdef bint follow_segments(Walk* walk) noexcept nogil:
    """Follow the true path from the start, and skip ahead whenever it meets a guess. False if memory runs out."""
    cdef const Problem* problem = walk.problem
    cdef Py_ssize_t t, start, piece
    cdef Py_ssize_t debt = 0
    cdef Py_ssize_t most_debt = min(MOST_DEBT, READS_PER_STEP * problem.n)
    cdef Jump jump = Jump(0, 0)
    cdef double value
    cdef bint guessed
    if not is_flat(&problem.chain.first):
        jump = follow_knots(walk, 0, 64)
    while jump.time < problem.n:
        start = jump.time
        value = next_segment(problem.y, problem.n, walk.curve.limit, &jump, &debt)
        guessed = is_guessed(walk, jump)
        for t in range(start, jump.time):
            problem.x[t] = value
        walk.overwritten = max(walk.overwritten, jump.time)
        if guessed:
            piece = jump.time // walk.guesses.length
            jump = Jump(walk.guesses.reached[piece], walk.guesses.entering[piece])
        debt = max(debt - READS_PER_STEP * (jump.time - start), 0)
        if (<Tasks>walk.tasks).interrupted(walk.worker, jump.time - start):
            break
        if debt > most_debt and jump.time < problem.n:
            restart_curve(walk.curve, jump.force)
            jump = follow_knots(walk, jump.time, 2 * debt)
            debt = 0
    return not walk.failed


cdef inline bint has_segments(const Chain* chain) noexcept nogil:
    """Whether it is a random walk under normal observations."""
    return chain.a == 1 and not chain.observation.weight > 0 and step_limit(chain) != 0


cdef Outcome solve_by_knots(Walk* walk) noexcept nogil:
    cdef const Problem* problem = walk.problem
    cdef Py_ssize_t count
    cdef Py_ssize_t start = 0
    while start < problem.n:
        count = min(BLOCK, problem.n - start)
        if not advance(walk.curve, problem.y + start, count, walk.intervals + start, <Tasks>walk.tasks, walk.worker):
            return OUT_OF_MEMORY
        start += count
        if knots_visited(walk.curve) > MOST_KNOTS:
            return UNSOLVED
    trace_back(problem.chain.a, walk.intervals, problem.n, next_state(walk.curve), problem.x)
    return SOLVED


cdef Outcome find_path(const Problem* problem, Guesses guesses, Tasks tasks, int worker) noexcept nogil:
    cdef Curve curve
    cdef Outcome outcome = OUT_OF_MEMORY
    cdef Walk walk = Walk(problem=problem, curve=&curve, intervals=<Interval*>malloc(problem.n * sizeof(Interval)),
                          guesses=guesses, overwritten=0, failed=False, tasks=<void*>tasks, worker=worker)
    if start_curve(&curve, &problem.chain) and walk.intervals != NULL:
        if problem.n < SHORTEST_BY_SEGMENTS or not has_segments(&problem.chain):
            outcome = solve_by_knots(&walk)
        elif follow_segments(&walk):
            outcome = SOLVED
    free(curve.buffer)
    free(walk.intervals)
    return outcome


cdef class Joiner(Tasks):
    """One task, so that Ctrl-C is heard."""

    cdef const Problem* problem
    cdef Guesses guesses
    cdef Outcome outcome

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        self.outcome = find_path(self.problem, self.guesses, self, worker)


cdef class LaplacePaths(Paths):
    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil:
        return find_path(problem, Guesses(0, 0, NULL, NULL), self, worker)

    cdef bint solve_in_pieces(self, const Problem* problem, int workers) except -1:
        cdef double limit = step_limit(&problem.chain)
        if not has_segments(&problem.chain) or has_long_segments(problem.y, problem.n, limit):
            return False
        cdef Py_ssize_t start = problem.x - &self.x[0]
        cdef Py_ssize_t end = start + problem.n
        cdef Py_ssize_t length
        cdef const int64_t[::1] reached
        cdef const double[::1] entering
        length, reached, entering = guess(self.y[start:end], self.x[start:end], limit, workers)
        cdef Joiner joiner = Joiner()
        joiner.problem = problem
        joiner.guesses = Guesses(reached.shape[0], length, &reached[0], &entering[0])
        joiner.run(1, 0, 1)
        if joiner.outcome != SOLVED:
            raise MemoryError
        return True


def solve(Chain chain, const double[::1] y, double[::1] x, const int64_t[::1] bounds, int workers):
    """Returns the numbers of the sequences that were left for Newton's method."""
    return LaplacePaths(chain, y, x, bounds).find(25, workers)
