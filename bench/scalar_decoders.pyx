# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Tight scalar loops of Viterbi's recursion, which trellises.py compiles as the baselines."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t


def align(const floating[:, ::1] scores, const int64_t[::1] tokens):
    """With blank 0, a byte for each back-pointer, and only the states that can be reached and can still finish."""
    cdef Py_ssize_t n_frames = scores.shape[0]
    cdef Py_ssize_t n = 2 * tokens.shape[0] + 1
    cdef int32_t[::1] columns = np.zeros(n, np.int32)
    cdef double[::1] skips = np.full(n, -INFINITY)
    cdef double[:, ::1] rows = np.full((2, n + 2), -INFINITY)
    cdef uint8_t[:, ::1] pointers = np.empty((n_frames, n), np.uint8)
    cdef int32_t[::1] labels = np.empty(n_frames, np.int32)
    cdef double* before = &rows[0, 2]
    cdef double* now = &rows[1, 2]
    cdef const floating* row
    cdef uint8_t* moves
    cdef double best, skipped
    cdef uint8_t move
    cdef Py_ssize_t t, s
    for s in range(tokens.shape[0]):
        columns[2 * s + 1] = tokens[s]
        if s > 0 and tokens[s] != tokens[s - 1]:
            skips[2 * s + 1] = 0
    before[0] = 0
    for t in range(n_frames):
        row = &scores[t, 0]
        moves = &pointers[t, 0]
        for s in range(max(n - 2 * (n_frames - t), 0), min(2 * t + 2, n)):
            move = before[s - 1] > before[s]
            best = max(before[s - 1], before[s])
            skipped = before[s - 2] + skips[s]
            moves[s] = 2 if skipped > best else move
            now[s] = max(skipped, best) + row[columns[s]]
        before, now = now, before
    s = n - 1 if before[n - 1] > before[n - 2] else n - 2
    best = before[s]
    for t in range(n_frames - 1, -1, -1):
        labels[t] = columns[s]
        s -= pointers[t, s]
    return labels.base, best


def decode(const double[:, ::1] scores, const int32_t[::1] starts, const int32_t[::1] sources,
           const double[::1] weights, const int32_t[::1] columns):
    """From arcs in order of target, with two bytes for each back-pointer."""
    cdef Py_ssize_t n_frames = scores.shape[0]
    cdef Py_ssize_t n = columns.shape[0]
    cdef double[:, ::1] rows = np.zeros((2, n))
    cdef uint16_t[:, ::1] pointers = np.empty((n_frames, n), np.uint16)
    cdef int32_t[::1] states = np.empty(n_frames, np.int32)
    cdef double* before = &rows[0, 0]
    cdef double* now = &rows[1, 0]
    cdef const double* row
    cdef uint16_t* choices
    cdef double best, candidate
    cdef Py_ssize_t t, s, arc, chosen
    for s in range(n):
        before[s] = scores[0, columns[s]]
    for t in range(1, n_frames):
        row = &scores[t, 0]
        choices = &pointers[t, 0]
        for s in range(n):
            best = -INFINITY
            chosen = 0
            for arc in range(starts[s], starts[s + 1]):
                candidate = before[sources[arc]] + weights[arc]
                if candidate > best:
                    best = candidate
                    chosen = sources[arc]
            choices[s] = chosen
            now[s] = best + row[columns[s]]
        before, now = now, before
    chosen = np.argmax(rows[(n_frames - 1) % 2])
    best = before[chosen]
    for t in range(n_frames - 1, -1, -1):
        states[t] = chosen
        chosen = pointers[t, chosen]
    return states.base, best
