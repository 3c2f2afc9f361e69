cdef enum:
    MOST_LAGS = 12

cdef struct Covariances:
    # Of an autoregression with noise of variance one, between its values at the lags from 0 to p.
    Py_ssize_t order
    double values[MOST_LAGS + 1][MOST_LAGS + 1]
    double slopes[MOST_LAGS][MOST_LAGS + 1][MOST_LAGS + 1]  # in each coefficient

cdef struct Forecast:
    # Of the value at lag 0, from the lags that are known. Its error is scaled to have the variance of the noise.
    double weights[MOST_LAGS + 1]  # of the value at each lag, in that error
    double log_widening  # of the variance, before that scaling
    double regressors[MOST_LAGS][MOST_LAGS + 1]  # the same weights, for how each coefficient moves the forecast
    double widening_slopes[MOST_LAGS]  # d log_widening / d coefficient

cdef void find_covariances(Py_ssize_t order, const double* coefficients, Py_ssize_t pitch,
                           Covariances* out) noexcept nogil
cdef void find_forecast(const Covariances* covariances, const double* values, bint with_slopes,
                        Forecast* out) noexcept nogil
