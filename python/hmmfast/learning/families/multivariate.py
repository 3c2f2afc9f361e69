"""Learning correlated normal columns."""

from functools import partial
from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.emissions.multivariate import MultivariateGaussian, packed, unpacked
from hmmfast.learning.families.base import Family, window_means
from hmmfast.learning.families.gaussian import with_mean_spread
from hmmfast.learning.families.support import POINTS_A_PARAMETER, Scales, Support, normal_support

_DEPENDENT = 1e-9  # of its variance: a column with less of its own is a linear function of those before it
_DEPENDENT_FLOOR = 1e-6  # of its noise, and far enough above rounding for likelihoods to be compared


def matrices_of(rows: Floats) -> Floats:
    """From (triangle, ...) to (..., D, D)."""
    return unpacked(np.moveaxis(rows, 0, -1))


def rows_of(means: Floats, covariances: Floats) -> Floats:
    """From (..., D) and (..., D, D) to (K, ...)."""
    return np.moveaxis(np.concatenate([means, packed(covariances)], axis=-1), -1, 0)


def pooled_moments(left: Floats, right: Floats, share: Any, n_columns: int) -> Floats:
    step = right - left
    both, (i, j) = left + (1 - share) * step, np.tril_indices(n_columns)
    both[n_columns:] += share * (1 - share) * step[i] * step[j]
    return both


def window_moments(windows: Floats, centre: Floats, prior: Floats, weight: float) -> tuple[Floats, Floats]:
    """Each window's mean, and its covariance as if `weight` more observations had shown `prior`."""
    means, counts = window_means(windows - centre, 0, 1e-9)
    residuals = np.nan_to_num(windows - centre - means[:, None])
    scales = 1 / np.sqrt(np.maximum(counts - 1, 0) + weight)
    scatter = residuals.swapaxes(1, 2) @ residuals + weight * prior
    return means + centre, scatter * scales[:, :, None] * scales[:, None]


def _dependent_columns(sample: Floats, noise: Floats) -> Any:
    """Constant ones too. Only complete rows can show it, unless the sample has too few rows to have any use."""
    rows = sample[~np.isnan(sample).any(axis=1)]
    if len(rows) <= sample.shape[1] and len(rows) < max(len(sample), 2):
        return np.zeros(sample.shape[1], bool)
    rows = rows[:: -(-len(rows) // max(4096, 4 * rows.shape[1]))]
    rows = (rows - rows[0]) / noise
    rest = (rows := rows - rows.mean(axis=0)).T @ rows
    totals, found = rest.diagonal().copy(), np.zeros(len(rest), bool)
    for j in range(len(rest)):
        found[j] = rest[j, j] <= _DEPENDENT * totals[j]
        if not found[j]:
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j:, j] / rest[j, j])
    return found


class MultivariateFamily(Family):
    """A variance's floor holds given the columns before it, so that collinear columns have a finite likelihood."""

    example: MultivariateGaussian
    is_counted = False

    def __init__(self, example: MultivariateGaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns, self.cost = sample.shape[1], 1 + self.size / 15
        self.scales = Scales(sample)
        self.centre, noise = self.scales.centre, self.scales.noise
        self.is_dependent = _dependent_columns(sample, noise) | self.scales.is_constant
        self.least = np.maximum(self.scales.least_variances, self.is_dependent * _DEPENDENT_FLOOR * noise**2)
        self.is_shared = example.covariances.ndim == 2
        # Whole steps are shortened, not their entries, so that the prior has the columns' linear relations.
        steps = np.nan_to_num(np.diff(sample[:8192], axis=0) / noise)
        steps /= np.maximum(np.sqrt((steps**2).mean(axis=1, keepdims=True)) / 3, 1)
        spread = (steps.T @ steps + np.diag(~self.is_dependent)) / (2 * len(steps) + 1)
        self.prior = spread * np.outer(noise, noise) + np.diag(2 * self.least)

    def emission(self, raw: Floats) -> MultivariateGaussian:
        return self.example._with_raw(raw)

    def simpler_families(self) -> list[Family]:
        """Independent columns, and one covariance for all states."""
        ones = np.ones((2, self.n_columns))
        examples = [Gaussian(ones, ones)] + [self.example._with_shared_variance()] * (not self.is_shared)
        return [example._family(self.sample) for example in examples]

    def from_simpler(self, raw: Floats) -> Floats:
        """The same states as a table of this family."""
        if len(raw) == self.size:
            return raw
        means, variances = raw.reshape(2, self.n_columns, -1).swapaxes(1, 2)
        return rows_of(means, variances[:, :, None] * np.eye(self.n_columns))

    def floors(self) -> Floats:
        lowest = np.where(np.eye(self.n_columns, dtype=bool), self.least, -np.inf)
        return np.append(np.full(self.n_columns, -np.inf), packed(lowest))[:, None]

    def local(self, windows: Floats) -> Floats:
        means, covariances = window_moments(windows, self.centre, self.prior, self.n_columns)
        return rows_of(means, covariances * (1 + 1e-10 * np.eye(self.n_columns)))

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        return pooled_moments(left, right, share, self.n_columns)

    def entropy(self, raw: Floats) -> Floats:
        return 0.5 * np.linalg.slogdet(matrices_of(raw[self.n_columns :]))[1]

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        d = self.n_columns
        direction = noise[:d] * ~self.is_dependent[:, None]
        direction /= np.linalg.norm(direction, axis=0) + 1e-300
        shifts = np.einsum("nij,jn->in", np.linalg.cholesky(matrices_of(raw[d:])), direction)
        return np.vstack([raw[:d] + 0.5 * shifts, 0.8 * raw[d:] * np.exp(0.2 * noise[d])])

    def tied(self, raw: Floats) -> Floats:
        if self.is_shared:
            raw[self.n_columns :] = raw[self.n_columns :].mean(axis=1, keepdims=True)
        return raw

    def levelled(self, raw: Floats) -> Floats:
        return with_mean_spread(raw, self.n_columns)

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        """Each column is a regression on those before it."""
        scales, covariances = self.scales, matrices_of(raw[self.n_columns :])
        variances = covariances.diagonal(0, 1, 2).T
        given_earlier = np.linalg.cholesky(covariances).diagonal(0, 1, 2).T ** 2
        counts = np.outer(scales.observed_share * ~self.is_dependent, occupancy)
        handfuls = 0 if self.is_shared else POINTS_A_PARAMETER * (np.cumsum(~self.is_dependent)[:, None] + 1)
        cells = scales.unit[:, None] if self.is_shared else scales.cells(raw[: self.n_columns], variances)
        floors = np.maximum(self.least[:, None], _DEPENDENT * variances)
        return normal_support(given_earlier, floors, cells, counts, handfuls, partial(self.hosts, raw, occupancy))
