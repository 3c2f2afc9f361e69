"""Correlated normal columns."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import multivariate
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers, real_array
from hmmfast._util.parameters import COLUMNS, Group, free_entries
from hmmfast._util.table import slots_of
from hmmfast.emissions.covariances import (
    check_columns,
    checked_covariances,
    correlated_draws,
    covariance_group,
    full_gradient,
    matrices_of,
    packed,
    pooled_moments,
    rows_of,
    unpacked,
    window_moments,
)
from hmmfast.emissions.family import Options
from hmmfast.emissions.gaussian import Gaussian, Normal, with_mean_spread
from hmmfast.emissions.learner import Learner, learner_of
from hmmfast.emissions.support import POINTS_A_PARAMETER, Scales, Support, normal_support

_DEPENDENT = 1e-9  # of its variance: a column with less of its own is a linear function of those before it
_DEPENDENT_FLOOR = 1e-6  # of its noise, and far enough above rounding for likelihoods to be compared


class MultivariateGaussian(Normal):
    """Correlated normal columns. Missing ones are marginalised.

    Parameters
    ----------
    means : (N, D)
    covariances : (N, D, D); or (D, D), shared by the states
        Positive definite. The model's parameters are their lower triangles, row by row.
    """

    family_name = "multivariate_gaussian"

    n_states: int
    means: Floats
    covariances: Floats

    def __init__(self, means: ArrayLike, covariances: ArrayLike) -> None:
        means, covariances = real_array("means", means, 2), real_array("covariances", covariances, 2, 3)
        n, d = means.shape
        if covariances.shape not in ((n, d, d), (d, d)):
            raise ValueError(
                f"covariances has shape {covariances.shape}, but with means {means.shape} it must be {(n, d, d)}, or "
                f"{(d, d)} if shared; Gaussian takes variances alone"
            )
        self._set(n_states=n, means=means, covariances=checked_covariances(covariances))

    def _fields(self) -> dict[str, Any]:
        return {"means": self.means, "covariances": self.covariances}

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        check_columns(n_columns := math.prod(columns))
        identity = np.eye(n_columns)
        return cls(np.ones((2, n_columns)), identity if options.shared_variance else [identity, identity])

    def _each(self) -> Floats:
        return np.broadcast_to(self.covariances, (*self.means.shape, self.means.shape[1]))

    def kernel(self, n_states: int) -> multivariate.MultivariateGaussian:
        return multivariate.MultivariateGaussian(self.means, self.covariances.reshape(-1, *self.covariances.shape[-2:]))

    def with_shared_variance(self) -> Self:
        return self if self.covariances.ndim == 2 else type(self)(self.means, self.covariances.mean(axis=0))

    def table(self) -> Floats:
        return np.hstack([self.means, packed(self._each())]).T

    def with_table(self, table: Floats) -> Self:
        d = self.means.shape[1]
        return type(self)(table[:d].T, unpacked(table[d:].T if self.covariances.ndim == 3 else table[d:, 0]))

    def parameter_groups(self) -> list[Group]:
        slots = slots_of(packed(self._each()), self.means.shape[1])
        return [
            free_entries("means", slots_of(self.means), positive=False).over(COLUMNS),
            covariance_group(self.covariances.shape, True, slots),
        ]

    def table_gradient(self, statistics: Floats) -> Floats:
        return full_gradient(self._each(), statistics)

    def moments(self) -> tuple[Floats, Floats]:
        return self.means, self._each().diagonal(0, 1, 2)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        return correlated_draws(self.means, self._each(), states, rng)


def _dependent_columns(sample: Floats, noise: Floats) -> Mask:
    """Constant ones too. Only complete rows can show it, unless the sample has too few rows to have any use."""
    rows = sample[~np.isnan(sample).any(axis=1)]
    if len(rows) <= sample.shape[1] and len(rows) < max(len(sample), 2):
        return np.zeros(sample.shape[1], bool)
    rows = rows[:: -(-len(rows) // max(4096, 4 * rows.shape[1]))]
    rows = (rows - rows[0]) / noise
    rest = (rows := rows - rows.mean(axis=0)).T @ rows
    totals = rest.diagonal().copy()
    found = np.zeros(len(rest), bool)
    for j in range(len(rest)):
        found[j] = rest[j, j] <= _DEPENDENT * totals[j]
        if not found[j]:
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j:, j] / rest[j, j])
    return found


class MultivariateLearner(Learner, family=MultivariateGaussian):
    """A variance's floor holds given the columns before it, so that collinear columns have a finite likelihood."""

    example: MultivariateGaussian
    is_counted = False

    def __init__(self, example: MultivariateGaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns = sample.shape[1]
        self.cost = 1 + self.size / 15
        self.scales = Scales(sample)
        self.centre = self.scales.centre
        noise = self.scales.noise
        self.is_dependent = _dependent_columns(sample, noise) | self.scales.is_constant
        self.least = np.maximum(self.scales.least_variances, self.is_dependent * _DEPENDENT_FLOOR * noise**2)
        self.is_shared = example.covariances.ndim == 2
        # Whole steps are shortened, not their entries, so that the prior has the columns' linear relations.
        steps = np.nan_to_num(np.diff(sample[:8192], axis=0) / noise)
        steps /= np.maximum(np.sqrt((steps**2).mean(axis=1, keepdims=True)) / 3, 1)
        spread = (steps.T @ steps + np.diag(~self.is_dependent)) / (2 * len(steps) + 1)
        self.prior = spread * np.outer(noise, noise) + np.diag(2 * self.least)

    def simpler_families(self) -> list[Learner]:
        """Independent columns, and one covariance for all states."""
        ones = np.ones((2, self.n_columns))
        examples: list[Normal] = [Gaussian(ones, ones)]
        if not self.is_shared:
            examples.append(self.example.with_shared_variance())
        return [learner_of(example, self.sample) for example in examples]

    def from_simpler(self, table: Floats) -> Floats:
        """The same states as a table of this family."""
        if len(table) == self.size:
            return table
        means, variances = table.reshape(2, self.n_columns, -1).swapaxes(1, 2)
        return rows_of(means, variances[:, :, None] * np.eye(self.n_columns))

    def floors(self) -> Floats:
        lowest = np.where(np.eye(self.n_columns, dtype=bool), self.least, -np.inf)
        return np.append(np.full(self.n_columns, -np.inf), packed(lowest))[:, None]

    def local(self, windows: Floats) -> Floats:
        means, covariances = window_moments(windows, self.centre, self.prior, self.n_columns)
        return rows_of(means, covariances * (1 + 1e-10 * np.eye(self.n_columns)))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return pooled_moments(left, right, share, self.n_columns)

    def entropy(self, table: Floats) -> Floats:
        return 0.5 * np.linalg.slogdet(matrices_of(table[self.n_columns :]))[1]

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        d = self.n_columns
        direction = noise[:d] * ~self.is_dependent[:, None]
        direction /= np.linalg.norm(direction, axis=0) + 1e-300
        shifts = np.einsum("nij,jn->in", np.linalg.cholesky(matrices_of(table[d:])), direction)
        return np.vstack([table[:d] + 0.5 * shifts, 0.8 * table[d:] * np.exp(0.2 * noise[d])])

    def tied(self, table: Floats) -> Floats:
        if self.is_shared:
            table[self.n_columns :] = table[self.n_columns :].mean(axis=1, keepdims=True)
        return table

    def levelled(self, table: Floats) -> Floats:
        return with_mean_spread(table, self.n_columns)

    def support(self, table: Floats, occupancy: Floats) -> Support:
        covariances = matrices_of(table[self.n_columns :])
        cells = self.scales.unit[:, None]
        if not self.is_shared:
            cells = self.scales.cells(table[: self.n_columns], covariances.diagonal(0, 1, 2).T)
        return self.support_of_noise(covariances, cells, 1, occupancy, partial(self.hosts, table, occupancy))

    def support_of_noise(
        self,
        covariances: Floats,
        cells: Floats,
        n_regressors: int,
        occupancy: Floats,
        hosts_of: Callable[[Mask], Integers],
    ) -> Support:
        """Each column is a regression on those before it, and on `n_regressors` more, of which one is the constant."""
        scales = self.scales
        variances = covariances.diagonal(0, 1, 2).T
        given_earlier = np.linalg.cholesky(covariances).diagonal(0, 1, 2).T ** 2
        counts = np.outer(scales.observed_share * ~self.is_dependent, occupancy)
        n_parameters = np.cumsum(~self.is_dependent)[:, None] + n_regressors
        handfuls = 0 if self.is_shared else POINTS_A_PARAMETER * n_parameters
        floors = np.maximum(self.least[:, None], _DEPENDENT * variances)
        return normal_support(given_earlier, floors, cells, counts, handfuls, hosts_of)
