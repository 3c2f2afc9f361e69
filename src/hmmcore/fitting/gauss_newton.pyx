"""The Gauss-Newton score update: theta' = theta + gain * R^-1 g, with R the running mean of g g^T.

Every raw number is a coordinate, measured in its natural unit and weighted by the visits to its state. In those
coordinates R is the identity when the states are as good as observed, and the step is then online EM's; R^-1
lengthens it in the directions that hiding the states has made weak. Each coordinate of R is shrunk to the identity
until enough of its events have been seen, which is what keeps rare switches stable.

Where the emission couples a span of numbers, as it does a covariance matrix, the span is whitened as a whole.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES, clamp, splat, vd, vfma
from hmmcore.base.threads cimport Tasks
from hmmcore.emissions.base cimport DESIGN, LOCATION, PROBABILITY, SCALE, Kind, Span, part_of
from hmmcore.engine.recursion cimport Work
from hmmcore.fitting.mutable_model cimport owner
from hmmcore.fitting.online cimport GAIN, Online, fade
from hmmcore.tangent cimport Derivative, position
from hmmcore.transitions.step cimport dense_step
from hmmcore.transitions.views cimport Term


cdef struct Coordinate:
    int slot  # in the raw table; the first, if several share it
    int owner  # -1 if several states share it
    int law  # the first coordinate of the probability vector that it belongs to, or -1
    int copies
    Kind kind
    int n_coupled  # in its span, if it is the first of several; 0 if it is a later one; else 1
    int following  # the coordinate of the span's next row
    double* root  # its row of the Cholesky factor of the span's couplings

cdef struct Clock:
    double time  # steps observed, with those that the start stands for
    double variance  # of the estimate, in units of the inverse information of a step
    double n_averaged  # steps in R
    double last_inversion
    double n_batched  # steps observed in this period

cdef double PRIOR_EVENTS = 4
cdef double LARGEST_SCORE = 6  # natural units, in R
cdef double OVERDISPERSED = 3  # times the variance that the model gives a score
cdef double LEAST_DAMPING = 0.01
cdef double LEAST_PIVOT = 1e-13


cdef class GaussNewton(Online):
    """GaussNewton(estimate, jacobian, visits, memory).

    `jacobian` gives each coordinate its raw numbers, with coefficient one; the last N coordinates, which have none,
    are the initial law. `visits` is what the start is worth, for each state and then for the initial law.
    """

    cdef Coordinate* coordinates
    cdef Py_ssize_t pitch
    cdef Clock* clock
    cdef double* information  # R, unweighted by visits
    cdef double* inverse
    cdef double* spread  # R's diagonal, were the scores not clipped
    cdef double* scores  # of this period
    cdef double* visits  # three rows: the weighted total behind the estimate, the mean behind R, this period's
    cdef double* statistics  # of this period, if the emission has design to follow; else NULL
    cdef Buffer storage, scratch, totals, roots, design

    def __init__(self, estimate, jacobian, const double[::1] visits not None, double memory):
        self.open(estimate, jacobian, <Py_ssize_t>max(1.0, min(memory / 32, 64.0)))
        cdef Py_ssize_t e, m, n = self.n_states, r = self.n_parameters, last = self.estimate.n_rows - 1
        if visits.shape[0] != n + 1 or r < n:
            raise ValueError("visits and the Jacobian must cover the states and the initial law")
        self.memory, self.pitch = memory, self.n_chunks * LANES
        self.storage = zeros(r * sizeof(Coordinate) // sizeof(double) + 1)
        self.coordinates = <Coordinate*>self.storage.data
        for e in range(self.n_terms):
            self.describe(self.terms[e])
        for m in range(n):
            self.describe(Term(last, m, r - n + m, 0, 1))
        self.link_spans()
        if any([self.emission.kind(m) == DESIGN for m in range(self.emission.n_parameters)]):
            self.statistics = self.variable("statistics", self.emission.n_statistics, n, self.estimate.width)
            self.design = zeros((self.emission.n_parameters + self.emission.n_columns) * self.estimate.width)
        self.clock = <Clock*>self.variable("clock", 1, 5, 5)
        self.information = self.variable("information", r, r, self.pitch)
        self.inverse = self.variable("inverse", r, r, self.pitch)
        self.spread = self.variable("spread", 1, r, self.pitch)
        self.scores = self.variable("scores", self.period, r, self.pitch)
        self.visits = self.variable("visits", 3, n + 1, n + 1)
        self.scratch = zeros((self.period + r) * LANES + 4 * self.pitch + (r + 1) * self.period)
        self.totals = zeros(self.pitch)
        for m in range(r):
            self.inverse[m * self.pitch + m] = 1
        for m in range(n + 1):
            self.visits[m] = visits[m] / GAIN
            self.clock.time += visits[m] if m < n else 0
        self.clock.variance = 1 / self.clock.time

    cdef void describe(self, Term term) noexcept:
        cdef Coordinate* coordinate = self.coordinates + term.parameter
        cdef int state = owner(self.estimate, term.row, term.state)
        cdef Kind kind = self.estimate.kind(term.row)
        if coordinate.copies == 0:
            coordinate[0] = Coordinate(term.row * self.estimate.width + term.state, state, -1, 0, kind, 1, -1, NULL)
        if coordinate.owner != state:
            coordinate.owner = -1
        coordinate.copies += 1

    cdef int link_spans(self) except -1:
        cdef Py_ssize_t m, row, n = self.n_states, width = self.estimate.width, used = 0
        cdef Coordinate* coordinate
        cdef Span span
        by_slot, laws, places = {self.coordinates[m].slot: m for m in range(self.n_parameters)}, {}, {}
        for m in range(self.n_parameters):
            coordinate = self.coordinates + m
            row = coordinate.slot // width - n
            span = self.emission.span(row) if 0 <= row < self.emission.n_parameters else Span(row, row + 1)
            if coordinate.kind == PROBABILITY:
                coordinate.law = laws.setdefault((span.first, coordinate.owner), m)
            elif span.end - span.first > 1:
                coordinate.n_coupled = span.end - span.first if row == span.first else 0
                coordinate.following = by_slot[coordinate.slot + width] if row + 1 < span.end else -1
                places[m] = used
                used += row - span.first + 1
        self.roots = zeros(used)
        for m, used in places.items():
            self.coordinates[m].root = self.roots.data + used
        return 0

    cdef inline Py_ssize_t n_active(self) noexcept nogil:
        """The initial law is left out until a second sequence comes."""
        return self.n_parameters - (self.n_states if self.n_sequences[0] < 2 else 0)

    cdef inline double exposure(self, const double* visits, Coordinate coordinate) noexcept nogil:
        cdef double total = 0
        cdef int i
        if coordinate.owner >= 0:
            return visits[coordinate.owner] * coordinate.copies
        for i in range(self.n_states):
            total += visits[i]
        return total * coordinate.copies / self.n_states

    cdef inline double n_trials(self, Coordinate coordinate) noexcept nogil:
        cdef Py_ssize_t row = coordinate.slot // self.estimate.width - self.n_states
        if not 0 <= row < self.emission.n_parameters:
            return 1
        return self.emission.n_trials(row, coordinate.slot % self.estimate.width)

    cdef void begin_sequence(self) noexcept nogil:
        cdef const double* initial = self.estimate.raw.data + (self.estimate.n_rows - 1) * self.estimate.width
        cdef int i, n = self.n_states
        Online.begin_sequence(self)
        if self.n_sequences[0] >= 2:
            self.visits[3 * n + 2] += 1
            for i in range(n):
                if initial[i] > 0:
                    self.log_slopes.data[position(n, i, self.n_parameters - n + i)] = 1 / initial[i]

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.carried(work)
        cdef Py_ssize_t t, i, n = self.n_states
        cdef const double* filtered
        cdef bint is_observed
        derivative.end_chunk = (self.n_active() + LANES - 1) // LANES
        for t in range(work.block.n_steps):
            is_observed = self.take_observation(work, t)
            self.guard(1)
            self.differentiate(work, t, derivative)
            if self.statistics != NULL:
                self.emission.accumulate(part_of(work.block, t, 1), work.saved.filtered.mantissa + t * work.block.layout.stride,
                                         self.statistics)
            if is_observed and 0 <= self.clock.n_batched < self.period:
                memcpy(self.scores + <Py_ssize_t>self.clock.n_batched * self.pitch, derivative.score,
                       derivative.end_chunk * sizeof(vd))
                self.clock.n_batched += 1
                filtered = <double*>(work.saved.filtered.mantissa + t * work.block.layout.stride)
                for i in range(n):
                    self.visits[2 * (n + 1) + i] += filtered[i]
        if self.n_seen % self.period == 0 and 1 <= self.clock.n_batched <= self.period:
            if self.statistics != NULL:
                self.follow_design()
            self.standardise()
            self.sum_scores()
            self.decouple_point_masses()
            self.average()
            if self.clock.n_averaged - self.clock.last_inversion >= min(self.clock.last_inversion, self.memory) / 8:
                self.clock.last_inversion = self.clock.n_averaged
                self.invert(<Tasks>work.tasks)
            self.move()
            self.clock.n_batched = 0
            memset(self.scores, 0, self.period * self.pitch * sizeof(double))
            memset(self.visits + 2 * (n + 1), 0, (n + 1) * sizeof(double))

    cdef void follow_design(self) noexcept nogil:
        """It has no scores, so it moves by the M-step. The start's, which may be a mere guess, counts for little."""
        cdef Py_ssize_t row, i, n = self.n_states, width = self.estimate.width
        cdef double* prior_count = self.design.data + self.emission.n_parameters * width
        cdef double steps = min(self.clock.n_averaged, self.memory) / GAIN
        for row in range(self.emission.n_columns):
            for i in range(n):
                prior_count[row * width + i] = PRIOR_EVENTS + steps * self.visits[n + 1 + i]
        self.emission.maximise(self.statistics, prior_count, self.estimate.is_free.data + n * width, self.design.data)
        for row in range(self.emission.n_parameters):
            if self.emission.kind(row) == DESIGN:
                memcpy(self.estimate.raw.data + (n + row) * width, self.design.data + row * width, n * sizeof(double))
        memset(self.statistics, 0, self.emission.n_statistics * width * sizeof(double))
        self.estimate.adopt()

    cdef void whiten(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Factorise the couplings of the span that starts at a coordinate, and divide `count` scores by the factor."""
        cdef Py_ssize_t i, j, k, t, earlier, m = first, width = self.estimate.width
        cdef Py_ssize_t row = self.coordinates[first].slot // width - self.n_states
        cdef double* root
        cdef double rest
        for i in range(self.coordinates[first].n_coupled):
            root, earlier = self.coordinates[m].root, first
            for j in range(i + 1):
                rest = self.emission.coupling(row + i, row + j, self.coordinates[first].slot % width)
                for k in range(j):
                    rest -= root[k] * self.coordinates[earlier].root[k]
                root[j] = rest / self.coordinates[earlier].root[j] if j < i else sqrt(max(rest, LEAST_PIVOT))
                for t in range(count):
                    if j < i:
                        self.scores[t * self.pitch + m] -= root[j] * self.scores[t * self.pitch + earlier]
                    else:
                        self.scores[t * self.pitch + m] /= root[j]
                earlier = self.coordinates[earlier].following
            m = self.coordinates[m].following

    cdef void unwhiten(self, Py_ssize_t first, double* steps) noexcept nogil:
        """Keep a span's step to half a unit in all, which leaves a covariance definite, and undo the whitening."""
        cdef Py_ssize_t i, j, m = first, size = self.coordinates[first].n_coupled
        cdef Py_ssize_t* members = <Py_ssize_t*>(steps + 2 * self.pitch)
        cdef double length = 0
        for i in range(size):
            members[i], length, m = m, length + steps[m] * steps[m], self.coordinates[m].following
        for i in range(size):
            steps[members[i]] /= max(2 * sqrt(length), 1.0)
        for i in reversed(range(size)):
            steps[members[i]] /= self.coordinates[members[i]].root[i]
            for j in range(i):
                steps[members[j]] -= self.coordinates[members[i]].root[j] * steps[members[i]]

    cdef void standardise(self) noexcept nogil:
        """Keep of each score what moves a law along its simplex, and put it in natural units."""
        cdef Py_ssize_t t, m, r = self.n_active(), count = <Py_ssize_t>self.clock.n_batched, pitch = self.pitch
        cdef double limit = 10 * sqrt(self.clock.time)  # only a start with a probability far below its floor gets here
        cdef double* scores = self.scores
        cdef double* means
        cdef double factor
        self.estimate.measure()
        memset(self.scratch.data, 0, (r + 1) * count * sizeof(double))
        for m in range(r):
            if self.coordinates[m].law >= 0:
                means = self.scratch.data + (self.coordinates[m].law + 1) * count
                factor = self.estimate.raw.data[self.coordinates[m].slot]
                for t in range(count):
                    means[t] += factor * scores[t * pitch + m]
        for m in range(r):
            means = self.scratch.data + (self.coordinates[m].law + 1) * count
            factor = self.estimate.units.data[self.coordinates[m].slot]
            for t in range(count):
                scores[t * pitch + m] = (scores[t * pitch + m] - means[t]) * factor
        for m in range(r):
            if self.coordinates[m].n_coupled > 1:
                self.whiten(m, count)
        for m in range(count * self.n_chunks):
            (<vd*>scores)[m] = clamp((<vd*>scores)[m], splat(limit))

    cdef void sum_scores(self) noexcept nogil:
        """Take the period's scores into `totals` and `spread` as they are, and then clip them for R.

        R only shapes the step, so that biases nothing. Unclipped, one far observation would set its correlations.
        """
        cdef Py_ssize_t t, m, k, count = <Py_ssize_t>self.clock.n_batched
        cdef double rate = self.averaging_rate(self.clock.n_averaged + count)
        cdef double* limits = self.scratch.data
        cdef vd total, squares
        cdef vd* score
        cdef Coordinate coordinate
        memset(limits, 0, self.pitch * sizeof(double))
        for m in range(self.n_active()):
            coordinate = self.coordinates[m]
            limits[m] = (2 if coordinate.kind == SCALE else 1) * LARGEST_SCORE
            if coordinate.kind != LOCATION and coordinate.kind != SCALE:
                limits[m] *= sqrt(self.n_trials(coordinate)) + 1 / self.estimate.units.data[coordinate.slot]
        for k in range(self.n_chunks):
            total = squares = splat(0)
            for t in range(count):
                score = <vd*>(self.scores + t * self.pitch) + k
                total += score[0]
                squares = vfma(score[0], score[0], squares)
                score[0] = clamp(score[0], (<vd*>limits)[k])
            (<vd*>self.totals.data)[k] = total
            (<vd*>self.spread)[k] = vfma(squares, splat(rate / count), (1 - rate) * (<vd*>self.spread)[k])

    cdef inline double averaging_rate(self, double n_averaged) noexcept nogil:
        """The weight of this period in R."""
        return min(GAIN * self.clock.n_batched / min(n_averaged, 4 * self.memory), 1.0)

    cdef void decouple_point_masses(self) noexcept nogil:
        """Alternate the signs of a variance's scores if they all ask for less, before they go into R.

        Those of a state that reads one value do so for ever. R would take that for a link with the state's transitions,
        which would then be pushed aside for ever. This way its diagonal is kept, and its links cancel.
        """
        cdef Py_ssize_t t, m, count = <Py_ssize_t>self.clock.n_batched
        cdef double largest
        for m in range(self.n_active()):
            if self.coordinates[m].kind == SCALE and self.totals.data[m] < -2:
                largest = 0
                for t in range(count):
                    largest = max(largest, self.scores[t * self.pitch + m])
                if largest < 1e-3:
                    for t in range(0, count, 2):
                        self.scores[t * self.pitch + m] = -self.scores[t * self.pitch + m]

    cdef void average(self) noexcept nogil:
        """Take the period into the clock, the visits and R."""
        cdef Py_ssize_t t, m, chunk, n = self.n_states, r = self.n_active(), count = <Py_ssize_t>self.clock.n_batched
        cdef vd* column = <vd*>self.scratch.data
        cdef vd* products = column + self.period
        cdef vd* target
        self.clock.time += count
        self.clock.n_averaged += count
        cdef double gain = min(GAIN * count / min(self.clock.time, self.memory), 1.0)
        cdef double rate = self.averaging_rate(self.clock.n_averaged)
        cdef double speed = gain / (1 + self.damping())
        self.clock.variance = (1 - speed) * (1 - speed) * self.clock.variance + speed * speed / count
        for m in range(n + 1):
            # Old visits fade as the gain has it: by the memory, or so that they count for 1 / GAIN each.
            if self.clock.time > self.memory:
                self.visits[m] = fade(self.visits[m], gain, self.memory, n) + self.visits[2 * (n + 1) + m]
            else:
                self.visits[m] += self.visits[2 * (n + 1) + m] / GAIN
            self.visits[n + 1 + m] += rate * (self.visits[2 * (n + 1) + m] / count - self.visits[n + 1 + m])
        for chunk in range((r + LANES - 1) // LANES):
            for t in range(count):
                column[t] = (<vd*>(self.scores + t * self.pitch))[chunk]
            # Only the lower triangle is kept.
            dense_step(count, r - chunk * LANES, self.scores + chunk * LANES, self.pitch, column, products)
            for m in range(chunk * LANES, r):
                target = <vd*>(self.information + m * self.pitch) + chunk
                target[0] = vfma(products[m - chunk * LANES], splat(rate / count), (1 - rate) * target[0])

    cdef inline double damping(self) noexcept nogil:
        """A drifting estimate is never close enough to a maximum for a full Newton step."""
        return 1 if self.clock.time > self.memory else LEAST_DAMPING

    cdef void invert(self, Tasks tasks) noexcept nogil:
        cdef Py_ssize_t m, k, r = self.n_active(), pitch = self.pitch
        cdef double* scales = self.scratch.data
        cdef double* matrix = self.inverse
        cdef double steps = min(self.clock.n_averaged, 4 * self.memory), share, events, doubt
        cdef Coordinate coordinate
        for m in range(r):
            coordinate = self.coordinates[m]
            share = self.exposure(self.visits + self.n_states + 1, coordinate)
            events = steps * share
            if coordinate.kind != LOCATION and coordinate.kind != SCALE:
                events *= min(self.estimate.raw.data[coordinate.slot] * self.n_trials(coordinate), 1.0)
            doubt = min(PRIOR_EVENTS / (PRIOR_EVENTS + events) + r / steps, 1.0)
            # Scores that vary more than the model allows would pass that noise on to every coordinate coupled to them.
            if self.spread[m] > OVERDISPERSED * share:
                doubt = 1 - (1 - doubt) * (OVERDISPERSED * share / self.spread[m]) ** 2
            # Hiding the states cannot add information, so a diagonal entry above its share is noise.
            scales[m] = sqrt((1 - doubt) / max(self.information[m * pitch + m], share)) if doubt < 1 else 0
            for k in range(m + 1):
                matrix[m * pitch + k] = matrix[k * pitch + m] = self.information[m * pitch + k] * scales[m] * scales[k]
            matrix[m * pitch + m] += doubt + self.damping()
        invert_in_place(matrix, r, pitch, tasks)

    cdef void move(self) noexcept nogil:
        cdef Py_ssize_t m, k, e, r = self.n_active(), width = self.estimate.width
        cdef const double* total = self.totals.data
        cdef double* direction = self.scratch.data
        cdef double* roots = direction + self.pitch
        cdef double* raw = self.estimate.raw.data
        cdef double unit, value, step
        cdef Coordinate coordinate
        memset(direction, 0, self.pitch * sizeof(double))
        for m in range(r):
            roots[m] = 1 / sqrt(self.exposure(self.visits, self.coordinates[m]))
            for k in range(self.n_chunks):
                (<vd*>direction)[k] += (<vd*>(self.inverse + m * self.pitch))[k] * (total[m] * roots[m])
        memcpy(self.estimate.previous.data, raw, self.estimate.raw.size * sizeof(double))
        for m in range(r):
            direction[m] *= roots[m]
        for m in range(r):
            if self.coordinates[m].n_coupled > 1:
                self.unwhiten(m, direction)
        for m in range(r):
            coordinate = self.coordinates[m]
            unit, value = self.estimate.units.data[coordinate.slot], raw[coordinate.slot]
            step = direction[m] * unit
            if coordinate.n_coupled == 1 and coordinate.kind == LOCATION:
                step = min(max(step, -unit / 2), unit / 2)
            elif coordinate.n_coupled == 1:
                # A count may also grow by what two events would give it.
                step = min(max(step, -value / 2), value + (0 if coordinate.kind == SCALE else 2 * roots[m] * roots[m]))
            raw[coordinate.slot] = value + step
        for e in range(self.n_transition_terms, self.n_terms):
            raw[self.terms[e].row * width + self.terms[e].state] = raw[self.coordinates[self.terms[e].parameter].slot]
        if self.clock.time > self.memory:
            self.hold_scales_if_stuck(self.estimate.previous.data, 1)
        self.settle(self.visits)


cdef void invert_in_place(double* matrix, Py_ssize_t size, Py_ssize_t pitch, Tasks tasks) noexcept nogil:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix. Other columns are zero."""
    cdef Py_ssize_t pivot, row, k, n_vectors = (size + LANES - 1) // LANES
    cdef vd* source
    cdef vd* target
    cdef double factor
    for pivot in range(size):
        if tasks.interrupted(0, size * size / 4.0):
            return
        source, factor = <vd*>(matrix + pivot * pitch), 1 / matrix[pivot * pitch + pivot]
        matrix[pivot * pitch + pivot] = 1
        for k in range(n_vectors):
            source[k] = source[k] * factor
        for row in range(size):
            if row != pivot:
                target, factor = <vd*>(matrix + row * pitch), -matrix[row * pitch + pivot]
                matrix[row * pitch + pivot] = 0
                for k in range(n_vectors):
                    target[k] = vfma(source[k], splat(factor), target[k])
