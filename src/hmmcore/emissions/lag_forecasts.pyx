"""An autoregression's forecast from whichever of its last p values are known, and its slopes in the coefficients.

The series is taken to have begun at zero HISTORY steps ago. That is as good as stationary unless it has a root near
one, and unlike the stationary law it exists for any coefficients.
"""

from libc.math cimport INFINITY, isnan, log, sqrt

from hmmcore.base.triangles cimport solve, triangle


cdef enum:
    HISTORY = 64

cdef double LARGEST_RESPONSE = 1e4  # the history of an explosive series is cut short before it reaches this


cdef void find_covariances(Py_ssize_t order, const double* coefficients, Py_ssize_t pitch,
                           Covariances* out) noexcept nogil:
    """The coefficients lie `pitch` apart."""
    cdef double response[HISTORY]  # to one shock
    cdef double echo[HISTORY]  # its slope in the coefficient of lag k is echo[t - k]
    cdef double slopes[MOST_LAGS]
    cdef double total
    cdef Py_ssize_t t, lag, apart, k, older
    cdef Py_ssize_t length = 0
    while length < HISTORY and (length <= order or abs(response[length - 1]) < LARGEST_RESPONSE):
        response[length] = length == 0
        echo[length] = 0
        for lag in range(1, min(length, order) + 1):
            response[length] += coefficients[(lag - 1) * pitch] * response[length - lag]
            echo[length] += coefficients[(lag - 1) * pitch] * echo[length - lag]
        echo[length] += response[length]
        length += 1
    out.order = order
    for apart in range(order + 1):
        total = 0
        for k in range(order):
            slopes[k] = 0
        for t in range(apart, length):
            total += response[t] * response[t - apart]
            for k in range(min(order, t)):
                slopes[k] += echo[t - k - 1] * response[t - apart]
            for k in range(min(order, t - apart)):
                slopes[k] += response[t] * echo[t - apart - k - 1]
            # The value at this lag has had t + 1 shocks.
            lag = length - 1 - t
            older = lag + apart
            if older <= order:
                out.values[lag][older] = out.values[older][lag] = total
                for k in range(order):
                    out.slopes[k][lag][older] = out.slopes[k][older][lag] = slopes[k]


cdef void regress(const Covariances* covariances, const double* values, double* targets) noexcept nogil:
    """From something's covariances with the lags from 1 to p, to its coefficients on those that are known."""
    cdef double matrix[MOST_LAGS * MOST_LAGS]
    cdef double least_pivots[MOST_LAGS]
    cdef Py_ssize_t i, j
    for i in range(covariances.order):
        least_pivots[i] = INFINITY if isnan(values[1 + i]) else 0
        for j in range(i + 1):
            matrix[triangle(i) + j] = covariances.values[1 + i][1 + j]
    solve(covariances.order, matrix, targets, least_pivots)


cdef inline double dot(Py_ssize_t size, const double* left, const double* right) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(size):
        total += left[i] * right[i]
    return total


cdef void find_forecast(const Covariances* covariances, const double* values, bint with_slopes,
                        Forecast* out) noexcept nogil:
    """`values` are those at the lags from 0 to p, and say only which are missing."""
    cdef Py_ssize_t size = covariances.order + 1
    cdef Py_ssize_t lag, k
    for lag in range(size):
        out.weights[lag] = -covariances.values[0][lag] if lag else 1
    regress(covariances, values, out.weights + 1)
    cdef double widening = max(dot(size, out.weights, covariances.values[0]), 1.0)
    out.log_widening = log(widening)
    for lag in range(size):
        out.weights[lag] /= sqrt(widening)
    for k in range(covariances.order if with_slopes else 0):
        for lag in range(size):
            out.regressors[k][lag] = dot(size, covariances.slopes[k][lag], out.weights)
        out.widening_slopes[k] = dot(size, out.regressors[k], out.weights)
        out.regressors[k][0] = 0
        regress(covariances, values, out.regressors[k] + 1)
