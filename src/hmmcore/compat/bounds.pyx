"""Checks of a model's few numbers, for which a NumPy reduction costs more than a short sequence does."""

from libc.math cimport INFINITY, fabs


def are_within(const double[::1] values not None, double least):
    """Whether every value is finite and at least `least`."""
    cdef Py_ssize_t i
    cdef Py_ssize_t n_within = 0
    for i in range(values.shape[0]):
        n_within += (values[i] >= least) & (fabs(values[i]) < INFINITY)
    return n_within == values.shape[0]


def sum_to_one(const double[:, :] rows not None, double tolerance):
    cdef Py_ssize_t i, j
    cdef double total
    for i in range(rows.shape[0]):
        total = 0
        for j in range(rows.shape[1]):
            total += rows[i, j]
        if not fabs(total - 1) <= tolerance:
            return False
    return True
