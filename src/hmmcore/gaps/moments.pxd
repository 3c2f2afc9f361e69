# The moments of a gap step's lags. They only set the length of an estimator's step, so a rough fill will do.
from libc.math cimport isnan


cdef struct Design:
    # Each pointer is to rows with an entry for each state, `width` apart.
    Py_ssize_t n_states, order, width
    const double* variances  # and then the p rows of the lags' centres, as in a parameter table
    double* moments  # the lower triangle of the weighted sum of u u^T, for u = (1, the lags less their centres)


cdef inline void add_lag_moments(Design design, const double* value, Py_ssize_t stride, double latest,
                                 const double* weights) noexcept nogil:
    """Lag l is value[l * stride]. A missing one is taken as the next observed value, at most `latest`, plus noise."""
    cdef Py_ssize_t state, i, j
    cdef Py_ssize_t width = design.width
    cdef const double* centres
    cdef double* moments
    cdef double left, right, weighted
    for state in range(design.n_states):
        centres = design.variances + state
        moments = design.moments + state
        left = latest
        moments[0] += weights[state]
        for i in range(1, design.order + 1):
            left = left if isnan(value[i * stride]) else value[i * stride]
            right = latest
            moments += i * width
            weighted = weights[state] * (left - centres[i * width])
            moments[0] += weighted
            for j in range(1, i + 1):
                right = right if isnan(value[j * stride]) else value[j * stride]
                moments[j * width] += weighted * (right - centres[j * width])
            if isnan(value[i * stride]):
                moments[i * width] += weights[state] * design.variances[state]
