"""The law of the next observation's lags, from which its forecasts start."""

import numpy as np

from hmmfast._checks import Floats
from hmmfast._gaps.past import Past


def lag_moments(past: Past, transition: Floats, n_lags: int) -> tuple[float, Floats]:
    """A level near the latest value; and E[z z^T] given each next state, for z = (1, the lags less that level)."""
    mixture, lags, n = past.mixture, past.values[::-1][:n_lags], len(transition)
    if len(lags) < n_lags or (mixture is not None and mixture.n_given > 0):
        raise ValueError(
            f"a forecast of the observations needs the last {n_lags} to be known, or {2 * n_lags} to have been seen"
        )
    unknown = np.flatnonzero(np.isnan(lags))
    if mixture is None or len(unknown) == 0:
        z = np.append(1, lags - lags[0])
        return float(lags[0]), np.tile(np.outer(z, z), (n, 1, 1))

    log_weights, means, covariances = mixture.components(n, len(unknown))
    filled = np.tile(lags, (len(means), 1))
    filled[:, unknown] = means
    level = float(filled[log_weights.argmax(), 0])
    z = np.column_stack([np.ones(len(means)), filled - level])
    moments = z[:, :, None] * z[:, None, :]
    moments[:, 1 + unknown[:, None], 1 + unknown] += covariances
    with np.errstate(divide="ignore"):
        log_joint = log_weights[:, None] + np.log(transition[np.arange(len(means)) % n])
    shares = np.exp(log_joint - np.maximum(log_joint.max(axis=0), np.finfo(np.float64).min))
    return level, np.tensordot((shares / np.maximum(shares.sum(axis=0), 1)).T, moments, 1)
