"""Starts for a vector autoregression."""

from functools import partial

import numpy as np

from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.covariances import matrices_of, packed, pooled_moments, rows_of, window_moments
from hmmfast.emissions.family import Options
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.multivariate import MultivariateGaussian, MultivariateLearner
from hmmfast.emissions.support import Support
from hmmfast.emissions.vector_autoregression import VectorAutoregression

_GAP_COST = 40  # of a step that lacks a value or a lag, in complete ones
_PRIOR_ROWS = 2048


class VectorLearner(Learner, family=VectorAutoregression):
    """With its lags' moments, a state is a normal law of (lags, observation), and pools as one."""

    example: VectorAutoregression
    is_counted = False

    def __init__(self, example: VectorAutoregression, sample: Floats) -> None:
        self.n_columns = d = example.dynamics.size
        self.p = example.dynamics.order
        self.n_lagged = n = self.p * d
        super().__init__(example, sample)
        self.covariance_rows = slice((1 + n) * d, (1 + n) * d + d * (d + 1) // 2)
        self.mean_rows = slice(self.covariance_rows.stop, self.covariance_rows.stop + n)
        some = sample[:: len(sample) // _PRIOR_ROWS + 1]
        is_missing = np.isnan(some)
        gap_share = np.mean(is_missing[:, : n + d].any(axis=1) & ~is_missing[:, :d].all(axis=1))
        self.cost = (1 + self.size / 30) * (1 + _GAP_COST * float(gap_share))

        options = Options(shared_variance=example.is_shared)
        self.noise = MultivariateLearner(MultivariateGaussian.example((d,), options), sample[:, :d].copy())
        """It knows the columns' scales and floors, and which of them follow from the others."""
        self.centre = np.tile(self.noise.centre, self.p + 1)
        rows = self._joint_rows(some[None])
        self.prior = window_moments(rows, self.centre, np.kron(np.eye(self.p + 1), self.noise.prior), 1)[1][0]

    def _joint_rows(self, windows: Floats) -> Floats:
        """From the kernel's rows to (lags, observation). A missing cell takes the last reading before it.

        A step that has no term in the likelihood stays missing.
        """
        steps = windows.reshape(*windows.shape[:2], -1, self.n_columns).copy()
        is_missing = np.isnan(steps)
        steps[is_missing[:, :, 0].all(axis=2) | is_missing[:, :, self.p :].all(axis=(2, 3))] = np.nan
        for lag in reversed(range(steps.shape[2] - 1)):
            np.copyto(steps[:, :, lag], steps[:, :, lag + 1], where=np.isnan(steps[:, :, lag]))
        return np.roll(steps[:, :, : self.p + 1], -1, axis=2).reshape(*windows.shape[:2], -1)

    def _slopes(self, table: Floats) -> Floats:
        """(..., p D, D): the coefficients, from each lagged value to each column."""
        rows = table[self.n_columns : self.covariance_rows.start]
        return np.moveaxis(rows, 0, -1).reshape(*table.shape[1:], self.n_lagged, self.n_columns)

    def _joint(self, table: Floats) -> Floats:
        """The means and the covariance of (lags, observation), as rows."""
        slopes = self._slopes(table)
        lag_means = np.moveaxis(table[self.mean_rows], 0, -1)
        of_lags = matrices_of(table[self.mean_rows.stop :])
        across = of_lags @ slopes
        means = np.moveaxis(table[: self.n_columns], 0, -1) + np.einsum("...j,...jd->...d", lag_means, slopes)
        own = matrices_of(table[self.covariance_rows]) + slopes.swapaxes(-1, -2) @ across
        covariances = np.block([[of_lags, across], [across.swapaxes(-1, -2), own]])
        return rows_of(np.concatenate([lag_means, means], axis=-1), covariances)

    def _regressed(self, joint: Floats) -> Floats:
        """The table that such rows give."""
        n = self.n_lagged
        size = n + self.n_columns
        means = np.moveaxis(joint[:size], 0, -1)
        covariances = matrices_of(joint[size:])
        # In units of each entry's deviation, so that the columns' own units do not matter.
        least = np.tile(self.noise.least, self.p + 1)
        deviations = np.sqrt(np.maximum(covariances.diagonal(0, -1, -2), 0) + least)
        scaled = covariances / deviations[..., None] / deviations[..., None, :]
        slopes = np.linalg.solve(scaled[..., :n, :n] + 1e-10 * np.eye(n), scaled[..., :n, n:])
        rest = scaled[..., n:, n:] - slopes.swapaxes(-1, -2) @ scaled[..., :n, n:]
        # Rounding, or an EM step across gaps, can leave it short of definite.
        values, vectors = np.linalg.eigh(rest)
        rest = (vectors * np.maximum(values, 1e-12)[..., None, :]) @ vectors.swapaxes(-1, -2)
        noise = rest * deviations[..., n:, None] * deviations[..., None, n:] + np.diag(self.noise.least)
        slopes = slopes / deviations[..., :n, None] * deviations[..., None, n:]
        intercepts = means[..., n:] - np.einsum("...j,...jd->...d", means[..., :n], slopes)
        parts = intercepts, slopes.reshape(*slopes.shape[:-2], -1), packed(noise)
        design = rows_of(means[..., :n], covariances[..., :n, :n])
        return np.concatenate([np.moveaxis(np.concatenate(parts, axis=-1), -1, 0), design])

    def floors(self) -> Floats:
        floors = np.full((self.size, 1), -np.inf)
        floors[self.covariance_rows] = self.noise.floors()[self.n_columns :]
        return floors

    def local(self, windows: Floats) -> Floats:
        moments = window_moments(self._joint_rows(windows), self.centre, self.prior, len(self.centre))
        return self._regressed(rows_of(*moments))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return self._regressed(pooled_moments(self._joint(left), self._joint(right), share, len(self.centre)))

    def entropy(self, table: Floats) -> Floats:
        return 0.5 * np.linalg.slogdet(matrices_of(table[self.covariance_rows]))[1]

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        """The forecasts move by half a deviation of the noise, part of it through each regressor."""
        d = self.n_columns
        n_states = table.shape[1]
        end = self.covariance_rows.start
        covariances = matrices_of(table[self.covariance_rows])
        direction = noise[:end].T.reshape(n_states, -1, d) * ~self.noise.is_dependent
        direction = 0.5 * direction / (np.linalg.norm(direction, axis=(1, 2), keepdims=True) + 1e-300)
        changes = direction @ np.linalg.cholesky(covariances).swapaxes(1, 2)
        lag_variances = matrices_of(table[self.mean_rows.stop :]).diagonal(0, 1, 2)
        lag_variances = np.maximum(lag_variances, np.tile(covariances.diagonal(0, 1, 2), self.p))
        changes[:, 1:] /= np.sqrt(lag_variances)[:, :, None]
        changes[:, 0] -= np.einsum("jn,njd->nd", table[self.mean_rows], changes[:, 1:])
        moved = table.copy()
        moved[:end] += changes.reshape(n_states, -1).T
        moved[self.covariance_rows] *= 0.8 * np.exp(0.4 / np.sqrt(d) * noise[end])
        return moved

    def tied(self, table: Floats) -> Floats:
        if self.example.is_shared:
            table[self.covariance_rows] = table[self.covariance_rows].mean(axis=1, keepdims=True)
        return table

    def order(self, table: Floats) -> Integers:
        return np.lexsort(self._joint(table)[self.n_lagged : len(self.centre)][::-1])

    def support(self, table: Floats, occupancy: Floats) -> Support:
        covariances = matrices_of(table[self.covariance_rows])
        cells = self.noise.scales.unit[:, None]
        hosts_of = partial(self.hosts, table, occupancy)
        return self.noise.support_of_noise(covariances, cells, 1 + self.n_lagged, occupancy, hosts_of)
