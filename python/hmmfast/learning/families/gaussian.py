"""Learning independent normal columns."""

from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.learning.families.base import Family, window_means


class GaussianFamily(Family):
    example: Gaussian
    is_counted = False

    def __init__(self, example: Gaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns = sample.shape[1]
        self.centre, self.noise, self.resolution = np.array([scales_of(column) for column in sample.T]).T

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
        least = least_variances(self.resolution)
        if self.example.variances.ndim == 0:
            least[:] = least.min()
        return np.append(np.full(self.n_columns, -np.inf), least)[:, None]

    def local(self, windows: Floats) -> Floats:
        centred = windows - self.centre
        means, counts = window_means(centred, 0, 1e-9)
        variances = (np.nansum((centred - means[:, None]) ** 2, axis=1) + self.noise**2) / np.maximum(counts, 1)
        return np.hstack([means + self.centre, variances]).T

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
        if self.example.variances.shape != self.example.means.shape:
            variances = raw[self.n_columns :]
            variances[:] = variances.mean(axis=1 if self.example.variances.ndim else None, keepdims=True)
        return raw

    def has_collapsed(self, raw: Floats, occupancy: Floats) -> bool:
        # A column that never varies has collapsed in every fit, and so tells none of them apart.
        varies = self.noise > self.resolution
        columns = varies if varies.any() else ...
        return is_narrow(raw[self.n_columns :][columns], self.floors()[self.n_columns :][columns], occupancy, 8)


def is_narrow(variances: Floats, floors: Floats, occupancy: Floats, handful: int) -> bool:
    """Whether any of (D, N) variances has collapsed onto one value, or a handful that happen to lie close together."""
    typical = np.exp(np.log(variances) @ occupancy / occupancy.sum())[:, None]
    return bool(((variances <= floors) | ((variances < typical / 100) & (occupancy < handful))).any())


def least_variances(resolution: Floats) -> Floats:
    return np.maximum((resolution / 100) ** 2, 1e-300)


def scales_of(column: Floats) -> tuple[float, float, float]:
    """A centre, the typical noise from step to step, and the typical gap between neighbouring values."""
    seen = column[column == column][:4096]
    if len(seen) and seen.min() == seen.max():
        seen = column[column == column]
    ordered = np.sort(seen)
    gaps, steps = np.diff(ordered), np.abs(np.diff(seen))
    if not gaps.any():
        centre = float(seen[0]) if len(seen) else 0.0
        return centre, *2 * (abs(centre) / 1000 or 1.0,)
    resolution = _middle(gaps[gaps > 0])
    return float(ordered[len(seen) // 2]), max(_middle(steps), 1.001 * resolution), resolution


def _middle(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
