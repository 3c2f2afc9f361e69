"""Positive amounts, such as step lengths and waiting times."""

from typing import ClassVar

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast.emissions.gaussian import normal_tails
from hmmfast.emissions.normal_scale import NearlyNormal
from hmmfast.emissions.scalars import POSITIVE, REAL, Role, Value
from hmmfast.emissions.tails import continuous_tails

_CURVE = 0.65  # with it, 1 / k + _CURVE / k^2 is close to the variance of log y for any shape k


def _readable(draws: Floats) -> Floats:
    """Under a wide law a draw can underflow or overflow, and could then not be read back."""
    return draws.clip(np.finfo(np.float64).tiny, np.finfo(np.float64).max)


class Amount(NearlyNormal):
    """A positive number, whose logarithm is roughly normal."""

    support = "a finite number above 0"

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return (values <= 0) | np.isinf(values)

    def remedy(self, value: float) -> str | None:
        if value == 0:
            return f'for amounts that may be zero, use "zero_inflated_{self.family_name}"'
        return 'for values of either sign, use "gaussian" or "student_t"' if value < 0 else None

    def normal_scale(self, values: Floats) -> Floats:
        return np.log(values)


class Gamma(Amount):
    """Independent gamma columns, each with the variance mean^2 / shape.

    Parameters
    ----------
    means, shapes : (N,) or (N, D); or one number, shared by all; or (1, D), shared by the states; or a Linear
    """

    family_name = "gamma"
    law = "gamma.Gamma"
    roles: ClassVar[dict[str, Role]] = {"means": POSITIVE, "shapes": POSITIVE}

    means: Floats
    shapes: Floats

    def __init__(self, means: Value, shapes: Value) -> None:
        super().__init__(means, shapes)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        means, shapes = parameters
        return _readable(rng.gamma(shapes, means / shapes))

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, shapes = parameters
        return means, means**2 / shapes

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import gamma

        means, shapes = parameters
        law = gamma(shapes, scale=means / shapes)
        return continuous_tails(law, values)

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return np.log(first) - _log_mean_less_mean_log(second), (1 + _CURVE / second) / second

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        shapes = (1 + np.sqrt(1 + 4 * _CURVE * variance)) / (2 * variance)
        return np.exp(np.minimum(mean + _log_mean_less_mean_log(shapes), 700)), shapes


def _log_mean_less_mean_log(shapes: Floats) -> Floats:
    """log k - digamma(k), to a few per cent."""
    return (1 + 1 / (1 + 6 * shapes)) / (2 * shapes)


class Weibull(Amount):
    """Independent Weibull columns, each of which exceeds y with the probability exp(-(y / scale)^shape).

    Parameters
    ----------
    scales, shapes : as for Gamma
    """

    family_name = "weibull"
    law = "weibull.Weibull"
    roles: ClassVar[dict[str, Role]] = {"scales": POSITIVE, "shapes": POSITIVE}

    scales: Floats
    shapes: Floats

    def __init__(self, scales: Value, shapes: Value) -> None:
        super().__init__(scales, shapes)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        scales, shapes = parameters
        return _readable(scales * rng.weibull(shapes))

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.special import gammaln, zeta

        scales, shapes = parameters
        first, second = gammaln(1 + 1 / shapes), gammaln(1 + 2 / shapes)
        # For a large shape those two cancel.
        spread = np.where(shapes < 1e4, second - 2 * first, (zeta(2) - 2 * zeta(3) / shapes) / shapes**2)
        with np.errstate(over="ignore"):
            means = scales * np.exp(first)
            return means, means**2 * np.expm1(spread)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        scales, shapes = parameters
        log_hazards = np.minimum(shapes * np.log(np.maximum(values, 0) / scales), 700)  # as in the kernel
        hazards = np.exp(log_hazards)
        return np.where(log_hazards < -40, log_hazards, np.log(-np.expm1(-hazards))), -hazards

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return np.log(first) - np.euler_gamma / second, (np.pi / second) ** 2 / 6

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        shapes = np.pi / np.sqrt(6 * variance)
        return np.exp(np.minimum(mean + np.euler_gamma / shapes, 700)), shapes


class LogNormal(Amount):
    """Independent columns whose logarithms are normal.

    Parameters
    ----------
    log_means, log_variances : as for Gamma
        The mean and the variance of log y.
    """

    family_name = "log_normal"
    law = "normal.LogNormal"
    roles: ClassVar[dict[str, Role]] = {"log_means": REAL, "log_variances": POSITIVE}
    spread_power = 1

    log_means: Floats
    log_variances: Floats

    def __init__(self, log_means: Value, log_variances: Value) -> None:
        super().__init__(log_means, log_variances)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        means, variances = parameters
        return _readable(rng.lognormal(means, np.sqrt(variances)))

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        log_means, log_variances = parameters
        with np.errstate(over="ignore"):
            means = np.exp(log_means + log_variances / 2)
            return means, means**2 * np.expm1(log_variances)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        means, variances = parameters
        return normal_tails((np.log(np.maximum(values, 0)) - means) / np.sqrt(variances))

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return first, second

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance
