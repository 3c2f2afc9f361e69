"""What a CRF adds to the recursions: the weight of given paths, and gradients in the shapes of its padded batch.

The caller has checked every shape. Paths are (B, T), and a negative state counts from the end, as an index does.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t

from hmmcore.trellis.scores cimport Scores, length_of, score_at


def offsets_of_mask(const uint8_t[:, :] mask not None):
    """Of sequences that are as long as the runs of ones that open its rows; or None if there are any other ones."""
    offsets = np.zeros(mask.shape[0] + 1, np.int64)
    cdef int64_t[::1] bounds = offsets
    cdef Py_ssize_t sequence, t, length
    for sequence in range(mask.shape[0]):
        length = 0
        for t in range(mask.shape[1]):
            if mask[sequence, t] != 0 and (mask[sequence, t] != 1 or length != t):
                return None
            length += mask[sequence, t]
        bounds[sequence + 1] = bounds[sequence] + length
    return offsets


def joined_paths(const int64_t[:, :] paths not None, const int64_t[::1] offsets not None, Py_ssize_t n_states):
    """Concatenated, and counted from zero; or None if any entry, even of the padding, is no state."""
    joined = np.empty(offsets[paths.shape[0]], np.int32)
    cdef int32_t[::1] states = joined
    cdef Py_ssize_t sequence, t
    cdef int64_t state
    for sequence in range(paths.shape[0]):
        for t in range(paths.shape[1]):
            state = paths[sequence, t]
            if not -n_states <= state < n_states:
                return None
            if offsets[sequence] + t < offsets[sequence + 1]:
                states[offsets[sequence] + t] = state + (n_states if state < 0 else 0)
    return joined


def less_path_weights(log_zs, Scores scores not None, const double[:, ::1] transition not None,
                      const int32_t[::1] states not None):
    """Take the log-weight of each of the concatenated paths off `log_zs`, which is returned."""
    cdef double[::1] totals = log_zs
    cdef const int32_t* path
    cdef Py_ssize_t sequence, t, length
    cdef double total
    for sequence in range(scores.n_sequences):
        length = length_of(scores, sequence)
        if length == 0:
            continue
        path = &states[scores.bounds[sequence]]
        total = score_at(scores, sequence, 0, path[0])
        for t in range(1, length):
            total += transition[path[t - 1], path[t]] + score_at(scores, sequence, t, path[t])
        total += 0 if scores.initial == NULL else scores.initial[path[0]]
        totals[sequence] -= total + (0 if scores.final == NULL else scores.final[path[length - 1]])
    return log_zs


def fill_gradients(const double[:, ::1] posterior not None, const int64_t[::1] offsets not None,
                   const double[::1] shares not None, const int32_t[::1] states, on_scores,
                   double[:, ::1] on_weights not None):
    """Of the sum over the sequences of share * (log Z less the weight of its path, unless `states` is None).

    `on_scores` is (B, T, N), with its last axis contiguous. `on_weights` has N rows for the transitions, one for the
    initial weights and one for the final. It comes with log Z's part of the first, and with zeros in the others.
    """
    if on_scores.itemsize == 4:
        fill_as[float](posterior, offsets, shares, states, on_scores, on_weights)
    else:
        fill_as[double](posterior, offsets, shares, states, on_scores, on_weights)


cdef int fill_as(const double[:, ::1] posterior, const int64_t[::1] offsets, const double[::1] shares,
                 const int32_t[::1] states, floating[:, :, :] on_scores, double[:, ::1] on_weights) except -1:
    cdef Py_ssize_t sequence, t, i, time, length, state
    cdef Py_ssize_t n = on_scores.shape[2]
    cdef bint has_paths = states is not None
    cdef const double* law
    cdef floating* row
    cdef double share
    with nogil:
        for sequence in range(on_scores.shape[0]):
            share = shares[sequence]
            # One that is left out may be impossible, and then its posterior is NaN.
            length = 0 if share == 0 else offsets[sequence + 1] - offsets[sequence]
            for t in range(length):
                time = offsets[sequence] + t
                law = &posterior[time, 0]
                row = &on_scores[sequence, t, 0]
                for i in range(n):
                    row[i] = share * law[i]
                state = states[time] if has_paths else -1
                if has_paths:
                    row[state] = share * (law[state] - 1)
                    if t > 0:
                        on_weights[states[time - 1], state] -= share
                if t == 0:
                    add_end(law, state, share, n, &on_weights[n, 0])
                if t == length - 1:
                    add_end(law, state, share, n, &on_weights[n + 1, 0])
            for t in range(length, on_scores.shape[1]):
                row = &on_scores[sequence, t, 0]
                for i in range(n):
                    row[i] = 0
    return 0


cdef inline void add_end(const double* law, Py_ssize_t state, double share, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += share * (law[i] - (i == state))


def reversed_lists(const int32_t[::1] states not None, const int64_t[::1] offsets not None):
    """A list for each of the concatenated paths, from its last state to its first."""
    cdef Py_ssize_t sequence, time
    return [[states[time] for time in range(offsets[sequence + 1] - 1, offsets[sequence] - 1, -1)]
            for sequence in range(offsets.shape[0] - 1)]
