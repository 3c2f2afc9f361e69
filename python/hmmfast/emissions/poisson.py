"""Counts."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import poisson
from hmmfast._checks import Floats, Integers, real_array, require
from hmmfast._parameters import Group, free_entries
from hmmfast.emissions.base import Emission, ratio, slots_of


def is_no_count(values: Floats) -> NDArray[np.bool_]:
    return (values < 0) | (values > np.floor(values)) | np.isinf(values)


class Poisson(Emission):
    """Independent Poisson columns.

    Parameters
    ----------
    rates : (N,) or (N, D)
        A rate of zero is structure, not a parameter: that state emits only zeros.
    """

    n_states: int
    rates: Floats

    def __init__(self, rates: ArrayLike) -> None:
        rates = real_array("rates", rates, 1, 2)
        require(rates >= 0, "rates", rates, "at least 0")
        self._set(n_states=len(rates), rates=rates)

    def _fields(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def _kernel(self, n_states: int) -> poisson.Poisson:
        return poisson.Poisson(self._raw().T)

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.poisson import PoissonFamily

        return PoissonFamily(self, sample)

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        return is_no_count(values)

    def _complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a Poisson count must be a whole number, at least 0 (NaN is missing)"

    def _raw(self) -> Floats:
        return self.rates.reshape(self.n_states, -1).T

    def _with_raw(self, raw: Floats) -> Self:
        return type(self)(raw.T.reshape(self.rates.shape))

    def _groups(self) -> list[Group]:
        return [free_entries("rates", slots_of(self.rates), self.rates > 0)]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return ratio(statistics[1::2], self._raw()) - statistics[0::2]

    def _moments(self) -> tuple[Floats, Floats]:
        return self.rates, self.rates

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import poisson as law

        rates = self._raw().T
        half = law.logpmf(values, rates) - np.log(2)
        return np.logaddexp(law.logcdf(values - 1, rates), half), np.logaddexp(law.logsf(values, rates), half)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Integers:
        return rng.poisson(self.rates.take(states, axis=0))
