"""The filter of a switching autoregression, with the missing values among its lags summed out.

Given the path, those values are normal, so their exact law is a mixture with a term for each path since the gap
began. This keeps a *component* for each history of the last few states, and merges the rest by their means and
covariances: the generalised pseudo-Bayesian filter. A *branch* is a component followed by one more state j. With m
and P the component's moments, and a the coefficients of state j on the unknown lags:

    y[t] ~ N(mu, s)        mu = intercept + the known lags' terms + a . m        s = variance + a' P a

An observed value conditions (m, P), as in Kalman's filter, and a missing one joins them. The result is the density of
y[t] in each state, B[j] = the sum of its branches' densities, weighted by their shares of that state. The plain
filter on those densities gives the mixture's likelihood.

Only *gap steps* need this: those that lack their value or one of its lags. The shares depend a little on the law of
the state before the gap, so the filter starts LEAD_IN steps earlier from a uniform law, and passes over the rest.

The likelihood conditions on each sequence's first p values in a row, or on its first 2 p values if those come sooner.
"""

import numpy as np

from hmmcore.gaps.carried import Forecasts, Mixture, Trail

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isnan, log
from libc.string cimport memcpy

from hmmcore.gaps.numbers cimport N_SLOPES, Dual, constant, number
from hmmcore.gaps.step cimport CARRIED, GIVEN, UNIFORM, Step, take_step
from hmmcore.base.scratch cimport Carver, carve_doubles
from hmmcore.base.simd cimport LANES, flush_subnormals, restore_float_mode

LEAD_IN = 32
cdef Py_ssize_t LEAD_STEPS = LEAD_IN
cdef double WORK_BETWEEN_POLLS = 5e6  # operations


cdef class Gaps:
    """Gaps(series, starts, order, first): where a series has its gap steps, which does not depend on the parameters.

    Sequences begin at the rows `starts`. The filter takes up at row `first`, and the rows before it are only lags.
    `steps` holds the rows of the gap steps.
    """

    def __init__(self, series, starts, Py_ssize_t order, Py_ssize_t first):
        self.series = series
        self.starts = starts
        self.order = order
        self.first = first
        bounds = np.concatenate([[first], starts, [len(series)]])
        if order < 1 or first < 0 or (np.diff(bounds) < 0).any():
            raise ValueError("the order must be positive, and `first` and `starts` must be rows in order")
        missing = np.flatnonzero(np.isnan(series))
        self.most_unknown = (missing.searchsorted(missing + order) - np.arange(len(missing))).max(initial=0)
        # Each missing value reaches p steps on, unless another comes or its sequence ends before that.
        ends = np.minimum(missing + order + 1, bounds[1:][bounds[1:].searchsorted(missing, "right")])
        ends = np.minimum(ends, np.append(missing[1:], len(series)))[:len(missing)]
        counts = np.maximum(ends - np.maximum(missing, first), 0)
        self.step_rows = self.steps = np.arange(counts.sum()) + np.repeat(ends - counts.cumsum(), counts)


cdef class Frames:
    """Frames, and the memory behind them: numbers[index] is a frame's, with a row for each number."""


cdef inline void run_step(MixtureFilter self, const Frame* before, Frame* frame, number zero) noexcept nogil:
    """Hand the step what the caller has given for it, and take it."""
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = self.n_states
    cdef number* log_predicted = <number*>frame.log_predicted
    if self.transitions is not None:
        for i in range(n):
            for j in range(n):
                (<number*>self.model.log_transition)[i * n + j] = constant(
                    zero, log(self.transitions[frame.step.time, i, j]))
    if frame.step.origin == GIVEN:
        for j in range(n):
            if self.seeds is not None and frame.step.slot >= 0:
                log_predicted[j] = constant(zero, self.seeds[frame.step.slot, j])
            else:
                log_predicted[j] = (<number*>self.log_initial)[j]
    take_step(&self.model, before, frame, self.spare, zero)


cdef class MixtureFilter:
    """MixtureFilter(gaps, numbers, depth, entry=None, transitions=None, known_states=None). For one thread at a time.

    The model's `numbers` have N columns, and these rows: N of log Q, the intercepts, p of coefficients, the variances,
    and the log of the initial law. Derivatives are in those, flattened. A component remembers `depth` states. `entry`
    is the Mixture at the row where the filter takes up; without one, a sequence begins there. `transitions`,
    (T, N, N), replaces Q, and `known_states`, (T,), is -1 where the state is not known.

    Each pass but that of `slopes` returns its Stop last.
    """

    def __init__(self, Gaps gaps not None, numbers, int depth, entry=None, transitions=None, known_states=None):
        self.gaps = gaps
        self.numbers = numbers
        self.entry = entry
        self.transitions = transitions
        self.known_states = known_states
        self.seeds = None
        n = self.n_states = numbers.shape[1]
        length = gaps.series.shape[0]
        if n < 1 or len(numbers) != n + gaps.order + 3 or depth < 1 or n ** (<object>depth + 1) >= 2 ** 31:
            raise ValueError("the model's numbers do not match the order, or the depth is out of range")
        if transitions is not None and transitions.shape != (length, n, n):
            raise ValueError(f"transitions must have shape {(length, n, n)}")
        if known_states is not None and known_states.shape != (length,):
            raise ValueError(f"known_states must have shape {(length,)}")
        self.most_components = n ** <object>depth
        self.most_branches = self.most_components * n
        self.n_numbers = numbers.size

    cdef int open(self, Py_ssize_t first_slope, Py_ssize_t width) except -1:
        """Prepare a pass in plain numbers, if `width` is 1; or else in dual ones, with slopes from `first_slope` on."""
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t p = self.gaps.order
        values = np.eye(self.n_numbers, width, 1 - first_slope)
        values[:, 0] = self.numbers.ravel()
        cdef double[:, ::1] numbers = values
        cdef double[::1] spare_numbers = np.zeros((self.gaps.most_unknown + 1) * width)
        cdef double[::1] spare_doubles = np.zeros(2 * self.most_branches + LANES)
        self.owners = (numbers, spare_numbers, spare_doubles)
        self.width = width
        self.spare = Spare(numbers=&spare_numbers[0], doubles=&spare_doubles[0])
        self.log_initial = &numbers[(n + p + 2) * n, 0]
        self.model = Model(n_states=n, order=p, largest_variance=largest_variance(self.numbers[n + p + 1].max()),
                           intercepts=&numbers[n * n, 0], coefficients=&numbers[(n + 1) * n, 0],
                           variances=&numbers[(n + p + 1) * n, 0], log_transition=&numbers[0, 0])
        return 0

    cdef Frames new_frames(self, Py_ssize_t count):
        cdef Py_ssize_t index
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t k = self.gaps.most_unknown
        cdef Py_ssize_t branches = self.most_branches
        cdef Py_ssize_t carried = carried_size(n, self.most_components, k)
        cdef Py_ssize_t unit = self.width
        cdef Py_ssize_t size = carried + n * (n + 2) + branches * (5 + 2 * k + k * k) + self.most_components
        cdef Frames result = Frames()
        cdef unsigned char[::1] structs = np.zeros(count * sizeof(Frame), np.uint8)
        cdef int[:, ::1] lags = np.zeros((count, k + 1), np.intc)
        cdef Frame* frame
        cdef Carver carver
        result.numbers = np.zeros((count, size, self.width))
        result.owners = (structs, lags)
        result.frames = <Frame*>&structs[0]
        for index in range(count):
            frame = result.frames + index
            carver = Carver(&result.numbers[index, 0, 0], 0)
            frame.lags = &lags[index, 0]
            frame.log_filtered = carve_doubles(&carver, carried * unit)
            frame.log_predicted = carve_doubles(&carver, n * unit)
            frame.log_densities = carve_doubles(&carver, n * unit)
            frame.transition_shares = carve_doubles(&carver, n * n * unit)
            frame.log_priors = carve_doubles(&carver, branches * unit)
            frame.forecast_means = carve_doubles(&carver, branches * unit)
            frame.forecast_variances = carve_doubles(&carver, branches * unit)
            frame.cross_covariances = carve_doubles(&carver, branches * k * unit)
            frame.branch_means = carve_doubles(&carver, branches * k * unit)
            frame.branch_covariances = carve_doubles(&carver, branches * k * k * unit)
            frame.branch_scales = carve_doubles(&carver, branches * unit)
            frame.branch_shares = carve_doubles(&carver, branches * unit)
            frame.component_shares = carve_doubles(&carver, self.most_components * unit)
        return result

    cdef void lay_out(self, Frame* frame, Py_ssize_t n_components, Py_ssize_t n_unknown) noexcept nogil:
        """Pack what the frame carries to the next step as a Mixture's numbers are."""
        cdef Py_ssize_t unit = self.width
        cdef Carver carver = Carver(frame.log_filtered, self.n_states * unit)
        frame.log_weights = carve_doubles(&carver, n_components * unit)
        frame.means = carve_doubles(&carver, n_components * n_unknown * unit)
        frame.covariances = carve_doubles(&carver, 0)

    cdef Cursor enter(self, Frames frames, Py_ssize_t first_slope) except *:
        """Put the entry in frame 0."""
        cdef Py_ssize_t lag
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t p = self.gaps.order
        cdef Cursor cursor = Cursor(time=self.gaps.first, slot=0, sequence=0, n_lags=0, n_given=2 * p, n_components=n,
                                    n_unknown=0, origin=GIVEN)
        if self.entry is None:
            return cursor
        cursor.n_lags = self.entry.n_lags
        cursor.n_given = self.entry.n_given
        cursor.origin = CARRIED
        if not (0 <= cursor.n_lags <= min(p, cursor.time) and 0 <= cursor.n_given <= 2 * p):
            raise ValueError("the mixture's counts do not match the order")
        for lag in range(1, cursor.n_lags + 1):
            if isnan(self.gaps.series[cursor.time - lag]):
                frames.frames[0].lags[cursor.n_unknown] = lag
                cursor.n_unknown += 1
        size = len(self.entry.numbers)
        while cursor.n_components < self.most_components and cursor.n_unknown > 0:
            if carried_size(n, cursor.n_components, cursor.n_unknown) == size:
                break
            cursor.n_components *= n
        if (carried_size(n, cursor.n_components, cursor.n_unknown) != size
                or 0 < cursor.n_lags == cursor.n_unknown < p):
            raise ValueError("the mixture does not match the values before it")
        numbers = np.asarray(frames.numbers[0, :size])
        numbers[:, 0] = self.entry.numbers
        if self.width > 1 and self.entry.slopes is not None:
            slopes = self.entry.slopes[:, first_slope:first_slope + N_SLOPES]
            numbers[:, 1:1 + slopes.shape[1]] = slopes
        self.lay_out(frames.frames, cursor.n_components, cursor.n_unknown)
        return cursor

    cdef object leave(self, Cursor cursor, Frames frames, Py_ssize_t index):
        """The end of a pass whose last frame is `index`."""
        if cursor.origin != CARRIED:
            return None
        numbers = np.array(frames.numbers[index, :carried_size(self.n_states, cursor.n_components, cursor.n_unknown)])
        slopes = numbers[:, 1:] if self.width > 1 else None
        return Mixture(cursor.n_lags, cursor.n_given, numbers[:, 0], slopes), cursor.time

    cdef bint seek(self, Cursor* cursor) noexcept nogil:
        """Move on to the next step that a gap step depends on. False if there is none."""
        cdef Py_ssize_t length = self.gaps.series.shape[0]
        cdef Py_ssize_t next_gap = length
        cdef Py_ssize_t lead_in = LEAD_STEPS if self.seeds is None else 0
        if cursor.slot < self.gaps.step_rows.shape[0]:
            next_gap = self.gaps.step_rows[cursor.slot]
        while cursor.sequence < self.gaps.starts.shape[0] and self.gaps.starts[cursor.sequence] <= next_gap:
            cursor[0] = Cursor(time=self.gaps.starts[cursor.sequence], slot=cursor.slot, sequence=cursor.sequence + 1,
                               n_lags=0, n_given=2 * self.gaps.order, n_components=self.n_states, n_unknown=0,
                               origin=GIVEN)
        if cursor.n_given == 0 and cursor.n_unknown == 0:
            if next_gap - cursor.time > lead_in:
                cursor.time = next_gap - lead_in
                cursor.origin = UNIFORM
            return next_gap < length
        return next_gap < length or (cursor.origin == CARRIED and cursor.time < length)

    cdef void plan(self, Cursor* cursor, const Frame* before, Frame* frame) noexcept nogil:
        """Describe the step at the cursor in the frame, and move the cursor past it."""
        cdef Py_ssize_t u
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t p = self.gaps.order
        cdef Step* step = &frame.step
        step.time = cursor.time
        step.origin = cursor.origin
        step.value = &self.gaps.series[step.time]
        step.stride = self.gaps.series.strides[0] // <Py_ssize_t>sizeof(double)
        step.slot = -1
        if cursor.slot < self.gaps.step_rows.shape[0] and self.gaps.step_rows[cursor.slot] == step.time:
            step.slot = cursor.slot
            cursor.slot += 1
            if self.seeds is not None and cursor.n_unknown == 0:
                step.origin = GIVEN
        step.known_state = -1 if self.known_states is None else self.known_states[step.time]
        step.is_observed = not isnan(step.value[0])
        step.is_counted = step.is_observed and cursor.n_given == 0 and cursor.n_lags == p
        step.has_lags = cursor.n_lags == p
        step.adds_unknown = not step.is_observed and cursor.n_lags > 0

        step.n_unknown_before = cursor.n_unknown
        step.n_unknown = 0
        if step.adds_unknown:
            frame.lags[0] = 1
            step.n_unknown = 1
        for u in range(cursor.n_unknown):
            if before.lags[u] < p:
                frame.lags[step.n_unknown] = before.lags[u] + 1
                step.n_unknown += 1
        step.n_parents = cursor.n_components if cursor.n_unknown > 0 else 1
        step.n_components = min(step.n_parents * n, self.most_components) if step.n_unknown > 0 else n
        self.lay_out(frame, step.n_components, step.n_unknown)

        cursor.time = step.time + 1
        cursor.origin = CARRIED
        cursor.n_components = step.n_components
        cursor.n_unknown = step.n_unknown
        if step.is_observed or step.adds_unknown:
            cursor.n_lags = min(cursor.n_lags + 1, p)
        if step.is_observed and cursor.n_given > 0:
            cursor.n_given = 0 if cursor.n_lags == p and step.n_unknown == 0 else cursor.n_given - 1

    cdef int advance(self, Cursor* cursor, const Frame* before, Frame* frame) except -1 nogil:
        """Take the next step that is needed, into `frame`. Returns whether there was one."""
        cdef Dual dual_zero
        if not self.seek(cursor):
            return False
        self.plan(cursor, before, frame)
        # The weights of unlikely branches would be subnormal, which is slow.
        cdef unsigned float_mode = flush_subnormals()
        if self.width == 1:
            run_step(self, before, frame, <double>0)
        else:
            dual_zero.value = 0
            run_step(self, before, frame, constant(dual_zero, 0))
        restore_float_mode(float_mode)
        self.work_since_poll += self.width * self.most_branches * (
            8 + self.gaps.order + frame.step.n_unknown * frame.step.n_unknown)
        if self.work_since_poll > WORK_BETWEEN_POLLS:
            self.work_since_poll = 0
            with gil:
                PyErr_CheckSignals()
        return True

    def log_densities(self):
        """(G, N): log B at each gap step, which is zero where the likelihood has no term."""
        cdef Tabulation table = Tabulation(self)
        return np.asarray(table.log_densities), run(self, table, 0, 1)

    def trail(self, seeds=None):
        """The log-densities and the Trail. `seeds`, (G, N), are log predicted laws, used in place of each lead-in."""
        if seeds is not None and seeds.shape != (len(self.gaps.steps), self.n_states):
            raise ValueError("seeds must have a law for each gap step")
        cdef TrailRecord record = TrailRecord(self)
        self.seeds = seeds
        try:
            return np.asarray(record.log_densities), record.trail, run(self, record, 0, 1)
        finally:
            self.seeds = None

    def forecasts(self):
        """The Forecasts."""
        cdef ForecastRecord record = ForecastRecord(self)
        return record.forecasts, run(self, record, 0, 1)

    def slopes(self):
        """The log-densities and their derivatives, (G, N, the model's numbers), by the forward mode."""
        cdef SlopeRecord record = SlopeRecord(self)
        for record.first_slope in range(0, self.n_numbers, N_SLOPES):
            run(self, record, record.first_slope, 1 + N_SLOPES)
        return np.asarray(record.log_densities), np.asarray(record.slopes)


cdef object run(MixtureFilter recursion, Tabulation record, Py_ssize_t first_slope, Py_ssize_t width):
    """One pass, in two frames that take turns."""
    recursion.open(first_slope, width)
    cdef Frames frames = recursion.new_frames(2)
    cdef Cursor cursor = recursion.enter(frames, first_slope)
    cdef Py_ssize_t latest = 0
    with nogil:
        while recursion.advance(&cursor, frames.frames + latest, frames.frames + 1 - latest):
            latest = 1 - latest
            if frames.frames[latest].step.slot >= 0:
                record.take(frames.frames + latest)
    return recursion.leave(cursor, frames, latest)


cdef class Tabulation:
    """Keeps the log-densities of each gap step. A subclass keeps more."""

    cdef double[:, ::1] log_densities

    def __init__(self, MixtureFilter recursion):
        self.log_densities = np.zeros((len(recursion.gaps.steps), recursion.n_states))

    cdef void take(self, const Frame* frame) noexcept nogil:
        copy_row(frame.log_densities, self.log_densities.shape[1], &self.log_densities[frame.step.slot, 0])


cdef inline void copy_row(const void* source, Py_ssize_t size, double* target) noexcept nogil:
    memcpy(target, source, size * sizeof(double))


cdef class TrailRecord(Tabulation):
    cdef object trail
    cdef int32_t[:, ::1] sizes
    cdef double[:, ::1] branch_shares, component_shares, log_filtered

    def __init__(self, MixtureFilter recursion):
        Tabulation.__init__(self, recursion)
        count = len(recursion.gaps.steps)
        self.trail = Trail(sizes=np.zeros((count, 2), np.int32),
                           branch_shares=np.zeros((count, recursion.most_branches)),
                           component_shares=np.zeros((count, recursion.most_components)),
                           log_filtered=np.zeros((count, recursion.n_states)))
        self.sizes, self.branch_shares, self.component_shares, self.log_filtered = self.trail

    cdef void take(self, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t slot = frame.step.slot
        cdef Py_ssize_t n = self.log_filtered.shape[1]
        Tabulation.take(self, frame)
        self.sizes[slot, 0] = frame.step.n_parents * n
        self.sizes[slot, 1] = frame.step.n_components
        copy_row(frame.branch_shares, frame.step.n_parents * n, &self.branch_shares[slot, 0])
        copy_row(frame.component_shares, frame.step.n_components, &self.component_shares[slot, 0])
        copy_row(frame.log_filtered, n, &self.log_filtered[slot, 0])


cdef class ForecastRecord(Tabulation):
    cdef object forecasts
    cdef double[:, ::1] log_shares, means, variances

    def __init__(self, MixtureFilter recursion):
        Tabulation.__init__(self, recursion)
        shape = len(recursion.gaps.steps), recursion.most_branches
        self.forecasts = Forecasts(np.full(shape, -np.inf), np.zeros(shape), np.ones(shape))
        self.log_shares, self.means, self.variances = self.forecasts

    cdef void take(self, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t branch
        cdef Py_ssize_t slot = frame.step.slot
        cdef Py_ssize_t n = self.log_densities.shape[1]
        cdef double log_share
        if not frame.step.is_counted:
            self.log_shares[slot, :] = NAN
            return
        for branch in range(frame.step.n_parents * n):
            log_share = (<double*>frame.log_priors)[branch] - (<double*>frame.log_predicted)[branch % n]
            if not isnan(log_share):  # as it is in a state that cannot occur
                self.log_shares[slot, branch] = log_share
        copy_row(frame.forecast_means, frame.step.n_parents * n, &self.means[slot, 0])
        copy_row(frame.forecast_variances, frame.step.n_parents * n, &self.variances[slot, 0])


cdef class SlopeRecord(Tabulation):
    """For the passes in dual numbers, each of which has the slopes from `first_slope` on."""

    cdef Py_ssize_t first_slope
    cdef double[:, :, ::1] slopes

    def __init__(self, MixtureFilter recursion):
        Tabulation.__init__(self, recursion)
        self.slopes = np.zeros((len(recursion.gaps.steps), recursion.n_states, recursion.n_numbers))

    cdef void take(self, const Frame* frame) noexcept nogil:
        cdef const Dual* log_densities = <Dual*>frame.log_densities
        cdef Py_ssize_t j
        cdef Py_ssize_t count = min(<Py_ssize_t>N_SLOPES, self.slopes.shape[2] - self.first_slope)
        for j in range(self.slopes.shape[1]):
            self.log_densities[frame.step.slot, j] = log_densities[j].value
            copy_row(log_densities[j].slopes, count, &self.slopes[frame.step.slot, j, self.first_slope])
