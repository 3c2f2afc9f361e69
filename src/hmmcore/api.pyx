"""The stable interface for other packages: float64 arrays in, and results in arrays that the caller owns.

Each function takes `log_densities` (T, N), `transition` (N, N) and `initial` (N,). The last two hold numbers from 0
to 1, whose sums are not checked. `lengths` cuts the rows into sequences, and `workers` caps the threads, with 0 for
the default. Each returns a log-probability, summed over the sequences. If that is -inf the data is impossible, and
the results mean nothing.

`Trellis` and `align` take log-weights of any size instead, and give a result for each sequence.
"""

import math

import numpy as np

from libc.math cimport INFINITY

from hmmcore import filter as filtering
from hmmcore import smoother
from hmmcore import viterbi as decoding
from hmmcore._api_errors import with_named_errors
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.transitions.chain import Chain
from hmmcore.trellis import public

Trellis = public.Trellis
align = public.align


cdef int require(is_valid, str name, values, str need) except -1:
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), is_valid.shape)
        raise ValueError(f"{name}{[int(i) for i in index]} is {values[index]}, but it must be {need}")
    return 0


cdef object array_of(str name, view, tuple shape):
    if view is None:
        raise TypeError(f"{name} must be an array, not None")
    array = np.asarray(view)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but it must be {shape}")
    return array


cdef object offsets_of(lengths, Py_ssize_t total):
    if lengths is None:
        return None
    try:
        counts = np.asarray(lengths)
    except ValueError:
        counts = np.asarray(None)  # ragged
    if counts.ndim != 1 or counts.size and counts.dtype.kind not in "iu":
        raise TypeError("lengths must be a 1-D array of whole numbers")
    require((counts >= 0) & (counts <= total), "lengths", counts, f"from 0 to {total}")
    if counts.sum() != total:
        raise ValueError(f"lengths sum to {counts.sum()}, but log_densities has {total} rows")
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]).astype(np.int64)


cdef tuple checked(log_densities, transition, initial, lengths, int workers):
    """The arguments that every recursion begins with."""
    rows = array_of("log_densities", log_densities, None)
    n = rows.shape[1]
    if transition is not None and initial is not None and n != len(transition) == len(initial):
        raise ValueError(f"log_densities has shape {rows.shape}, but it needs a row for each step and a column for "
                         f"each of the {len(initial)} states")
    transition = array_of("transition", transition, (n, n))
    initial = array_of("initial", initial, (n,))
    for name, values in (("transition", transition), ("initial", initial)):
        require((values >= 0) & (values <= 1 + 1e-9), name, values,
                "a probability from 0 to 1, not its logarithm; for log-weights, use hmmcore.api.Trellis")
    if workers < 0:
        raise ValueError(f"workers is {workers}, but it must be a number of threads, or 0 for the default")
    return Chain(transition, initial), Precomputed(n), rows, offsets_of(lengths, len(rows)), workers


cdef object result_of(str name, view, tuple shape, rows):
    array = array_of(name, view, shape)
    if np.may_share_memory(array, rows):
        raise ValueError(f"{name} overlaps log_densities, which are read more than once")
    return array


cdef double total_of(log_probs, rows) except? -1:
    """The kernels take a bad log-density for an impossible observation, so the cause is looked for only then."""
    cdef double total = math.fsum(np.atleast_1d(log_probs))
    if total == -INFINITY:
        require((rows < INFINITY) | np.isnan(rows).all(axis=1, keepdims=True), "log_densities", rows,
                "finite or -inf (a whole row of NaN is missing)")
    return total


cpdef double forward(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                     double[:, ::1] filtered=None, lengths=None, int workers=0) except? -1:
    """The log-likelihood. `filtered` (T, N) receives the law of each state given the observations so far."""
    arguments = checked(log_densities, transition, initial, lengths, workers)
    rows = arguments[2]
    results = () if filtered is None else (result_of("filtered", filtered, rows.shape, rows), np.empty(rows.shape))
    return total_of(filtering.forward(*arguments, *results), rows)


cpdef double smooth(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                    double[:, ::1] posterior, double[:, :] counts=None, lengths=None, int workers=0) except? -1:
    """The log-likelihood. `posterior` (T, N) receives the laws, and `counts` (N, N) the expected transitions."""
    arguments = checked(log_densities, transition, initial, lengths, workers)
    rows = arguments[2]
    weights = np.asarray(transition)
    laws = result_of("posterior", posterior, rows.shape, rows)
    if counts is None:
        return total_of(smoother.smooth(*arguments, laws), rows)
    totals = array_of("counts", counts, weights.shape)
    log_likelihoods, gradient = smoother.expect(*arguments, laws)[:2]
    totals[...] = gradient * weights
    return total_of(log_likelihoods, rows)


cpdef double viterbi(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                     int32_t[:] states, lengths=None, int workers=0) except? -1:
    """The log-probability of the best path, which `states` (T,) receives: of equals, the lexicographically smallest."""
    arguments = checked(log_densities, transition, initial, lengths, workers)
    rows = arguments[2]
    return total_of(decoding.viterbi(*arguments, result_of("states", states, rows.shape[:1], rows)), rows)


# Python's names get the wrappers. A module that cimports the functions still calls them directly.
globals().update(
    forward=with_named_errors(forward, "filtered"),
    smooth=with_named_errors(smooth, "posterior", "counts"),
    viterbi=with_named_errors(viterbi, "states"),
)
