"""Hamilton's model: the deviations d[t] = y[t] - mean[state at t] are an autoregression of order p.

A density depends on p earlier states too, so the rows of the recursions have an entry for each history; see
transitions/histories. The parameters and the statistics have a column for each state, as in any family.
"""

import numpy as np

from libc.math cimport INFINITY, isnan, log, sqrt
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport LOCATION, SCALE, Kind, Span
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, n_pieces, padded, per_piece, per_state, specialise_for
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, clamp, if_equal, splat, vd, vfma, vsqrt
from hmmcore.base.triangles cimport LOG_TWO_PI, PITCH, STEEPEST, add_products, solve, symmetric, triangle
from hmmcore.emissions.base cimport Block, Emission, count_histories, count_present
from hmmcore.emissions.lag_forecasts cimport MOST_LAGS, Covariances, Forecast, find_covariances, find_forecast

cdef double LEAST_PIVOT = 1e-11  # as a share of its diagonal entry

cdef enum Product:
    DENSITIES
    DEVIATES
    SLOPES
    STATISTICS

cdef struct ByHistory:
    # Padded rows with an entry for each history.
    Py_ssize_t order, width
    double* means  # p + 1 rows: of the state at each lag
    double* coefficients  # p rows, which like the rest are the present state's
    double* precisions
    double* offsets  # the log-density at a residual of zero
    double* lag_deviations  # the standard deviation of d

cdef struct Densities:
    ByHistory tables
    Block block
    const vd* n_present
    vd* out


cdef inline vd deviation(Layout layout, ByHistory tables, const double* row, Py_ssize_t lag,
                         Py_ssize_t k) noexcept nogil:
    return per_piece(layout, row, lag) - per_state(layout, tables.means + lag * tables.width, k)


cdef inline vd coefficient(Layout layout, ByHistory tables, Py_ssize_t lag, Py_ssize_t k) noexcept nogil:
    return per_state(layout, tables.coefficients + (lag - 1) * tables.width, k)


cdef inline vd residual(Layout layout, ByHistory tables, const double* row, Py_ssize_t k) noexcept nogil:
    cdef vd rest = deviation(layout, tables, row, 0, k)
    cdef Py_ssize_t lag
    for lag in range(1, tables.order + 1):
        rest = vfma(-coefficient(layout, tables, lag, k), deviation(layout, tables, row, lag, k), rest)
    return rest


cdef inline const double* row_at(Layout layout, Block block, Py_ssize_t t) noexcept nogil:
    return block.observed + t * block.n_columns * n_pieces(layout)


cdef inline void write_densities(Layout layout, void* argument) noexcept nogil:
    cdef Densities job = (<Densities*>argument)[0]
    cdef vd rest, offset, value
    cdef Py_ssize_t t, k
    for t in range(job.block.n_steps):
        for k in range(layout.n_vectors):
            rest = residual(layout, job.tables, row_at(layout, job.block, t), k)
            offset = per_state(layout, job.tables.offsets, k)
            value = vfma(-0.5 * rest * per_state(layout, job.tables.precisions, k), rest, offset)
            job.out[t * layout.stride + k] = if_equal(
                job.n_present[t], splat(job.tables.order + 1), if_equal(value, value, value, splat(-INFINITY)),
                if_equal(offset, splat(-INFINITY), offset, splat(0)))


cdef class Hamilton(Emission):
    """Hamilton(table, depth, shares_coefficients, shares_variance). The rows of the data are y[t] to y[t - depth].

    The table has the means, p rows of coefficients, and the variances. A *gap step* lacks some of its p lags, and is
    forecast from the others. But if it has no lag from p on, it is taken to begin a sequence, and says nothing.

    The statistics are the means' gradient, N rows of their information, and for each present state the triangle of
    the weighted products of (1, d[t - 1], ..., d[t - p], residual).
    """

    cdef Py_ssize_t order
    cdef bint shares_coefficients, shares_variance
    cdef ByHistory tables
    cdef Buffer storage
    cdef Covariances* covariances  # for each state: of d, were that state to stay and its variance one
    cdef Buffer covariance_storage

    def __init__(self, table, int depth, bint shares_coefficients, bint shares_variance):
        cdef Py_ssize_t p = len(table) - 2
        if not 1 <= p <= min(depth, <int>MOST_LAGS) or int(table.shape[1]) ** int(p + 1) > 1 << 16:
            raise ValueError(f"the order must be from 1 to {<int>MOST_LAGS}, with at most 65,536 histories")
        self.configure(table, depth + 1, 1 + table.shape[1] + triangle(p + 2))
        self.order = self.n_earlier_states = p
        self.shares_coefficients = shares_coefficients
        self.shares_variance = shares_variance
        cdef Py_ssize_t width = padded(count_histories(self))
        self.padding = zeros(width)
        self.padding.array[count_histories(self):] = -INFINITY
        self.storage = zeros((2 * p + 4) * width)
        cdef double* rest = self.storage.data + (2 * p + 1) * width
        self.tables = ByHistory(order=p, width=width, means=self.storage.data, coefficients=rest - p * width,
                                precisions=rest, offsets=rest + width, lag_deviations=rest + 2 * width)
        self.storage.array[(2 * p + 2) * width:][:width] = self.padding.array
        self.covariance_storage = zeros(self.n_states * sizeof(Covariances) // sizeof(double))
        self.covariances = <Covariances*>self.covariance_storage.data
        self.refresh()

    cdef inline double number(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.parameters.data[row * self.width + state]

    cdef inline double variance(self, Py_ssize_t state) noexcept nogil:
        return self.number(self.order + 1, state)

    cdef inline double autocovariance(self, Py_ssize_t lag, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.covariances[0 if self.shares_coefficients else state].values[lag][other]

    cdef void refresh(self) noexcept nogil:
        cdef ByHistory tables = self.tables
        cdef int n = self.n_states
        cdef int state, block, history, digits
        cdef Py_ssize_t lag
        cdef double offset
        for state in range(n):
            if state == 0 or not self.shares_coefficients:
                find_covariances(self.order, self.parameters.data + self.width + state, self.width,
                                 self.covariances + state)
            offset = -0.5 * (LOG_TWO_PI + log(self.variance(state)))
            for block in range(count_histories(self) // n):
                history = digits = block * n + state
                for lag in range(self.order + 1):
                    tables.means[lag * tables.width + history] = self.number(0, digits % n)
                    digits //= n
                for lag in range(self.order):
                    tables.coefficients[lag * tables.width + history] = self.number(1 + lag, state)
                tables.precisions[history] = 1 / self.variance(state)
                tables.offsets[history] = offset
                tables.lag_deviations[history] = sqrt(self.variance(state) * self.autocovariance(0, 0, state))

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        return column > 0

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef vd n_present[BLOCK]
        cdef Densities job = Densities(self.tables, block, &n_present[0], out)
        cdef bint has_gaps = count_present(block, self.order + 1, n_present)
        specialise_for(True, 0, write_densities, block.layout, &job)
        if has_gaps:
            self.visit_gap_steps(block, DENSITIES, NULL, <double*>out)

    cdef inline void stage(self, Layout layout, const double* row, vd n_present, Py_ssize_t k, vd* out,
                           Py_ssize_t pitch) noexcept nogil:
        """Write (1, d[t - 1], ..., d[t - p], residual), clipped; or zeros for a step that lacks a value."""
        cdef vd whole = splat(self.order + 1)
        cdef vd zero = splat(0)
        cdef vd limit = splat(STEEPEST)
        cdef Py_ssize_t lag
        out[0] = if_equal(n_present, whole, splat(1), zero)
        if self.clip < INFINITY:
            limit = self.clip * per_state(layout, self.tables.lag_deviations, k)
        for lag in range(1, self.order + 1):
            out[lag * pitch] = if_equal(n_present, whole, clamp(deviation(layout, self.tables, row, lag, k), limit),
                                        zero)
        if self.clip < INFINITY:
            limit = splat(self.clip) / vsqrt(per_state(layout, self.tables.precisions, k))
        out[(self.order + 1) * pitch] = if_equal(n_present, whole, clamp(residual(layout, self.tables, row, k), limit),
                                                 zero)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t size = self.order + 2
        cdef Py_ssize_t n_vectors = triangle(size) * self.tables.width // LANES
        cdef vd n_present[BLOCK]
        cdef vd own_weights[BLOCK]
        cdef Scratch scratch
        cdef vd* columns = claim(&scratch, size * PITCH + n_vectors)
        cdef double* products = <double*>(columns + size * PITCH)
        cdef double pulls[MOST_LAGS + 1]
        cdef Py_ssize_t t, k, lag
        memset(products, 0, n_vectors * sizeof(vd))
        if count_present(block, self.order + 1, n_present):
            self.visit_gap_steps(block, STATISTICS, <const double*>weights, statistics)
        for k in range(layout.n_vectors):
            for t in range(block.n_steps):
                own_weights[t] = weights[t * layout.stride + k]
                Hamilton.stage(self, layout, row_at(layout, block, t), n_present[t], k, columns + t, PITCH)
            add_products(layout, k, block.n_steps, size, columns, own_weights, products, self.tables.width)
        for k in range(count_histories(self)):
            for lag in range(self.order + 1):
                pulls[lag] = -self.tables.coefficients[(lag - 1) * self.tables.width + k] if lag else 1
            self.add_history(k, pulls, products + k, self.tables.width, statistics)
        release(&scratch)

    cdef void add_history(self, int history, const double* pulls, const double* products, Py_ssize_t pitch,
                          double* statistics) noexcept nogil:
        """From one history's products, which lie `pitch` apart, and the weight of each lag in its residuals."""
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t p = self.order
        cdef Py_ssize_t states[MOST_LAGS + 1]
        cdef Py_ssize_t lag, other, entry
        for lag in range(p + 1):
            states[lag] = history % self.n_states
            history //= self.n_states
        cdef double count = products[0] / self.variance(states[0])
        cdef double total = products[triangle(p + 1) * pitch] / self.variance(states[0])
        for lag in range(p + 1):
            statistics[states[lag]] += pulls[lag] * total
            for other in range(p + 1):
                statistics[(1 + states[other]) * self.width + states[lag]] += pulls[lag] * pulls[other] * count
        for entry in range(triangle(p + 2)):
            statistics[(1 + n + entry) * self.width + states[0]] += products[entry * pitch]

    cdef inline bint read_gap_step(self, Block block, Py_ssize_t t, Py_ssize_t piece, double* values) noexcept nogil:
        """Whether this is one. `values` gets its first p + 1 columns."""
        cdef const double* row = row_at(block.layout, block, t) + piece
        cdef Py_ssize_t pitch = n_pieces(block.layout)
        cdef bint lacks_a_lag = False
        cdef Py_ssize_t lag
        for lag in range(self.order + 1):
            values[lag] = row[lag * pitch]
            lacks_a_lag |= isnan(values[lag])
        for lag in range(self.order, self.n_columns if lacks_a_lag and not isnan(values[0]) else 0):
            if not isnan(row[lag * pitch]):
                return True
        return False

    cdef void visit_gap_steps(self, Block block, Product wanted, const double* weights, double* out) noexcept nogil:
        """Write what the vectors have left out, or add it to the statistics. Only those take `weights`."""
        cdef double values[MOST_LAGS + 1]
        cdef Forecast forecast
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t t, piece, state, history, at
        for t in range(block.n_steps):
            for piece in range(pieces):
                for state in range(self.n_states if self.read_gap_step(block, t, piece, values) else 0):
                    if state == 0 or not self.shares_coefficients:
                        find_forecast(self.covariances + state, values, wanted in (STATISTICS, SLOPES), &forecast)
                    history = state
                    while history < block.layout.n_states:
                        at = t * block.layout.stride * LANES + history * pieces + piece
                        if wanted != STATISTICS:
                            self.write_gap_step(history, values, &forecast, wanted, out + at)
                        elif weights[at] > 0:
                            self.add_gap_step(history, values, &forecast, weights[at], out)
                        history += self.n_states

    cdef inline double weighted(self, Py_ssize_t history, const double* values, const double* weights,
                                double limit) noexcept nogil:
        """A sum over the deviations that are known, clipped. An infinite one makes it infinite."""
        cdef double total = 0
        cdef Py_ssize_t lag
        for lag in range(self.order + 1):
            if not isnan(values[lag]):
                total += weights[lag] * (values[lag] - self.tables.means[lag * self.tables.width + history])
        return limit if isnan(total) else min(max(total, -limit), limit)

    cdef void stage_gap_step(self, Py_ssize_t history, const double* values, const Forecast* forecast,
                             double* columns) noexcept nogil:
        """As stage(), with what stands for each lag in the slopes of the forecast."""
        cdef double limit = min(self.clip * self.tables.lag_deviations[history], STEEPEST)
        cdef Py_ssize_t k
        columns[0] = 1
        for k in range(self.order):
            columns[1 + k] = self.weighted(history, values, forecast.regressors[k], limit)
        limit = min(self.clip / sqrt(self.tables.precisions[history]), STEEPEST)
        columns[self.order + 1] = self.weighted(history, values, forecast.weights, limit)

    cdef void write_gap_step(self, Py_ssize_t history, const double* values, const Forecast* forecast, Product wanted,
                             double* out) noexcept nogil:
        cdef Py_ssize_t p = self.order
        cdef double precision = self.tables.precisions[history]
        cdef double columns[MOST_LAGS + 2]
        cdef double rest
        cdef Py_ssize_t lag
        if wanted != SLOPES:
            rest = self.weighted(history, values, forecast.weights, INFINITY) * sqrt(precision)
            out[0] = rest if wanted == DEVIATES else (
                self.tables.offsets[history] - 0.5 * (forecast.log_widening + rest * rest))
            return
        self.stage_gap_step(history, values, forecast, columns)
        cdef double pull = columns[p + 1] * precision
        cdef double excess = 0.5 * (pull * columns[p + 1] - 1)
        out[0] = pull * forecast.weights[0]
        out[(p + 1) * self.tables.width] = excess * precision
        for lag in range(1, p + 1):
            out[lag * self.tables.width] = pull * columns[lag] + excess * forecast.widening_slopes[lag - 1]
            out[(p + 1 + lag) * self.tables.width] = pull * forecast.weights[lag]

    cdef void add_gap_step(self, Py_ssize_t history, const double* values, const Forecast* forecast, double weight,
                           double* statistics) noexcept nogil:
        cdef Py_ssize_t p = self.order
        cdef double variance = 1 / self.tables.precisions[history]
        cdef double columns[MOST_LAGS + 2]
        cdef double products[(MOST_LAGS + 2) * (MOST_LAGS + 2)]
        cdef double slope
        cdef Py_ssize_t i, j
        self.stage_gap_step(history, values, forecast, columns)
        for i in range(p + 2):
            for j in range(i + 1):
                products[triangle(i) + j] = weight * columns[i] * columns[j]
        # The coefficients also move the step's variance, which adds to their gradient and their information.
        for i in range(1, p + 1):
            slope = 0.5 * weight * forecast.widening_slopes[i - 1]
            products[triangle(p + 1) + i] += slope * (columns[p + 1] * columns[p + 1] - variance)
            for j in range(1, i + 1):
                products[triangle(i) + j] += slope * forecast.widening_slopes[j - 1] * variance
        self.add_history(history, forecast.weights, products, 1, statistics)

    def deviates(self, const double[:, ::1] rows not None):
        """(T, histories): each observation's error in deviations of its forecast; NaN where it says nothing."""
        cdef Layout layout = layout_of(count_histories(self), False)
        cdef Py_ssize_t t, k
        if rows.shape[1] != self.n_columns:
            raise ValueError(f"the rows have {rows.shape[1]} columns, not {self.n_columns}")
        result = np.empty((rows.shape[0], self.tables.width))
        cdef double[:, ::1] out = result
        for t in range(rows.shape[0]):
            for k in range(layout.n_vectors):
                (<vd*>&out[t, 0])[k] = (residual(layout, self.tables, &rows[t, 0], k)
                                        * vsqrt(per_state(layout, self.tables.precisions, k)))
            self.visit_gap_steps(Block(layout, 1, self.n_columns, &rows[t, 0]), DEVIATES, NULL, &out[t, 0])
        return result[:, :layout.n_states]

    cdef inline double product(self, const double* statistics, Py_ssize_t i, Py_ssize_t j,
                               Py_ssize_t state) noexcept nogil:
        return statistics[(1 + self.n_states + symmetric(i, j)) * self.width + state]

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Layout layout = layout_of(count_histories(self), False)
        cdef Py_ssize_t p = self.order
        cdef vd columns[MOST_LAGS + 2]
        cdef vd n_present, precision, pull
        cdef vd* rows
        cdef Py_ssize_t k, lag
        cdef Block block = Block(layout, 1, self.n_columns, observed)
        cdef bint has_gaps = count_present(block, p + 1, &n_present)
        for k in range(layout.n_vectors):
            Hamilton.stage(self, layout, observed, n_present, k, columns, 1)
            precision = per_state(layout, self.tables.precisions, k)
            pull = columns[p + 1] * precision
            rows = <vd*>out + k
            rows[0] = pull
            rows[(p + 1) * layout.n_vectors] = 0.5 * (pull * pull - columns[0] * precision)
            for lag in range(1, p + 1):
                rows[lag * layout.n_vectors] = pull * columns[lag]
                rows[(p + 1 + lag) * layout.n_vectors] = -pull * coefficient(layout, self.tables, lag, k)
        if has_gaps:
            self.visit_gap_steps(block, SLOPES, NULL, out)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        cdef Py_ssize_t p = self.order
        cdef Py_ssize_t state, lag
        cdef double variance
        for state in range(self.n_states):
            variance = self.variance(state)
            out[state] = statistics[state]
            for lag in range(1, p + 1):
                out[lag * self.width + state] = self.product(statistics, p + 1, lag, state) / variance
            out[(p + 1) * self.width + state] = (self.product(statistics, p + 1, p + 1, state) / variance
                                                 - self.product(statistics, 0, 0, state)) / (2 * variance)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return SCALE if row == self.order + 1 else LOCATION

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return Span(1, self.order + 1) if 1 <= row <= self.order else Span(row, row + 1)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return (self.autocovariance(row, other, state) / sqrt(self.autocovariance(row, row, state))
                / sqrt(self.autocovariance(other, other, state)))

    cdef double mean_information(self, Py_ssize_t state) noexcept nogil:
        """In one visit that stands alone. A stay gives less for each visit if the series is persistent."""
        cdef double total = 1
        cdef Py_ssize_t lag
        for lag in range(1, self.order + 1):
            total += self.number(lag, state) * self.number(lag, state)
        return total / self.variance(state)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t state, lag
        for state in range(self.n_states):
            out[state] = 1 / sqrt(self.mean_information(state))
            for lag in range(1, self.order + 1):
                out[lag * self.width + state] = 1 / sqrt(self.autocovariance(lag, lag, state))
            out[(self.order + 1) * self.width + state] = sqrt(2) * self.variance(state)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """A step of Fisher scoring. Under the model, the means' scores are uncorrelated with the others."""
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t size = max(n, self.order)
        cdef Py_ssize_t state
        cdef double squares = 0
        cdef double count = 0
        cdef double* variances = out + (self.order + 1) * self.width
        cdef Scratch scratch
        cdef double* room = <double*>claim(&scratch, padded(triangle(size) + 2 * size) // LANES)
        self.move_means(statistics, prior_count, is_free, room, out)
        for state in range(1 if self.shares_coefficients else n):
            self.move_coefficients(statistics, prior_count, is_free, state,
                                   n if self.shares_coefficients else state + 1, room, out)
        release(&scratch)
        for state in range(n):
            if not self.shares_variance:
                squares = count = 0
            squares += self.squares_after(statistics, prior_count[state], state, out)
            count += self.product(statistics, 0, 0, state) + prior_count[state]
            variances[state] = squares / count
        for state in range(n if self.shares_variance else 0):
            variances[state] = variances[n - 1]

    cdef void move_means(self, const double* statistics, const double* prior_count, const double* is_free,
                         double* room, double* out) noexcept nogil:
        cdef Py_ssize_t n = self.n_states
        cdef double* changes = room
        cdef double* least_pivots = room + n
        cdef double* matrix = room + 2 * n
        cdef Py_ssize_t i, j
        for i in range(n):
            changes[i] = statistics[i]
            for j in range(i + 1):
                matrix[triangle(i) + j] = statistics[(1 + j) * self.width + i]
            matrix[triangle(i) + i] += prior_count[i] * self.mean_information(i)
            least_pivots[i] = LEAST_PIVOT * matrix[triangle(i) + i] if is_free[i] else INFINITY
        solve(n, matrix, changes, least_pivots)
        for i in range(n):
            out[i] = self.number(0, i) + changes[i]

    cdef inline double lag_product(self, const double* statistics, double prior_count, Py_ssize_t lag, Py_ssize_t other,
                                   Py_ssize_t state) noexcept nogil:
        return (self.product(statistics, lag, other, state)
                + prior_count * self.variance(state) * self.autocovariance(lag, other, state))

    cdef void move_coefficients(self, const double* statistics, const double* prior_count, const double* is_free,
                                Py_ssize_t first, Py_ssize_t end, double* room, double* out) noexcept nogil:
        """Those that the states from `first` to `end` - 1 share."""
        cdef Py_ssize_t p = self.order
        cdef double* changes = room
        cdef double* least_pivots = room + p
        cdef double* matrix = room + 2 * p
        cdef Py_ssize_t state, i, j
        memset(room, 0, (triangle(p) + 2 * p) * sizeof(double))
        for i in range(p):
            for state in range(first, end):
                changes[i] += self.product(statistics, p + 1, 1 + i, state) / self.variance(state)
                for j in range(i + 1):
                    matrix[triangle(i) + j] += (self.lag_product(statistics, prior_count[state], 1 + i, 1 + j, state)
                                                / self.variance(state))
            least_pivots[i] = (LEAST_PIVOT * matrix[triangle(i) + i] if is_free[(1 + i) * self.width + first]
                               else INFINITY)
        solve(p, matrix, changes, least_pivots)
        for state in range(first, end):
            for i in range(p):
                out[(1 + i) * self.width + state] = self.number(1 + i, state) + changes[i]

    cdef double squares_after(self, const double* statistics, double prior_count, Py_ssize_t state,
                              const double* moved) noexcept nogil:
        """A state's sum of squared residuals, under the coefficients in `moved`."""
        cdef Py_ssize_t p = self.order
        cdef double total = self.product(statistics, p + 1, p + 1, state) + prior_count * self.variance(state)
        cdef double change
        cdef Py_ssize_t lag, other
        for lag in range(1, p + 1):
            change = moved[lag * self.width + state] - self.number(lag, state)
            total -= 2 * change * self.product(statistics, p + 1, lag, state)
            for other in range(1, p + 1):
                total += (change * (moved[other * self.width + state] - self.number(other, state))
                          * self.lag_product(statistics, prior_count, lag, other, state))
        return total
