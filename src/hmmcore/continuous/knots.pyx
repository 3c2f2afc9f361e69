"""Laplace steps by dynamic programming on D, the piecewise linear derivative of the cheapest cost up to a state.

    each t:   D += the observation's force;   [low_t, high_t] = D^-1([-limit a, limit a]);
              D(x) <- clip(D(x / a), -limit a, limit a) / a
    x_t = clip(x_(t+1) / a, low_t, high_t)

D is a deque of knots joined by straight lines. Normal observations and the rescaling are affine, so a frame carries
them and a step takes constant time. Laplace and Huber observations bend D in the middle, and visit every knot.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, isnan
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove

from hmmcore.continuous.costs cimport Noise, at_least, at_most, clip, is_flat

cdef double FAR = 1e295  # stands in for positions and slopes that would overflow
cdef double NEGLIGIBLE = 1e-150  # a smaller a is zero
cdef double MOST_SCALE = 8  # the frame magnifies rounding by the square of its scale
cdef double MOST_AGE = 32
cdef Py_ssize_t ROOM = 5  # knots that one step may add at an end

cdef enum:
    LEFT = -1
    RIGHT = 1


cdef inline double relative_slope(const Noise* noise, const Noise* observation) noexcept nogil:
    """A bounded slope, in units where an observation's force is x - y if it is normal and at most 1 if not."""
    cdef double slope = noise.weight * (observation.scale / noise.scale)
    if observation.weight == 0:
        return at_most(slope * (observation.scale / observation.quadratic), FAR)
    return at_most(slope / observation.weight, FAR)


cdef double step_limit(const Chain* chain) noexcept nogil:
    return relative_slope(&chain.step, &chain.observation)


cdef inline void set_ends(Curve* curve, double origin, Interval positions, Interval forces) noexcept nogil:
    """Make D two knots with flat rays."""
    curve.first = curve.buffer + curve.capacity // 2
    curve.last = curve.first + 1
    curve.first[0], curve.last[0] = Knot(positions.low, forces.low), Knot(positions.high, forces.high)
    curve.frame = Frame(origin, 1, 0, 0, 0, forces, 0)


cdef bint allocate(Curve* curve, Py_ssize_t capacity, const Knot* knots, Py_ssize_t count) noexcept nogil:
    """Centre `knots`, which may be the curve's own, in a new buffer. Whoever starts a curve frees its buffer."""
    cdef Knot* buffer = <Knot*>malloc(capacity * sizeof(Knot))
    if buffer == NULL:
        return False
    curve.first = buffer + (capacity - count) // 2
    curve.last = curve.first + count - 1
    memcpy(curve.first, knots, count * sizeof(Knot))
    free(curve.buffer)
    curve.buffer = buffer
    curve.capacity = capacity
    return True


cdef inline bint make_room(Curve* curve, const Knot* knots, Py_ssize_t count) noexcept nogil:
    return allocate(curve, 4 * count + 60, knots, count)


cdef bint start_curve(Curve* curve, const Chain* chain) noexcept nogil:
    """D of the prior, which is flat, normal, Laplace or Huber. False if memory has run out."""
    cdef const Noise* first = &chain.first
    cdef const Noise* observation = &chain.observation
    cdef double corner = first.corner * first.scale
    cdef double force = 0
    cdef double ratio = observation.scale / first.scale
    cdef Knot placeholder = Knot(0, 0)
    curve.buffer = NULL
    if not make_room(curve, &placeholder, 1):
        return False
    curve.a, curve.limit = chain.a if chain.a > NEGLIGIBLE else 0, step_limit(chain)
    curve.width = observation.corner * observation.scale if observation.weight > 0 else INFINITY
    if first.weight > 0:
        force = relative_slope(first, observation)
    set_ends(curve, 0, Interval(-corner, corner), Interval(-force, force))
    curve.frame.age = INFINITY
    if corner > 0:
        split_at(curve, 0)
    elif first.weight == 0 and not is_flat(first):
        ratio *= ratio / observation.quadratic if observation.weight == 0 else 1 / (first.scale * observation.weight)
        curve.frame.outer_slope = at_most(first.quadratic * ratio, FAR)
    return True


cdef void restart_curve(Curve* curve, double force) noexcept nogil:
    """D just after a jump, whose force no longer depends on the state."""
    set_ends(curve, 0, Interval(0, 0), Interval(force, force))
    curve.frame.age = INFINITY


cdef inline double framed_force(const Frame* frame, const Knot* knot) noexcept nogil:
    return knot.force + (frame.gain * knot.position + frame.shift)


cdef inline double interpolate(double x, double x0, double x1, double y0, double y1) noexcept nogil:
    """From the nearer end, so that a distant knot costs no digits."""
    if fabs(x - x0) < fabs(x - x1):
        return y0 + (y1 - y0) * ((x - x0) / (x1 - x0))
    return y1 + (y0 - y1) * ((x - x1) / (x0 - x1))


cdef inline double leading_half(double y) noexcept nogil:
    """Origins of half the digits subtract exactly, so that the kink of a Laplace prior stays at zero."""
    cdef double shifted = y * 134217729
    return shifted - (shifted - y)


cdef void apply_frame(Curve* curve, double origin) noexcept nogil:
    cdef Frame* frame = &curve.frame
    cdef Knot* knot = curve.first
    cdef double force = frame.ends.low
    cdef double inverse_scale = 1 / frame.scale
    cdef double moved = frame.origin - origin
    while knot <= curve.last:
        if knot > curve.first:
            force = clip(framed_force(frame, knot) * inverse_scale, force, frame.ends.high)
        knot[0] = Knot(clip(knot.position * frame.scale + moved, -FAR, FAR), force)
        knot += 1
    curve.last.force = frame.ends.high
    frame.origin = origin
    frame.scale = 1
    frame.gain = 0
    frame.shift = 0
    frame.age = 0


cdef Knot* insert(Curve* curve, Knot* place, Knot knot) noexcept nogil:
    memmove(place + 1, place, (curve.last + 1 - place) * sizeof(Knot))
    place[0] = knot
    curve.last += 1
    return place


cdef Knot* split_at(Curve* curve, double position) noexcept nogil:
    """The last knot at `position`, made if need be, without changing D. The frame must have been applied."""
    cdef Knot* after = curve.first
    cdef double force
    while after <= curve.last and after.position <= position:
        after += 1
    if after > curve.first and (after - 1).position == position:
        return after - 1
    if after == curve.first:
        force = curve.frame.ends.low = after.force + curve.frame.outer_slope * (position - after.position)
    elif after > curve.last:
        force = curve.frame.ends.high = (after - 1).force + curve.frame.outer_slope * (position - (after - 1).position)
    else:
        force = interpolate(position, (after - 1).position, after.position, (after - 1).force, after.force)
    return insert(curve, after, Knot(position, force))


cdef void add_bounded(Curve* curve, double y) noexcept nogil:
    """D += clip((x - y) / width, -1, 1)."""
    cdef Knot* knot
    if curve.frame.scale != 1:
        apply_frame(curve, 0)
    cdef Knot* low = split_at(curve, y - curve.width)
    if curve.width > 0:
        split_at(curve, y)
    cdef Knot* high = split_at(curve, y + curve.width)
    if high == low:
        if low > curve.first and (low - 1).position == low.position:
            low -= 1
        else:
            high = insert(curve, low + 1, low[0])
    knot = curve.first
    while knot <= curve.last:
        knot.force += -1 if knot <= low else 1 if knot >= high else clip((knot.position - y) / curve.width, -1, 1)
        knot += 1
    curve.frame.ends = Interval(curve.frame.ends.low - 1, curve.frame.ends.high + 1)


cdef inline double cut(Curve* curve, int side, double level, double ray_slope) noexcept nogil:
    """Drop what lies beyond a framed force of side * level, end D there, and return that position."""
    cdef Knot* outer = curve.first if side == LEFT else curve.last
    cdef Knot* far = curve.last if side == LEFT else curve.first
    cdef double position
    cdef double excess = side * framed_force(&curve.frame, outer) - level
    cdef double inner_excess = 0
    if excess > 0:
        while outer != far:
            inner_excess = side * framed_force(&curve.frame, outer - side) - level
            if not inner_excess > 0:
                break
            outer = outer - side
            excess = inner_excess
    if excess > 0 and outer != far:
        position = interpolate(0, excess, inner_excess, outer.position, (outer - side).position)
    else:
        position = outer.position - side * excess / ray_slope if ray_slope > 0 else outer.position
        if not excess > 0 and (position != outer.position or outer == far or excess < 0 and ray_slope > 0):
            outer += side
    outer[0] = Knot(position, side * level - (curve.frame.gain * position + curve.frame.shift))
    if side == LEFT:
        curve.first = outer
    else:
        curve.last = outer
    return position


cdef inline bint leap(Curve* curve, double y, Interval* interval) noexcept nogil:
    """Start afresh if a normal observation is so far off that no knot survives it, and it would swamp the frame."""
    cdef Frame* frame = &curve.frame
    cdef double level = curve.limit * curve.a
    cdef double centred = y - frame.origin
    cdef double force
    cdef double origin = y if curve.a == 1 else 0
    if frame.outer_slope > 0:
        return False
    if centred - frame.scale * curve.last.position > frame.ends.high + level:
        force = frame.ends.high
    elif centred - frame.scale * curve.first.position < frame.ends.low - level:
        force = frame.ends.low
    else:
        return False
    interval[0] = Interval(y - (force + level), y - (force - level))
    centred = y - origin
    cdef Interval positions = Interval(curve.a * (centred - (force + level)), curve.a * (centred - (force - level)))
    set_ends(curve, origin, positions, Interval(-curve.limit, curve.limit))
    return True


cdef inline Interval step(Curve* curve, double y) noexcept nogil:
    cdef Frame* frame = &curve.frame
    cdef Interval interval = Interval(-INFINITY, INFINITY)
    cdef double a = curve.a
    cdef double ray_slope = frame.outer_slope
    cdef double level = curve.limit * a
    if not 1 / MOST_SCALE <= frame.scale <= MOST_SCALE:
        apply_frame(curve, 0)
        frame.age = INFINITY
    if curve.width < INFINITY:
        if not isnan(y):
            add_bounded(curve, y)
    elif not isnan(y):
        if leap(curve, y, &interval):
            return interval
        if frame.age > MOST_AGE + (curve.last - curve.first):
            # A knot among the data keeps its digits however far the others are.
            apply_frame(curve, leading_half(y) if a == 1 else 0)
            split_at(curve, y - frame.origin)
        frame.gain += frame.scale * frame.scale
        frame.shift += frame.scale * (frame.origin - y)
        frame.age += 1
        ray_slope += 1

    ray_slope *= frame.scale * frame.scale
    if ray_slope > 0 or frame.ends.low <= -level:
        interval.low = frame.origin + frame.scale * cut(curve, LEFT, level * frame.scale, ray_slope)
        frame.ends.low = -curve.limit
    else:
        frame.ends.low /= a
    if ray_slope > 0 or frame.ends.high >= level:
        interval.high = frame.origin + frame.scale * cut(curve, RIGHT, level * frame.scale, ray_slope)
        frame.ends.high = curve.limit
    else:
        frame.ends.high /= a
    frame.scale *= a
    frame.outer_slope = 0
    if a == 0:
        set_ends(curve, 0, Interval(0, 0), Interval(-curve.limit, curve.limit))
    return interval


cdef bint advance(
    Curve* curve, const double* y, Py_ssize_t n, Interval* intervals, Tasks tasks, int worker
) noexcept nogil:
    """False if memory has run out, or if the tasks have been interrupted."""
    cdef Py_ssize_t t
    for t in range(n):
        if t % 256 == 0 and tasks.interrupted(worker, min(n - t, 256) * (20 + knots_visited(curve))):
            return False
        if curve.first - curve.buffer < ROOM or curve.buffer + curve.capacity - curve.last <= ROOM:
            if not make_room(curve, curve.first, curve.last + 1 - curve.first):
                return False
        intervals[t] = step(curve, y[t])
    return True


cdef double next_state(const Curve* curve) noexcept nogil:
    """The root of D: the best state to follow the last, were it not observed."""
    cdef const Frame* frame = &curve.frame
    cdef const Knot* knot = curve.first
    while knot < curve.last and framed_force(frame, knot) < 0:
        knot += 1
    cdef double position = knot.position
    cdef double force = framed_force(frame, knot)
    if knot > curve.first and force > 0:
        position = interpolate(0, framed_force(frame, knot - 1), force, (knot - 1).position, position)
    return frame.origin + frame.scale * position


cdef inline double inverse(double a) noexcept nogil:
    return 1 / a if a > NEGLIGIBLE else 0


cdef void trace_back(double a, const Interval* intervals, Py_ssize_t n, double following, double* x) noexcept nogil:
    cdef Py_ssize_t t
    cdef double back = inverse(a)
    for t in range(n - 1, -1, -1):
        following = x[t] = clip(following * back, intervals[t].low, intervals[t].high)


cdef Py_ssize_t count_settled(double a, const Interval* intervals, Py_ssize_t n, double* x) noexcept nogil:
    """Push every possible future back until they agree. Write to x the states up to there, and count them."""
    cdef Py_ssize_t t
    cdef double back = inverse(a)
    cdef double low = -INFINITY
    cdef double high = INFINITY
    if back == 0:
        low = high = 0
    for t in range(n - 1, -1, -1):
        low = clip(low * back, intervals[t].low, intervals[t].high)
        high = clip(high * back, intervals[t].low, intervals[t].high)
        if low == high:
            x[t] = low
            trace_back(a, intervals, t, low, x)
            return t + 1
    return 0


cdef Interval narrowed(double a, Interval reach, const Interval* intervals, Py_ssize_t n) noexcept nogil:
    """The last states that a path with no jump can reach. Nothing settles while there are several."""
    cdef Py_ssize_t t
    for t in range(n):
        reach = Interval(at_least(a * reach.low, intervals[t].low), at_most(a * reach.high, intervals[t].high))
        if not reach.low < reach.high:
            break
    return reach


cdef Py_ssize_t HEADER = (sizeof(Interval) + sizeof(Frame)) // sizeof(double)


def is_saved_curve(const double[::1] saved):
    cdef Py_ssize_t n = saved.shape[0]
    return n == 0 or n > HEADER and (n - HEADER) % 2 == 0 and 0 < (<const Frame*>&saved[2]).scale < INFINITY


cdef class SavedCurve:
    """A curve as one array, which a stream can keep: the reach, the frame, then the knots. Empty is the prior."""

    cdef Curve curve
    cdef Interval reach

    def __cinit__(self, Chain chain, const double[::1] saved):
        self.reach = Interval(-INFINITY, INFINITY)
        if not start_curve(&self.curve, &chain):
            raise MemoryError
        if saved.shape[0] > HEADER + 1:
            self.reach = Interval(saved[0], saved[1])
            memcpy(&self.curve.frame, &saved[2], sizeof(Frame))
            if not make_room(&self.curve, <const Knot*>&saved[HEADER], (saved.shape[0] - HEADER) // 2):
                raise MemoryError

    def __dealloc__(self):
        free(self.curve.buffer)

    cdef object saved(self):
        return np.frombuffer(
            (<char*>&self.reach)[:sizeof(Interval)]
            + (<char*>&self.curve.frame)[:sizeof(Frame)]
            + (<char*>self.curve.first)[:(self.curve.last + 1 - self.curve.first) * sizeof(Knot)]
        )


def settle(Chain chain, const double[::1] saved, const double[::1] y, double[:, ::1] pending):
    """Fill the last len(y) rows of `pending` with intervals. Returns the new curve and the states that are final."""
    cdef SavedCurve state = SavedCurve(chain, saved)
    cdef Py_ssize_t n = pending.shape[0]
    cdef Py_ssize_t n_new = y.shape[0]
    cdef Py_ssize_t n_settled = 0
    cdef Interval* intervals = <Interval*>&pending[0, 0]
    cdef double[::1] x
    cdef Tasks watch = Tasks()
    cdef bint advanced
    with nogil:
        advanced = advance(&state.curve, &y[0], n_new, intervals + n - n_new, watch, 0)
    if watch.interruption is not None:
        raise watch.interruption
    if not advanced:
        raise MemoryError
    state.reach = narrowed(state.curve.a, state.reach, intervals + n - n_new, n_new)
    if state.reach.low < state.reach.high:
        return state.saved(), np.empty(0)
    x = states = np.empty(n)
    with nogil:
        n_settled = count_settled(chain.a, intervals, n, &x[0])
    state.reach = narrowed(state.curve.a, Interval(-INFINITY, INFINITY), intervals + n_settled, n - n_settled)
    return state.saved(), states[:n_settled]


def conclude(Chain chain, const double[::1] saved, const double[:, ::1] pending):
    """The pending states, if the sequence ends here."""
    cdef SavedCurve state = SavedCurve(chain, saved)
    cdef double[::1] x = np.empty(pending.shape[0])
    trace_back(chain.a, <const Interval*>&pending[0, 0], pending.shape[0], next_state(&state.curve), &x[0])
    return np.asarray(x)
