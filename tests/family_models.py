"""Random models of the families with structure in their columns, and their densities by SciPy."""

import numpy as np
from scipy import special, stats

import hmmfast as hf

MIXTURES = ("spherical", "diag", "full", "tied")
KINDS = ("gaussian", "multivariate", "shared", *MIXTURES, "multinomial")


def covariances(rng, *shape):
    roots = rng.normal(size=(*shape, shape[-1] + 2))
    return roots @ roots.swapaxes(-1, -2) / (shape[-1] + 2) + 0.2 * np.eye(shape[-1])


def emission_of(kind, n, d, rng, spread=1.5, k=2):
    if kind == "multinomial":
        return hf.Multinomial(0.7 * rng.dirichlet(np.full(d, 3.0), n) + 0.3 * np.eye(d)[np.arange(n) % d], 12)
    if kind == "autoregressive":
        return hf.Autoregressive(spread * np.arange(n), rng.uniform(-0.9, 0.9, (n, d)) / d, rng.uniform(0.3, 1.5, n))
    if kind == "gamma":
        return hf.Gamma(np.exp(spread * rng.normal(size=(n, d))), rng.uniform(2, 6, (n, d)))
    means = spread * rng.normal(size=(n, d))
    if kind == "gaussian":
        return hf.Gaussian(means, rng.uniform(0.5, 2, (n, d)))
    if kind not in MIXTURES:
        return hf.MultivariateGaussian(means, covariances(rng, d) if kind == "shared" else covariances(rng, n, d))
    spreads = {
        "spherical": rng.uniform(0.5, 2, (n, k)),
        "diag": rng.uniform(0.5, 2, (n, k, d)),
        "full": covariances(rng, n, k, d),
        "tied": covariances(rng, n, d),
    }
    means = means[:, None] + spread * rng.normal(size=(n, k, d))
    return hf.GaussianMixture(rng.dirichlet(np.full(k, 8.0), n), means, spreads[kind], kind)


def model_of(kind, n, d, seed=0, **options):
    rng = np.random.default_rng(seed)
    transition = 0.85 * np.eye(n) + 0.15 * rng.dirichlet(np.full(n, 5.0), n)
    return hf.HMM(transition, emission_of(kind, n, d, rng, **options))


def with_gaps(y, share, seed=0):
    y = np.where(np.random.default_rng(seed).random(y.shape) < share, np.nan, y)
    if share:
        y[3:5] = np.nan
    return y


def _normal(y, mean, covariance):
    result, patterns = np.zeros(len(y)), ~np.isnan(y)
    for seen in np.unique(patterns[patterns.any(axis=1)], axis=0):
        rows, marginal = (patterns == seen).all(axis=1), covariance[seen][:, seen]
        r = y[rows][:, seen] - mean[seen]
        squares = (r.T * np.linalg.solve(marginal, r.T)).sum(axis=0)
        result[rows] = -0.5 * (squares + np.linalg.slogdet(2 * np.pi * marginal)[1])
    return result


def _in_state(emission, i, y):
    d = y.shape[1]
    if isinstance(emission, hf.Gaussian):
        return _normal(y, emission.means[i], np.diag(emission.variances[i]))
    if isinstance(emission, hf.MultivariateGaussian):
        return _normal(y, emission.means[i], np.broadcast_to(emission.covariances, (emission.n_states, d, d))[i])
    if isinstance(emission, hf.GaussianMixture):
        terms = []
        for m, weight in enumerate(emission.weights[i]):
            spread = emission.covariances[i] if emission.covariance_type == "tied" else emission.covariances[i, m]
            terms.append(
                np.log(weight) + _normal(y, emission.means[i, m], spread if spread.ndim == 2 else spread * np.eye(d))
            )
        return special.logsumexp(terms, axis=0)
    if isinstance(emission, hf.Multinomial):
        counts, probs = np.nan_to_num(y), emission.probs[i] * ~np.isnan(y)
        probs /= np.maximum(probs.sum(axis=1, keepdims=True), 1e-300)
        terms = special.xlogy(counts, probs) - special.gammaln(counts + 1)
        return special.gammaln(counts.sum(axis=1) + 1) + terms.sum(axis=1)
    p = emission.coefficients.shape[1]
    lags = np.column_stack([y[p - j : len(y) - j, 0] for j in range(1, p + 1)])
    means = emission.intercepts[i] + lags @ emission.coefficients[i]
    deviation = np.sqrt(np.broadcast_to(emission.variances, emission.n_states)[i])
    return np.append(np.zeros(p), np.nan_to_num(stats.norm.logpdf(y[p:, 0] - means, 0, deviation)))


def log_densities(emission, y):
    y = np.reshape(y, (len(y), -1)).astype(float)
    return np.column_stack([_in_state(emission, i, y) for i in range(emission.n_states)])


def precomputed(model):
    return hf.HMM(model.transition, hf.Precomputed(), model.initial)
