"""Learning autoregressions. With its design, a state is a normal law of (lags, observation), and pools as one."""

from functools import partial
from typing import Any

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.autoregressive import Autoregressive
from hmmfast.learning.families.base import Family
from hmmfast.learning.families.multivariate import matrices_of, pooled_moments, rows_of, window_moments
from hmmfast.learning.families.support import POINTS_A_PARAMETER, Scales, Support, normal_support


class AutoregressiveFamily(Family):
    example: Autoregressive
    is_counted = False

    def __init__(self, example: Autoregressive, sample: Floats) -> None:
        super().__init__(example, sample[~np.isnan(sample).any(axis=1)])
        self.p = p = example._n_lags
        self.cost = 1 + self.size / 30
        self.scales = Scales(sample[:, :1])
        self.centre, self.least = np.full(p + 1, self.scales.centre), self.scales.least_variances[:, None]
        rows = np.roll(self.sample[None, :: len(self.sample) // 8192 + 1], -1, axis=2)
        self.prior = window_moments(rows, self.centre, self.scales.noise**2 * np.eye(p + 1), 1)[1][0]

    def emission(self, raw: Floats) -> Autoregressive:
        return self.example._with_raw(raw)

    def _joint(self, raw: Floats) -> Floats:
        p = self.p
        coefficients, means, lags = raw[1 : p + 1], raw[p + 2 : 2 * p + 2], raw[2 * p + 2 :]
        across = np.einsum("...ij,j...->i...", matrices_of(lags), coefficients)
        mean, variance = raw[0] + (coefficients * means).sum(axis=0), raw[p + 1] + (coefficients * across).sum(axis=0)
        return np.concatenate([means, mean[None], lags, across, variance[None]])

    def _regressed(self, joint: Floats) -> Floats:
        p = self.p
        means, lags, across = joint[:p], joint[p + 1 : -p - 1], joint[-p - 1 : -1]
        steadied = matrices_of(lags) + np.eye(p) * (1e-12 * lags[0, ..., None, None] + 1e-6 * self.least)
        coefficients = np.moveaxis(np.linalg.solve(steadied, np.moveaxis(across, 0, -1)[..., None])[..., 0], -1, 0)
        intercept = joint[p] - (coefficients * means).sum(axis=0)
        variance = np.maximum(joint[-1] - (coefficients * across).sum(axis=0), self.least.item())
        return np.concatenate([intercept[None], coefficients, variance[None], means, lags])

    def floors(self) -> Floats:
        return np.where(np.arange(self.size)[:, None] == self.p + 1, self.least, -np.inf)

    def local(self, windows: Floats) -> Floats:
        rows = np.where(np.isnan(windows).any(axis=2, keepdims=True), np.nan, np.roll(windows, -1, axis=2))
        return self._regressed(rows_of(*window_moments(rows, self.centre, self.prior, self.p + 1)))

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        return self._regressed(pooled_moments(self._joint(left), self._joint(right), share, self.p + 1))

    def entropy(self, raw: Floats) -> Floats:
        return 0.5 * np.log(raw[self.p + 1])

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        p, moved = self.p, raw.copy()
        direction = 0.5 * noise[: p + 1] / np.linalg.norm(noise[: p + 1], axis=0)
        changes = direction[1:] * np.sqrt(raw[p + 1] / np.maximum(raw[2 * p + 2], raw[p + 1]))
        moved[0] += direction[0] * np.sqrt(raw[p + 1]) - (changes * raw[p + 2 : 2 * p + 2]).sum(axis=0)
        moved[1 : p + 1] += changes
        moved[p + 1] *= 0.8 * np.exp(0.4 * noise[p + 1])
        return moved

    def tied(self, raw: Floats) -> Floats:
        if self.example.variances.ndim == 0:
            raw[self.p + 1] = raw[self.p + 1].mean()
        return raw

    def order(self, raw: Floats) -> Integers:
        return np.argsort(self._joint(raw)[self.p], kind="stable")

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        scales, variances = self.scales, raw[None, self.p + 1]
        counts = np.outer(scales.observed_share * ~scales.is_constant, occupancy)
        handful = POINTS_A_PARAMETER * (self.p + 2) if self.example.variances.ndim else 0
        cells = scales.unit[:, None]
        return normal_support(variances, self.least, cells, counts, handful, partial(self.hosts, raw, occupancy))
