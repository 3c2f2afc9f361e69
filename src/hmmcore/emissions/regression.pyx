"""What the autoregressions of one series and of several share: their table, their statistics and their M-step."""

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport DESIGN, LOCATION, SCALE, Kind, Span
from hmmcore.base.layout cimport per_state
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, clamp, if_less, splat, vabs, vmax, vmin, vsqrt
from hmmcore.base.triangles cimport PITCH, STEEPEST, factorise, symmetric, triangle


cdef double LEAST_PIVOT = 1e-12  # a lag that says less than this much of its own is all but left alone


cdef class LagRegression(Emission):
    """y = intercepts + coefficients x + normal noise, where y is D values and x is their p D lags, the latest first.

    Parameters: for each of (1, x), its D coefficients; the lower triangle of the noise's covariance; then, as design,
    the means of x and the lower triangle of its covariance. Statistics: the lower triangle of the weighted sum of
    u u^T, where u is one, x less those means, and the D residuals.
    """

    cdef int lay_out(self, parameters, int size, int order, int n_columns, bint is_shared) except -1:
        """In place of configure(). `is_shared` says that the states have one covariance."""
        self.size = size
        self.order = order
        self.n_lagged = self.order * self.size
        self.covariance_row = (1 + self.n_lagged) * size
        self.design_row = self.covariance_row + triangle(size)
        if size < 1 or order < 1 or len(parameters) != self.design_row + self.n_lagged + triangle(self.n_lagged):
            raise ValueError(f"{len(parameters)} rows of parameters do not match the order {order} of {size} series")
        self.configure(parameters, n_columns, triangle(1 + self.n_lagged + size))
        self.is_shared = is_shared
        self.lag_scales = zeros(self.n_lagged * self.width)
        return 0

    cdef double* row(self, Py_ssize_t index) noexcept nogil:
        return self.parameters.data + index * self.width

    cdef double* lag_covariance(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.row(self.design_row + self.n_lagged + symmetric(i, j))

    cdef double* noise_variance(self, Py_ssize_t lagged) noexcept nogil:
        """Of the series from which this entry of x comes."""
        cdef Py_ssize_t column = lagged % self.size
        return self.row(self.covariance_row + symmetric(column, column))

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t k, j
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef vd variance
        for j in range(self.n_lagged):
            for k in range(n_vectors):
                variance = (<vd*>self.noise_variance(j))[k]
                variance = if_less(splat(0), variance, variance, splat(1))  # the padding is zero
                variance = vmax((<vd*>self.lag_covariance(j, j))[k], variance)
                (<vd*>self.lag_scales.data)[j * n_vectors + k] = splat(1) / vsqrt(variance)

    cdef vd weight_at(self, vd farthest) noexcept nogil:
        """For a step with a lag this many deviations out. It is small where an outlier has become a lag."""
        cdef vd ratio = vmin(splat(self.clip) / farthest, splat(1))
        return ratio * ratio

    cdef vd tame_lags(self, Layout layout, Py_ssize_t k, vd* columns) noexcept nogil:
        """That weight for one step's u, whose entries are PITCH apart. Its lags are kept from overflowing."""
        cdef Py_ssize_t j
        cdef vd* lag
        cdef vd farthest = splat(0)
        for j in range(self.n_lagged):
            lag = columns + (1 + j) * PITCH
            lag[0] = clamp(lag[0], splat(STEEPEST))
            farthest = vmax(vabs(lag[0]) * per_state(layout, self.lag_scales.data + j * self.width, k), farthest)
        return self.weight_at(farthest)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t column
        if row >= self.design_row:
            return DESIGN
        if row >= self.covariance_row:
            for column in range(self.size):
                if row == self.covariance_row + symmetric(column, column):
                    return SCALE
        return LOCATION

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        if row < self.covariance_row:
            return Span(0, self.covariance_row)
        return Span(self.covariance_row, self.design_row) if row < self.design_row else Span(row, row + 1)

    cdef double moment(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil:
        """The mean product of two of (1, x)."""
        cdef double product = ((self.row(self.design_row + i - 1)[state] if i else 1)
                               * (self.row(self.design_row + j - 1)[state] if j else 1))
        if i == 0 or j == 0:
            return product
        product += self.lag_covariance(i - 1, j - 1)[state]
        return product + LEAST_PIVOT * self.noise_variance(i - 1)[state] if i == j else product

    cdef double regressor_coupling(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil:
        """The same, scaled to a unit diagonal."""
        if i == j:
            return 1
        return self.moment(i, j, state) / sqrt(self.moment(i, i, state)) / sqrt(self.moment(j, j, state))

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t k, i
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef Py_ssize_t n_entries = 1 + self.n_lagged + self.size
        cdef Scratch scratch
        cdef vd* least = claim(&scratch, n_entries + self.n_statistics + n_vectors)
        cdef vd* sums = least + n_entries
        cdef vd* counts = sums + self.n_statistics
        cdef vd held, moves
        for k in range(n_vectors):
            held = splat(0)
            for i in range(self.size):
                held = vmax((<const vd*>prior_count)[i * n_vectors + k], held)
            moves = splat(1)
            for i in range(self.covariance_row):
                moves = moves * (<const vd*>is_free)[i * n_vectors + k]
            for i in range(self.n_statistics):
                sums[i] = (<const vd*>statistics)[i * n_vectors + k]
            sums[0] = counts[k] = sums[0] + held
            self.move_design(k, held, sums, <vd*>out + k)
            self.regress(k, held, moves, sums, least, <vd*>out + k)
        for i in range(self.covariance_row, self.design_row):
            self.pool(<double*>counts, out + i * self.width)
        release(&scratch)

    cdef void move_design(self, Py_ssize_t k, vd held, vd* sums, vd* out) noexcept nogil:
        """The lags' new moments, for vector k. `held` steps that are typical of the old ones are added to `sums`."""
        cdef Py_ssize_t i, j, at
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef const vd* present = <vd*>self.parameters.data + k
        cdef vd shift
        for i in range(self.n_lagged):
            shift = sums[triangle(i + 1)] / sums[0]
            at = (self.design_row + i) * n_vectors
            out[at] = present[at] + shift
            for j in range(i + 1):
                at = (self.design_row + self.n_lagged + triangle(i) + j) * n_vectors
                sums[triangle(i + 1) + j + 1] += held * present[at]
                out[at] = (sums[triangle(i + 1) + j + 1] - shift * sums[triangle(j + 1)]) / sums[0]

    cdef void regress(self, Py_ssize_t k, vd held, vd moves, vd* sums, vd* least, vd* out) noexcept nogil:
        """Regress the residuals on the centred lags. The last D rows of Cholesky's factor hold all that is needed.

        The covariance is left as sums of products. They are about the new coefficients only where all of them `moves`.
        """
        cdef Py_ssize_t i, j, column, other, at
        cdef Py_ssize_t size = self.size
        cdef Py_ssize_t n_regressors = 1 + self.n_lagged
        cdef Py_ssize_t n_vectors = self.width // LANES
        cdef const vd* present = <vd*>self.parameters.data + k
        cdef vd* changes
        least[0] = splat(0)
        for i in range(1, n_regressors + size):
            least[i] = LEAST_PIVOT * vmax(sums[symmetric(i, i)], sums[0] * (<vd*>self.noise_variance(i - 1))[k])
        for column in range(size):
            for other in range(column + 1):
                at = (self.covariance_row + triangle(column) + other) * n_vectors
                out[at] = sums[triangle(n_regressors + column) + n_regressors + other] + held * present[at]
        factorise(n_regressors + size, sums, least, NULL)
        for column in range(size):
            changes = sums + triangle(n_regressors + column)
            for other in range(column + 1):
                at = (self.covariance_row + triangle(column) + other) * n_vectors
                for i in reversed(range(n_regressors)):
                    out[at] -= moves * changes[i] * sums[triangle(n_regressors + other) + i]
        for column in range(size):
            changes = sums + triangle(n_regressors + column)
            for i in reversed(range(n_regressors)):
                for j in range(i + 1, n_regressors):
                    changes[i] -= sums[triangle(j) + i] * changes[j]
                changes[i] = changes[i] * sums[symmetric(i, i)]
            for i in range(1, n_regressors):
                changes[0] -= changes[i] * present[(self.design_row + i - 1) * n_vectors]
            for i in range(n_regressors):
                at = (i * size + column) * n_vectors
                out[at] = present[at] + changes[i]

    cdef void pool(self, const double* counts, double* squares) noexcept nogil:
        """From sums of products to covariances."""
        cdef double count = 0
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.n_states):
            count += counts[i]
            total += squares[i]
        for i in range(self.n_states):
            squares[i] = total / count if self.is_shared else squares[i] / counts[i]


def simulate(const double[:, :, ::1] coefficients not None, const int32_t[::1] states not None,
             double[::1] values not None):
    """`values` is p starting rows of D, and then the intercepts plus noise for each of `states`. Add the lags' terms.

    `coefficients` is (N, D, p D), with the lags in order of time: the next step waits only for the last of them.
    """
    cdef Py_ssize_t t, column, j
    cdef Py_ssize_t size = coefficients.shape[1]
    cdef Py_ssize_t n_lagged = coefficients.shape[2]
    cdef double total
    if values.shape[0] != n_lagged + states.shape[0] * size:
        raise ValueError("values must hold the lags and then a row for each state")
    for t in range(states.shape[0]):
        if not 0 <= states[t] < coefficients.shape[0]:
            raise ValueError(f"states[{t}] is {states[t]}, which is not a state")
        for column in range(size):
            total = values[n_lagged + t * size + column]
            for j in range(n_lagged):
                total += coefficients[states[t], column, j] * values[t * size + j]
            values[n_lagged + t * size + column] = total
