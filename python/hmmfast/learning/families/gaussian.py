"""Learning independent normal columns."""

from functools import partial
from typing import Any

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.learning.families.base import Family, window_means
from hmmfast.learning.families.support import POINTS_A_PARAMETER, Scales, Support, normal_support

_LEVEL = 0.03  # deviations: means that differ by less would be ordered by chance


class GaussianFamily(Family):
    example: Gaussian
    is_counted = False

    def __init__(self, example: Gaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns = sample.shape[1]
        self.scales = Scales(sample)
        self.is_shared = example.variances.shape != example.means.shape

    def emission(self, raw: Floats) -> Gaussian:
        n, (means, variances) = raw.shape[1], raw.reshape(2, self.n_columns, -1)
        shape = (n, *self.example.means.shape[1:])
        if self.example.variances.shape == self.example.means.shape:
            return Gaussian(means.T.reshape(shape), variances.T.reshape(shape))
        return Gaussian(
            means.T.reshape(shape),
            variances.T.flat[: self.example.variances.size].reshape(self.example.variances.shape),
        )

    def floors(self) -> Floats:
        least = self.scales.least_variances.copy()
        if self.example.variances.ndim == 0:
            least[:] = least.min()
        return np.append(np.full(self.n_columns, -np.inf), least)[:, None]

    def local(self, windows: Floats) -> Floats:
        centred = windows - self.scales.centre
        means, counts = window_means(centred, 0, 1e-9)
        squares = np.nansum((centred - means[:, None]) ** 2, axis=1)
        variances = (squares + self.scales.noise**2) / np.maximum(counts, 1)
        return np.hstack([means + self.scales.centre, variances]).T

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        step = right - left
        both = left + (1 - share) * step
        both[self.n_columns :] += share * (1 - share) * step[: self.n_columns] ** 2
        return both

    def entropy(self, raw: Floats) -> Floats:
        return 0.5 * np.log(raw[self.n_columns :]).sum(axis=0)

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        d = self.n_columns
        direction = noise[:d] / np.linalg.norm(noise[:d], axis=0)
        return np.vstack([raw[:d] + 0.5 * direction * np.sqrt(raw[d:]), 0.8 * raw[d:] * np.exp(0.2 * noise[d:])])

    def tied(self, raw: Floats) -> Floats:
        if self.is_shared:
            variances = raw[self.n_columns :]
            variances[:] = variances.mean(axis=1 if self.example.variances.ndim else None, keepdims=True)
        return raw

    def levelled(self, raw: Floats) -> Floats:
        return with_mean_spread(raw, self.n_columns)

    def order(self, raw: Floats) -> Integers:
        """By their means; but by their variances where those differ and the means all but coincide, as in volatility."""
        order, (means, variances) = super().order(raw), raw.reshape(2, self.n_columns, -1)
        while True:
            left, right = order[:-1], order[1:]
            is_level = (np.abs(means[:, left] - means[:, right]) <= _LEVEL * np.sqrt(variances[:, left])).all(axis=0)
            swaps = np.flatnonzero(is_level & (variances[0, left] > 2 * variances[0, right]))
            if len(swaps) == 0:
                return order
            order[[swaps[0], swaps[0] + 1]] = order[[swaps[0] + 1, swaps[0]]]

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        scales, (means, variances) = self.scales, raw.reshape(2, self.n_columns, -1)
        # A column that never varies is at its floor in every fit, and so tells none of them apart.
        counts = np.outer(scales.observed_share * ~scales.is_constant, occupancy)
        handful = 0 if self.is_shared else 2 * POINTS_A_PARAMETER
        cells = scales.unit[:, None] if self.is_shared else scales.cells(means, variances)
        floors = scales.least_variances[:, None]
        return normal_support(variances, floors, cells, counts, handful, partial(self.hosts, raw, occupancy))


def with_mean_spread(raw: Floats, n_columns: int) -> Floats:
    """A table of means and then variances or covariances, with the latter averaged over the states."""
    levelled = raw.copy()
    levelled[n_columns:] = raw[n_columns:].mean(axis=1, keepdims=True)
    return levelled
