"""Quantiles of an autoregression's forecast, which is a mixture of normal laws over the paths of its states."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.dynamics import Dynamics

_MOST_PATHS = 1 << 14
_MOST_ENTRIES = 1 << 22  # of the paths' covariances
_FEWEST_PATHS = 256


class Paths(NamedTuple):
    """Paths of an autoregression's states, on each of which its lags are normal."""

    weights: Floats
    states: Integers
    """At the step that comes next."""
    moments: Floats
    """E[z z^T] on each path, as `Dynamics.moments_ahead` has them."""

    @classmethod
    def of_states(cls, law: Floats, moments: Floats) -> Self:
        return cls(law, np.arange(len(law)), moments)

    def quantile(
        self, level: float, dynamics: Dynamics, matrices: Floats, origin: Floats, shifts: Floats | None = None
    ) -> Floats:
        """(T, D). Any `shifts` are added to the series in each state."""
        found = np.empty((len(matrices), dynamics.size))
        latest = slice(1, 1 + dynamics.size)
        for row, (weights, states, moments) in zip(found, self._ahead(dynamics, matrices, origin), strict=True):
            means = moments[:, latest, 0]
            deviations = np.sqrt(moments[:, latest, latest].diagonal(0, 1, 2) - means**2)
            means = means if shifts is None else means + shifts[states, None]
            row[:] = origin + _normal_mixture_quantile(level, weights, means, deviations)
        return found

    def _ahead(self, dynamics: Dynamics, matrices: Floats, origin: Floats) -> Iterator["Paths"]:
        """After each step."""
        maps = dynamics.maps(origin)
        latest = slice(1, 1 + dynamics.size)
        most = int(np.clip(_MOST_ENTRIES // maps[0].size, _FEWEST_PATHS, _MOST_PATHS))
        weights, states, moments = self
        for step, matrix in enumerate(matrices):
            if step > 0:
                branches = _thinned((weights[:, None] * matrix[states]).ravel(), most)
                kept = np.flatnonzero(branches)
                weights, states, moments = branches[kept], kept % len(matrix), moments[kept // len(matrix)]
            moments = maps[states] @ moments @ maps[states].swapaxes(1, 2)
            moments[:, latest, latest] += dynamics.covariances[states]
            yield Paths(weights, states, moments)


def _normal_mixture_quantile(level: float, weights: Floats, means: Floats, deviations: Floats) -> Floats:
    """(D,), from (K, D) parts. It lies between their own quantiles."""
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    if level > 0.5:
        return -_normal_mixture_quantile(1 - level, weights, -means, deviations)

    def excess(point: float, column: int) -> float:
        return float(weights @ ndtr((point - means[:, column]) / deviations[:, column]) - level)

    own = means + ndtri(level) * deviations
    least = deviations.min(axis=0)
    brackets = zip(own.min(axis=0) - least, own.max(axis=0) + least, strict=True)
    return np.array([brentq(excess, *ends, (d,), 1e-13 * least[d]) for d, ends in enumerate(brackets)])


def _thinned(weights: Floats, most: int) -> Floats:
    """With about `most` that are not zero: the small ones are sampled at even spaces."""
    if np.count_nonzero(weights) <= most:
        return weights
    is_small = weights < 2 / most
    total = weights[is_small].sum()
    count = most - np.count_nonzero(~is_small)
    if total > 0:
        marks = (np.arange(count) + 0.5) * total / count
        picked = np.where(is_small, weights, 0).cumsum().searchsorted(marks)
        return np.where(is_small, np.bincount(picked, minlength=len(weights)) * total / count, weights)
    return weights
