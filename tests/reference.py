"""The recursions in plain NumPy, in log space. Path enumeration checks these, and these check the kernels."""

import numpy as np
from scipy import stats

import hmmfast as hf


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_densities(model, y):
    emission, y = model.emission, np.asarray(y, float)
    if isinstance(emission, hf.Precomputed):
        return np.where(np.isnan(y), 0, y)
    missing = np.isnan(y).reshape(len(y), 1, -1)
    y = np.nan_to_num(y).reshape(missing.shape)
    if isinstance(emission, hf.Categorical):
        terms = log(emission.probs.T[y.ravel().astype(int)])[:, :, None]
    elif isinstance(emission, hf.Poisson):
        terms = stats.poisson.logpmf(y, emission.rates.reshape(model.n_states, -1))
    else:
        scales = np.sqrt(emission.variances * np.ones_like(emission.means)).reshape(model.n_states, -1)
        terms = stats.norm.logpdf(y, emission.means.reshape(scales.shape), scales)
    return np.where(missing, 0, terms).sum(axis=2)


def log_sum(values, axis=None):
    return np.logaddexp.reduce(values, axis=axis)


def log_moves(model, length, transitions):
    """Entry t leads into step t."""
    if transitions is None:
        return np.broadcast_to(log(model.transition), (length, *model.transition.shape))
    return log(transitions)


def forward_backward(model, y, transitions=None):
    """The log-likelihood, then the predicted, filtered and smoothed laws."""
    densities, moves = log_densities(model, y), log_moves(model, len(y), transitions)
    predicted, filtered, future = (np.zeros(densities.shape) for _ in range(3))
    normalisers, law = np.zeros(len(densities)), log(model.initial)
    for t, density in enumerate(densities):
        predicted[t], normalisers[t] = law, log_sum(law + density)
        if normalisers[t] == -np.inf:
            return -np.inf, None, None, None
        filtered[t] = law + density - normalisers[t]
        law = log_sum(filtered[t, :, None] + moves[(t + 1) % len(y)], axis=0)
    for t in reversed(range(1, len(densities))):
        future[t - 1] = log_sum(moves[t] + (densities[t] + future[t] - normalisers[t]), axis=1)
    posterior = filtered + future
    posterior -= log_sum(posterior, axis=1)[:, None]
    return normalisers.sum(), np.exp(predicted), np.exp(filtered), np.exp(posterior)


def path_log_prob(model, y, path, transitions=None):
    emitted = log_densities(model, y)[np.arange(len(path)), path]
    moves = log_moves(model, len(y), transitions)[np.arange(1, len(y)), path[:-1], path[1:]]
    return log(model.initial[path[0]]) + moves.sum() + emitted.sum()


def viterbi(model, y, transitions=None):
    """The lexicographically smallest of the best paths, taking scores within 1e-10 as tied."""
    scores, moves = log_densities(model, y), log_moves(model, len(y), transitions)
    for t in reversed(range(1, len(scores))):
        scores[t - 1] += (moves[t] + (scores[t] - scores[t].max())).max(axis=1)
    path, entering = np.empty(len(scores), int), log(model.initial)
    for t, score in enumerate(scores):
        path[t] = np.argmax(entering + score >= (entering + score).max() - 1e-10)
        entering = moves[(t + 1) % len(y), path[t]]
    return path


def finite_differences(function, model, step=1e-6):
    """The derivative of function(model) in model.parameters, along a new last axis."""
    theta = model.parameters
    shifts = np.diag(step * np.maximum(np.abs(theta), 0.01))
    columns = [
        (function(model.with_parameters(theta + shift)) - function(model.with_parameters(theta - shift)))
        / (2 * shift.sum())
        for shift in shifts
    ]
    return np.stack(columns, axis=-1)


def assert_inference_matches(model, y, **options):
    transitions = options.get("transitions")
    log_likelihood, predicted, filtered, posterior = forward_backward(model, y, transitions)
    close = {"rtol": 1e-9, "atol": 1e-13}
    forward, smoothed, best = model.filter(y, **options), model.smooth(y, **options), model.viterbi(y, **options)
    for value in (model.log_likelihood(y, **options), forward.log_likelihood, smoothed.log_likelihood):
        np.testing.assert_allclose(value, log_likelihood, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(forward.predicted, predicted, **close)
    np.testing.assert_allclose(forward.filtered, filtered, **close)
    np.testing.assert_allclose(smoothed.posterior, posterior, **close)
    np.testing.assert_array_equal(best.states, viterbi(model, y, transitions))
    np.testing.assert_allclose(best.log_prob, path_log_prob(model, y, best.states, transitions), rtol=1e-12, atol=1e-12)
