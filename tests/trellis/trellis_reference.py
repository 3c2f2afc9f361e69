"""Trellises in plain log space, and by enumeration."""

from itertools import product

import numpy as np
from scipy.special import logsumexp

import hmmfast as hf

NO = -np.inf


def random_trellis(rng, n, scale, forbidden=0.0, n_columns=None):
    """A cycle and the diagonal are always allowed, and so are the two ends in state 0."""
    transition = np.where(rng.random((n, n)) < forbidden, NO, rng.uniform(-scale, scale, (n, n)))
    for shift in (0, 1):
        transition[np.arange(n), (np.arange(n) + shift) % n] = rng.uniform(-scale, scale, n)
    ends = rng.uniform(-scale, scale, (2, n))
    ends[:, 1:][rng.random((2, n - 1)) < forbidden] = NO
    return hf.Trellis(transition, *ends, None if n_columns is None else rng.integers(0, n_columns, n))


def spelt_out(trellis, scores, transitions=None, known_states=None):
    """(T, N) log-weights of the states, with those of the two ends, and (T, N, N) of the moves into each step."""
    n = trellis.n_states
    rows = np.array(scores[:, np.arange(n) if trellis.columns is None else trellis.columns], float)
    rows[np.isnan(rows).all(axis=1)] = 0
    rows[0] += 0 if trellis.initial is None else trellis.initial
    rows[-1] += 0 if trellis.final is None else trellis.final
    if known_states is not None:
        rows[(known_states[:, None] >= 0) & (known_states[:, None] != np.arange(n))] = -np.inf
    moves = np.broadcast_to(trellis.transition, (len(rows), n, n)) if transitions is None else transitions
    return rows, np.asarray(moves, float)


def summed(values, axis):
    top = np.maximum(values.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def smooth(rows, moves):
    """log Z, the posterior and the expected transitions. Each step is levelled, so that long sums keep their digits."""
    forward = rows.copy()
    backward = np.zeros(rows.shape)
    log_z = 0.0
    for t in range(len(rows)):
        if t > 0:
            forward[t] += summed(forward[t - 1][:, None] + moves[t], 0)
        level = summed(forward[t], 0)
        if level == -np.inf:
            return -np.inf, None, None
        forward[t] -= level
        log_z += level
    counts = np.zeros(moves.shape[1:])
    for t in range(len(rows) - 1, 0, -1):
        onward = moves[t] + rows[t] + backward[t]
        joint = forward[t - 1][:, None] + onward
        level = summed(joint.ravel(), 0)
        counts += np.exp(joint - level)
        backward[t - 1] = summed(onward, 1) - level
    return log_z, np.exp(forward + backward - logsumexp(forward + backward, axis=1, keepdims=True)), counts


def viterbi(rows, moves):
    """The lexicographically smallest of the best paths, and its log-weight."""
    future = rows.copy()
    for t in range(len(rows) - 2, -1, -1):
        future[t] += (moves[t + 1] + future[t + 1]).max(axis=1)
    path = [future[0].argmax()]
    for t in range(1, len(rows)):
        path.append((moves[t, path[-1]] + future[t]).argmax())
    return np.array(path), future[0].max()


def weight_of(path, rows, moves):
    times = np.arange(len(rows))
    path = np.asarray(path)
    return rows[times, path].sum(axis=-1) + moves[times[1:], path[..., :-1], path[..., 1:]].sum(axis=-1)


def enumerated(rows, moves):
    """Every possible path, best first, and its log-weight."""
    paths = np.array(list(product(range(rows.shape[1]), repeat=len(rows))))
    weights = weight_of(paths, rows, moves)
    order = np.argsort(-weights, kind="stable")[: np.isfinite(weights).sum()]
    return paths[order], weights[order]
