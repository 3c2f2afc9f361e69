"""Learning mixtures, through the family of one component."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.emissions.mixture import GaussianMixture
from hmmfast.emissions.multivariate import MultivariateGaussian
from hmmfast.learning.families.base import LEAST_PROBABILITY, Family, normalised
from hmmfast.learning.families.support import Support

_TWINS = 1e-3  # nats: what two components that are the same lose by being pooled, at most


class MixtureFamily(Family):
    """`raw[sources.T]` has the shape (a component's rows, K, ...)."""

    example: GaussianMixture
    n_first_starts = 16  # splitting and merging states does not mend misplaced components
    n_inner_starts = 24

    def __init__(self, example: GaussianMixture, sample: Floats) -> None:
        super().__init__(example, sample)
        self.k, self.n_columns = example.weights.shape[1], sample.shape[1]
        self.sources = example._kernel(example.n_states).sources
        ones = np.ones((2, self.n_columns))
        one = MultivariateGaussian(ones, [np.eye(self.n_columns)] * 2) if example._is_full else Gaussian(ones, ones)
        self.component: Family = one._family(sample)
        self.pooled_component: Family = one._with_shared_variance()._family(sample)
        """The same, for components that share their variance."""
        self.cost = self.k * self.component.cost
        self.is_counted = np.arange(self.size)[:, None] < self.k
        self.is_shared = len(example.covariances) < example.n_states

    def emission(self, raw: Floats) -> GaussianMixture:
        return self.example._with_raw(raw)

    def _assembled(self, weights: Floats, components: Floats) -> Floats:
        """From (K, W) and (rows, K, W). A number that components share is the weighted mean of theirs."""
        raw, totals = np.zeros((2, self.size, weights.shape[1]))
        np.add.at(raw, self.sources.T, components * weights)
        np.add.at(totals, self.sources.T, weights)
        raw[: self.k], totals[: self.k] = weights, 1
        return raw / totals

    def folded(self, components: Floats, moves: Floats) -> Floats:
        """A model's raw table, from one with a state for each of N K components, and its expected transitions.

        The components of one state are alike in where they come from and where they lead.
        """
        visits = moves.sum(axis=1)
        profiles = np.sqrt(np.hstack([moves / visits[:, None], normalised(moves).T]))
        distances = ((profiles[:, None] - profiles) ** 2).sum(axis=2)
        left, groups = np.arange(len(moves)), np.empty((len(moves) // self.k, self.k), np.intp)
        for group in groups:
            among = distances[np.ix_(left, left)]
            tightest = np.sort(among)[:, : self.k].sum(axis=1).argmin()
            group[:] = left[among[tightest].argsort(kind="stable")[: self.k]]
            left = np.setdiff1d(left, group)
        transition = normalised(moves[groups][:, :, groups].sum(axis=(1, 3)).T).T
        emission = self._assembled(normalised(visits[groups.T]), components[:, groups.T])
        return np.vstack([transition, emission, np.full(len(groups), 1 / len(groups))])

    def _overall(self, raw: Floats) -> Floats:
        """One component with each state's mean and covariance."""
        result, totals = raw[self.sources[0]], np.cumsum(raw[: self.k] + 1e-300, axis=0)
        for m in range(1, self.k):
            result = self.component.pooled(result, raw[self.sources[m]], totals[m - 1] / totals[m])
        return result

    def floors(self) -> Floats:
        floors = np.full((self.size, 1), np.inf)
        np.minimum.at(floors, self.sources, self.component.floors())
        floors[: self.k] = LEAST_PROBABILITY
        return floors

    def local(self, windows: Floats) -> Floats:
        """Each component leans towards an observation of its own, and apart from the others in case those are equal."""
        whole, d, components = self.component.local(windows), self.n_columns, []
        for m, noise in enumerate(np.random.default_rng(0).standard_normal((self.k, len(whole), 1))):
            own = self.component.nudged(whole, noise * np.ones(len(windows)))
            pull = windows[:, (2 * m + 1) * windows.shape[1] // (2 * self.k)].T - whole[:d]
            own[:d] += 0.7 * np.where(np.isnan(pull).any(axis=0), 0, pull)
            components.append(own)
        return self._assembled(np.full((self.k, len(windows)), 1 / self.k), np.stack(components, axis=1))

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        """For one pair of states: merge the closest two of their components until K are left."""
        weights = np.append(share * left[: self.k], (1 - share) * right[: self.k]) + 1e-300
        components = np.hstack([left[self.sources.T], right[self.sources.T]])
        while len(weights) > self.k:
            i, j = np.triu_indices(len(weights), 1)
            best = self.component.pooling_loss(components[:, i], components[:, j], weights[i], weights[j]).argmin()
            keep, drop = i[best], j[best]
            weights[keep] += weights[drop]
            components[:, keep] = self.component.pooled(
                components[:, drop], components[:, keep], weights[drop] / weights[keep]
            )
            weights, components = np.delete(weights, drop), np.delete(components, drop, axis=1)
        return self._assembled(weights[:, None], components[:, :, None])[:, 0]

    def pooling_loss(self, left: Floats, right: Floats, left_count: Any, right_count: Any) -> Floats:
        """As if each state were one normal law."""
        return self.component.pooling_loss(self._overall(left), self._overall(right), left_count, right_count)

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        components = [self.component.nudged(raw[rows], noise[rows]) for rows in self.sources]
        weights = normalised((raw[: self.k] + 0.01) * np.exp(0.7 * noise[: self.k]))
        return self._assembled(weights, np.stack(components, axis=1))

    def tied(self, raw: Floats) -> Floats:
        if self.is_shared:
            spreads = raw[self.k * (1 + self.n_columns) :]
            spreads[:] = spreads.mean(axis=1, keepdims=True)
        return raw

    def order(self, raw: Floats) -> Integers:
        return self.component.order(self._overall(raw))

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        """Each component answers for itself, as a state would."""
        components = raw[self.sources.T].reshape(self.sources.shape[1], -1)
        judge = self.pooled_component if self.is_shared or self.example.covariance_type == "tied" else self.component
        unearned, is_handful = judge.support(components, (raw[: self.k] * occupancy).ravel())
        return Support(unearned.reshape(self.k, -1).sum(axis=0), is_handful.reshape(self.k, -1).any(axis=0))

    def has_twin_parts(self, raw: Floats, occupancy: Floats) -> NDArray[np.bool_]:
        components, visits = raw[self.sources.T], raw[: self.k] * occupancy
        i, j = np.triu_indices(self.k, 1)
        losses = self.component.pooling_loss(components[:, i], components[:, j], visits[i] + 1e-9, visits[j] + 1e-9)
        return ((losses < _TWINS) & (np.minimum(visits[i], visits[j]) > 0.5)).any(axis=0)
