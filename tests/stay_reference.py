"""Semi-Markov models by their definition: sums and maxima over segmentations, in logarithms, with no window."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import hmmfast as hf

FAR = 20_000


class Reference:
    """Its tables are indexed by the whole length of a stay."""

    def __init__(self, model, y):
        n = model.n_states
        self.densities = y if isinstance(model.emission, hf.Precomputed) else model.emission.log_density(y)
        self.length = len(self.densities)
        leaving = (model.transition * (1 - np.eye(n))).sum(axis=1)
        jumps = model.transition * (1 - np.eye(n)) / np.where(leaving > 0, leaving, 1)[:, None]
        extra = np.arange(FAR + self.length + np.max(model.min_duration)) - np.reshape(model.min_duration, (-1, 1))
        extra = np.broadcast_to(extra, (n, extra.shape[1]))
        with np.errstate(divide="ignore", invalid="ignore"):
            self.chances = np.where(extra >= 0, _log_chances(model, extra.clip(0), leaving), -np.inf)
            self.survivals = np.logaddexp.accumulate(self.chances[:, ::-1], axis=1)[:, ::-1]
            if model.durations is None:
                self.survivals = np.where(extra > 0, extra * np.log(model.transition.diagonal())[:, None], 0)
            self.jumps = np.log(jumps)
            self.first, self.whole = (np.log(model.initial)[:, None] + own for own in (self.chances, self.survivals))
        if model.core.is_stationary:
            remainders = np.logaddexp.accumulate(self.survivals[:, ::-1], axis=1)[:, ::-1]
            law = np.linalg.lstsq(np.vstack([jumps.T - np.eye(n), np.ones(n)]), np.eye(n + 1)[n], rcond=None)[0]
            flows = np.log(law / (law @ np.exp(remainders[:, 1])))[:, None]
            self.first, self.whole = flows + self.survivals, flows + remainders

    def weight(self, state, start, end):
        """Of one stay, without the jump into it."""
        tables = (self.chances, self.survivals) if start else (self.first, self.whole)
        return tables[int(end == self.length)][state, end - start] + self.densities[start:end, state].sum()

    def path_log_prob(self, path):
        bounds = [0, *(np.flatnonzero(np.diff(path)) + 1), len(path)]
        stays = sum(self.weight(path[start], start, end) for start, end in itertools.pairwise(bounds))
        return stays + sum(self.jumps[path[start - 1], path[start]] for start in bounds[1:-1])

    def enumerated(self):
        """Every path in lexicographic order, with its log-probability."""
        paths = np.array(list(itertools.product(range(len(self.jumps)), repeat=self.length)))
        return paths, np.array([self.path_log_prob(path) for path in paths])

    def _weights(self):
        """(N, start, end)."""
        starts, ends = np.ogrid[: self.length + 1, : self.length + 1]
        lengths = (ends - starts).clip(0)
        weights = self.chances[:, lengths]
        weights[:, :, -1] = self.survivals[:, lengths[:, -1]]
        weights[:, 0] = self.first[:, lengths[0]]
        weights[:, 0, -1] = self.whole[:, self.length]
        for start in range(self.length):
            weights[:, start, start + 1 :] += self.densities[start:].cumsum(axis=0).T
        return np.where(ends > starts, weights, -np.inf)

    def _forward(self, total):
        weights = self._weights()
        entries = np.zeros((len(self.jumps), self.length + 1))
        for end in range(1, self.length + 1):
            exits = total(entries[:, :end] + weights[:, :end, end], axis=1)
            entries[:, end] = total(exits[:, None] + self.jumps, axis=0)
        return weights, entries, total(exits, axis=0)

    def best_log_prob(self):
        return self._forward(np.max)[2]

    def smooth(self):
        weights, entries, log_likelihood = self._forward(logsumexp)
        futures = np.zeros(entries.shape)
        for start in reversed(range(1, self.length)):
            futures[:, start] = logsumexp(self.jumps + logsumexp(weights[:, start] + futures, axis=1), axis=1)
        stays = np.exp(entries[:, :, None] + weights + futures[:, None] - log_likelihood)
        return log_likelihood, np.array([stays[:, : t + 1, t + 1 :].sum(axis=(1, 2)) for t in range(self.length)])


def _log_chances(model, extra, leaving):
    law = model.durations
    if law is None:
        return np.where(extra > 0, extra * np.log(model.transition.diagonal())[:, None], 0) + np.log(leaving)[:, None]
    if isinstance(law, hf.Poisson):
        return stats.poisson.logpmf(extra, law.rates[:, None])
    if isinstance(law, hf.NegativeBinomial):
        means, sizes = np.broadcast_arrays(law.means[:, None], np.reshape(law.sizes, (-1, 1)))
        return stats.nbinom.logpmf(extra, sizes, sizes / (sizes + means))
    return np.log(np.take_along_axis(np.pad(law.probs, ((0, 0), (0, 1))), extra.clip(0, law.probs.shape[1]), axis=1))


JUMPS = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])
STICKY = 0.3 * JUMPS + 0.7 * np.eye(3)
LAWS = {
    "minimum": {"transition": STICKY, "min_duration": 3},
    "minimums": {"transition": STICKY, "min_duration": [1, 4, 2]},
    "poisson": {"transition": JUMPS, "durations": hf.Poisson([2, 0.5, 6])},
    "negative binomial": {"transition": JUMPS, "durations": hf.NegativeBinomial([2, 5, 3], [4, 0.4, 1.5])},
    "both": {"transition": JUMPS, "durations": hf.NegativeBinomial([2, 5, 3], 3), "min_duration": [2, 1, 11]},
    "table": {
        "transition": JUMPS,
        "durations": hf.Categorical([[0.1, 0.2, 0.3, 0.4], [0.5, 0, 0.3, 0.2], [0, 0.7, 0.3, 0]]),
        "min_duration": [1, 2, 1],
    },
}
NORMAL = hf.Gaussian([0, 1.5, 3], [1, 0.5, 2])


def model_of(law, is_stationary, emission=NORMAL):
    return hf.HMM(emission=emission, initial=None if is_stationary else [0.2, 0.5, 0.3], **LAWS[law])
