"""Any convex noise, by damped Newton steps on a tridiagonal Hessian.

Each |z| is smoothed to N = sqrt(z^2 + mu^2), and mu falls from the size of the residuals to below their rounding. So
a term's force is quadratic z + weight z N^(power - 2). Below a power of 2 the Hessian uses a running estimate of z / N
as in a primal-dual method, since the true curvature changes too fast to be trusted.

Residuals are carried apart from the states, because one near a kink needs digits that the states do not have. A path
is accepted when its forces balance and its residuals, measured again, are the ones that were carried.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from hmmcore.continuous.costs cimport at_least, at_most, clip, flat_noise, has_bounded_slope, is_flat, raised
from hmmcore.continuous.paths cimport OUT_OF_MEMORY, SOLVED, UNSOLVED, Paths, Problem

cdef int MOST_ITERATIONS = 3000
cdef int MOST_ROUNDS = 24
cdef int MOST_TRIALS = 100
cdef int PATIENCE = 40
cdef double LEAST_SMOOTHING = 1e-19  # like the next two, in units of a noise's scale or of smaller residuals
cdef double LEAST_CHANGE = 1e-14
cdef double LEAST_DRIFT = 1e-13
cdef double LEAST_BEND = 1e-10  # keeps rounding from driving a path along a direction in which the cost is flat
cdef double LEAST_CURVATURE = 1e-280
cdef double LARGEST_RESIDUAL = 1e150  # its square must not overflow
cdef double BALANCED = 1e-11  # the last step changes no force by more than this share of those around it
cdef Noise FLAT = flat_noise()


cdef struct Term:
    const Noise* noise
    double z  # the residual, in units of the noise's scale
    double change  # in z, by a full step
    double force
    double curvature
    double direction  # the estimate of z / N

# Node t holds the step into x_t and its observation. Node n holds only the step out of the stretch.
cdef struct Node:
    Term step
    Term observation
    double curvature  # of the cheapest cost up to x_t, in units of the observations' scale
    double force

cdef struct Stretch:
    const Chain* chain
    const Surroundings* ends
    const double* y
    double* x
    Node* nodes
    Py_ssize_t n
    bint is_flat_bottomed  # the observations' cost is strictly convex, but has no curvature at its minimum
    double mu
    double unit  # 1, or less if every residual is smaller than the noises' scales
    void* tasks
    int worker

cdef struct Progress:
    double decrement  # twice the fall in cost that a full step promises
    double work  # the sum of force times residual, against which to judge it
    double unrest  # the largest change in a residual that still matters; zero when the forces balance
    bint descending  # a steep term is far from its place, and its cost hides all others


cdef inline bint is_interrupted(const Stretch* stretch, Py_ssize_t t) noexcept nogil:
    """For node t of any pass, since one pass over a long stretch can take seconds. What it leaves is never used."""
    return t % 4096 == 0 and (<Tasks>stretch.tasks).interrupted(stretch.worker, 20 * min(stretch.n, 4096))


cdef inline double smoothed_size(const Noise* noise, double z, double mu, double* slope) noexcept nogil:
    """N, and its slope. With a corner c, N tends to (|z + c| + |z - c|) / 2, which is max(|z|, c)."""
    cdef double above = z + noise.corner
    cdef double below = z - noise.corner
    if noise.power > 2:
        mu = at_most(mu, 1)
    cdef double other
    cdef double size = sqrt(above * above + mu * mu)
    if noise.corner == 0:
        slope[0] = z / size
        return size
    other = sqrt(below * below + mu * mu)
    slope[0] = (above / size + below / other) / 2
    return fabs(z) if fabs(slope[0]) == 1 else (size + other) / 2


cdef inline void linearise(Term* term, double mu, bint is_held) noexcept nogil:
    """A step `is_held` by flat-bottomed observations, whose faint curvature LEAST_BEND would hide."""
    cdef const Noise* noise = term.noise
    cdef double predicted = term.force + term.curvature * term.change
    cdef double size, steepness
    cdef double slope = 0
    if noise.weight == 0:
        term.force = noise.quadratic * term.z
        term.curvature = noise.quadratic
        return
    size = smoothed_size(noise, term.z, mu, &slope)
    steepness = noise.weight * raised(size, noise.power - 1)
    if noise.power > 2:
        term.direction = slope
    else:
        term.direction = clip(predicted / steepness, 0.01 * term.direction - 0.99, 0.01 * term.direction + 0.99)
    cdef double least_bend = at_most(1e6 * (mu / size) * (mu / size), LEAST_BEND) if is_held else LEAST_BEND
    cdef double bend = at_least(1 + (noise.power - 2) * slope * term.direction, least_bend)
    term.force = noise.quadratic * term.z + steepness * (term.z / size)
    term.curvature = at_least(noise.quadratic + steepness / size * bend, LEAST_CURVATURE)


cdef inline double per_state(const Stretch* stretch, const Term* term) noexcept nogil:
    """The change in z when a state moves by the observations' scale."""
    return stretch.chain.observation.scale / term.noise.scale


cdef inline double carried_force(const Stretch* stretch, const Term* step) noexcept nogil:
    """What of a step's force goes through the elimination. The rest is handed straight to its two states.

    There, equal and opposite forces cancel exactly, and leave the faintest force of an observation intact.
    """
    return 0 if stretch.is_flat_bottomed and has_bounded_slope(step.noise) else step.force


cdef void eliminate(Stretch* stretch) noexcept nogil:
    """Linearise every term and pass the cheapest cost forward. Curvatures only add, so none can cancel."""
    cdef double a = stretch.chain.a
    cdef double rate, step_force, step_curvature, share, leaving, entering
    cdef Node* node = stretch.nodes
    cdef Term* step = &node.step
    linearise(step, stretch.mu, stretch.is_flat_bottomed)
    rate = per_state(stretch, step)
    cdef double curvature = rate * rate * step.curvature
    cdef double force = rate * carried_force(stretch, step)
    entering = rate * step.force - force
    while node < stretch.nodes + stretch.n and not is_interrupted(stretch, node - stretch.nodes):
        step = &node[1].step
        linearise(&node.observation, stretch.mu, False)
        linearise(step, stretch.mu, stretch.is_flat_bottomed)
        rate = per_state(stretch, step)
        step_force = rate * carried_force(stretch, step)
        step_curvature = rate * rate * step.curvature
        leaving = rate * step.force - step_force
        node.curvature = curvature + node.observation.curvature
        node.force = force + ((entering - a * leaving) + node.observation.force)
        share = 1 / (node.curvature + a * a * step_curvature)
        force = step_force * (node.curvature * share) + a * node.force * (step_curvature * share)
        curvature = (node.curvature * share) * step_curvature
        entering = leaving
        node += 1


cdef inline bint is_rounding(const Term* term) noexcept nogil:
    """Such a change would only drown those of smaller terms."""
    return fabs(term.change) <= 1e-13 * fabs(term.z)


cdef inline void judge(Progress* progress, const Stretch* stretch, const Term* term, double forces) noexcept nogil:
    cdef const Noise* noise = term.noise
    cdef double change = fabs(term.change)
    cdef double size = fabs(term.z)
    cdef double least_change = LEAST_CHANGE * stretch.unit
    progress.work += term.force * term.z if size < LARGEST_RESIDUAL or is_flat(noise) else INFINITY
    if is_flat(noise) or is_rounding(term):
        return
    progress.decrement += term.curvature * change * change
    if noise.power < 2:
        least_change = at_most(1e-3 * (size + noise.corner + stretch.mu), least_change)
    if term.curvature * change > BALANCED * forces and change > least_change:
        progress.unrest = at_least(change, progress.unrest)
        progress.descending |= noise.power > 2 and size > 1 and noise.power * change > 0.5 * size


cdef Progress substitute(Stretch* stretch) noexcept nogil:
    """Find the Newton step from the end backward. The change of x_t is kept as that of its observation's residual."""
    cdef Progress progress = Progress(0, 0, 0, False)
    cdef double rate, force, curvature, share, pull, forces
    cdef double a = stretch.chain.a
    cdef double following = 0
    cdef Py_ssize_t t
    cdef Node* node
    cdef Term* step
    for t in range(stretch.n - 1, -1, -1):
        if is_interrupted(stretch, stretch.n - 1 - t):
            return progress
        node = stretch.nodes + t
        step = &stretch.nodes[t + 1].step
        rate = per_state(stretch, step)
        force = rate * step.force
        curvature = rate * rate * step.curvature
        share = 1 / (node.curvature + a * a * curvature)
        pull = (node.force - a * rate * carried_force(stretch, step)) * share
        step.change = rate * ((node.curvature * share) * following + a * pull)
        node.observation.change = following = a * (curvature * share) * following - pull
        forces = a * fabs(force) + fabs(node.observation.force) + per_state(stretch, &node.step) * fabs(node.step.force)
        if stretch.is_flat_bottomed and not is_flat(node.observation.noise):
            forces = fabs(node.observation.force)
        judge(&progress, stretch, &node.observation, forces)
        judge(&progress, stretch, step, fabs(step.force))
    step = &stretch.nodes[0].step
    step.change = per_state(stretch, step) * following
    judge(&progress, stretch, step, fabs(step.force))
    return progress


cdef inline double slope_along(const Term* term, double mu, double damping) noexcept nogil:
    """The predicted forces balance, so they do no work along the step. Taking them off leaves nothing to cancel."""
    cdef const Noise* noise = term.noise
    cdef double slope
    cdef double z = term.z + damping * term.change
    if is_rounding(term):
        return 0
    if noise.weight == 0:
        return (damping - 1) * term.curvature * term.change * term.change
    cdef double size = smoothed_size(noise, z, mu, &slope)
    cdef double force = noise.quadratic * z + noise.weight * raised(size, noise.power - 1) * (z / size)
    return (force - term.force - term.curvature * term.change) * term.change


cdef double search_line(const Stretch* stretch, double decrement) noexcept nogil:
    """A share of the step at which the cost has nearly stopped falling."""
    cdef double slope
    cdef double low = 0
    cdef double high = 1
    cdef double damping = 1
    cdef Py_ssize_t t
    for _ in range(MOST_TRIALS):
        slope = 0
        for t in range(stretch.n + 1):
            if is_interrupted(stretch, t):
                return 0
            slope += slope_along(&stretch.nodes[t].step, stretch.mu, damping)
            slope += slope_along(&stretch.nodes[t].observation, stretch.mu, damping)
        if not slope <= 0.1 * decrement:
            high = damping
        elif damping == 1 or slope >= -0.7 * decrement:
            return damping
        else:
            low = damping
        if high < 1.2 * low:
            break
        if low == 0:
            damping *= clip(decrement / (decrement + slope), 0.1 if high > 1e-3 else sqrt(high), 0.7)
        else:
            damping = sqrt(low) * sqrt(high)
    return low


cdef void take_step(Stretch* stretch, double damping) noexcept nogil:
    cdef Py_ssize_t t
    cdef Node* node
    for t in range(stretch.n + 1):
        if is_interrupted(stretch, t):
            break
        node = stretch.nodes + t
        node.step.z += damping * node.step.change
        node.observation.z += damping * node.observation.change
        if t < stretch.n:
            stretch.x[t] += damping * node.observation.change * stretch.chain.observation.scale


cdef inline double drift(Term* term, double state, double target, double least) noexcept nogil:
    """Measure a residual from the states, and return how far off it was, if by more than their rounding."""
    cdef double scale = term.noise.scale
    cdef double carried = term.z
    term.z = 0 if is_flat(term.noise) else (state - target) / scale
    cdef double error = 0 if is_flat(term.noise) else fabs(term.z - carried)
    return 0 if error <= least + 32 * DBL_EPSILON * (fabs(state) + fabs(target)) / scale else error


cdef double measure(Stretch* stretch, double least) noexcept nogil:
    """The largest drift, in units of the smallest scale that it touches."""
    cdef double state, rate, error
    cdef double largest = 0
    cdef double before = stretch.ends.before
    cdef Py_ssize_t t
    cdef Node* node
    for t in range(stretch.n + 1):
        if is_interrupted(stretch, t):
            return INFINITY
        node = stretch.nodes + t
        state = stretch.x[t] if t < stretch.n else stretch.ends.after
        rate = per_state(stretch, &node.step)
        error = drift(&node.step, state, stretch.chain.a * before, least * at_least(rate, 1)) * at_least(1 / rate, 1)
        if t < stretch.n:
            error += drift(&node.observation, state, stretch.y[t], least)
        largest = at_least(largest, error)
        before = state
    return largest


cdef void start_on_observations(Stretch* stretch) noexcept nogil:
    cdef const Noise* flat = &FLAT
    cdef const double* y = stretch.y
    cdef Py_ssize_t t = 0
    cdef Py_ssize_t n = stretch.n
    while t < n and isnan(y[t]):
        t += 1
    cdef double state = y[t] if t < n else stretch.ends.before
    for t in range(n):
        if is_interrupted(stretch, t):
            return
        state = stretch.x[t] = state if isnan(y[t]) else y[t]
        stretch.nodes[t].step.noise = &stretch.chain.step if t > 0 else &stretch.chain.first
        stretch.nodes[t].observation.noise = flat if isnan(y[t]) else &stretch.chain.observation
    stretch.nodes[n].step.noise = &stretch.ends.last
    stretch.nodes[n].observation.noise = flat


cdef inline double steepest_fall(const Noise* noise) noexcept nogil:
    """The factor by which the smoothing may fall after a good step."""
    return 0 if noise.weight == 0 else 0.3 if noise.power < 2 else 1e-3


cdef bint balance(Stretch* stretch, double mu) noexcept nogil:
    """Take steps, with the smoothing falling from mu, until the forces balance."""
    cdef const Chain* chain = stretch.chain
    cdef double fall = max(steepest_fall(&chain.first), steepest_fall(&chain.step), steepest_fall(&chain.observation))
    cdef double damping
    cdef double least = LEAST_SMOOTHING * stretch.unit
    cdef double best = INFINITY
    cdef Progress progress
    cdef int stalled = 0
    cdef bint on_course
    stretch.mu = at_least(mu if fall > 0 else 0, least)
    for _ in range(MOST_ITERATIONS):
        eliminate(stretch)
        progress = substitute(stretch)
        if not progress.decrement + progress.work < INFINITY or is_interrupted(stretch, 0):
            return False
        damping = search_line(stretch, progress.decrement)
        take_step(stretch, damping)
        # Where forces cancel to nothing, rounding keeps the steps from shrinking though the cost can fall no further.
        stalled = stalled + 1 if progress.unrest > 0.99 * best and progress.decrement <= 1e-17 * progress.work else 0
        best = at_most(progress.unrest, best)
        on_course = stretch.mu > least and damping > 0.5 and not progress.descending
        if on_course or progress.unrest == 0 or stalled > PATIENCE:
            if stretch.mu == least:
                return True
            stretch.mu = at_least(fall * stretch.mu, least)
            best = INFINITY
    return False


cdef Outcome minimise(
    const Chain* chain, const Surroundings* ends, const double* y, Py_ssize_t n, double* x, Tasks tasks, int worker
) noexcept nogil:
    """Write the cheapest path to x. UNSOLVED means that the costs overflowed or the forces never balanced."""
    cdef bint is_flat_bottomed = chain.observation.power > 2 and chain.observation.quadratic == 0
    cdef Node* nodes = <Node*>calloc(n + 1, sizeof(Node))
    if nodes == NULL:
        return OUT_OF_MEMORY
    cdef Stretch stretch = Stretch(chain, ends, y, x, nodes, n, is_flat_bottomed, 0, 1, <void*>tasks, worker)
    start_on_observations(&stretch)
    cdef double error = measure(&stretch, 0)
    cdef double ratio = chain.step.scale / chain.observation.scale
    cdef double previous
    cdef double rounding = 64 * DBL_EPSILON * error
    stretch.unit = clip(error * at_most(ratio, 1 / ratio), 1e-130, 1)
    for _ in range(MOST_ROUNDS):
        if error == 0 or tasks.stopped or not balance(&stretch, error):
            break
        previous = error
        error = measure(&stretch, LEAST_DRIFT * stretch.unit)
        if previous / 4 < error <= rounding:  # a small state has inherited the rounding of large neighbours
            error = 0
    free(nodes)
    return SOLVED if error == 0 else UNSOLVED


cdef class NewtonPaths(Paths):
    cdef Outcome solve(self, const Problem* problem, int worker) noexcept nogil:
        cdef Surroundings ends = Surroundings(0, 0, FLAT)
        return minimise(&problem.chain, &ends, problem.y, problem.n, problem.x, self, worker)


def solve(Chain chain, const double[::1] y, double[::1] x, const int64_t[::1] bounds, int workers):
    """Returns the numbers of the sequences that could not be solved."""
    return NewtonPaths(chain, y, x, bounds).find(500, workers)
