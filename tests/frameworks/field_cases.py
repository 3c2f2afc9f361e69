"""A ragged batch, and its log Z, gradients and paths from the log-space reference."""

import numpy as np

import hmmfast as hf
from trellis import trellis_reference as reference

LENGTHS = np.array([7, 1, 4, 0, 7, 2, 6, 7, 5, 7])


def weights_for(n, scale=1.0, dtype=np.float64):
    """Scores, transition, initial and final. The padding is NaN, and some moves are forbidden."""
    rng = np.random.default_rng(n)
    trellis = reference.random_trellis(rng, n, scale, 0.3)
    scores = rng.uniform(-scale, scale, (len(LENGTHS), 7, n))
    scores[np.arange(7) >= LENGTHS[:, None]] = np.nan
    return [part.astype(dtype) for part in (scores, trellis.transition, trellis.initial, trellis.final)]


def expected(weights, shares):
    """log Z; the gradients of its sum, weighted by the shares; and the padded paths."""
    scores, *others = weights
    log_zs, paths = np.zeros(len(scores)), np.full(scores.shape[:2], -1)
    gradients = [np.zeros(part.shape) for part in weights]
    for s in np.flatnonzero(LENGTHS):
        spelt = reference.spelt_out(hf.Trellis(*others), scores[s, : LENGTHS[s]])
        log_zs[s], posterior, counts = reference.smooth(*spelt)
        paths[s, : LENGTHS[s]] = reference.viterbi(*spelt)[0]
        gradients[0][s, : LENGTHS[s]] = shares[s] * posterior
        for total, own in zip(gradients[1:], (counts, posterior[0], posterior[-1]), strict=True):
            total += shares[s] * own
    return log_zs, gradients, paths


SHARES = {"equal": np.full(len(LENGTHS), -0.5), "unequal": np.linspace(-2, 2.5, len(LENGTHS))}
