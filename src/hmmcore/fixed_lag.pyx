"""Fixed-lag smoothing under a mixing chain, at a cost that does not grow with the lag.

With u the filter's scaled densities, the law at step t given the data up to step h is f[t] * beta, where

    beta = Q U[t + 1] ... Q U[h] 1

Then f . beta is one for every h, and the chain's least entry bounds beta both ways. So nothing needs normalising.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport (
    MAX_FIXED,
    Layout,
    copy_row,
    n_pieces,
    per_piece,
    per_state,
    put_piece,
    sum_states,
    weigh,
)
from hmmcore.base.simd cimport LANES, if_equal, lanes_less, splat, vabs, vd, vfma, vmax
from hmmcore.base.threads cimport Tasks
from hmmcore.base.wide cimport flatten, row_of
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport checked_offsets
from hmmcore.engine.pieces cimport Piece, given, pieces_size
from hmmcore.engine.recursion cimport Work, whole_sequence
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.filter cimport rows_of
from hmmcore.smoother cimport Smoother
from hmmcore.transitions.chain cimport Chain
from hmmcore.transitions.step cimport specialise_steps, step
from hmmcore.transitions.views cimport BACKWARD, FORWARD, SUM_PRODUCT, Matrix

cdef double MERGED = 2.0 ** -46  # a relative difference


cdef enum:
    MOST_IN_PRODUCTS = 32  # states: with more, two horizons mostly merge in fewer steps than a product takes
    STEPS_TO_A_COMPARISON = 4
    PIECE_ENTRIES = 2048  # steps times states, which stay in cache
    LAGS_IN_A_PIECE = 4
    MOST_SAVED_BYTES = 1 << 26

cdef struct Horizons:
    # The rows of a whole group.
    Work* work
    Matrix backward, forward
    const vd* scaled  # u, which is one beyond a piece's end
    vd* betas
    Py_ssize_t lag
    Py_ssize_t n_wanted  # steps
    Py_ssize_t last  # the step at which the rows end
    const double* padding
    int worker
    double step_cost


cdef inline bint is_interrupted(const Horizons* job, Py_ssize_t n_steps) noexcept nogil:
    return (<Tasks>job.work.tasks).interrupted(job.worker, n_steps * job.step_cost)


cdef inline void fill_ones(Layout layout, const double* padding, vd* row) noexcept nogil:
    cdef int k
    for k in range(layout.n_vectors):
        row[k] = if_equal(per_state(layout, padding, k), splat(0), splat(1), splat(0))


cdef inline void step_back(Layout layout, Horizons* job, Py_ssize_t t, vd* beta, vd* spare) noexcept nogil:
    """From step t to the one before."""
    weigh(layout, job.scaled + t * layout.stride, beta, spare)
    step(layout, SUM_PRODUCT, &job.backward, 0, spare, beta)


cdef inline bint have_merged(Layout layout, const vd* left, const vd* right) noexcept nogil:
    cdef vd excess = splat(0)
    cdef int k
    for k in range(layout.n_vectors):
        excess = vmax(vfma(splat(-MERGED), left[k], vabs(left[k] - right[k])), excess)
    return lanes_less(splat(0), excess) == 0


cdef inline void sweep(Layout layout, void* argument) noexcept nogil:
    """Go back from each horizon in turn, but only until that meets what the one before has left."""
    cdef Horizons job = (<Horizons*>argument)[0]
    cdef vd registers[2][MAX_FIXED]
    cdef vd* beta = &registers[0][0] if layout.fixed else job.work.spare
    cdef vd* spare = &registers[1][0] if layout.fixed else job.work.spare + layout.stride
    cdef Py_ssize_t horizon, t
    cdef Py_ssize_t first = min(job.lag, job.last)
    for horizon in range(first, job.last + 1):
        t = horizon
        fill_ones(layout, job.padding, beta)
        copy_row(layout, beta, job.betas + t * layout.stride)
        while t > max(horizon - job.lag, 0):
            step_back(layout, &job, t, beta, spare)
            t -= 1
            if (horizon - t) % STEPS_TO_A_COMPARISON == 0 and horizon > first:
                if have_merged(layout, beta, job.betas + t * layout.stride):
                    break
            copy_row(layout, beta, job.betas + t * layout.stride)
        if is_interrupted(&job, horizon - t):
            return


cdef inline void set_identity(Layout layout, vd* rows) noexcept nogil:
    cdef Py_ssize_t state, k
    for state in range(layout.n_states):
        for k in range(layout.n_vectors):
            rows[state * layout.stride + k] = splat(0)
        put_piece(layout, <double*>(rows + state * layout.stride), state, splat(1))


cdef inline void multiply_out(Layout layout, void* argument) noexcept nogil:
    """Split each product at a multiple of the lag. Each half then gains one factor from one step to the next."""
    cdef Horizons job = (<Horizons*>argument)[0]
    cdef vd registers[2][MAX_FIXED]
    cdef vd* spare = &registers[0][0] if layout.fixed else job.work.spare
    cdef vd* beta = &registers[1][0] if layout.fixed else job.work.spare + layout.stride
    cdef vd* product = <vd*>job.work.extra
    cdef vd* row
    cdef double* stored
    cdef Py_ssize_t t, state, k, split
    cdef Py_ssize_t first = 0
    while first < job.n_wanted:
        split = min(first + job.lag, job.last)
        # The later half, by its rows. Their sums are the beta at the split, for the horizon of step t.
        set_identity(layout, product)
        fill_ones(layout, job.padding, job.betas + first * layout.stride)
        for t in range(first + 1, split + 1):
            stored = <double*>(job.betas + t * layout.stride)
            copy_row(layout, job.betas + (t - 1) * layout.stride, <vd*>stored)
            for state in range(layout.n_states if t + job.lag <= job.last else 0):
                row = product + state * layout.stride
                step(layout, SUM_PRODUCT, &job.forward, 0, row, spare)
                put_piece(layout, stored, state,
                          sum_states(layout, weigh(layout, spare, job.scaled + (t + job.lag) * layout.stride, row)))
            if is_interrupted(&job, layout.n_states):
                return
        # The earlier half, by its columns.
        set_identity(layout, product)
        for t in range(split - 1, first - 1, -1):
            stored = <double*>(job.betas + t * layout.stride)
            for k in range(layout.n_vectors):
                beta[k] = splat(0)
            for state in range(layout.n_states):
                row = product + state * layout.stride
                step_back(layout, &job, t + 1, row, spare)
                for k in range(layout.n_vectors):
                    beta[k] = vfma(row[k], per_piece(layout, stored, state), beta[k])
            copy_row(layout, beta, <vd*>stored)
            if is_interrupted(&job, layout.n_states):
                return
        first += job.lag


cdef class LagSmoother(Smoother):
    """Its pieces have their true entries, and look ahead by the lag or to the end of their sequence."""

    cdef Py_ssize_t lag

    cdef bint takes_products(self) noexcept nogil:
        return self.n_states <= MOST_IN_PRODUCTS and self.lag > 2 * self.n_states

    cdef void run_second_pass(self, Work* work, Tasks tasks, int worker) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef Py_ssize_t p, t, i
        cdef Horizons job
        job.work = work
        job.scaled = work.saved.scaled_density.mantissa
        job.betas = work.saved.scaled_density.exponent  # only a first step can be wide, and its u is not needed
        job.lag = self.lag
        job.last = work.step - 1
        job.padding = self.emission.padding.data
        job.worker = worker
        job.step_cost = self.filter_costs[layout.by_lane]
        job.n_wanted = 0
        for p in range(work.n_pieces):
            job.n_wanted = max(job.n_wanted, work.pieces[p].length)
            for t in range(work.pieces[p].length + work.pieces[p].look_ahead, work.step):
                for i in range(self.n_states):
                    (<double*>(job.scaled + t * layout.stride))[i * n_pieces(layout) + p] = 1
        if work.saved.is_wide[0]:
            flatten(layout, row_of(layout, work.saved.filtered, 0))
        self.view_chain(work, SUM_PRODUCT, BACKWARD, 1, &job.backward)
        self.view_chain(work, SUM_PRODUCT, FORWARD, 1, &job.forward)
        if self.takes_products():
            specialise_steps(&job.backward, MAX_FIXED, multiply_out, &job)
        else:
            specialise_steps(&job.backward, MAX_FIXED, sweep, &job)
        Smoother.run_second_pass(self, work, tasks, worker)

    cdef void second_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef Py_ssize_t t, k, at
        cdef vd* row
        cdef vd inverse
        for t in range(work.block.n_steps):
            at = (work.step + t) * layout.stride
            row = work.posterior + t * layout.stride
            inverse = splat(1.0) / sum_states(
                layout, weigh(layout, work.saved.filtered.mantissa + at, work.saved.scaled_density.exponent + at, row))
            for k in range(layout.n_vectors):
                row[k] = row[k] * inverse
        self.store(work, work.posterior, self.posterior)


def smooth_mixing_at_lag(Chain chain, Emission emission, observations, offsets, const double[:, ::1] predicted not None,
                         Py_ssize_t lag, int workers, posterior):
    """Fill `posterior`, for data that is possible. `predicted` has the filter's laws, and both are (T, N)."""
    cdef LagSmoother recursion = LagSmoother.__new__(LagSmoother)
    recursion.bind(chain, emission, observations)
    recursion.posterior = rows_of(recursion, posterior)
    cdef Py_ssize_t n = chain.n_states
    cdef Py_ssize_t total = recursion.observations.length
    if not chain.is_mixing or lag < 0 or predicted.shape[0] != total or predicted.shape[1] != n:
        raise ValueError("the chain does not mix, the lag is negative, or the laws do not match the observations")
    recursion.lag = lag
    if recursion.takes_products():
        recursion.n_extra = n * (n + 1) * LANES

    cdef const int64_t[::1] bounds = checked_offsets(recursion, offsets)
    cdef Py_ssize_t length = max(min(max(PIECE_ENTRIES // n, LAGS_IN_A_PIECE * lag), total // (2 * LANES)), lag, 8)
    cdef Py_ssize_t sequence, first, end
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t n_later = 0  # pieces that do not open a sequence
    cdef Buffer storage = zeros(pieces_size(total // length + bounds.shape[0]))
    cdef Buffer entries = zeros(total // length * 2 * n)
    cdef Piece* pieces = <Piece*>storage.data
    for sequence in range(bounds.shape[0] - 1):
        for first in range(bounds[sequence], bounds[sequence + 1], length):
            end = min(first + length, bounds[sequence + 1])
            pieces[count] = whole_sequence(recursion, first, end)
            pieces[count].look_ahead = min(lag, bounds[sequence + 1] - end)
            if first > bounds[sequence]:
                memcpy(entries.data + n_later * 2 * n, &predicted[first, 0], n * sizeof(double))
                pieces[count].entry = given(entries.data + n_later * 2 * n)
                n_later += 1
            count += 1
    cdef bint by_lane = 2 * count >= LANES and (length + lag) * recursion.saved_bytes(True) < MOST_SAVED_BYTES
    cdef double work = total * (2 + min(lag, 2 * n)) * recursion.filter_costs[by_lane] / (LANES if by_lane else 1)
    tasks_for(recursion, pieces, count, by_lane, NULL).launch(work, workers)
