"""Mixtures of normal laws."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import mixture
from hmmcore.transitions import markov
from hmmfast._checks import Floats, distributions, one_of, real_array, require
from hmmfast._markov import cumulative
from hmmfast._parameters import Group, free_entries, probability_rows
from hmmfast.emissions.base import ratio, slots_of
from hmmfast.emissions.gaussian import Normal, diagonal_gradient, normal_tails
from hmmfast.emissions.multivariate import (
    checked_covariances,
    correlated_draws,
    covariance_group,
    full_gradient,
    packed,
    unpacked,
)

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")


def covariance_shapes(n: int, k: int, d: int) -> dict[str, tuple[int, ...]]:
    return {"spherical": (n, k), "diag": (n, k, d), "full": (n, k, d, d), "tied": (n, d, d)}


def _type_of(covariances: Floats, means: Floats, named: str | None) -> str:
    (n, k), d = means.shape[:2], means[0, 0].size
    own, shared = covariance_shapes(n, k, d), covariance_shapes(1, 1, d)
    if means.ndim == 2 and named is not None and covariances.ndim == 2:
        own |= {"diag": (n, k), "full": (n, k), "tied": (n, 1)}
        shared = dict.fromkeys(shared, (1, 1))
    if means.ndim == 2 and named is None and k > 1 and n > 1 and covariances.shape == (n, 1):
        return "tied"
    types = COVARIANCE_TYPES if named is None else (one_of("covariance_type", named, COVARIANCE_TYPES),)
    fitting = [name for name in types if covariances.shape in (own[name], shared[name])]
    if not fitting:
        choices = " or ".join(f"{own[name]} for {name}" for name in types)
        raise ValueError(
            f"covariances has shape {covariances.shape}, but with means {means.shape} it must be {choices}; "
            f"to share one among all states and components, {' or '.join(str(shared[name]) for name in types)}"
        )
    if len(fitting) == 1 or d == 1:
        return fitting[0]
    if (covariances <= 0).any():
        return "tied"
    try:
        checked_covariances(covariances)
    except ValueError:
        return "diag"
    raise ValueError(f"covariances of shape {covariances.shape} could be 'diag' or 'tied': give covariance_type")


class GaussianMixture(Normal):
    """In each state, a mixture of K normal laws. Missing columns are marginalised.

    Parameters
    ----------
    weights : (N, K)
    means : (N, K, D); or (N, K) for one column
    covariances
        (N, K) for "spherical", (N, K, D) for "diag", (N, K, D, D) for "full", or (N, D, D) for "tied", where a
        state's components share one. With N and K both replaced by 1, all states and components share it, as they
        do one number.
    covariance_type : str, optional
        Needed only if K = D and the numbers would do for both "diag" and "tied".
    """

    n_states: int
    weights: Floats
    means: Floats
    covariances: Floats
    covariance_type: str
    _distinct: Floats
    """The covariances as the kernel takes them."""

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance_type: str | None = None
    ) -> None:
        weights, means = distributions("weights", weights, 2), real_array("means", means, 2, 3)
        covariances = real_array("covariances", covariances, 0, 2, 3, 4)
        covariances = covariances if covariances.ndim else covariances.reshape(1, 1)
        if means.shape[:2] != weights.shape:
            raise ValueError(f"means has shape {means.shape}, but it must begin as weights does, {weights.shape}")
        covariance_type = _type_of(covariances, means, covariance_type)
        if covariances.ndim > 2 and covariance_type in ("full", "tied"):
            covariances = checked_covariances(covariances)
            distinct = covariances if covariance_type == "full" else covariances[:, None]
        else:
            require(covariances > 0, "covariances", covariances, "positive")
            distinct = np.atleast_3d(covariances)
        self._set(n_states=len(means), weights=weights, means=means, covariances=covariances)
        self._set(covariance_type=covariance_type, _distinct=distinct)

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("weights", "means", "covariances", "covariance_type")}

    @property
    def _is_full(self) -> bool:
        return self._distinct.ndim == 4

    def _tables(self) -> tuple[Floats, Floats]:
        """Each component's mean, (N, K, D), and its covariance or its variances."""
        means = np.atleast_3d(self.means)
        return means, np.broadcast_to(self._distinct, means.shape + means.shape[2:] * self._is_full)

    def _variances(self) -> Floats:
        return self._tables()[1].diagonal(0, 2, 3) if self._is_full else self._tables()[1]

    def _spreads(self) -> Floats:
        """(N, count): the distinct numbers in each state's covariances."""
        numbers = (packed(self._distinct) if self._is_full else self._distinct).reshape(len(self._distinct), -1)
        return np.broadcast_to(numbers, (self.n_states, numbers.shape[1]))

    def _kernel(self, n_states: int) -> mixture.GaussianMixture:
        return mixture.GaussianMixture(self.weights, np.atleast_3d(self.means), self._distinct)

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.mixture import MixtureFamily

        return MixtureFamily(self, sample)

    def _with_shared_variance(self) -> Self:
        axes = (0,) if self.covariance_type == "tied" else (0, 1)
        return type(self)(self.weights, self.means, self.covariances.mean(axes, keepdims=True), self.covariance_type)

    def _raw(self) -> Floats:
        return np.hstack([self.weights, self.means.reshape(self.n_states, -1), self._spreads()]).T

    def _with_raw(self, raw: Floats) -> Self:
        k, end = self.weights.shape[1], self.weights.shape[1] + self.means[0].size
        spreads = raw[end:, :1].T if len(self.covariances) < self.n_states else raw[end:].T
        if self._is_full:
            spreads = unpacked(spreads.reshape(len(spreads), self._distinct.shape[1], -1))
        means, covariances = (
            raw[k:end].T.reshape(-1, *self.means.shape[1:]),
            spreads.reshape(-1, *self.covariances.shape[1:]),
        )
        return type(self)(raw[:k].T, means, covariances, self.covariance_type)

    def _groups(self) -> list[Group]:
        k, means = self.weights.shape[1], self.means.reshape(self.n_states, -1)
        return [
            probability_rows("weights", self.weights, slots_of(self.weights)),
            free_entries("means", slots_of(means, k).reshape(self.means.shape), positive=False),
            covariance_group(self.covariances.shape, self._is_full, slots_of(self._spreads(), k + means.shape[1])),
        ]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        k, covariances, sources = self.weights.shape[1], self._tables()[1], self._kernel(self.n_states).sources
        gradient, own_gradient = np.zeros(self._raw().shape), full_gradient if self._is_full else diagonal_gradient
        gradient[:k] = ratio(statistics[:k], self.weights.T)
        for m, sums in enumerate(np.split(statistics[k:], k)):
            np.add.at(gradient, sources[m], own_gradient(covariances[:, m], sums))
        return gradient

    def _moments(self) -> tuple[Floats, Floats]:
        means, weights = self._tables()[0], self.weights[:, :, None]
        mean = (weights * means).sum(axis=1)
        variance = (weights * (self._variances() + (means - mean[:, None]) ** 2)).sum(axis=1)
        return (mean, variance) if self.means.ndim == 3 else (mean[:, 0], variance[:, 0])

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        from scipy.special import logsumexp

        tails = normal_tails((values[:, None] - self._tables()[0]) / np.sqrt(self._variances()))
        below, above = (logsumexp(tail + np.log(self.weights)[:, :, None], axis=2) for tail in tails)
        return below, above

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        laws = states * self.weights.shape[1] + markov.draw(cumulative(self.weights), states, rng.random(len(states)))
        means, covariances = (table.reshape(self.weights.size, *table.shape[2:]) for table in self._tables())
        if self._is_full:
            values = correlated_draws(means, covariances, laws, rng)
        else:
            values = rng.standard_normal((len(laws), means.shape[1]))
            values *= np.sqrt(covariances).take(laws, axis=0)
            values += means.take(laws, axis=0)
        return values if self.means.ndim == 3 else values[:, 0]
