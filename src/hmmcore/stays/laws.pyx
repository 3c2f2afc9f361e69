"""The jumps between states and the law of each one's stays: their tables, their statistics and their M-step.

The extra steps d of a stay are tabulated over a *window*, beyond which their law is continued geometrically. A
minimum stay alone has no window: its ratio is the diagonal of the matrix.

Parameters, with a column for each state: its N jumps, and then those of the family of d. The statistics are the
expected number of each jump, and then that family's.
"""

import numpy as np

from libc.math cimport INFINITY, exp, expm1, fabs, log, sqrt
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport PROBABILITY, Kind, Span
from hmmcore.base.laws cimport blend_counts
from hmmcore.base.layout cimport BLOCK, layout_of, padded
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, LOG2_E, times_power_of_two, vd, vexp
from hmmcore.base.wide cimport WideRow, wide_exp
from hmmcore.emissions.base cimport Block
from hmmcore.stays.numbers cimport (
    as_rows,
    entry_of,
    later,
    log_of,
    normal,
    plain,
    plus,
    set_entry,
    times,
    vector_at,
    wide,
    zero,
)
from hmmcore.transitions.equilibrium cimport count_equilibrium_rows, find_pulls, solve_equilibrium


cdef enum:
    LONGEST_WINDOW = 1 << 16
    SHORTEST_WINDOW = 256
    MEANS_IN_A_WINDOW = 24
    N_TABLES = 6

cdef double NEGLIGIBLE_MASS = 1e-20  # beyond the window
cdef double MOST_LOST_MASS = 1e-9  # or gained, by a window that is too short, before the law is normalised again


cdef inline Block block_of(int n_states, int n_steps, const double* lengths) noexcept nogil:
    cdef Block block = Block(layout_of(n_states, False), n_steps, 1, lengths)
    block.layout.stride = block.layout.n_vectors
    return block


cdef inline double log_ratio_at(const double* logs, Py_ssize_t length) noexcept nogil:
    return logs[length + 1] - logs[length] if logs[length + 1] > -INFINITY else -INFINITY


cdef double slack_of(const Stay* stay, Py_ssize_t window) noexcept nogil:
    """The sum of what each step of log p lacks of the steepest after it: zero if the law is log-concave."""
    cdef double steepest = stay.log_ratio
    cdef double total = 0
    cdef double step
    cdef Py_ssize_t d
    for d in reversed(range(window)):
        step = stay.logs[d + 1] - stay.logs[d]  # NaN between two zeros
        if step < steepest:
            total += steepest - step
        elif step > steepest:
            steepest = step
    return total * LOG2_E


cdef class StayLaws(Estimable):
    """StayLaws(table, minimums, extra, n_outcomes, is_stationary, window=None, is_elastic=False).

    `extra` is the kernel of a family of one column of counts, or None; `n_outcomes` is how many it has, or 0 for no
    end. By default the window suits the law. If it `is_elastic`, it is chosen again whenever that changes,
    and `window` is its limit.
    """

    def __init__(self, table, minimums, Emission extra, Py_ssize_t n_outcomes, bint is_stationary, window=None,
                 bint is_elastic=False):
        cdef Py_ssize_t j
        cdef Py_ssize_t n = table.shape[1]
        self.hold(table, n + (0 if extra is None else extra.n_statistics))
        if len(minimums) != n or min(minimums) < 1 or not 0 <= n_outcomes <= LONGEST_WINDOW:
            raise ValueError("each state needs a positive minimum, and a table must fit in the longest window")
        if self.n_parameters != n + (0 if extra is None else extra.n_parameters):
            raise ValueError("the table must have the jumps, and then the parameters of the extra steps")
        if extra is not None and (extra.n_states != n or extra.n_columns != 1):
            raise ValueError("the family of the extra steps must have one column, and the same states")
        self.extra = extra
        self.n_outcomes = n_outcomes
        self.is_stationary = is_stationary
        self.is_elastic = extra is not None and n_outcomes == 0 and (window is None or is_elastic)
        self.window = 0 if extra is None else n_outcomes or min(window or LONGEST_WINDOW, LONGEST_WINDOW)
        self.capacity = self.window
        cdef Py_ssize_t square = n * self.width
        cdef Py_ssize_t size = 5 * square + (2 * LEAP + count_equilibrium_rows(n)) * self.width
        self.storage = zeros(size + n * sizeof(Stay) // sizeof(double))
        self.jumps = Wides(self.storage.data, self.storage.data + square)
        self.arrivals = later(self.jumps, 2 * square)
        self.young_chances = Wides(self.storage.data + 4 * square, self.storage.data + 4 * square + LEAP * self.width)
        self.matrix = self.young_chances.exponents + LEAP * self.width
        self.stays = <Stay*>(self.storage.data + size)
        for j in range(square):
            set_entry(self.arrivals, j, zero())
        for j in range(LEAP * self.width):
            set_entry(self.young_chances, j, zero())
        for j in range(n):
            self.stays[j].minimum = minimums[j]
        self.allocate()
        self.refresh()
        if self.is_elastic and not is_elastic:
            self.is_elastic = False
            self.capacity = self.window
            self.allocate()
            self.refresh()

    cdef int allocate(self) except -1:
        """Only what is written takes up memory."""
        cdef Py_ssize_t j
        cdef Py_ssize_t pitch = self.capacity + 2 * BLOCK
        cdef double* own
        cdef Py_ssize_t size = N_TABLES * pitch + 2 * BLOCK
        self.tables = zeros(self.n_states * size)
        for j in range(self.n_states):
            own = self.tables.data + j * size + LEAP
            self.stays[j].logs = own
            self.stays[j].chances = Wides(own + pitch, own + 2 * pitch)
            self.stays[j].survivals = Wides(own + 3 * pitch, own + 4 * pitch)
            self.stays[j].plain_chances = own + 5 * pitch
            self.stays[j].powers = Wides(own + 6 * pitch, own + 6 * pitch + BLOCK)
        return 0

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t j
        self.take_jumps()
        self.lost_mass = 0
        if self.extra is not None:
            memcpy(self.extra.parameters.data, self.parameters.data + self.n_states * self.width,
                   self.extra.parameters.size * sizeof(double))
            self.extra.refresh()
            self.find_logs()
        for j in range(self.n_states):
            self.stays[j].n_cells = self.stays[j].minimum + self.window
            if self.extra is not None:
                self.tabulate(self.stays + j)
            self.extend(j)
        if self.is_stationary:
            self.find_flows()

    cdef void take_jumps(self) noexcept nogil:
        """And the whole of each law, if it is geometric."""
        cdef Py_ssize_t i, j, at
        cdef Stay* stay
        cdef bint is_geometric = self.extra is None
        for i in range(self.n_states):
            stay = self.stays + i
            stay.leaving = 0
            for j in range(self.width):
                at = i * self.width + j
                self.matrix[at] = self.parameters.data[j * self.width + i] if j < self.n_states else 0
                set_entry(self.jumps, at, zero() if is_geometric and i == j else wide(self.matrix[at]))
                if j < self.n_states:
                    set_entry(self.arrivals, j * self.width + i, entry_of(self.jumps, at))
                stay.leaving += 0 if i == j else self.matrix[at]
            if is_geometric:
                stay.ratio = wide(self.matrix[i * self.width + i])
                stay.log_ratio = log(self.matrix[i * self.width + i])
                stay.mean = stay.minimum - 1 + 1 / stay.leaving
                set_entry(stay.chances, 0, wide(1))
                set_entry(stay.survivals, 0, wide(1))

    cdef void find_logs(self) noexcept nogil:
        """Up to one past the window; and how long that is, if it is elastic."""
        cdef Scratch scratch
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* rows = claim(&scratch, (BLOCK + 2) * n_vectors)
        cdef vd* masses = rows + BLOCK * n_vectors
        cdef vd* means = masses + n_vectors
        cdef double lengths[BLOCK]
        cdef double ratio
        cdef vd chance
        cdef Py_ssize_t t, j, k
        cdef Py_ssize_t first = 0
        cdef bint is_enough = False
        memset(masses, 0, 2 * n_vectors * sizeof(vd))
        while first <= self.capacity + 1 and not is_enough:
            for t in range(BLOCK):
                lengths[t] = first + t
            self.extra.log_density(block_of(self.n_states, BLOCK, lengths), rows)
            for t in range(BLOCK):
                for k in range(n_vectors):
                    chance = vexp(rows[t * n_vectors + k])
                    masses[k] += chance
                    means[k] += chance * lengths[t]
                for j in range(self.n_states):
                    self.stays[j].logs[first + t] = (<double*>rows)[t * self.width + j]
            is_enough = self.is_elastic and first >= SHORTEST_WINDOW
            for j in range(self.n_states if is_enough else 0):
                ratio = exp(log_ratio_at(self.stays[j].logs, first))
                is_enough &= ((<double*>masses)[j] > 0.5
                              and exp(self.stays[j].logs[first]) < NEGLIGIBLE_MASS * (1 - ratio)
                              and first >= MEANS_IN_A_WINDOW * (self.stays[j].minimum + (<double*>means)[j]))
            if self.is_elastic:
                self.window = first
            first += BLOCK
        release(&scratch)

    cdef void tabulate(self, Stay* stay) noexcept nogil:
        cdef WideRow chances = as_rows(stay.chances)
        cdef Py_ssize_t window = self.window
        cdef Py_ssize_t d, k
        cdef Wide survival
        cdef double log_total
        # A law that still rises at the end of the longest window must fall after it.
        stay.log_ratio = min(log_ratio_at(stay.logs, window), -0.25 / LONGEST_WINDOW)
        stay.ratio = wide(exp(stay.log_ratio))
        stay.leaving = -expm1(stay.log_ratio)
        for k in range(padded(window + 1) // LANES):
            wide_exp(vector_at(stay.logs, k * LANES), chances, k)
        survival = normal(Wide(stay.chances.mantissas[window] / stay.leaving, stay.chances.exponents[window]))
        set_entry(stay.survivals, window, survival)
        stay.mean = stay.minimum - 1 + plain(survival) / stay.leaving
        for d in reversed(range(window)):
            survival = plus(survival, entry_of(stay.chances, d))
            set_entry(stay.survivals, d, survival)
            stay.mean += plain(survival)
        stay.slack = slack_of(stay, window)
        log_total = log_of(survival)
        if MOST_LOST_MASS < fabs(log_total) < INFINITY:
            self.lost_mass = max(self.lost_mass, fabs(log_total))
            for d in range(window + 2):
                stay.logs[d] -= log_total
            self.tabulate(stay)

    cdef void extend(self, Py_ssize_t state) noexcept nogil:
        """The tables that a leap reads, from the chances in the window."""
        cdef Stay* stay = self.stays + state
        cdef Wide power = wide(1)
        cdef Py_ssize_t d
        for d in range(LEAP + 1):
            set_entry(stay.powers, d, power)
            set_entry(stay.chances, self.window + d, normal(times(entry_of(stay.chances, self.window), power)))
            power = normal(times(power, stay.ratio))
        for d in range(LEAP):
            set_entry(stay.chances, -1 - d, zero())
            set_entry(self.young_chances, d * self.width + state, entry_of(stay.chances, max(d + 1 - stay.minimum, -1)))
        for d in range(padded(self.window + LEAP + 1) // LANES):
            (<vd*>stay.plain_chances)[d] = times_power_of_two(vector_at(stay.chances.mantissas, d * LANES),
                                                              vector_at(stay.chances.exponents, d * LANES))

    cdef void find_flows(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef Stay* stay
        cdef double total = 0
        solve_equilibrium(self.n_states, self.matrix, self.matrix + self.n_states * self.width, &self.equilibrium)
        for j in range(self.n_states):
            stay = self.stays + j
            stay.flow = self.equilibrium.law[j] * (stay.leaving if self.extra is None else 1)
            total += stay.flow * stay.mean
        for j in range(self.n_states):
            self.stays[j].flow /= total

    def summary(self):
        """Each state's mean stay; and its flow, if the chain is stationary."""
        return (np.array([self.stays[j].mean for j in range(self.n_states)]),
                np.array([self.stays[j].flow for j in range(self.n_states)]))

    def log_tables(self):
        """(N, W + 1) each: log p(d) and log S(d). Then (N,): the logarithm of the ratio."""
        cdef Py_ssize_t j, d
        cdef double[:, :, ::1] tables = np.empty((2, self.n_states, self.window + 1))
        for j in range(self.n_states):
            for d in range(self.window + 1):
                tables[0, j, d] = self.stays[j].logs[d]
                tables[1, j, d] = log_of(entry_of(self.stays[j].survivals, d))
        return *np.asarray(tables), np.array([self.stays[j].log_ratio for j in range(self.n_states)])

    def slopes(self):
        """(W + 2, parameters of the extra steps, N): the derivative of log p(d)."""
        cdef double length
        cdef Py_ssize_t d
        cdef double[:, :, ::1] result = np.zeros((self.window + 2, self.extra.n_parameters, self.width))
        for d in range(self.window + 2):
            length = d
            self.extra.slopes(&length, &result[d, 0, 0])
        return np.asarray(result)[:, :, :self.n_states]

    cdef void add_weights(self, Py_ssize_t first, int count, const double* weights, double* statistics) noexcept nogil:
        """Stays of up to BLOCK lengths from `first`, with a padded row of weights for each."""
        cdef double lengths[BLOCK]
        cdef int t
        for t in range(count):
            lengths[t] = first + t
        self.extra.accumulate(block_of(self.n_states, count, lengths), <const vd*>weights,
                              statistics + self.n_states * self.width)

    cdef void add_counts(self, const double* counts, Py_ssize_t pitch, Py_ssize_t n_lengths, const Tally* tallies,
                         double* statistics) noexcept nogil:
        """State j has had counts[j pitch + d] stays of each extra length d, under `n_lengths`."""
        cdef Py_ssize_t j, t, index
        if self.extra is None:
            for j in range(self.n_states):
                statistics[j * self.width + j] += tallies[j].n_prolonged
            return
        cdef Scratch scratch
        cdef double* weights = <double*>claim(&scratch, BLOCK * self.width // LANES)
        cdef double n_ratios
        memset(weights, 0, BLOCK * self.width * sizeof(double))
        for j in range(self.n_states):
            # The ratio is p(W + 1) / p(W), so each factor of it moves a count from the one length to the other.
            n_ratios = tallies[j].n_prolonged + tallies[j].n_open * plain(self.stays[j].ratio) / self.stays[j].leaving
            weights[j] = tallies[j].n_ended + tallies[j].n_open - n_ratios
            weights[self.width + j] = n_ratios
        self.add_weights(self.window, 2 if self.n_outcomes == 0 else 0, weights, statistics)
        for index in range((n_lengths + BLOCK - 1) // BLOCK):
            for t in range(min(<Py_ssize_t>BLOCK, n_lengths - index * BLOCK)):
                for j in range(self.n_states):
                    weights[t * self.width + j] = counts[j * pitch + index * BLOCK + t]
            self.add_weights(index * BLOCK, min(<Py_ssize_t>BLOCK, n_lengths - index * BLOCK), weights, statistics)
        release(&scratch)

    cdef void add_start(self, const double* first_states, double* statistics) noexcept nogil:
        """How the flows pull on the parameters, given the expected number of sequences that begin in each state.

        The pull comes as further counts. With it come some in proportion to the present laws, which have no slope, but
        keep the sums positive.
        """
        cdef Py_ssize_t i, j
        cdef Py_ssize_t n = self.n_states
        cdef double n_sequences = 0
        cdef const double* row
        cdef double ratio
        cdef const Stay* stay
        for j in range(n):
            n_sequences += first_states[j]
        if not (self.is_stationary and n_sequences > 0):
            return
        cdef Scratch scratch
        cdef Equilibrium chain
        cdef double* weights = <double*>claim(&scratch, (2 + count_equilibrium_rows(n)) * self.width // LANES)
        cdef double* pulls = weights + self.width
        solve_equilibrium(n, self.matrix, pulls + self.width, &chain)
        for j in range(n):
            weights[j] = first_states[j] / n_sequences - self.stays[j].flow * self.stays[j].mean + chain.law[j]
        find_pulls(&chain, weights, pulls)
        for i in range(n):
            stay = self.stays + i
            row = self.matrix + i * self.width
            for j in range(n):
                statistics[j * self.width + i] += n_sequences * chain.law[i] * row[j] * pulls[j]
            if self.extra is None:
                # Here a flow has the chance of leaving as a factor, whose slope is that of staying, turned round.
                ratio = plain(stay.ratio)
                statistics[i * self.width + i] += n_sequences * stay.flow * (stay.minimum - 1) * ratio / stay.leaving
                for j in range(n):
                    if j != i:
                        statistics[j * self.width + i] += first_states[i] * row[j] / stay.leaving
        release(&scratch)
        if self.extra is not None:
            self.add_longer_start(n_sequences, statistics)

    cdef void add_longer_start(self, double n_sequences, double* statistics) noexcept nogil:
        """A first stay is likelier the longer it is, so all flows fall as a mean stay grows."""
        cdef Scratch scratch
        cdef double* weights = <double*>claim(&scratch, BLOCK * self.width // LANES)
        cdef const Stay* stay
        cdef double ballast
        cdef bint is_spent = False
        cdef Py_ssize_t index, t, j, d
        memset(weights, 0, BLOCK * self.width * sizeof(double))
        for index in range((self.window + BLOCK - 1) // BLOCK):
            if is_spent:
                break
            is_spent = True
            for j in range(self.n_states):
                stay = self.stays + j
                is_spent &= plain(entry_of(stay.survivals, index * BLOCK)) < NEGLIGIBLE_MASS
                ballast = stay.n_cells if self.n_outcomes else 2 * stay.mean
                for t in range(min(<Py_ssize_t>BLOCK, self.window - index * BLOCK)):
                    d = index * BLOCK + t
                    weights[t * self.width + j] = (n_sequences * stay.flow * (ballast - stay.minimum - d)
                                                   * plain(entry_of(stay.chances, d)))
            self.add_weights(index * BLOCK, min(<Py_ssize_t>BLOCK, self.window - index * BLOCK), weights, statistics)
        release(&scratch)

    cdef double n_stays(self, Py_ssize_t state) noexcept nogil:
        """The draws from a state's laws, for each step that is spent in it."""
        cdef const Stay* stay = self.stays + state
        return 1 / stay.mean if self.extra is not None else 1 / (1 + (stay.minimum - 1) * stay.leaving)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return PROBABILITY if row < self.n_states else self.extra.kind(row - self.n_states)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        if row < self.n_states:
            return Span(0, self.n_states)
        cdef Span span = self.extra.span(row - self.n_states)
        return Span(self.n_states + span.first, self.n_states + span.end)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.n_stays(state)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t row, j
        cdef Py_ssize_t size = self.n_states * self.width
        for j in range(size):
            out[j] = sqrt(self.parameters.data[j])
        if self.extra is not None:
            self.extra.measure(out + size)
        for row in range(self.n_parameters):
            for j in range(self.n_states):
                out[row * self.width + j] /= sqrt(self.n_stays(j))

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        cdef Py_ssize_t at = self.n_states * self.width
        return self.extra is not None and self.extra.constrain(values + at, previous + at, is_free + at, floors + at)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t at = self.n_states * self.width
        cdef Scratch scratch
        cdef double* prior_stays = <double*>claim(&scratch, self.width // LANES)
        memset(prior_stays, 0, self.width * sizeof(double))
        for j in range(self.n_states):
            prior_stays[j] = prior_count[j] * self.n_stays(j)
            blend_counts(self.n_states, self.width, statistics + j, prior_stays[j], self.parameters.data + j, out + j)
        if self.extra is not None:
            self.extra.maximise(statistics + at, prior_stays, is_free + at, out + at)
        release(&scratch)
