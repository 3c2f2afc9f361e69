"""Taking the largest log-weight out, and putting it back.

A CRF's weights change at every call, and NumPy would take longer over these few numbers than the recursion does.
Every array is C-ordered float64, of any shape.
"""

import numpy as np

from libc.math cimport INFINITY, NAN

from hmmcore.trellis.scores cimport Scores, length_of, memory_of


def extremes(values):
    """The least and the largest, which are both NaN if any is."""
    cdef const double* entries = <const double*>memory_of(values)
    cdef double least = INFINITY
    cdef double largest = -INFINITY
    cdef bint has_nan = False
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>values.size):
        least = min(least, entries[i])
        largest = max(largest, entries[i])
        has_nan |= entries[i] != entries[i]
    if has_nan:
        least = largest = NAN
    return least, largest


def levelled(weights, double top):
    """A copy, less `top`. One that overflows becomes -inf."""
    result = weights.copy()
    cdef double* entries = <double*>memory_of(result)
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>result.size):
        entries[i] -= top
    return result


def for_each_move(Scores scores not None, double weight):
    """What a weight on every move adds to each sequence."""
    totals = np.empty(scores.n_sequences)
    cdef double* entries = <double*>memory_of(totals)
    cdef Py_ssize_t sequence
    for sequence in range(scores.n_sequences):
        entries[sequence] = weight * max(length_of(scores, sequence) - 1, 0)
    return totals
