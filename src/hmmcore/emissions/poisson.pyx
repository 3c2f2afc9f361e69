"""Independent Poisson columns."""

from libc.math cimport INFINITY, fabs, log, log1p

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport RATE, Kind
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.emissions.factorials cimport log_factorials, stirling_remainder
from hmmcore.base.layout cimport BLOCK, Layout, deposit, n_pieces, per_piece, per_state, specialise_briefly
from hmmcore.base.simd cimport LANES, if_equal, if_less, splat, vd, vfma, vlog, vmax, vmin, vsqrt


cdef enum:
    LARGE_COUNT = 1 << 18  # from here, y log(rate) - rate - log(y!) would cancel to an error above 1e-9

cdef struct Column:
    Block block
    Py_ssize_t index
    const double* rates
    const double* log_rates
    const double* padding
    const double* factorials
    vd* out


cdef inline void add_column(Layout layout, void* argument) noexcept nogil:
    cdef Column column = (<Column*>argument)[0]
    cdef vd y, term, rate, log_rate, start
    cdef Py_ssize_t t, k
    for k in range(layout.n_vectors):
        rate = per_state(layout, column.rates, k)
        log_rate = per_state(layout, column.log_rates, k)
        start = per_state(layout, column.padding, k)
        for t in range(column.block.n_steps):
            y = per_piece(layout, column.block.observed, t * column.block.n_columns + column.index)
            term = if_less(splat(0), y, vfma(y, log_rate, -rate), -rate)
            term = if_less(y, splat(LARGE_COUNT), term, splat(0)) - per_piece(layout, column.factorials, t)
            column.out[t * layout.stride + k] = term + (column.out[t * layout.stride + k] if column.index else start)


cdef double large_log_density(double count, double rate) noexcept nogil:
    cdef double excess = (rate - count) / count
    return count * ((log1p(excess) if fabs(excess) < 0.5 else log(rate / count)) - excess) - stirling_remainder(count)


cdef inline vd clipped(vd y, vd rate, double deviations) noexcept nogil:
    cdef vd limit = deviations * (vsqrt(rate) + 1.0)
    return vmax(vmin(y, rate + limit), rate - limit)


cdef class Poisson(Emission):
    """Poisson(rates), of shape (N, D).

    Parameters: D rates. Statistics: for each column, the weighted sums of 1 and y.
    """

    cdef Buffer log_rates

    def __init__(self, rates):
        self.configure(rates.T, rates.shape[1], 2 * rates.shape[1])
        self.log_rates = zeros(self.n_columns * self.width)
        self.refresh()

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_columns * self.width // LANES):
            (<vd*>self.log_rates.data)[k] = vlog((<vd*>self.parameters.data)[k])

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef double factorials[BLOCK * LANES]
        cdef Column column
        cdef Py_ssize_t index
        cdef bint any_large
        for index in range(self.n_columns):
            any_large = log_factorials(block, index, LARGE_COUNT, factorials)
            column = Column(block, index, self.parameters.data + index * self.width,
                            self.log_rates.data + index * self.width, self.padding.data, &factorials[0], out)
            specialise_briefly(add_column, block.layout, &column)
            if any_large:
                self.add_large_counts(block, index, out)

    cdef void add_large_counts(self, Block block, Py_ssize_t column, vd* out) noexcept nogil:
        cdef Py_ssize_t t, p, i
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef const double* rates = self.parameters.data + column * self.width
        cdef double count
        for t in range(block.n_steps):
            for p in range(pieces):
                count = block.observed[(t * block.n_columns + column) * pieces + p]
                if LARGE_COUNT <= count < INFINITY:
                    for i in range(self.n_states):
                        (<double*>(out + t * block.layout.stride))[i * pieces + p] += large_log_density(count, rates[i])

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Layout layout = block.layout
        cdef vd y, weight, rate, seen, total
        cdef Py_ssize_t column, t, k
        cdef double clip = self.clip
        for column in range(self.n_columns):
            for k in range(layout.n_vectors):
                rate = per_state(layout, self.parameters.data + column * self.width, k)
                seen = total = splat(0)
                for t in range(block.n_steps):
                    y = per_piece(layout, block.observed, t * block.n_columns + column)
                    weight = weights[t * layout.stride + k]
                    seen += if_equal(y, y, weight, splat(0))
                    total += if_equal(y, y, weight * clipped(y, rate, clip), splat(0))
                deposit(layout, statistics + 2 * column * self.width, k, seen)
                deposit(layout, statistics + (2 * column + 1) * self.width, k, total)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Py_ssize_t column, k
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd y, rate, slope
        for column in range(self.n_columns):
            y = splat(observed[column])
            for k in range(column * n_vectors, (column + 1) * n_vectors):
                rate = (<vd*>self.parameters.data)[k]
                slope = if_less(splat(0), rate, (clipped(y, rate, self.clip) - rate) / rate, splat(0))
                (<vd*>out)[k] = if_equal(y, y, slope, splat(0))

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return RATE

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t column, i, at
        cdef const double* sums
        for column in range(self.n_columns):
            for i in range(self.n_states):
                at = column * self.width + i
                sums = statistics + 2 * column * self.width + i
                out[at] = (sums[self.width] + prior_count[at] * self.parameters.data[at]) / (sums[0] + prior_count[at])
