"""An autoregression of D series, on rows that hold an observation and then its lags, the latest first.

A row has more lags than the order. They are read only at a step that lacks a value or a lag, by `lag_window`.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, n_pieces, per_piece, per_state, specialise_briefly
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, clamp, if_equal, lane, splat, vabs, vd, vfma, vmax
from hmmcore.base.triangles cimport PITCH, STEEPEST, add_products, symmetric, triangle
from hmmcore.emissions.base cimport Block, count_present
from hmmcore.emissions.lag_window cimport (Dynamics, Window, add_statistics, clip_innovation, infer_lags, new_window,
                                           read_window, weigh_step, window_size)
from hmmcore.emissions.multivariate cimport ROWS, STEPS, MultivariateGaussian, form_size, log_density_at, whiten
from hmmcore.emissions.regression cimport LagRegression


cdef struct Job:
    # For vector k of a block's rows.
    Block block
    Py_ssize_t size, n_lagged, width, k
    const double* coefficients
    const double* lag_means
    const double* form  # the noise's
    const vd* present
    vd* columns
    vd* out


cdef inline void find_tile(Layout layout, const Job* job, const double* rows, int n_steps, Py_ssize_t column,
                           int n_series, vd* out, Py_ssize_t pitch) noexcept nogil:
    """The residuals of up to ROWS series at up to STEPS steps, which stay in registers."""
    cdef vd forecasts[ROWS * STEPS]
    cdef Py_ssize_t j
    cdef int i, t
    cdef Py_ssize_t n_columns = job.block.n_columns
    cdef const double* coefficients = job.coefficients + column * job.width
    for i in range(n_series):
        for t in range(n_steps):
            forecasts[i * STEPS + t] = per_state(layout, coefficients + i * job.width, job.k)
    for j in range(job.size, job.size + job.n_lagged):
        coefficients += job.size * job.width
        for i in range(n_series):
            for t in range(n_steps):
                forecasts[i * STEPS + t] = vfma(per_state(layout, coefficients + i * job.width, job.k),
                                                per_piece(layout, rows, t * n_columns + j), forecasts[i * STEPS + t])
    for i in range(n_series):
        for t in range(n_steps):
            out[(column + i) * pitch + t] = (per_piece(layout, rows, t * n_columns + column + i)
                                             - forecasts[i * STEPS + t])


cdef inline void find_residuals(Layout layout, const Job* job, Py_ssize_t first, int n_steps, vd* out,
                                Py_ssize_t pitch) noexcept nogil:
    """out[column pitch + t], for up to STEPS steps."""
    cdef const double* rows = job.block.observed + first * job.block.n_columns * n_pieces(layout)
    cdef int n_series = ROWS if LANES == 8 else ROWS // 2  # only AVX-512 has the registers
    cdef Py_ssize_t column = job.size % n_series
    if column == 1:
        find_tile(layout, job, rows, n_steps, 0, 1, out, pitch)
    elif column == 2:
        find_tile(layout, job, rows, n_steps, 0, 2, out, pitch)
    elif column == 3:
        find_tile(layout, job, rows, n_steps, 0, 3, out, pitch)
    while column < job.size:
        find_tile(layout, job, rows, n_steps, column, n_series, out, pitch)
        column += n_series


cdef inline vd if_complete(const Job* job, Py_ssize_t t, vd then, vd otherwise) noexcept nogil:
    return if_equal(job.present[t], splat(job.size + job.n_lagged), then, otherwise)


cdef inline void take_steps(Layout layout, const Job* job, Py_ssize_t first, int n_steps) noexcept nogil:
    cdef vd squares[STEPS]
    cdef Py_ssize_t t
    cdef Py_ssize_t end = form_size(job.size)
    find_residuals(layout, job, first, n_steps, job.columns, n_steps)
    whiten(layout, job.form, job.size, job.columns, n_steps, n_steps, squares)
    for t in range(n_steps):
        job.out[(first + t) * layout.stride + job.k] = if_complete(
            job, first + t, log_density_at(per_state(layout, job.form, end - 2), squares[t]),
            per_state(layout, job.form, end - 1))


cdef inline void take_block(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t
    cdef Py_ssize_t n_tiles = job.block.n_steps // STEPS
    for t in range(n_tiles):
        take_steps(layout, &job, t * STEPS, STEPS)
    for t in range(n_tiles * STEPS, job.block.n_steps):
        take_steps(layout, &job, t, 1)


cdef inline void find_entries(Layout layout, const Job* job, Py_ssize_t first, int n_steps) noexcept nogil:
    cdef Py_ssize_t t, j
    cdef vd mean
    find_residuals(layout, job, first, n_steps, job.columns + (1 + job.n_lagged) * PITCH + first, PITCH)
    for t in range(first, first + n_steps):
        job.columns[t] = splat(1)
    for j in range(job.n_lagged):
        mean = per_state(layout, job.lag_means + j * job.width, job.k)
        for t in range(first, first + n_steps):
            job.columns[(1 + j) * PITCH + t] = (
                per_piece(layout, job.block.observed, t * job.block.n_columns + job.size + j) - mean)


cdef inline void find_columns(Layout layout, void* argument) noexcept nogil:
    """u = (1, x - its mean, the residuals) for each step, with its entries PITCH apart."""
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t
    cdef Py_ssize_t n_tiles = job.block.n_steps // STEPS
    for t in range(n_tiles):
        find_entries(layout, &job, t * STEPS, STEPS)
    for t in range(n_tiles * STEPS, job.block.n_steps):
        find_entries(layout, &job, t, 1)


cdef void clear_incomplete(const Job* job) noexcept nogil:
    """Make u zero at each step that lacks some of it."""
    cdef Py_ssize_t t, j
    for j in range(1 + job.n_lagged + job.size):
        for t in range(job.block.n_steps):
            job.columns[j * PITCH + t] = if_complete(job, t, job.columns[j * PITCH + t], splat(0))


cdef bint has_infinity(const Window* window) noexcept nogil:
    cdef Py_ssize_t column
    for column in range(window.size):
        if fabs(window.readings[column]) == INFINITY:
            return True
    return False


cdef class VectorAutoregressive(LagRegression):
    """VectorAutoregressive(parameters, size, order, depth, is_shared): LagRegression on rows of `depth` lags."""

    cdef Py_ssize_t depth
    cdef MultivariateGaussian noise  # its means are not used
    cdef Buffer ones  # a weight for each state

    def __init__(self, parameters, int size, int order, int depth, bint is_shared):
        if depth < order:
            raise ValueError(f"rows of {depth} lags are too short for the order {order}")
        self.lay_out(parameters, size, order, (depth + 1) * size, is_shared)
        self.depth = depth
        self.noise = MultivariateGaussian(np.zeros((self.n_states, size)), np.eye(size)[None])
        self.cost = self.noise.cost + 0.03 * self.covariance_row
        self.ones = zeros(self.width)
        self.ones.array[:self.n_states] = 1
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        LagRegression.refresh(self)
        memcpy(self.noise.parameters.data + self.size * self.width, self.row(self.covariance_row),
               triangle(self.size) * self.width * sizeof(double))
        self.noise.refresh()

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        return column >= self.size

    cdef inline Job job(self, Block block, Py_ssize_t k, const vd* present, vd* columns, vd* out) noexcept nogil:
        return Job(block, self.size, self.n_lagged, self.width, k, self.row(0), self.row(self.design_row),
                   self.noise.form(block.layout.by_lane, k), present, columns, out)

    cdef inline Dynamics dynamics(self, Py_ssize_t k) noexcept nogil:
        return Dynamics(<vd*>self.row(0) + k, <vd*>self.row(self.covariance_row) + k,
                        <vd*>self.row(self.design_row) + k, self.width // LANES,
                        <const vd*>self.noise.form(False, k) + self.size, self.n_states > 1)

    cdef inline Window claim_window(self, Scratch* scratch) noexcept nogil:
        return new_window(claim(scratch, window_size(self.size, self.order, self.depth)), self.size, self.order,
                          self.depth)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef vd present[BLOCK]
        cdef Scratch scratch
        cdef Job job
        cdef Py_ssize_t k
        cdef bint has_gaps = count_present(block, self.size + self.n_lagged, present)
        cdef vd* residuals = claim(&scratch, STEPS * self.size)
        for k in range(block.layout.n_vectors):
            job = self.job(block, k, present, residuals, out)
            specialise_briefly(take_block, block.layout, &job)
        release(&scratch)
        if has_gaps:
            self.take_gaps(block, present, out, NULL)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd present[BLOCK]
        cdef vd kept[BLOCK]
        cdef Scratch scratch
        cdef Job job
        cdef Py_ssize_t k, t
        cdef Py_ssize_t n_entries = 1 + self.n_lagged + self.size
        cdef bint has_gaps = count_present(block, self.size + self.n_lagged, present)
        cdef vd* columns = claim(&scratch, n_entries * PITCH)
        if self.noise.clip != self.clip:  # an estimator sets it, on a kernel of its own
            self.noise.clip = self.clip
        for k in range(layout.n_vectors):
            job = self.job(block, k, present, columns, NULL)
            specialise_briefly(find_columns, layout, &job)
            if has_gaps:
                clear_incomplete(&job)
            for t in range(block.n_steps):
                kept[t] = weights[t * layout.stride + k]
            if self.clip < INFINITY:
                for t in range(block.n_steps):
                    self.noise.draw_in(layout, k, columns + (1 + self.n_lagged) * PITCH + t)
                    kept[t] = kept[t] * self.tame_lags(layout, k, columns + t)
            add_products(layout, k, block.n_steps, n_entries, columns, kept, statistics, self.width)
        release(&scratch)
        if has_gaps:
            self.take_gaps(block, present, <vd*>weights, statistics)

    cdef void take_gaps(self, Block block, const vd* present, vd* rows, double* statistics) noexcept nogil:
        """For each step that lacks a value or a lag: its log-densities, or with `statistics`, its share of those."""
        cdef Py_ssize_t t, piece, state
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef double* entries
        cdef Scratch scratch
        cdef Window window = self.claim_window(&scratch)
        for t in range(block.n_steps):
            for piece in range(pieces):
                if (<const double*>(present + t))[piece] == self.size + self.n_lagged:
                    continue
                entries = <double*>(rows + t * block.layout.stride) + piece
                if read_window(&window, block.observed + t * block.n_columns * pieces + piece, pieces):
                    if window.n_seen > 0:
                        self.take_window(&window, entries, pieces, statistics)
                elif statistics == NULL and has_infinity(&window):  # an error even in a step that is only given
                    for state in range(self.n_states):
                        entries[state * pieces] = -INFINITY
        release(&scratch)

    cdef void take_window(self, Window* window, double* entries, Py_ssize_t stride, double* statistics) noexcept nogil:
        """`entries` are the step's log-densities or its weights, one for each state, `stride` apart."""
        cdef Py_ssize_t k, i, count
        cdef Dynamics dynamics
        cdef vd log_density, weight
        for k in range(self.width // LANES):
            count = min(<Py_ssize_t>LANES, self.n_states - k * LANES)
            dynamics = self.dynamics(k)
            infer_lags(window, &dynamics)
            log_density = weigh_step(window, &dynamics)
            if statistics == NULL:
                for i in range(count):
                    entries[(k * LANES + i) * stride] = lane(log_density, i)
                continue
            weight = splat(0)
            for i in range(count):
                (<double*>&weight)[i] = entries[(k * LANES + i) * stride]
            if self.clip < INFINITY:
                clip_innovation(window, self.clip)
                weight = weight * self.weight_at(self.farthest_cell(window, k))
            add_statistics(window, &dynamics, weight, <vd*>statistics + k)

    cdef vd farthest_cell(self, const Window* window, Py_ssize_t k) noexcept nogil:
        """Of those before the present step, in deviations of the first lag."""
        cdef Py_ssize_t cell, column
        cdef vd farthest = splat(0)
        cdef vd distance
        for cell in range(self.size, (window.oldest + 1) * self.size):
            column = cell % self.size
            distance = vabs(window.values[cell] - (<vd*>self.row(self.design_row + column))[k])
            farthest = vmax(distance * (<vd*>(self.lag_scales.data + column * self.width))[k], farthest)
        return farthest

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        """They are the gradient that one step's statistics give."""
        cdef Scratch scratch
        cdef double* statistics = <double*>claim(&scratch, self.n_statistics * self.width // LANES)
        memset(statistics, 0, self.n_statistics * self.width * sizeof(double))
        memset(out, 0, self.n_parameters * self.width * sizeof(double))
        self.accumulate(Block(layout_of(self.n_states, False), 1, self.n_columns, observed), <vd*>self.ones.data,
                        statistics)
        self.differentiate(statistics, out)
        release(&scratch)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        """With P the inverse covariance, they are P r (1, x)^T and P (r r^T - covariance) P / 2, summed over steps.

        An entry off the diagonal stands for its mirror image too.
        """
        cdef Py_ssize_t k, i, j, a, b
        cdef Py_ssize_t size = self.size
        cdef Py_ssize_t first_residual = 1 + self.n_lagged
        cdef Py_ssize_t pitch = self.width // LANES
        cdef Scratch scratch
        cdef vd* half = claim(&scratch, size)  # a row of the product of the first two factors
        cdef const vd* sums
        cdef const vd* precision
        cdef const vd* present
        cdef vd* slopes
        cdef vd total, excess
        cdef vd limit = splat(STEEPEST * STEEPEST)
        for k in range(pitch):
            sums = <const vd*>statistics + k
            present = <vd*>self.parameters.data + k
            slopes = <vd*>out + k
            precision = self.noise.precision(k)
            for a in range(size):
                for j in range(first_residual):
                    total = present[(self.design_row + j - 1) * pitch] * slopes[a * pitch] if j else splat(0)
                    for b in range(size):
                        total = vfma(precision[a * size + b], sums[(triangle(first_residual + b) + j) * pitch], total)
                    slopes[(j * size + a) * pitch] = clamp(total, limit)
                for i in range(size):
                    half[i] = splat(0)
                    for b in range(size):
                        excess = (sums[symmetric(first_residual + b, first_residual + i) * pitch]
                                  - sums[0] * present[(self.covariance_row + symmetric(b, i)) * pitch])
                        half[i] = vfma(precision[a * size + b], excess, half[i])
                for b in range(a + 1):
                    total = splat(0)
                    for i in range(size):
                        total = vfma(half[i], precision[i * size + b], total)
                    slopes[(self.covariance_row + triangle(a) + b) * pitch] = (
                        clamp(total, limit) * (0.5 if a == b else 1.0))
        release(&scratch)

    cdef inline Py_ssize_t noise_offset(self) noexcept nogil:
        """The rows by which the covariance comes later here than in the noise's own parameters."""
        return self.covariance_row - self.size

    cdef void measure(self, double* out) noexcept nogil:
        """The information in the coefficients is the regressors' moments times that in the noise's means."""
        cdef Py_ssize_t j, column, state
        cdef double* of_means = out + self.noise_offset() * self.width  # where the last regressor's go
        cdef double size
        self.noise.measure(of_means)
        for j in range(1 + self.n_lagged):
            for state in range(self.n_states):
                size = sqrt(self.moment(j, j, state))
                for column in range(self.size):
                    out[(j * self.size + column) * self.width + state] = of_means[column * self.width + state] / size

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        if row >= self.design_row:
            return row == other
        if row >= self.covariance_row:
            return self.noise.coupling(row - self.noise_offset(), other - self.noise_offset(), state)
        return (self.regressor_coupling(row // self.size, other // self.size, state)
                * self.noise.coupling(row % self.size, other % self.size, state))

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        cdef Py_ssize_t at = self.noise_offset() * self.width
        return self.noise.constrain(values + at, previous + at, is_free + at, floors + at)

    def lag_laws(self, const double[:, ::1] rows not None):
        """The (T, N, p D) means and (T, N, p D, p D) covariances of each row's lags, had each state held.

        The means are NaN for a row that has nothing from p or more steps ago.
        """
        if rows.shape[1] != self.n_columns:
            raise ValueError(f"the rows have {rows.shape[1]} columns, not {self.n_columns}")
        shape = (rows.shape[0], self.n_states, self.n_lagged)
        laws = np.full(shape, np.nan), np.zeros((*shape, self.n_lagged))
        cdef double[:, :, ::1] means = laws[0]
        cdef double[:, :, :, ::1] covariances = laws[1]
        cdef Py_ssize_t t, state, i, j
        cdef Dynamics dynamics
        cdef Scratch scratch
        cdef Window window = self.claim_window(&scratch)
        cdef const Py_ssize_t* unknowns = window.unknowns + self.size
        for t in range(rows.shape[0]):
            if not read_window(&window, &rows[t, 0], 1):
                continue
            for state in range(self.n_states):
                if state % LANES == 0:
                    dynamics = self.dynamics(state // LANES)
                    infer_lags(&window, &dynamics)
                for i in range(self.n_lagged):
                    means[t, state, i] = lane(window.values[self.size + i], state % LANES)
                    for j in range(self.n_lagged):
                        if unknowns[i] >= 0 and unknowns[j] >= 0:
                            covariances[t, state, i, j] = lane(
                                window.covariance[symmetric(unknowns[i], unknowns[j])], state % LANES)
        release(&scratch)
        return laws
