"""Mixtures of normal laws."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import mixture
from hmmcore.transitions import markov
from hmmfast._util.arrays import Mask, cumulative, ratio
from hmmfast._util.checks import Floats, Integers, distributions, one_of, real_array, require, whole_number
from hmmfast._util.parameters import COLUMNS, Group, free_entries, probability_rows
from hmmfast._util.table import slots_of
from hmmfast.emissions.covariances import (
    check_columns,
    checked_covariances,
    correlated_draws,
    covariance_group,
    full_gradient,
    packed,
    unpacked,
)
from hmmfast.emissions.family import Options
from hmmfast.emissions.gaussian import Gaussian, Normal, diagonal_gradient, normal_tails
from hmmfast.emissions.learner import LEAST_PROBABILITY, Learner, learner_of, normalised
from hmmfast.emissions.multivariate import MultivariateGaussian
from hmmfast.emissions.support import Support

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")
MAX_COMPONENTS = 1024
_TWINS = 1e-3  # nats: what two components that are the same lose by being pooled, at most


def covariance_shapes(n: int, k: int, d: int) -> dict[str, tuple[int, ...]]:
    return {"spherical": (n, k), "diag": (n, k, d), "full": (n, k, d, d), "tied": (n, d, d)}


def _type_of(covariances: Floats, means: Floats, named: str | None) -> str:
    n, k = means.shape[:2]
    d = means[0, 0].size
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

    family_name = "gaussian_mixture"
    option_names = ("shared_variance", "components", "covariance_type")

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
        weights = distributions("weights", weights, 2)
        means = real_array("means", means, 2, 3)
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

    @classmethod
    def checked_options(cls, options: Options) -> Options:
        count = 2 if options.components is None else whole_number("components", options.components, 1, MAX_COMPONENTS)
        kind = "diag" if options.covariance_type is None else options.covariance_type
        return options._replace(components=count, covariance_type=one_of("covariance_type", kind, COVARIANCE_TYPES))

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        k = options.components
        kind = options.covariance_type
        d = math.prod(columns)
        assert k is not None and kind is not None
        spread: Floats = np.ones(())
        if kind in ("full", "tied"):
            check_columns(d)
            spread = np.eye(d)
        shape = (covariance_shapes(1, 1, d) if options.shared_variance else covariance_shapes(2, k, d))[kind]
        if not columns:
            shape = (shape[0], 1) if kind == "tied" else shape[:2]
        return cls(np.full((2, k), 1 / k), np.ones((2, k, *columns)), np.broadcast_to(spread, shape), kind)

    @property
    def is_full(self) -> bool:
        return self._distinct.ndim == 4

    def _tables(self) -> tuple[Floats, Floats]:
        """Each component's mean, (N, K, D), and its covariance or its variances."""
        means = np.atleast_3d(self.means)
        shape = (*means.shape, means.shape[2]) if self.is_full else means.shape
        return means, np.broadcast_to(self._distinct, shape)

    def _variances(self) -> Floats:
        return self._tables()[1].diagonal(0, 2, 3) if self.is_full else self._tables()[1]

    def _spreads(self) -> Floats:
        """(N, count): the distinct numbers in each state's covariances."""
        numbers = (packed(self._distinct) if self.is_full else self._distinct).reshape(len(self._distinct), -1)
        return np.broadcast_to(numbers, (self.n_states, numbers.shape[1]))

    def kernel(self, n_states: int) -> mixture.GaussianMixture:
        return mixture.GaussianMixture(self.weights, np.atleast_3d(self.means), self._distinct)

    def with_shared_variance(self) -> Self:
        axes = (0,) if self.covariance_type == "tied" else (0, 1)
        return type(self)(self.weights, self.means, self.covariances.mean(axes, keepdims=True), self.covariance_type)

    def table(self) -> Floats:
        return np.hstack([self.weights, self.means.reshape(self.n_states, -1), self._spreads()]).T

    def with_table(self, table: Floats) -> Self:
        k = self.weights.shape[1]
        end = self.weights.shape[1] + self.means[0].size
        spreads = table[end:, :1].T if len(self.covariances) < self.n_states else table[end:].T
        if self.is_full:
            spreads = unpacked(spreads.reshape(len(spreads), self._distinct.shape[1], -1))
        means = table[k:end].T.reshape(-1, *self.means.shape[1:])
        covariances = spreads.reshape(-1, *self.covariances.shape[1:])
        return type(self)(table[:k].T, means, covariances, self.covariance_type)

    def parameter_groups(self) -> list[Group]:
        k = self.weights.shape[1]
        means = self.means.reshape(self.n_states, -1)
        axes = [COLUMNS] * (self.means.ndim - 2)
        return [
            probability_rows("weights", self.weights, slots_of(self.weights)),
            free_entries("means", slots_of(means, k).reshape(self.means.shape), positive=False).over(*axes),
            covariance_group(self.covariances.shape, self.is_full, slots_of(self._spreads(), k + means.shape[1])),
        ]

    def table_gradient(self, statistics: Floats) -> Floats:
        k = self.weights.shape[1]
        covariances = self._tables()[1]
        sources = self.kernel(self.n_states).sources
        gradient = np.zeros(self.table().shape)
        own_gradient = full_gradient if self.is_full else diagonal_gradient
        gradient[:k] = ratio(statistics[:k], self.weights.T)
        for m, sums in enumerate(np.split(statistics[k:], k)):
            np.add.at(gradient, sources[m], own_gradient(covariances[:, m], sums))
        return gradient

    def moments(self) -> tuple[Floats, Floats]:
        means = self._tables()[0]
        weights = self.weights[:, :, None]
        mean = (weights * means).sum(axis=1)
        variance = (weights * (self._variances() + (means - mean[:, None]) ** 2)).sum(axis=1)
        return (mean, variance) if self.means.ndim == 3 else (mean[:, 0], variance[:, 0])

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        from scipy.special import logsumexp

        tails = normal_tails((values[:, None] - self._tables()[0]) / np.sqrt(self._variances()))
        below, above = (logsumexp(tail + np.log(self.weights)[:, :, None], axis=2) for tail in tails)
        return below, above

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        laws = states * self.weights.shape[1] + markov.draw(cumulative(self.weights), states, rng.random(len(states)))
        means, covariances = (table.reshape(self.weights.size, *table.shape[2:]) for table in self._tables())
        if self.is_full:
            values = correlated_draws(means, covariances, laws, rng)
        else:
            values = rng.standard_normal((len(laws), means.shape[1]))
            values *= np.sqrt(covariances).take(laws, axis=0)
            values += means.take(laws, axis=0)
        return values if self.means.ndim == 3 else values[:, 0]


class MixtureLearner(Learner, family=GaussianMixture):
    """It works through the learner of one component. `table[sources.T]` has the shape (a component's rows, K, ...)."""

    example: GaussianMixture
    n_first_starts = 16  # splitting and merging states does not mend misplaced components
    n_inner_starts = 24

    def __init__(self, example: GaussianMixture, sample: Floats) -> None:
        super().__init__(example, sample)
        self.k = example.weights.shape[1]
        self.n_columns = sample.shape[1]
        self.sources = example.kernel(example.n_states).sources
        ones = np.ones((2, self.n_columns))
        one = MultivariateGaussian(ones, [np.eye(self.n_columns)] * 2) if example.is_full else Gaussian(ones, ones)
        self.component: Learner = learner_of(one, sample)
        self.pooled_component: Learner = learner_of(one.with_shared_variance(), sample)
        """The same, for components that share their variance."""
        self.cost = self.k * self.component.cost
        self.is_counted = np.arange(self.size)[:, None] < self.k
        self.is_shared = len(example.covariances) < example.n_states

    def _assembled(self, weights: Floats, components: Floats) -> Floats:
        """From (K, W) and (rows, K, W). A number that components share is the weighted mean of theirs."""
        table, totals = np.zeros((2, self.size, weights.shape[1]))
        np.add.at(table, self.sources.T, components * weights)
        np.add.at(totals, self.sources.T, weights)
        table[: self.k] = weights
        totals[: self.k] = 1
        return table / totals

    def folded(self, components: Floats, moves: Floats) -> Floats:
        """A model's table, from one with a state for each of N K components, and its expected transitions.

        The components of one state are alike in where they come from and where they lead.
        """
        visits = moves.sum(axis=1)
        profiles = np.sqrt(np.hstack([moves / visits[:, None], normalised(moves).T]))
        distances = ((profiles[:, None] - profiles) ** 2).sum(axis=2)
        left = np.arange(len(moves))
        groups = np.empty((len(moves) // self.k, self.k), np.intp)
        for group in groups:
            among = distances[np.ix_(left, left)]
            tightest = np.sort(among)[:, : self.k].sum(axis=1).argmin()
            group[:] = left[among[tightest].argsort(kind="stable")[: self.k]]
            left = np.setdiff1d(left, group)
        transition = normalised(moves[groups][:, :, groups].sum(axis=(1, 3)).T).T
        emission = self._assembled(normalised(visits[groups.T]), components[:, groups.T])
        return np.vstack([transition, emission, np.full(len(groups), 1 / len(groups))])

    def _overall(self, table: Floats) -> Floats:
        """One component with each state's mean and covariance."""
        result = table[self.sources[0]]
        totals = np.cumsum(table[: self.k] + 1e-300, axis=0)
        for m in range(1, self.k):
            result = self.component.pooled(result, table[self.sources[m]], totals[m - 1] / totals[m])
        return result

    def floors(self) -> Floats:
        floors = np.full((self.size, 1), np.inf)
        np.minimum.at(floors, self.sources, self.component.floors())
        floors[: self.k] = LEAST_PROBABILITY
        return floors

    def local(self, windows: Floats) -> Floats:
        """Each component leans towards an observation of its own, and apart from the others in case those are equal."""
        whole = self.component.local(windows)
        d = self.n_columns
        components = []
        for m, noise in enumerate(np.random.default_rng(0).standard_normal((self.k, len(whole), 1))):
            own = self.component.nudged(whole, noise * np.ones(len(windows)))
            pull = windows[:, (2 * m + 1) * windows.shape[1] // (2 * self.k)].T - whole[:d]
            own[:d] += 0.7 * np.where(np.isnan(pull).any(axis=0), 0, pull)
            components.append(own)
        return self._assembled(np.full((self.k, len(windows)), 1 / self.k), np.stack(components, axis=1))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        """For one pair of states: merge the closest two of their components until K are left."""
        weights = np.append(share * left[: self.k], (1 - share) * right[: self.k]) + 1e-300
        components = np.hstack([left[self.sources.T], right[self.sources.T]])
        while len(weights) > self.k:
            i, j = np.triu_indices(len(weights), 1)
            best = self.component.pooling_loss(components[:, i], components[:, j], weights[i], weights[j]).argmin()
            keep = i[best]
            drop = j[best]
            weights[keep] += weights[drop]
            components[:, keep] = self.component.pooled(
                components[:, drop], components[:, keep], weights[drop] / weights[keep]
            )
            weights, components = np.delete(weights, drop), np.delete(components, drop, axis=1)
        return self._assembled(weights[:, None], components[:, :, None])[:, 0]

    def pooling_loss(
        self, left: Floats, right: Floats, left_count: Floats | float, right_count: Floats | float
    ) -> Floats:
        """As if each state were one normal law."""
        return self.component.pooling_loss(self._overall(left), self._overall(right), left_count, right_count)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        components = [self.component.nudged(table[rows], noise[rows]) for rows in self.sources]
        weights = normalised((table[: self.k] + 0.01) * np.exp(0.7 * noise[: self.k]))
        return self._assembled(weights, np.stack(components, axis=1))

    def tied(self, table: Floats) -> Floats:
        if self.is_shared:
            spreads = table[self.k * (1 + self.n_columns) :]
            spreads[:] = spreads.mean(axis=1, keepdims=True)
        return table

    def order(self, table: Floats) -> Integers:
        return self.component.order(self._overall(table))

    def support(self, table: Floats, occupancy: Floats) -> Support:
        """Each component answers for itself, as a state would."""
        components = table[self.sources.T].reshape(self.sources.shape[1], -1)
        judge = self.pooled_component if self.is_shared or self.example.covariance_type == "tied" else self.component
        unearned, is_handful = judge.support(components, (table[: self.k] * occupancy).ravel())
        return Support(unearned.reshape(self.k, -1).sum(axis=0), is_handful.reshape(self.k, -1).max(axis=0))

    def has_twin_parts(self, table: Floats, occupancy: Floats) -> Mask:
        components = table[self.sources.T]
        visits = table[: self.k] * occupancy
        i, j = np.triu_indices(self.k, 1)
        losses = self.component.pooling_loss(components[:, i], components[:, j], visits[i] + 1e-9, visits[j] + 1e-9)
        return np.count_nonzero((losses < _TWINS) & (np.minimum(visits[i], visits[j]) > 0.5), axis=0) > 0
