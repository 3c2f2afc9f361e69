"""Families whose fits find their starts as a Gaussian's do, on a scale on which each state is roughly normal."""

from typing import ClassVar

import numpy as np

from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.gaussian import Gaussian, GaussianLearner
from hmmfast.emissions.learner import LEAST_PROBABILITY, Learner
from hmmfast.emissions.support import Support

_LEAST_POSITIVE = 1e-200


class NearlyNormal(Elementwise):
    """Its first two parameters set a mean and a variance on that scale."""

    spread_power: ClassVar[float | None] = None
    """If the second parameter is a power of that variance, and so needs a floor. The kernel caps a shape itself."""
    third: ClassVar[tuple[float, float] | None] = None
    """The start and the floor of a third parameter, which is positive."""

    def normal_scale(self, values: Floats) -> Floats:
        """The observations on that scale."""
        return values

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """Roughly, the mean and the variance there."""
        raise NotImplementedError

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The inverse of `to_normal`."""
        raise NotImplementedError


class NearlyNormalLearner(Learner, family=NearlyNormal):
    """It starts, splits, pools and judges states as the Gaussian learner would."""

    example: NearlyNormal
    is_counted = False
    cost = 2.0

    def __init__(self, example: NearlyNormal, sample: Floats) -> None:
        super().__init__(example, sample)
        self._n_columns = sample.shape[1]
        ones = np.ones((2, self._n_columns))
        is_shared = example.scalars[1].sharing()[0][0]
        self._normal = GaussianLearner(Gaussian(ones, ones[:1] if is_shared else ones), example.normal_scale(sample))
        powers = [1, example.spread_power or 1, 0][: len(example.scalars)]
        self.floor_powers = np.repeat(powers, self._n_columns).astype(np.float64)[:, None]

    def allow_for_slopes(self, n_slopes: int) -> None:
        self._normal.allow_for_slopes(n_slopes)

    def _to_normal(self, table: Floats) -> Floats:
        return np.concatenate(self.example.to_normal(*self.example.by_parameter(table)[:2]))

    def _third(self, table: Floats) -> Floats:
        return table[2 * self._n_columns :]

    def _from_normal(self, normal_table: Floats, third: Floats) -> Floats:
        return np.concatenate([*self.example.from_normal(*np.split(normal_table, 2)), third])

    def floors(self) -> Floats:
        floors = np.empty((self.size, 1))
        parts = self.example.by_parameter(floors)
        for scalar, rows in zip(self.example.scalars, parts, strict=True):
            least = LEAST_PROBABILITY if scalar.role.is_counted else _LEAST_POSITIVE
            rows[:] = -np.inf if scalar.role.link == "identity" else least
        if self.example.spread_power is not None:
            variances = self._normal.floors()[self._n_columns :]
            parts[1][:] = self.example.from_normal(np.zeros(variances.shape), variances)[1]
        if self.example.third is not None:
            parts[2][:] = self.example.third[1]
        return floors

    def local(self, windows: Floats) -> Floats:
        start = self.example.third[0] if self.example.third else 0.0
        third = np.full((self.size - 2 * self._n_columns, len(windows)), start)
        return self._from_normal(self._normal.local(self.example.normal_scale(windows)), third)

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        third = 1 / (share / self._third(left) + (1 - share) / self._third(right))
        return self._from_normal(self._normal.pooled(self._to_normal(left), self._to_normal(right), share), third)

    def entropy(self, table: Floats) -> Floats:
        return self._normal.entropy(self._to_normal(table))

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        normal_table = self._to_normal(table)
        return self._from_normal(self._normal.nudged(normal_table, noise[: len(normal_table)]), self._third(table))

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def levelled(self, table: Floats) -> Floats:
        return self._from_normal(self._normal.levelled(self._to_normal(table)), self._third(table))

    def order(self, table: Floats) -> Integers:
        return np.lexsort(self.example.moments_of(*self.example.by_parameter(table))[0][::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        return super().distance(self.example.normal_scale(left), self.example.normal_scale(right))

    def support(self, table: Floats, occupancy: Floats) -> Support:
        if self.example.is_discrete:
            return super().support(table, occupancy)
        return self._normal.support(self._to_normal(table), occupancy)
