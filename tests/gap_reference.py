"""A switching autoregression with gaps, solved exactly: Kalman's filter along every path."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special

import hmmfast as hf

STICKY = [[0.95, 0.05], [0.05, 0.95]]
LOOSE = [[0.5, 0.5], [0.6, 0.4]]
THREE = 0.85 * np.eye(3) + 0.05


def switching(transition, *parameters, initial=None):
    return hf.HMM(transition, hf.Autoregressive(*parameters), initial)


MODELS = {
    "overlapping": switching(STICKY, [0, 2], [[0.5, 0.2, 0.1]] * 2, [1, 1]),
    "loose": switching(LOOSE, [0, 2], [[0.5, 0.2], [0.1, 0.3]], [1, 1]),
    "separated": switching(STICKY, [0, 5], [[0.6, 0.2]] * 2, [0.01, 0.01]),
    "separated_and_loose": switching(LOOSE, [0, 5], [[0.6, 0.2], [0.3, -0.2]], [0.01, 0.01]),
    "unequal_variances": switching(LOOSE, [0, 0], [[0.7, 0.2], [0.5, 0.1]], [0.1, 10]),
    "unit_root": switching(STICKY, [-0.5, 1], [[1.0], [1.0]], [1, 0.5]),
    "explosive": switching(STICKY, [0, 0.1], [[0.5], [1.05]], [1, 0.5]),
    "three": switching(THREE, [-1, 0, 1.2], [[0.5, 0.2], [0.4, 0.1], [0.6, 0.1]], [1, 0.8, 1.2]),
    "left_to_right": switching([[0.8, 0.2], [0, 1]], [0, 2], [[0.5, 0.2], [0.1, 0.3]], [1, 2], initial=[1, 0]),
}


def knocked_out(y, share, seed=0, n_kept=0):
    """With values missing at random, after the first `n_kept`."""
    y = np.array(y, float)
    y[n_kept:][np.random.default_rng([seed, 1]).random(len(y) - n_kept) < share] = np.nan
    return y


class Forecasts(NamedTuple):
    """Of each step's value, for each path: (T, paths). They are NaN for the first p."""

    means: np.ndarray
    variances: np.ndarray
    log_densities: np.ndarray


def kalman(emission, y, paths):
    """Given the first p values, which must be there."""
    coefficients, variances = emission._tables()
    p = coefficients.shape[1]
    mean, covariance = np.tile(y[:p][::-1], (len(paths), 1)), np.zeros((len(paths), p, p))
    found = Forecasts(*np.full((2, len(y), len(paths)), np.nan), np.zeros((len(y), len(paths))))
    for t in range(p, len(y)):
        states = paths[:, t]
        cross = np.einsum("sij,sj->si", covariance, coefficients[states])
        found.means[t] = emission.intercepts[states] + (coefficients[states] * mean).sum(axis=1)
        found.variances[t] = variance = variances[states] + (coefficients[states] * cross).sum(axis=1)
        mean, cross = np.column_stack([found.means[t], mean]), np.column_stack([variance, cross])
        covariance = np.pad(covariance, ((0, 0), (1, 0), (1, 0)))
        covariance[:, 0], covariance[:, :, 0] = cross, cross
        if not np.isnan(y[t]):
            residual, gain = y[t] - found.means[t], cross / variance[:, None]
            found.log_densities[t] = -0.5 * (np.log(2 * np.pi * variance) + residual**2 / variance)
            mean = mean + gain * residual[:, None]
            covariance = covariance - gain[:, :, None] * cross[:, None, :]
            mean[:, 0], covariance[:, 0], covariance[:, :, 0] = y[t], 0, 0
        mean, covariance = mean[:, :p], covariance[:, :p, :p]
    return found


def one_state_log_likelihood(emission, y):
    return kalman(emission, y, np.zeros((1, len(y)), int)).log_densities.sum()


class Enumeration:
    def __init__(self, model, y, transitions=None):
        n, length = model.n_states, len(y)
        self.n_states, self.y = n, y
        self.paths = paths = np.array(list(itertools.product(range(n), repeat=length)))
        steps = np.tile(model.transition, (length, 1, 1)) if transitions is None else transitions
        with np.errstate(divide="ignore"):
            moves = np.log(steps[np.arange(1, length), paths[:, :-1], paths[:, 1:]])
            self.log_prior = np.log(model.initial[paths[:, 0]]) + moves.sum(axis=1)
        self.forecasts = kalman(model.emission, y, paths)
        self.log_joint = self.log_prior + self.forecasts.log_densities.sum(axis=0)
        self.log_likelihood = special.logsumexp(self.log_joint)

    def weights(self, n_seen):
        """Of the paths, given the first values."""
        return special.softmax(self.log_prior + self.forecasts.log_densities[:n_seen].sum(axis=0))

    def laws(self, lag):
        """Of each state, given `lag` more values."""
        laws = [np.bincount(states, self.weights(t + lag + 1), self.n_states) for t, states in enumerate(self.paths.T)]
        return np.array(laws)

    def log_joint_of(self, path):
        return self.log_joint[np.ravel_multi_index(tuple(path), [self.n_states] * len(path))]

    def pseudo_residuals(self):
        below = special.ndtr((self.y[:, None] - self.forecasts.means) / np.sqrt(self.forecasts.variances))
        return special.ndtri([self.weights(t) @ below[t] for t in range(len(self.y))])
