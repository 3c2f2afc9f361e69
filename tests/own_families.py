"""Families as users would write them."""

import numpy as np
from scipy import stats

import hmmfast as hf

STICKY = np.array([[0.9, 0.06, 0.04], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])


class Bare(hf.Emission):
    """Normal, with nothing that is optional."""

    def __init__(self, centres):
        self.centres = centres
        self.block_sizes = []

    def log_density(self, y):
        self.block_sizes.append(len(y))
        return -0.5 * (y[:, None] - self.centres) ** 2 - 0.5 * np.log(2 * np.pi)


class Normal(hf.Emission):
    parameters = {"means": None, "variances": (0, None)}  # noqa: RUF012

    def __init__(self, means, variances):
        self.means, self.variances = np.asarray(means, float), np.asarray(variances, float)
        self.constants = -0.5 * np.log(2 * np.pi * self.variances)

    @property
    def n_states(self):
        return len(self.means)

    def log_density(self, y):
        return self.constants - (y[:, None] - self.means) ** 2 / (2 * self.variances)

    def sample(self, states, rng):
        return rng.normal(self.means[states], np.sqrt(self.variances * np.ones(self.n_states))[states])

    def cdf(self, y):
        return stats.norm.cdf(y[:, None], self.means, np.sqrt(self.variances))


class ZeroInflatedGamma(hf.Emission):
    parameters = {"mean": (0, None), "sd": (0, None), "zero_mass": (0, 1)}  # noqa: RUF012

    def __init__(self, mean, sd, zero_mass):
        self.mean, self.sd, self.zero_mass = np.array([mean, sd, zero_mass], float)
        self.n_states = len(mean)

    def log_density(self, y):
        moving = stats.gamma.logpdf(y[:, None], (self.mean / self.sd) ** 2, scale=self.sd**2 / self.mean)
        return np.where(y[:, None] == 0, np.log(self.zero_mass), np.log1p(-self.zero_mass) + moving)

    def sample(self, states, rng):
        mean, sd = self.mean[states], self.sd[states]
        return rng.gamma((mean / sd) ** 2, sd**2 / mean) * (rng.random(len(states)) >= self.zero_mass[states])


def with_gaps(y, rng, share=0.1):
    return np.where(rng.random(y.shape) < share, np.nan, y)


def assert_same_inference(model, twin, y, twin_y=None, **options):
    twin_y = y if twin_y is None else twin_y
    close = {"rtol": 1e-9, "atol": 1e-12}
    np.testing.assert_allclose(
        model.log_likelihood(y, per_sequence=True, **options),
        twin.log_likelihood(twin_y, per_sequence=True, **options),
        **close,
    )
    np.testing.assert_allclose(model.filter(y, **options).filtered, twin.filter(twin_y, **options).filtered, **close)
    np.testing.assert_allclose(model.smooth(y, **options).posterior, twin.smooth(twin_y, **options).posterior, **close)
    best, expected = model.viterbi(y, **options), twin.viterbi(twin_y, **options)
    np.testing.assert_array_equal(best.states, expected.states)
    np.testing.assert_allclose(best.log_prob, expected.log_prob, **close)
