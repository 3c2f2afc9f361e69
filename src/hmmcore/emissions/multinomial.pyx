"""Counts of M outcomes, given their total. Where some are missing, the others are taken given their own total."""

import numpy as np

from libc.math cimport INFINITY, isfinite, sqrt
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.laws cimport blend_counts
from hmmcore.base.estimable cimport DESIGN, PROBABILITY, Kind, Span
from hmmcore.emissions.base cimport Block, Emission, is_complete
from hmmcore.emissions.factorials cimport log_factorials, stirling_remainder
from hmmcore.base.layout cimport BLOCK, Layout, deposit, layout_of, n_pieces, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, if_equal, if_less, lane, splat, vd, vfma, vlog, vmax, vmin


cdef enum:
    TILE = 4  # steps, or columns, that are held in registers together
    LARGE_TOTAL = 1 << 18  # from here, the log-factorials would cancel to an error above 1e-9

cdef double LOG_ZERO = -1e280  # so that no count times it is NaN
cdef double IMPOSSIBLE = -1e270

cdef struct Job:
    Block block
    Py_ssize_t n_columns, width
    const double* probs
    const double* logs
    const double* padding
    bint has_gaps
    double most_trials  # of the usual number, beyond which a row counts for no more
    double* trials  # for each step and piece
    double* constants
    vd* rows  # log-densities to write, or weights to read
    double* statistics


cdef inline vd count_at(Layout layout, const Job* job, Py_ssize_t t, Py_ssize_t column) noexcept nogil:
    return per_piece(layout, job.block.observed, t * job.block.n_columns + column)


cdef inline vd known(vd y) noexcept nogil:
    return vmax(y, splat(0))


cdef inline void count_trials(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t, column
    cdef vd total
    for t in range(job.block.n_steps):
        total = splat(0)
        for column in range(job.n_columns):
            total += known(count_at(layout, &job, t, column))
        if layout.by_lane:
            (<vd*>job.trials)[t] = total
        else:
            job.trials[t] = lane(total, 0)


cdef inline vd mass_seen(Layout layout, const Job* job, Py_ssize_t t, Py_ssize_t k) noexcept nogil:
    """The probability of the outcomes that are not missing; exactly one if none is, or if they have none."""
    cdef vd y
    cdef vd mass = splat(0)
    cdef vd is_whole = splat(1)
    cdef Py_ssize_t column
    for column in range(job.n_columns):
        y = count_at(layout, job, t, column)
        mass = if_equal(y, y, mass + per_state(layout, job.probs + column * job.width, k), mass)
        is_whole = if_equal(y, y, is_whole, splat(0))
    return if_less(is_whole, mass, if_equal(is_whole, splat(0), mass, splat(1)), splat(1))


cdef inline void take_steps(Layout layout, const Job* job, Py_ssize_t first, int n_steps, bint has_gaps) noexcept nogil:
    cdef vd sums[TILE]
    cdef vd y
    cdef Py_ssize_t k, t, column
    for k in range(layout.n_vectors):
        for t in range(n_steps):
            sums[t] = splat(0)
        for column in range(job.n_columns):
            for t in range(n_steps):
                y = count_at(layout, job, first + t, column)
                y = known(y) if has_gaps else y
                sums[t] = vfma(y, per_state(layout, job.logs + column * job.width, k), sums[t])
        for t in range(n_steps):
            if has_gaps:
                sums[t] -= per_piece(layout, job.trials, first + t) * vlog(mass_seen(layout, job, first + t, k))
            y = sums[t] + per_piece(layout, job.constants, first + t)
            job.rows[(first + t) * layout.stride + k] = if_less(
                splat(IMPOSSIBLE), y, y + per_state(layout, job.padding, k), splat(-INFINITY))


cdef inline void take_block(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t t
    cdef Py_ssize_t n_tiles = job.block.n_steps // TILE
    for t in range(n_tiles):
        if job.has_gaps:
            take_steps(layout, &job, t * TILE, TILE, True)
        else:
            take_steps(layout, &job, t * TILE, TILE, False)
    for t in range(n_tiles * TILE, job.block.n_steps):
        take_steps(layout, &job, t, 1, job.has_gaps)


cdef bint restate_large_rows(const Job* job) noexcept nogil:
    """Leave in their constants only what Stirling's formula leaves. Returns whether there are any."""
    cdef Py_ssize_t i, column
    cdef Py_ssize_t pieces = n_pieces(job.block.layout)
    cdef const double* counts
    cdef bint any_large = False
    for i in range(job.block.n_steps * pieces):
        if job.trials[i] >= LARGE_TOTAL and isfinite(job.constants[i]):
            counts = job.block.observed + i // pieces * job.block.n_columns * pieces + i % pieces
            job.constants[i] = stirling_remainder(job.trials[i])
            any_large = True
            for column in range(job.n_columns):
                if counts[column * pieces] > 0:
                    job.constants[i] -= stirling_remainder(counts[column * pieces])
    return any_large


cdef inline void take_large_rows(Layout layout, void* argument) noexcept nogil:
    """By each count's deviance from its mean m: the sum of y log(m / y) - (m - y), in which nothing large cancels."""
    cdef Job job = (<Job*>argument)[0]
    cdef vd y, mean, share, trials, rate, total
    cdef Py_ssize_t t, k, column
    for t in range(job.block.n_steps):
        trials = per_piece(layout, job.trials, t)
        for k in range(layout.n_vectors):
            rate = trials / mass_seen(layout, &job, t, k) if job.has_gaps else trials
            total = per_piece(layout, job.constants, t) + per_state(layout, job.padding, k)
            for column in range(job.n_columns):
                y = count_at(layout, &job, t, column)
                mean = rate * per_state(layout, job.probs + column * job.width, k)
                share = mean / y
                total += if_less(splat(0), y, y * (vlog(share) - (share - 1.0)), if_equal(y, y, -mean, splat(0)))
            job.rows[t * layout.stride + k] = if_less(trials, splat(LARGE_TOTAL), job.rows[t * layout.stride + k],
                                                      vmax(total, splat(-INFINITY)))


cdef inline void add_columns(Layout layout, const Job* job, Py_ssize_t k, Py_ssize_t first, int n_columns,
                             const vd* weights, const vd* rates) noexcept nogil:
    cdef vd sums[TILE]
    cdef vd y
    cdef Py_ssize_t t, c
    for c in range(n_columns):
        sums[c] = splat(0)
    for t in range(job.block.n_steps):
        for c in range(n_columns):
            y = count_at(layout, job, t, first + c)
            if rates != NULL:
                y = if_equal(y, y, y, rates[t] * per_state(layout, job.probs + (first + c) * job.width, k))
            sums[c] = vfma(weights[t], y, sums[c])
    for c in range(n_columns):
        deposit(layout, job.statistics + (first + c) * job.width, k, sums[c])


cdef inline void add_statistics(Layout layout, void* argument) noexcept nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef vd weights[BLOCK]
    cdef vd rates[BLOCK]
    cdef vd trials, most, seen
    cdef Py_ssize_t k, t, column
    cdef Py_ssize_t n_tiles = 0 if job.has_gaps else job.n_columns // TILE
    for k in range(layout.n_vectors):
        seen = splat(0)
        most = job.most_trials * per_state(layout, job.probs + job.n_columns * job.width, k)
        for t in range(job.block.n_steps):
            trials = per_piece(layout, job.trials, t)
            weights[t] = job.rows[t * layout.stride + k]
            seen += if_less(splat(0), trials, weights[t], splat(0))
            if job.most_trials < INFINITY:
                weights[t] = weights[t] * vmin(most / trials, splat(1))
            if job.has_gaps:
                rates[t] = trials / mass_seen(layout, &job, t, k)
        deposit(layout, job.statistics + job.n_columns * job.width, k, seen)
        for column in range(n_tiles):
            add_columns(layout, &job, k, column * TILE, TILE, weights, NULL)
        for column in range(n_tiles * TILE, job.n_columns):
            add_columns(layout, &job, k, column, 1, weights, &rates[0] if job.has_gaps else NULL)


cdef class Multinomial(Emission):
    """Multinomial(probs, trials=1.0). Probabilities are (N, M); `trials` is the mean total, in all states or in each.

    Parameters: M probabilities, then that mean, which is design: no density depends on it.
    Statistics: the M weighted sums of the counts, with a missing count's expectation in its place; then the total
    weight of the rows that have any trials.
    """

    cdef Buffer logs

    def __init__(self, probs, trials=1.0):
        n_states, n_columns = probs.shape
        self.configure(np.vstack([probs.T, trials * np.ones(n_states)]), n_columns, n_columns + 1)
        self.cost = 1 + 0.15 * n_columns
        self.logs = zeros(n_columns * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.logs.size // LANES):
            (<vd*>self.logs.data)[k] = vmax(vlog((<vd*>self.parameters.data)[k]), splat(LOG_ZERO))

    cdef Job job(self, Block block, double* trials, const vd* rows, double* statistics) noexcept nogil:
        cdef Job job = Job(block, self.n_columns, self.width, self.parameters.data, self.logs.data, self.padding.data,
                           not is_complete(block, self.n_columns), self.clip, trials, NULL, <vd*>rows,
                           statistics)
        specialise_briefly(count_trials, block.layout, &job)
        return job

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef double trials[BLOCK * LANES]
        cdef double constants[BLOCK * LANES]
        cdef double factorials[BLOCK * LANES]
        cdef Job job = self.job(block, trials, out, NULL)
        cdef Py_ssize_t column, i
        log_factorials(Block(block.layout, block.n_steps, 1, &trials[0]), 0, INFINITY, constants)
        for column in range(self.n_columns):
            log_factorials(block, column, INFINITY, factorials)
            for i in range(block.n_steps * n_pieces(block.layout)):
                constants[i] -= factorials[i]
        job.constants = constants
        specialise_briefly(take_block, block.layout, &job)
        if restate_large_rows(&job):
            specialise_briefly(take_large_rows, block.layout, &job)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef double trials[BLOCK * LANES]
        cdef Job job = self.job(block, trials, weights, statistics)
        specialise_briefly(add_statistics, block.layout, &job)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        """Along the simplex, they are those of a row whose missing counts are at their expectations."""
        cdef Block block = Block(layout_of(self.n_states, False), 1, self.n_columns, observed)
        cdef Py_ssize_t k
        cdef Py_ssize_t n_vectors = block.layout.n_vectors
        cdef Py_ssize_t size = self.n_columns * n_vectors
        cdef const vd* probs = <vd*>self.parameters.data
        cdef vd y, factor, rate
        cdef double trials
        cdef Job job = self.job(block, &trials, NULL, NULL)
        cdef Py_ssize_t column, at
        memset(<vd*>out + size, 0, self.width * sizeof(double))
        for k in range(n_vectors):
            factor = vmin(job.most_trials * probs[size + k] / splat(trials), splat(1))
            rate = splat(trials) / mass_seen(block.layout, &job, 0, k)
            for column in range(self.n_columns):
                y = splat(observed[column])
                at = column * n_vectors + k
                (<vd*>out)[at] = if_less(splat(0), probs[at], factor * if_equal(y, y, y / probs[at], rate), splat(0))

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return PROBABILITY if row < self.n_columns else DESIGN

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return Span(0, self.n_columns) if row < self.n_columns else Span(row, row + 1)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return max(self.parameters.data[self.n_columns * self.width + state], 1.0)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t at
        for at in range(self.parameters.size):
            out[at] = sqrt(self.parameters.data[at] / self.n_trials(0, at % self.width))

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t i, column
        cdef Py_ssize_t last = self.n_columns * self.width
        cdef double held, total
        for i in range(self.n_states):
            held = total = 0
            for column in range(self.n_columns):
                held = max(held, prior_count[column * self.width + i])
                total += statistics[column * self.width + i]
            blend_counts(self.n_columns, self.width, statistics + i, held * self.n_trials(0, i),
                         self.parameters.data + i, out + i)
            out[last + i] = (total + held * self.n_trials(0, i)) / (statistics[last + i] + held)
