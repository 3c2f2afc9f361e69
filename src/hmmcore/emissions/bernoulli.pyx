"""Constant Bernoulli columns. There is no law to evaluate, so a step only adds one of two numbers for each column."""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, deposit, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport if_equal, splat, vd
from hmmcore.emissions.base cimport Block
from hmmcore.emissions.elementwise cimport COUNT, INFORMATION, POINT_SIZE, SCORE, Elementwise
from hmmcore.laws.base cimport Point


cdef enum:
    MOST_TILE = 5  # vectors of states whose sums stay in registers
    N_STATISTICS = 3  # of a column

cdef struct Job:
    Block block
    Py_ssize_t n_columns, width
    const double* probabilities  # for each column, a padded row for a one and another for a zero
    const double* log_one  # in column 0
    const double* log_zero
    const double* padding
    const vd* weights
    vd* log_densities
    double* statistics

ctypedef void (*Tile)(Layout layout, const Job* job, int first, int size) noexcept nogil


cdef inline void for_each_tile(Tile tile, Layout layout, const Job* job) noexcept nogil:
    cdef int first = 0
    while first + MOST_TILE <= layout.n_vectors:
        tile(layout, job, first, MOST_TILE)
        first += MOST_TILE
    while first + 2 <= layout.n_vectors:
        tile(layout, job, first, 2)
        first += 2
    if first < layout.n_vectors:
        tile(layout, job, first, 1)


cdef inline void add_logs(Layout layout, const Job* job, int first, int size) noexcept nogil:
    cdef vd totals[MOST_TILE]
    cdef vd y, penalty
    cdef Py_ssize_t t, column, at
    cdef int k
    for t in range(job.block.n_steps):
        penalty = splat(0)
        for k in range(size):
            totals[k] = splat(0) if layout.by_lane else (<const vd*>job.padding)[first + k]
        for column in range(job.n_columns):
            y = per_piece(layout, job.block.observed, t * job.block.n_columns + column)
            at = column * POINT_SIZE * job.width
            for k in range(size):
                totals[k] = if_equal(y, y, totals[k] + if_equal(
                    y, splat(0), per_state(layout, job.log_zero + at, first + k),
                    per_state(layout, job.log_one + at, first + k)), totals[k])
            penalty = if_equal(y, splat(0), penalty, if_equal(y, splat(1), penalty, if_equal(
                y, y, splat(-INFINITY), penalty)))
        for k in range(size):
            job.log_densities[t * layout.stride + first + k] = totals[k] + penalty


cdef inline void add_counts(Layout layout, const Job* job, int first, int size) noexcept nogil:
    """Zeros are counted too, since their difference from the total would lose a small complement's digits."""
    cdef vd ones[MOST_TILE]
    cdef vd zeros[MOST_TILE]
    cdef vd y, weight, chance, complement
    cdef double* sums
    cdef Py_ssize_t t, column
    cdef int k
    for column in range(job.n_columns):
        for k in range(size):
            ones[k] = zeros[k] = splat(0)
        for t in range(job.block.n_steps):
            y = per_piece(layout, job.block.observed, t * job.block.n_columns + column)
            for k in range(size):
                weight = job.weights[t * layout.stride + first + k]
                ones[k] = if_equal(y, splat(1), ones[k] + weight, ones[k])
                zeros[k] = if_equal(y, splat(0), zeros[k] + weight, zeros[k])
        sums = job.statistics + column * N_STATISTICS * job.width
        for k in range(size):
            chance = per_state(layout, job.probabilities + 2 * column * job.width, first + k)
            complement = per_state(layout, job.probabilities + (2 * column + 1) * job.width, first + k)
            weight = ones[k] + zeros[k]
            deposit(layout, sums + COUNT * job.width, first + k, weight)
            deposit(layout, sums + SCORE * job.width, first + k, ones[k] * complement - zeros[k] * chance)
            deposit(layout, sums + INFORMATION * job.width, first + k, weight * (chance * complement))


cdef inline void add_all_logs(Layout layout, void* argument) noexcept nogil:
    for_each_tile(add_logs, layout, <Job*>argument)


cdef inline void add_all_counts(Layout layout, void* argument) noexcept nogil:
    for_each_tile(add_counts, layout, <Job*>argument)


cdef class Bernoulli(Elementwise):
    """As Elementwise, for the Bernoulli law with probabilities that are neither linear nor shared by the states."""

    def __init__(self, law, table, Py_ssize_t n_columns, forms):
        Elementwise.__init__(self, law, table, n_columns, forms)
        if self.n_parameters != 2 * n_columns or self.n_statistics != N_STATISTICS * n_columns or self.linear:
            raise ValueError("each column needs a probability and its complement in each state")
        self.cost = 1 + 0.1 * n_columns

    cdef Job job_for(self, Block block) noexcept nogil:
        cdef Point point  # for where its fields lie
        cdef Job job
        job.block = block
        job.n_columns = self.n_observed
        job.width = self.width
        job.probabilities = self.parameters.data
        job.log_one = self.points.data + (&point.parameters[0].log - <vd*>&point) * self.width
        job.log_zero = self.points.data + (&point.parameters[0].log_complement - <vd*>&point) * self.width
        job.padding = self.padding.data
        return job

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Job job = self.job_for(block)
        job.log_densities = out
        specialise_briefly(add_all_logs, block.layout, &job)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Job job = self.job_for(block)
        job.weights = weights
        job.statistics = statistics
        specialise_briefly(add_all_counts, block.layout, &job)
