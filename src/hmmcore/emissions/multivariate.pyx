"""Correlated normal columns: log f = constant - |W (y - mean)|^2 / 2, where W inverts Cholesky's factor.

A row with gaps is completed by their conditional means. With P the inverse covariance and M the gaps, that leaves the
marginal's quadratic form, and the marginal's determinant is the whole one times that of P_MM.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcmp, memset

from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport LOCATION, SCALE, Kind, Span
from hmmcore.emissions.base cimport Block, Emission, count_present
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.triangles cimport LOG_TWO_PI, PITCH, STEEPEST, add_products, factorise, invert, symmetric, triangle
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, n_pieces, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, clamp, if_equal, if_less, lane, lanes_less, splat, vd, vfma, vmax, vmin, vsqrt


cdef double LEAST_PIVOT = 1e-12  # of its variance: an estimate keeps every conditional variance clear of rounding

cdef struct Job:
    Block block
    Py_ssize_t size
    const double* forms  # for each vector of a row: the means, W, the constant and the offset
    const vd* present
    vd* residuals
    vd* out


cdef vd distance(Layout layout, const double* form, Py_ssize_t size, const vd* residuals) noexcept nogil:
    """|W r|^2 for one step, whose residuals are PITCH apart."""
    cdef vd square
    whiten(layout, form, size, residuals, PITCH, 1, &square)
    return square


cdef inline void take_steps(Layout layout, const Job* job, Py_ssize_t k, Py_ssize_t first, int n_steps) noexcept nogil:
    cdef Py_ssize_t j, t
    cdef Py_ssize_t size = job.size
    cdef Py_ssize_t end = form_size(size)
    cdef const double* form = job.forms + k * end * (LANES // n_pieces(layout))
    cdef vd squares[STEPS]
    for j in range(size):
        for t in range(n_steps):
            job.residuals[j * n_steps + t] = per_piece(
                layout, job.block.observed, (first + t) * job.block.n_columns + j) - per_state(layout, form, j)
    whiten(layout, form, size, job.residuals, n_steps, n_steps, squares)
    for t in range(n_steps):
        job.out[(first + t) * layout.stride + k] = if_equal(
            job.present[first + t], splat(0), per_state(layout, form, end - 1),
            log_density_at(per_state(layout, form, end - 2), squares[t]))


cdef inline void take_block(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef int n_steps = STEPS if LANES == 8 else STEPS // 2  # only AVX-512 has the registers
    cdef Py_ssize_t k, t
    cdef Py_ssize_t n_tiles = job.block.n_steps // n_steps
    for k in range(layout.n_vectors):
        for t in range(n_tiles):
            take_steps(layout, &job, k, t * n_steps, n_steps)
        for t in range(n_tiles * n_steps, job.block.n_steps):
            take_steps(layout, &job, k, t, 1)


cdef inline void centre(Layout layout, void* argument) noexcept nogil:
    """The residuals from one form, which are zero in a row that has gaps."""
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t j, t
    for t in range(job.block.n_steps):
        for j in range(job.size):
            job.residuals[j * PITCH + t] = if_equal(
                job.present[t], splat(job.size),
                per_piece(layout, job.block.observed, t * job.block.n_columns + j) - per_state(layout, job.forms, j),
                splat(0))


cdef inline Py_ssize_t gaps_size(Py_ssize_t size) noexcept nogil:
    return 3 * size + triangle(size)


cdef inline Gaps no_gaps(vd* memory, Py_ssize_t size) noexcept nogil:
    return Gaps(-1, <Py_ssize_t*>memory, <Py_ssize_t*>(memory + size), memory + 3 * size, memory + 2 * size, NULL,
                splat(0))


cdef inline Py_ssize_t row_of(Py_ssize_t entry) noexcept nogil:
    """In a triangle."""
    return <Py_ssize_t>((sqrt(8 * entry + 1) - 1) / 2)


cdef class MultivariateGaussian(Emission):
    """MultivariateGaussian(means, covariances, offsets=None).

    Means are (N, D); covariances are (N, D, D), or (1, D, D) if shared, and positive definite; offsets, (N,), are
    added to the log-densities.

    Parameters: D means, then the covariance's lower triangle row by row, as numpy.tril_indices(D) lists it.
    Statistics: the lower triangle, as numpy.tril_indices(D + 1) lists it, of the weighted sum of u u^T, where
    u = (1, y - mean). A row with gaps adds its conditional expectation, and one that is wholly missing adds nothing.
    """

    def __init__(self, means, covariances, offsets=None):
        n_states, size = means.shape
        if covariances.shape not in ((n_states, size, size), (1, size, size)):
            raise ValueError(f"covariances has shape {covariances.shape}, which does not match means {means.shape}")
        parameters = np.empty((size + triangle(size), n_states))
        parameters[:size], parameters[size:] = means.T, covariances[:, np.tri(size, dtype=bool)].T
        self.configure(parameters, size, triangle(size + 1))
        self.cost = 1 + 0.1 * size + 0.03 * triangle(size)
        self.is_shared = len(covariances) < n_states
        self.offsets = self.padded_offsets(offsets)
        self.precisions = zeros(size * size * self.width)
        self.by_state, self.by_lane = zeros(form_size(size) * self.width), zeros(form_size(size) * self.width)
        self.refresh()

    cdef const double* form(self, bint by_lane, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t at = k * form_size(self.n_columns)
        return self.by_lane.data + at if by_lane else self.by_state.data + at * LANES

    cdef vd* precision(self, Py_ssize_t k) noexcept nogil:
        """Square, for a vector of states."""
        return <vd*>self.precisions.data + k * self.n_columns * self.n_columns

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k, i, j, m
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t end = form_size(size)
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* form
        cdef vd* root
        cdef vd total
        for k in range(n_vectors):
            form = <vd*>self.form(False, k)
            root = form + size
            for i in range(self.n_parameters):
                form[i] = (<vd*>self.parameters.data)[i * n_vectors + k]
            form[end - 1] = (<vd*>self.offsets.data)[k]
            form[end - 2] = form[end - 1] - 0.5 * (factorise(size, root, NULL, NULL) + size * LOG_TWO_PI)
            invert(size, root)
            for i in range(size):
                for j in range(i + 1):
                    total = splat(0)
                    for m in range(i, size):
                        total = vfma(root[triangle(m) + i], root[triangle(m) + j], total)
                    self.precision(k)[i * size + j] = total
                    self.precision(k)[j * size + i] = total
            for i in range(end):
                for m in range(LANES):
                    self.by_lane.data[(k * LANES + m) * end + i] = lane(form[i], m)

    cdef void complete(self, Py_ssize_t k, const double* row, Py_ssize_t stride, Gaps* gaps) noexcept nogil:
        """Set gaps.residuals for a vector of states, and factorise again if the pattern is not the last one."""
        cdef Py_ssize_t i, j
        cdef Py_ssize_t count = 0
        cdef Py_ssize_t size = self.n_columns
        cdef const vd* form = <const vd*>self.form(False, k)
        cdef const vd* precision = self.precision(k)
        cdef vd* residuals = gaps.residuals
        cdef Py_ssize_t* latest = gaps.latest
        cdef vd total, other
        cdef double y
        for j in range(size):
            y = row[j * stride]
            residuals[j * PITCH] = if_equal(splat(y), splat(y), splat(y) - form[j], splat(0))
            latest[count] = j
            count += y != y
        if count != gaps.count or memcmp(latest, gaps.columns, count * sizeof(Py_ssize_t)) != 0:
            gaps.latest = gaps.columns
            gaps.columns = latest
            for i in range(count):
                for j in range(i + 1):
                    gaps.root[triangle(i) + j] = precision[gaps.columns[i] * size + gaps.columns[j]]
            gaps.count = count
            gaps.constant = form[form_size(size) - 2] + 0.5 * (
                count * LOG_TWO_PI - factorise(count, gaps.root, NULL, NULL))
            invert(count, gaps.root)
        for i in range(count):
            total = other = splat(0)
            for j in range(size):  # two sums take turns, so that neither waits for itself
                total, other = other, vfma(precision[gaps.columns[i] * size + j], residuals[j * PITCH], total)
            gaps.pulls[i] = total + other
        for i in range(count):
            total = splat(0)
            for j in range(i + 1):
                total = vfma(gaps.root[triangle(i) + j], gaps.pulls[j], total)
            for j in range(i + 1):
                residuals[gaps.columns[j] * PITCH] -= gaps.root[triangle(i) + j] * total

    cdef void draw_in(self, Layout layout, Py_ssize_t k, vd* residuals) noexcept nogil:
        """Shorten a residual that is more than `clip` deviations longer than is usual."""
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.n_columns
        if self.clip == INFINITY:
            return
        for j in range(size):
            residuals[j * PITCH] = clamp(residuals[j * PITCH], splat(STEEPEST))
        cdef vd factor = vmin(splat(self.clip + sqrt(size) - 1) / vsqrt(
            distance(layout, self.form(layout.by_lane, k), size, residuals)), splat(1))
        for j in range(size):
            residuals[j * PITCH] = residuals[j * PITCH] * factor

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef vd present[BLOCK]
        cdef Scratch scratch
        cdef bint has_gaps = count_present(block, self.n_columns, present)
        cdef Job job = Job(block, self.n_columns, self.form(block.layout.by_lane, 0), &present[0],
                           claim(&scratch, STEPS * self.n_columns), out)
        specialise_briefly(take_block, block.layout, &job)
        release(&scratch)
        if has_gaps:
            self.take_gaps(block, present, out, NULL)

    cdef void take_gaps(self, Block block, const vd* present, vd* rows, double* statistics) noexcept nogil:
        """For each row that is partly missing: its log-densities, or with `statistics`, its share of those.

        The states go in the lanes, whatever the block's layout, since each row has a pattern of its own.
        """
        cdef Py_ssize_t k, p, t, i, first
        cdef Py_ssize_t n_found = 0
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef int found[BLOCK * LANES + 1]
        for p in range(pieces):
            for t in range(block.n_steps):
                found[n_found] = t * LANES + p
                n_found += 0 < (<const double*>(present + t))[p] < size
        if n_found == 0:
            return
        cdef Scratch scratch
        cdef vd* columns = claim(&scratch, (size + 1) * PITCH + gaps_size(size))
        cdef Completed batch
        cdef Gaps gaps
        batch.columns = columns
        batch.stride = pieces
        for k in range(self.width // LANES):
            gaps = no_gaps(columns + (size + 1) * PITCH, size)
            batch.n_states = min(<Py_ssize_t>LANES, self.n_states - k * LANES)
            first = 0
            while first < n_found:
                batch.n_rows = min(n_found - first, <Py_ssize_t>(GAP_ROWS if statistics != NULL else STEPS))
                for i in range(batch.n_rows):
                    t = found[first + i] // LANES
                    p = found[first + i] % LANES
                    batch.entries[i] = <double*>(rows + t * block.layout.stride) + k * LANES * pieces + p
                    gaps.residuals = columns + PITCH + i
                    self.complete(k, block.observed + t * block.n_columns * pieces + p, pieces, &gaps)
                    batch.values[i] = gaps.constant
                    if statistics != NULL:
                        batch.values[i] = splat(0)
                        for t in range(batch.n_states):
                            (<double*>(batch.values + i))[t] = batch.entries[i][t * pieces]
                        self.add_uncertainty(&gaps, batch.values[i], <vd*>statistics + k)
                self.take_completed(k, &batch, statistics)
                first += batch.n_rows
        release(&scratch)

    cdef void take_completed(self, Py_ssize_t k, Completed* batch, double* statistics) noexcept nogil:
        cdef Layout alone = Layout(False, False, self.n_states, self.width // LANES, 0)
        cdef Py_ssize_t i, state
        cdef Py_ssize_t size = self.n_columns
        cdef vd squares[STEPS]
        if statistics != NULL:
            for i in range(batch.n_rows):
                batch.columns[i] = splat(1)
                self.draw_in(alone, k, batch.columns + PITCH + i)
            add_products(alone, k, batch.n_rows, size + 1, batch.columns, batch.values, statistics, self.width)
            return
        if batch.n_rows == STEPS:
            whiten(alone, self.form(False, k), size, batch.columns + PITCH, PITCH, STEPS, squares)
        for i in range(batch.n_rows):
            if batch.n_rows < STEPS:
                squares[i] = distance(alone, self.form(False, k), size, batch.columns + PITCH + i)
            squares[i] = log_density_at(batch.values[i], squares[i])
            for state in range(batch.n_states):
                batch.entries[i][state * batch.stride] = lane(squares[i], state)

    cdef void add_uncertainty(self, const Gaps* gaps, vd weight, vd* totals) noexcept nogil:
        """The gaps' conditional covariance, which is the inverse of P_MM."""
        cdef Py_ssize_t i, j, m
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd term
        for i in range(gaps.count):
            for j in range(i + 1):
                term = splat(0)
                for m in range(i, gaps.count):
                    term = vfma(gaps.root[triangle(m) + i], gaps.root[triangle(m) + j], term)
                totals[(triangle(gaps.columns[i] + 1) + gaps.columns[j] + 1) * n_vectors] += weight * term

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t k, t
        cdef Py_ssize_t size = self.n_columns
        cdef vd present[BLOCK]
        cdef vd kept[BLOCK]
        cdef Scratch scratch
        cdef vd* columns = claim(&scratch, (size + 1) * PITCH)
        cdef bint has_gaps = count_present(block, size, present)
        cdef Job job = Job(block, size, NULL, &present[0], columns + PITCH, NULL)
        for k in range(layout.n_vectors):
            job.forms = self.form(layout.by_lane, k)
            specialise_briefly(centre, layout, &job)
            for t in range(block.n_steps):
                columns[t] = splat(1)
                kept[t] = if_equal(present[t], splat(size), weights[t * layout.stride + k], splat(0))
            if self.clip < INFINITY:
                for t in range(block.n_steps):
                    self.draw_in(layout, k, job.residuals + t)
            add_products(layout, k, block.n_steps, size + 1, columns, kept, statistics, self.width)
        release(&scratch)
        if has_gaps:
            self.take_gaps(block, present, <vd*>weights, statistics)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        """With v = P r, they are v and (v v^T - P) / 2, doubled off the diagonal; P is the marginal's, if need be."""
        cdef Py_ssize_t k, i, j, m
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef Scratch scratch
        cdef vd* pulls = claim(&scratch, size + gaps_size(size) + size * PITCH)
        cdef const vd* precision
        cdef vd* target
        cdef vd total
        cdef Gaps gaps
        memset(out, 0, self.n_parameters * self.width * sizeof(double))
        for k in range(n_vectors):
            gaps = no_gaps(pulls + size, size)
            precision = self.precision(k)
            target = <vd*>out + k
            gaps.residuals = pulls + size + gaps_size(size)
            self.complete(k, observed, 1, &gaps)
            if gaps.count == size:
                break
            self.draw_in(layout_of(self.n_states, False), k, gaps.residuals)
            # Each gap takes a term of rank one from P, which has the form of the last term, v v^T.
            for m in range(gaps.count + 1):
                for i in range(size):
                    total = splat(0)
                    if m < gaps.count:
                        for j in range(m + 1):
                            total = vfma(gaps.root[triangle(m) + j], precision[gaps.columns[j] * size + i], total)
                    else:
                        for j in range(size):
                            total = vfma(precision[i * size + j], gaps.residuals[j * PITCH], total)
                    pulls[i] = clamp(total, splat(STEEPEST))
                    for j in range(i + 1):
                        target[(size + triangle(i) + j) * n_vectors] += pulls[i] * pulls[j]
            for i in range(size):
                target[i * n_vectors] = pulls[i]
                for j in range(i + 1):
                    m = (size + triangle(i) + j) * n_vectors
                    target[m] = (target[m] - precision[i * size + j]) * (0.5 if i == j else 1.0)
        release(&scratch)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        row -= self.n_columns
        return SCALE if row >= 0 and row + 1 == triangle(row_of(row) + 1) else LOCATION

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return Span(0, self.n_columns) if row < self.n_columns else Span(self.n_columns, self.n_parameters)

    cdef double correlation(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil:
        """P, scaled to a unit diagonal."""
        cdef const double* precision = <double*>self.precision(state // LANES) + state % LANES
        cdef Py_ssize_t size = self.n_columns
        return (precision[(i * size + j) * LANES] / sqrt(precision[i * (size + 1) * LANES])
                / sqrt(precision[j * (size + 1) * LANES]))

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t k, i, j
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd* units
        cdef vd both, overlap
        for k in range(n_vectors):
            units = <vd*>out + k
            for i in range(size):
                units[i * n_vectors] = splat(1) / vsqrt(self.precision(k)[i * size + i])
                for j in range(i + 1):
                    both = units[i * n_vectors] * units[j * n_vectors]
                    overlap = self.precision(k)[i * size + j] * both
                    units[(size + triangle(i) + j) * n_vectors] = (
                        both * (2.0 if i == j else 1.0) / vsqrt(1.0 + overlap * overlap))

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        if row < self.n_columns:
            return self.correlation(row, other, state)
        cdef Py_ssize_t i = row_of(row - self.n_columns)
        cdef Py_ssize_t j = row - self.n_columns - triangle(i)
        cdef Py_ssize_t a = row_of(other - self.n_columns)
        cdef Py_ssize_t b = other - self.n_columns - triangle(a)
        cdef double first = self.correlation(i, j, state)
        cdef double second = self.correlation(a, b, state)
        return ((self.correlation(i, a, state) * self.correlation(j, b, state)
                 + self.correlation(i, b, state) * self.correlation(j, a, state))
                / sqrt((1 + first * first) * (1 + second * second)))

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        """A variance's floor also holds given the columns before it. A step to an indefinite matrix is cut short."""
        cdef Py_ssize_t k, i, at, attempt
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef Scratch scratch
        cdef vd* least = claim(&scratch, 2 * size + triangle(size))
        cdef vd* lacks = least + size
        cdef vd* root = lacks + size
        cdef vd* entries = <vd*>values
        cdef vd share
        cdef bint has_changed = False
        for k in range(n_vectors):
            for attempt in range(32):
                for i in range(triangle(size)):
                    root[i] = entries[(size + i) * n_vectors + k]
                for i in range(size):
                    least[i] = vmax((<const vd*>floors)[(size + symmetric(i, i)) * n_vectors + k],
                                    LEAST_PIVOT * root[symmetric(i, i)])
                    # Pivots alone do not bound the least eigenvalue, so a ridge is kept out of the factor.
                    root[symmetric(i, i)] = root[symmetric(i, i)] * (1 - LEAST_PIVOT)
                factorise(size, root, least, lacks)
                share = splat(0)
                for i in range(size):
                    at = (size + symmetric(i, i)) * n_vectors + k
                    share = if_less(lacks[i] - least[i], 1e-9 * entries[at], share, splat(1 if attempt > 20 else 0.75))
                share = if_equal((<vd*>self.padding.data)[k], splat(0), share, splat(0))
                if not lanes_less(splat(0), share):
                    break
                has_changed = True
                for i in range(size, self.n_parameters):
                    at = i * n_vectors + k
                    entries[at] += share * ((<const vd*>previous)[at] - entries[at])
            for i in range(size):
                at = (size + symmetric(i, i)) * n_vectors + k
                entries[at] += (<const vd*>is_free)[at] * lacks[i]
                has_changed |= lanes_less(splat(0), lacks[i]) != 0
        release(&scratch)
        return has_changed

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t state, i, j, at
        cdef Py_ssize_t size = self.n_columns
        cdef Py_ssize_t width = self.width
        cdef const double* present = self.parameters.data
        cdef const double* sums
        cdef double held, count, shift
        cdef double pooled_count = 0
        cdef bint moves
        for state in range(self.n_states):
            sums = statistics + state
            held = 0
            moves = True
            for i in range(size):
                held = max(held, prior_count[i * width + state])
                moves &= is_free[i * width + state] != 0
            count = sums[0] + held
            pooled_count += count
            for i in range(size):
                shift = sums[triangle(i + 1) * width] / count
                out[i * width + state] = present[i * width + state] + shift
                for j in range(i + 1):
                    at = (size + triangle(i) + j) * width + state
                    out[at] = (sums[(triangle(i + 1) + j + 1) * width] - moves * shift * sums[triangle(j + 1) * width]
                               + held * present[at]) / (1 if self.is_shared else count)
        if self.is_shared:
            for i in range(size, self.n_parameters):
                shift = 0
                for state in range(self.n_states):
                    shift += out[i * width + state]
                for state in range(self.n_states):
                    out[i * width + state] = shift / pooled_count
