"""A law's log-densities with no model around it, for code in Python that has parameters of its own."""

import numpy as np

from libc.math cimport NAN
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport LANES, if_equal, splat, vd
from hmmcore.laws.base cimport EVERY_PARAMETER, Column, Law, Point, Steps, set_parameter


def log_densities(Law law not None, const double[:, ::1] parameters, const double[::1] values):
    """(N, T), from (P, N) parameters. It is NaN for a value that is missing or outside the support."""
    if parameters.shape[0] != law.n_parameters:
        raise ValueError(f"the law has {law.n_parameters} parameters, not {parameters.shape[0]}")
    result = np.empty((parameters.shape[1], values.shape[0]))
    cdef double[:, ::1] out = result
    cdef Buffer room = zeros(out.shape[0] * sizeof(Point) // sizeof(double))
    cdef Point* points = <Point*>room.data
    cdef Column column
    cdef vd terms[BLOCK]
    cdef vd value
    cdef Py_ssize_t state, index, first, size, t
    for state in range(out.shape[0]):
        for index in range(law.n_parameters):
            value = splat(parameters[index, state])
            set_parameter(&points[state].parameters[index], value, 1.0 - value)
        law.derive(points + state, EVERY_PARAMETER, False)
    for first in range(0, out.shape[1], BLOCK * LANES):
        size = min(<Py_ssize_t>(BLOCK * LANES), out.shape[1] - first)
        column.n_steps = (size + LANES - 1) // LANES
        column.values[column.n_steps - 1] = splat(NAN)
        memcpy(column.values, &values[first], size * sizeof(double))
        law.find_features(&column)
        for state in range(out.shape[0]):
            law.log_densities(points + state, &column, Steps(0, column.n_steps), terms)
            for t in range(column.n_steps):
                terms[t] = if_equal(column.penalties[t], splat(0), terms[t], splat(NAN))
            memcpy(&out[state, first], terms, size * sizeof(double))
    return result
