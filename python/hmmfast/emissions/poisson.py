"""Counts."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import poisson
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers, real_array, require
from hmmfast._util.parameters import Group, free_entries
from hmmfast._util.table import slots_of
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.learner import Learner, window_means


def is_no_count(values: Floats) -> Mask:
    return (values < 0) | (values > np.floor(values)) | np.isinf(values)


class Poisson(Family):
    """Independent Poisson columns.

    Parameters
    ----------
    rates : (N,) or (N, D)
        A rate of zero is structure, not a parameter: that state emits only zeros.
    """

    family_name = "poisson"
    is_discrete = True
    support = "a whole number of at least 0"

    n_states: int
    rates: Floats

    def __init__(self, rates: ArrayLike) -> None:
        rates = real_array("rates", rates, 1, 2)
        require(rates >= 0, "rates", rates, "at least 0")
        self._set(n_states=len(rates), rates=rates)

    def _fields(self) -> dict[str, Any]:
        return {"rates": self.rates}

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        return cls(np.ones((2, *columns)))

    def kernel(self, n_states: int) -> poisson.Poisson:
        return poisson.Poisson(self.table().T)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return is_no_count(values)

    def complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a Poisson count must be a whole number, at least 0 (NaN is missing)"

    def table(self) -> Floats:
        return self.rates.reshape(self.n_states, -1).T

    def with_table(self, table: Floats) -> Self:
        return type(self)(table.T.reshape(-1, *self.rates.shape[1:]))

    def parameter_groups(self) -> list[Group]:
        return [free_entries("rates", slots_of(self.rates), self.rates > 0)]

    def table_gradient(self, statistics: Floats) -> Floats:
        return ratio(statistics[1::2], self.table()) - statistics[0::2]

    def moments(self) -> tuple[Floats, Floats]:
        return self.rates, self.rates

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import poisson as law

        rates = self.table().T
        half = law.logpmf(values, rates) - np.log(2)
        return np.logaddexp(law.logcdf(values - 1, rates), half), np.logaddexp(law.logsf(values, rates), half)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Integers:
        return rng.poisson(self.rates.take(states, axis=0))


class PoissonLearner(Learner, family=Poisson):
    example: Poisson

    def local(self, windows: Floats) -> Floats:
        overall = window_means(windows.reshape(1, -1, windows.shape[2]), 1, 1)[0]
        return window_means(windows, np.minimum(overall, 1), 0.5)[0].T

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return table * np.exp(0.5 * noise / np.linalg.norm(noise, axis=0) / np.sqrt(table + 1))
