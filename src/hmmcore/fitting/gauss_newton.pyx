"""The Gauss-Newton score update: theta' = theta + gain * R^-1 g, with R the running mean of g g^T.

Every table number is a coordinate, measured in its natural unit and weighted by the visits to its state. In those
coordinates R is the identity when the states are as good as observed, and the step is then online EM's; R^-1
lengthens it in the directions that hiding the states has made weak. Each coordinate of R is shrunk to the identity
until enough of its events have been seen, which is what keeps rare switches stable.

Where the model couples a span of numbers, as it does a covariance matrix, the span is whitened as a whole.
"""

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES, clamp, splat, vd, vfma
from hmmcore.base.threads cimport Tasks
from hmmcore.base.estimable cimport DESIGN, LOCATION, PROBABILITY, RATE, SCALE, Kind, Span
from hmmcore.base.triangles cimport triangle
from hmmcore.engine.recursion cimport Work
from hmmcore.fitting.design cimport DesignFollower
from hmmcore.fitting.mutable_model cimport copy_table, owner
from hmmcore.fitting.online cimport GAIN, Online, fade
from hmmcore.tangent cimport Derivative, position
from hmmcore.transitions.step cimport dense_step
from hmmcore.transitions.views cimport Term


cdef struct Coordinate:
    int row  # of its number in the parameter table; of the first, if several share it
    int state  # the column there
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
cdef double LONGEST_PERIOD = 64
cdef double PERIODS_IN_MEMORY = 32


cdef class GaussNewton(Online):
    """GaussNewton(model, jacobian, visits, memory).

    `jacobian` gives each coordinate its table numbers, with coefficient one; the last N coordinates, which have none,
    are the initial law. `visits` is what the start is worth, for each state and then for the initial law.
    """

    cdef Coordinate* coordinates
    cdef Py_ssize_t pitch
    cdef Clock* clock
    cdef double[:, ::1] information  # R, unweighted by visits
    cdef double[:, ::1] inverse
    cdef double* spread  # R's diagonal, were the scores not clipped
    cdef double* scores  # of this period: a row of `pitch` for each step
    # Visits to each state, and then starts of sequences.
    cdef double[::1] visits  # the weighted total behind the estimate
    cdef double[::1] mean_visits  # in a step, over those behind R
    cdef double[::1] period_visits
    cdef DesignFollower design  # None if the model has none
    cdef Buffer storage, scratch, totals, roots

    def __init__(self, model, jacobian, const double[::1] visits not None, double memory):
        self.open(model, jacobian, <Py_ssize_t>max(1.0, min(memory / PERIODS_IN_MEMORY, LONGEST_PERIOD)))
        cdef Py_ssize_t e, i, m
        cdef Py_ssize_t n = self.model.n_states
        cdef Py_ssize_t r = self.n_parameters
        if visits.shape[0] != n + 1 or r < n:
            raise ValueError("visits and the Jacobian must cover the states and the initial law")
        self.memory = memory
        self.pitch = self.n_chunks * LANES
        self.storage = zeros(r * sizeof(Coordinate) // sizeof(double) + 1)
        self.coordinates = <Coordinate*>self.storage.data
        for e in range(self.n_terms):
            self.describe(self.terms[e].parameter, self.terms[e].row, self.terms[e].state)
        for i in range(n):
            self.describe(r - n + i, self.model.initial_row, i)
        self.link_spans()

        if any([self.model.kind(m) == DESIGN for m in range(self.model.n_rows)]):
            self.design = DesignFollower(self)
        self.clock = <Clock*>self.record("clock", sizeof(Clock))
        self.information = self.table("information", r, r, self.pitch)
        self.inverse = self.table("inverse", r, r, self.pitch)
        self.spread = self.variable("spread", 1, r, self.pitch).data
        self.scores = self.variable("scores", self.period, r, self.pitch).data
        cdef double[:, ::1] all_visits = self.table("visits", 3, n + 1, n + 1)
        self.visits = all_visits[0]
        self.mean_visits = all_visits[1]
        self.period_visits = all_visits[2]
        self.scratch = zeros((self.period + r) * LANES + 4 * self.pitch + (r + 1) * self.period)
        self.totals = zeros(self.pitch)

        for m in range(r):
            self.inverse[m, m] = 1
        for i in range(n + 1):
            self.visits[i] = visits[i] / GAIN
        for i in range(n):
            self.clock.time += visits[i]
        self.clock.variance = 1 / self.clock.time

    cdef void describe(self, Py_ssize_t parameter, int row, int state) noexcept:
        """Note that a coordinate moves this number of the parameter table."""
        cdef Coordinate* coordinate = self.coordinates + parameter
        cdef int informant = owner(self.model, row, state)
        if coordinate.copies == 0:
            coordinate[0] = Coordinate(row=row, state=state, owner=informant, law=-1, copies=0,
                                       kind=self.model.kind(row), n_coupled=1, following=-1, root=NULL)
        if coordinate.owner != informant:
            coordinate.owner = -1
        coordinate.copies += 1

    cdef int link_spans(self) except -1:
        """Give each coordinate its law, or its place in a coupled span."""
        cdef Py_ssize_t m
        cdef Py_ssize_t used = 0
        cdef Coordinate* coordinate
        cdef Span span
        laws = {}
        coupled = {}
        for m in range(self.n_parameters):
            coordinate = self.coordinates + m
            span = self.model.span(coordinate.row)
            if coordinate.kind == PROBABILITY:
                coordinate.law = laws.setdefault((span.first, coordinate.owner), m)
            elif span.end - span.first > 1:
                coupled.setdefault((span.first, coordinate.state), []).append((coordinate.row, m))
        self.roots = zeros(sum([triangle(len(members)) for members in coupled.values()]))
        for members in coupled.values():
            members.sort()
            for place, (_, m) in enumerate(members):
                self.coordinates[m].n_coupled = len(members) if place == 0 else 0
                self.coordinates[m].following = members[place + 1][1] if place + 1 < len(members) else -1
                self.coordinates[m].root = self.roots.data + used
                used += place + 1
        return 0

    cdef inline double value(self, Coordinate coordinate) noexcept nogil:
        return self.model.table[coordinate.row, coordinate.state]

    cdef inline double unit(self, Coordinate coordinate) noexcept nogil:
        return self.model.units[coordinate.row, coordinate.state]

    cdef inline Py_ssize_t n_active(self) noexcept nogil:
        """The initial law is left out until a second sequence comes."""
        return self.n_parameters - (self.model.n_states if self.n_sequences[0] < 2 else 0)

    cdef inline double exposure(self, const double[::1] visits, Coordinate coordinate) noexcept nogil:
        """The visits that inform a coordinate."""
        cdef double total = 0
        cdef int i
        if coordinate.owner >= 0:
            return visits[coordinate.owner] * coordinate.copies
        for i in range(self.model.n_states):
            total += visits[i]
        return total * coordinate.copies / self.model.n_states

    cdef inline double n_trials(self, Coordinate coordinate) noexcept nogil:
        return self.model.n_trials(coordinate.row, coordinate.state)

    cdef inline double link_unit(self, Coordinate coordinate) noexcept nogil:
        return self.model.link_unit(coordinate.row, coordinate.state) if coordinate.kind == LOCATION else 0

    cdef void begin_sequence(self, Py_ssize_t time) noexcept nogil:
        cdef int i
        cdef int n = self.model.n_states
        cdef double initial
        Online.begin_sequence(self, time)
        if self.has_opening:
            self.design.note_opening(self, time)
        if self.n_sequences[0] >= 2:
            self.period_visits[n] += 1
            for i in range(n):
                initial = self.model.table[self.model.initial_row, i]
                if initial > 0 and not self.has_opening:
                    self.log_slopes.data[position(self.n_states, i, self.n_parameters - n + i)] = 1 / initial

    cdef void learn(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.carried(work)
        cdef Py_ssize_t t, i, earlier
        cdef Py_ssize_t n = self.model.n_states
        cdef const vd* filtered
        cdef bint is_observed
        derivative.end_chunk = (self.n_active() + LANES - 1) // LANES
        for t in range(work.block.n_steps):
            is_observed = self.take_observation(work, t)
            self.guard(1)
            self.differentiate(work, t, &derivative)
            filtered = work.saved.filtered.mantissa + t * work.block.layout.stride
            if self.design is not None:
                self.design.note_step(self, work, t, <Py_ssize_t>self.clock.n_batched)
            if is_observed and 0 <= self.clock.n_batched < self.period:
                memcpy(self.scores + <Py_ssize_t>self.clock.n_batched * self.pitch, derivative.score,
                       derivative.end_chunk * sizeof(vd))
                self.clock.n_batched += 1
                for earlier in range(self.n_states // n):
                    for i in range(n):
                        self.period_visits[i] += (<const double*>filtered)[earlier * n + i]
        if self.n_seen % self.period == 0 and 1 <= self.clock.n_batched <= self.period:
            self.finish_period(work)

    cdef void finish_period(self, Work* work) noexcept nogil:
        """Move the estimate by this period's scores, and clear them."""
        if self.design is not None:
            self.design.follow(self, work, <Py_ssize_t>self.clock.n_batched,
                               min(self.clock.n_averaged, self.memory) / GAIN, self.mean_visits)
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
        memset(&self.period_visits[0], 0, self.period_visits.shape[0] * sizeof(double))

    cdef void whiten(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Factorise the couplings of the span that starts at a coordinate, and divide `count` scores by the factor."""
        cdef Py_ssize_t i, j, k, t, earlier
        cdef Py_ssize_t m = first
        cdef double* root
        cdef double rest
        for i in range(self.coordinates[first].n_coupled):
            root = self.coordinates[m].root
            earlier = first
            for j in range(i + 1):
                rest = self.model.coupling(self.coordinates[m].row, self.coordinates[earlier].row,
                                           self.coordinates[first].state)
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
        """Keep a span's step to half a unit in all, which leaves a covariance definite, and undo the whitening.

        A predictor under a link also moves by at most one.
        """
        cdef Py_ssize_t i, j
        cdef Py_ssize_t m = first
        cdef Py_ssize_t size = self.coordinates[first].n_coupled
        cdef Py_ssize_t* members = <Py_ssize_t*>(steps + 2 * self.pitch)
        cdef double length = 0
        for i in range(size):
            members[i] = m
            length = length + steps[m] * steps[m]
            m = self.coordinates[m].following
        for i in range(size):
            steps[members[i]] /= max(max(2.0, self.link_unit(self.coordinates[first])) * sqrt(length), 1.0)
        for i in reversed(range(size)):
            steps[members[i]] /= self.coordinates[members[i]].root[i]
            for j in range(i):
                steps[members[j]] -= self.coordinates[members[i]].root[j] * steps[members[i]]

    cdef void standardise(self) noexcept nogil:
        """Keep of each score what moves a law along its simplex, and put it in natural units."""
        cdef Py_ssize_t t, m
        cdef Py_ssize_t r = self.n_active()
        cdef Py_ssize_t count = <Py_ssize_t>self.clock.n_batched
        cdef Py_ssize_t pitch = self.pitch
        cdef double limit = 10 * sqrt(self.clock.time)  # only a start with a probability far below its floor gets here
        cdef double* scores = self.scores
        cdef double* means
        cdef double factor
        self.model.measure()
        memset(self.scratch.data, 0, (r + 1) * count * sizeof(double))
        for m in range(r):
            if self.coordinates[m].law >= 0:
                means = self.scratch.data + (self.coordinates[m].law + 1) * count
                factor = self.value(self.coordinates[m])
                for t in range(count):
                    means[t] += factor * scores[t * pitch + m]
        for m in range(r):
            means = self.scratch.data + (self.coordinates[m].law + 1) * count
            factor = self.unit(self.coordinates[m])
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
        cdef Py_ssize_t t, m, k
        cdef Py_ssize_t count = <Py_ssize_t>self.clock.n_batched
        cdef double rate = self.averaging_rate(self.clock.n_averaged + count)
        cdef double* limits = self.scratch.data
        cdef vd total, squares
        cdef vd* score
        cdef Coordinate coordinate
        memset(limits, 0, self.pitch * sizeof(double))
        for m in range(self.n_active()):
            coordinate = self.coordinates[m]
            limits[m] = (2 if coordinate.kind == SCALE else 1 + self.link_unit(coordinate)) * LARGEST_SCORE
            if coordinate.kind == RATE:
                limits[m] *= 1 + 1 / sqrt(self.value(coordinate) * self.n_trials(coordinate))
            elif coordinate.kind == PROBABILITY:
                limits[m] *= sqrt(self.n_trials(coordinate)) + 1 / self.unit(coordinate)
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
        """Alternate the signs of a variance's scores if they all ask for less, or a shape's if for more, before they
        go into R.

        Those of a state that reads one value do so for ever. R would take that for a link with the state's transitions,
        which would then be pushed aside for ever. This way its diagonal is kept, and its links cancel.
        """
        cdef Py_ssize_t t, m
        cdef Py_ssize_t count = <Py_ssize_t>self.clock.n_batched
        cdef double largest
        for m in range(self.n_active()):
            if self.coordinates[m].kind == SCALE and fabs(self.totals.data[m]) > 2:
                largest = 0
                for t in range(count):
                    largest = max(largest, -copysign(1, self.totals.data[m]) * self.scores[t * self.pitch + m])
                if largest < 1e-3:
                    for t in range(0, count, 2):
                        self.scores[t * self.pitch + m] = -self.scores[t * self.pitch + m]

    cdef void average(self) noexcept nogil:
        """Take the period into the clock, the visits and R."""
        cdef Py_ssize_t t, m, chunk
        cdef Py_ssize_t n = self.model.n_states
        cdef Py_ssize_t r = self.n_active()
        cdef Py_ssize_t count = <Py_ssize_t>self.clock.n_batched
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
                self.visits[m] = fade(self.visits[m], gain, self.memory, n) + self.period_visits[m]
            else:
                self.visits[m] += self.period_visits[m] / GAIN
            self.mean_visits[m] += rate * (self.period_visits[m] / count - self.mean_visits[m])
        for chunk in range((r + LANES - 1) // LANES):
            for t in range(count):
                column[t] = (<vd*>(self.scores + t * self.pitch))[chunk]
            # Only the lower triangle is kept.
            dense_step(count, r - chunk * LANES, self.scores + chunk * LANES, self.pitch, column, products)
            for m in range(chunk * LANES, r):
                target = <vd*>&self.information[m, 0] + chunk
                target[0] = vfma(products[m - chunk * LANES], splat(rate / count), (1 - rate) * target[0])

    cdef inline double damping(self) noexcept nogil:
        """A drifting estimate is never close enough to a maximum for a full Newton step."""
        return 1 if self.clock.time > self.memory else LEAST_DAMPING

    cdef void invert(self, Tasks tasks) noexcept nogil:
        """Set `inverse` from R, with each coordinate shrunk to the identity as far as it is in doubt."""
        cdef Py_ssize_t m, k
        cdef Py_ssize_t r = self.n_active()
        cdef double* scales = self.scratch.data
        cdef double share, events, doubt
        cdef double steps = min(self.clock.n_averaged, 4 * self.memory)
        cdef Coordinate coordinate
        for m in range(r):
            coordinate = self.coordinates[m]
            share = self.exposure(self.mean_visits, coordinate)
            events = steps * share
            if coordinate.kind != LOCATION and coordinate.kind != SCALE:
                events *= min(self.value(coordinate) * self.n_trials(coordinate), 1.0)
            events /= max(self.link_unit(coordinate) * self.link_unit(coordinate), 1.0)
            # A shape near its limit, such as a size on Poisson counts, cannot take its share of a step.
            if coordinate.kind == SCALE and coordinate.n_coupled == 1:
                events /= max((self.unit(coordinate) / (2 * self.value(coordinate))) ** 2, 1.0)
            doubt = min(PRIOR_EVENTS / (PRIOR_EVENTS + events) + r / steps, 1.0)
            # Scores that vary more than the model allows would pass that noise on to every coordinate coupled to them.
            if self.spread[m] > OVERDISPERSED * share:
                doubt = 1 - (1 - doubt) * (OVERDISPERSED * share / self.spread[m]) ** 2
            # Hiding the states cannot add information, so a diagonal entry above its share is noise.
            scales[m] = sqrt((1 - doubt) / max(self.information[m, m], share)) if doubt < 1 else 0
            for k in range(m + 1):
                self.inverse[m, k] = self.inverse[k, m] = self.information[m, k] * scales[m] * scales[k]
            self.inverse[m, m] += doubt + self.damping()
        invert_in_place(&self.inverse[0, 0], r, self.pitch, tasks)

    cdef void move(self) noexcept nogil:
        """Take the step, with a limit on how far each number goes."""
        cdef Py_ssize_t m, k
        cdef Py_ssize_t r = self.n_active()
        cdef const double* total = self.totals.data
        cdef double* direction = self.scratch.data
        cdef double* roots = direction + self.pitch
        cdef const vd* row
        cdef double unit, value, step, growth
        cdef Coordinate coordinate
        cdef Term term
        memset(direction, 0, self.pitch * sizeof(double))
        for m in range(r):
            roots[m] = 1 / sqrt(self.exposure(self.visits, self.coordinates[m]))
            row = <const vd*>&self.inverse[m, 0]
            for k in range(self.n_chunks):
                (<vd*>direction)[k] += row[k] * (total[m] * roots[m])
        copy_table(self.model.table, self.model.previous)
        for m in range(r):
            direction[m] *= roots[m]
        for m in range(r):
            if self.coordinates[m].n_coupled > 1:
                self.unwhiten(m, direction)
        for m in range(r):
            coordinate = self.coordinates[m]
            unit = self.unit(coordinate)
            value = self.value(coordinate)
            step = direction[m] * unit
            if coordinate.n_coupled == 1 and coordinate.kind == LOCATION:
                unit /= max(2.0, self.link_unit(coordinate))
                step = min(max(step, -unit), unit)
            elif coordinate.n_coupled == 1:
                # A count may also grow by what two events would give it.
                growth = 0 if coordinate.kind == SCALE else 2 * roots[m] * roots[m]
                if coordinate.kind == RATE:
                    growth /= self.n_trials(coordinate)
                step = min(max(step, -value / 2), value + growth)
            self.model.table[coordinate.row, coordinate.state] = value + step
        for term in self.terms[self.n_transition_terms:self.n_terms]:  # a shared number goes to all its copies
            self.model.table[term.row, term.state] = self.value(self.coordinates[term.parameter])
        if self.clock.time > self.memory:
            self.hold_scales_if_stuck(self.model.previous, 1)
        self.settle(self.visits)


cdef void invert_in_place(double* matrix, Py_ssize_t size, Py_ssize_t pitch, Tasks tasks) noexcept nogil:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix. Other columns are zero."""
    cdef Py_ssize_t pivot, row, k
    cdef Py_ssize_t n_vectors = (size + LANES - 1) // LANES
    cdef vd* source
    cdef vd* target
    cdef double factor
    for pivot in range(size):
        if tasks.interrupted(0, size * size / 4.0):
            return
        source = <vd*>(matrix + pivot * pitch)
        factor = 1 / matrix[pivot * pitch + pivot]
        matrix[pivot * pitch + pivot] = 1
        for k in range(n_vectors):
            source[k] = source[k] * factor
        for row in range(size):
            if row != pivot:
                target = <vd*>(matrix + row * pitch)
                factor = -matrix[row * pitch + pivot]
                matrix[row * pitch + pivot] = 0
                for k in range(n_vectors):
                    target[k] = vfma(source[k], splat(factor), target[k])
