"""Positive amounts, such as step lengths and waiting times."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast.emissions.elementwise import Elementwise

_CURVE = 0.65  # with it, 1 / k + _CURVE / k^2 is close to the variance of log y for any shape k


class Gamma(Elementwise):
    """Independent gamma columns, each with the variance mean^2 / shape.

    Parameters
    ----------
    means, shapes : (N,) or (N, D); or one number, shared by all; or (1, D), shared by the states
    """

    family_name = "gamma"
    support = "a finite number above 0"
    kernel_class = "gamma.Gamma"
    parameter_is_positive: ClassVar[dict[str, bool]] = {"means": True, "shapes": True}

    means: Floats
    shapes: Floats

    def __init__(self, means: ArrayLike, shapes: ArrayLike) -> None:
        super().__init__(means, shapes)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return (values <= 0) | np.isinf(values)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        means, shapes = (value.take(states, axis=0) for value in self.each_state())
        # Under a small shape a draw can underflow to zero, which the family could not read back.
        return np.maximum(rng.gamma(shapes, means / shapes), np.finfo(np.float64).tiny)

    def moments(self) -> tuple[Floats, Floats]:
        means, shapes = self.each_state()
        return means, means**2 / shapes

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import gamma

        means, shapes = (value.reshape(self.n_states, -1) for value in self.each_state())
        law = gamma(shapes, scale=means / shapes)
        return law.logcdf(values), law.logsf(values)

    @classmethod
    def normal_scale(cls, values: Floats) -> Floats:
        return np.log(values)

    @classmethod
    def to_normal(cls, *parameters: Floats) -> tuple[Floats, Floats]:
        means, shapes = parameters
        return np.log(means) - _log_mean_less_mean_log(shapes), (1 + _CURVE / shapes) / shapes

    @classmethod
    def from_normal(cls, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        shapes = (1 + np.sqrt(1 + 4 * _CURVE * variance)) / (2 * variance)
        return np.exp(np.minimum(mean + _log_mean_less_mean_log(shapes), 700)), shapes


def _log_mean_less_mean_log(shapes: Floats) -> Floats:
    """log k - digamma(k), to a few per cent."""
    return (1 + 1 / (1 + 6 * shapes)) / (2 * shapes)
