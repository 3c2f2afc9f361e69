"""Normal observations."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import gaussian
from hmmfast._checks import Floats, real_array, require
from hmmfast._parameters import Group, free_entries
from hmmfast.emissions.base import Emission, slots_of


def diagonal_gradient(variances: Floats, statistics: Floats) -> Floats:
    """For the Gaussian kernel's parameters, from its statistics and (N, D) variances."""
    count, first, second = statistics[0::3], statistics[1::3], statistics[2::3]
    return np.vstack([first / variances.T, (second / variances.T - count) / (2 * variances.T)])


def normal_tails(deviates: Floats) -> tuple[Floats, Floats]:
    from scipy.special import log_ndtr

    return log_ndtr(deviates), log_ndtr(-deviates)


class Normal(Emission):
    """What the families with normal noise share."""

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        return np.isinf(values)

    def _complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a Gaussian observation must be finite (NaN is missing)"

    def _with_shared_variance(self) -> Self:
        raise NotImplementedError

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        means, variances = (moment.reshape(len(moment), -1) for moment in self._moments())
        return normal_tails((values - means) / np.sqrt(variances))


class Gaussian(Normal):
    """Independent normal columns.

    Parameters
    ----------
    means : (N,) or (N, D)
    variances : the shape of `means`; or one number, shared by all; or (1, D), shared by the states
    """

    n_states: int
    means: Floats
    variances: Floats

    def __init__(self, means: ArrayLike, variances: ArrayLike) -> None:
        means, variances = real_array("means", means, 1, 2), real_array("variances", variances, 0, 1, 2)
        if variances.shape not in (means.shape, ()) and (means.ndim == 1 or variances.shape != (1, means.shape[1])):
            raise ValueError(
                f"variances has shape {variances.shape}, but it must be one number or match means {means.shape}"
            )
        require(variances > 0, "variances", variances, "positive")
        self._set(n_states=len(means), means=means, variances=variances)

    def _fields(self) -> dict[str, Any]:
        return {"means": self.means, "variances": self.variances}

    def _tables(self) -> tuple[Floats, Floats]:
        means = self.means.reshape(self.n_states, -1)
        return means, (self.variances * np.ones(self.means.shape)).reshape(means.shape)

    def _kernel(self, n_states: int) -> gaussian.Gaussian:
        variances = self.variances.reshape(len(self.variances) if self.variances.ndim else 1, -1)
        return gaussian.Gaussian(self.means.reshape(n_states, -1), variances)

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.gaussian import GaussianFamily

        return GaussianFamily(self, sample)

    def _with_shared_variance(self) -> Self:
        if self.variances.ndim == 0:
            return self
        return type(self)(self.means, self.variances.mean(axis=0, keepdims=self.means.ndim > 1))

    def _raw(self) -> Floats:
        return np.hstack(self._tables()).T

    def _with_raw(self, raw: Floats) -> Self:
        means, variances = (half.T.reshape(self.means.shape) for half in raw.reshape(2, -1, self.n_states))
        return type(self)(means, variances.ravel()[: self.variances.size].reshape(self.variances.shape))

    def _groups(self) -> list[Group]:
        count = self.variances.size
        copies = slots_of(self.means, self.means.size // self.n_states).reshape(-1, count).T
        return [
            free_entries("means", slots_of(self.means), positive=False),
            Group("variances", self.variances.shape, np.arange(count), copies),
        ]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return diagonal_gradient(self._tables()[1], statistics)

    def _moments(self) -> tuple[Floats, Floats]:
        return self.means, self._tables()[1].reshape(self.means.shape)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        values = rng.standard_normal((len(states), *self.means.shape[1:]))
        values *= np.sqrt(self._moments()[1]).take(states, axis=0)
        values += self.means.take(states, axis=0)
        return values
