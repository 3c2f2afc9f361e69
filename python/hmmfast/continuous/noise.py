"""Symmetric, log-concave noise for a linear model."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmfast._util.checks import Floats, real_number
from hmmfast.storage import Storable

if TYPE_CHECKING:
    from hmmcore.continuous.costs import Cost

# The reciprocal of a scale must be a normal number.
_SMALLEST_SCALE = 1e-305


def cost_of(scale: float, quadratic: float = 0, weight: float = 0, power: float = 2, corner: float = 0) -> "Cost":
    """quadratic z^2 / 2 + weight |z|^power / power at z = x / scale, in the one form that the kernels recognise."""
    if power == 2 or weight == 0:
        quadratic = quadratic + weight
        weight = 0
        power = 2
    return {"scale": scale, "quadratic": quadratic, "weight": weight, "power": power, "corner": corner}


def _at_least(name: str, value: object, minimum: float, reason: str = "") -> float:
    number = real_number(name, value)
    if number < minimum:
        raise ValueError(f"{name} is {value}, but it must be at least {minimum:g}{reason}")
    return number


def _scale(name: str, value: object) -> float:
    return _at_least(name, real_number(name, value, above=0), _SMALLEST_SCALE)


def _signed(sizes: Floats, rng: np.random.Generator) -> Floats:
    return np.where(rng.random(len(sizes)) < 0.5, -sizes, sizes)


def _power_exponential_sizes(power: float, n: int, rng: np.random.Generator) -> Floats:
    """Gamma(1 / power) ** (1 / power), in a form that does not underflow when the power is large."""
    return rng.gamma(1 + 1 / power, size=n) ** (1 / power) * rng.random(n)


@dataclass(frozen=True)
class Noise(Storable, ABC):
    """The base of the five noise classes. For any other cost, see `LogConcaveModel`."""

    def _fields(self) -> dict[str, Any]:
        return asdict(self)

    def _keep(self, **checked: float) -> None:
        vars(self).update(checked)

    @property
    @abstractmethod
    def _cost(self) -> "Cost": ...

    @property
    @abstractmethod
    def _log_normaliser(self) -> float:
        """The log of the integral of exp(-cost)."""

    @abstractmethod
    def _draw(self, n: int, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Normal(Noise):
    """Normal noise with standard deviation `scale`."""

    scale: float

    def __post_init__(self) -> None:
        self._keep(scale=_scale("scale", self.scale))

    @property
    def _cost(self) -> "Cost":
        return cost_of(self.scale, quadratic=1)

    @property
    def _log_normaliser(self) -> float:
        return math.log(self.scale) + math.log(2 * math.pi) / 2

    def _draw(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.normal(0, self.scale, n)


@dataclass(frozen=True)
class Laplace(Noise):
    """Density proportional to exp(-|x| / scale)."""

    scale: float

    def __post_init__(self) -> None:
        self._keep(scale=_scale("scale", self.scale))

    @property
    def _cost(self) -> "Cost":
        return cost_of(self.scale, weight=1, power=1)

    @property
    def _log_normaliser(self) -> float:
        return math.log(self.scale) + math.log(2)

    def _draw(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.laplace(0, self.scale, n)


@dataclass(frozen=True)
class Huber(Noise):
    """Normal within `delta` scales of zero, and Laplace beyond.

    With z = |x| / scale, the cost is z^2 / 2 up to delta, then delta (z - delta / 2).
    """

    scale: float
    delta: float

    def __post_init__(self) -> None:
        self._keep(scale=_scale("scale", self.scale), delta=_scale("delta", self.delta))

    @property
    def _cost(self) -> "Cost":
        return cost_of(self.scale, weight=self.delta, power=1, corner=self.delta)

    @property
    def _masses(self) -> tuple[float, float]:
        """Of the centre and of the tails, before normalising."""
        delta = self.delta
        return math.sqrt(2 * math.pi) * math.erf(delta / math.sqrt(2)), 2 * math.exp(-delta * delta / 2) / delta

    @property
    def _log_normaliser(self) -> float:
        return math.log(self.scale) + math.log(sum(self._masses))

    def _draw(self, n: int, rng: np.random.Generator) -> Floats:
        from scipy.special import erfinv

        centre, tails = self._masses
        central = math.sqrt(2) * erfinv(rng.random(n) * math.erf(self.delta / math.sqrt(2)))
        outlying = self.delta + rng.exponential(1 / self.delta, n)
        return self.scale * _signed(np.where(rng.random(n) * (centre + tails) < centre, central, outlying), rng)


@dataclass(frozen=True)
class PowerExponential(Noise):
    """Density proportional to exp(-|x / scale|^power), for a power of at least 1."""

    power: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        reason = ": below that the cost is not convex and has many local minima, so use GridModel"
        self._keep(power=_at_least("power", self.power, 1, reason), scale=_scale("scale", self.scale))

    @property
    def _cost(self) -> "Cost":
        return cost_of(self.scale, weight=self.power, power=self.power)

    @property
    def _log_normaliser(self) -> float:
        return math.log(self.scale) + math.log(2) + math.lgamma(1 + 1 / self.power)

    def _draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.scale * _signed(_power_exponential_sizes(self.power, n, rng), rng)


@dataclass(frozen=True)
class LightTailedNormal(Noise):
    """Density proportional to exp(-x^2 (1 + c |x|^power)), for c and power of at least 0."""

    c: float
    power: float

    def __post_init__(self) -> None:
        self._keep(c=_at_least("c", self.c, 0), power=_at_least("power", self.power, 0))

    @property
    def _width(self) -> float:
        """Where the steeper of the cost's two terms reaches 1."""
        return max(self.c, 1) ** (-1 / (2 + self.power))

    @property
    def _cost(self) -> "Cost":
        power = 2 + self.power
        return cost_of(self._width, quadratic=2 * self._width**2, weight=min(self.c, 1) * power, power=power)

    @cached_property
    def _log_normaliser(self) -> float:
        from scipy.integrate import quad

        power = 2 + self.power
        c = min(self.c, 1)
        square = self._width**2
        # Split where the steep term reaches 1, and stop where either has made the density vanish.
        wall, end = (c ** (-1 / power), (50 / c) ** (1 / power)) if c > 1e-300 else (math.inf, math.inf)
        end = min(end, 8 / self._width)
        breaks = [point for point in (wall * 1e-17 ** (1 / power), wall) if point < end]

        def density(z: float) -> float:
            return math.exp(-square * z * z - (z / wall) ** power)

        return math.log(2 * self._width * quad(density, 0, end, points=breaks, epsabs=0, epsrel=1e-12)[0])

    def _draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Draw from the narrower of the two factors, and accept by the other."""
        power = 2 + self.power
        sizes = np.empty(0)
        while len(sizes) < n:
            proposed = self._width * _power_exponential_sizes(power if self.c > 1 else 2, n, rng)
            with np.errstate(over="ignore"):
                other = proposed**2 if self.c > 1 else (self.c ** (1 / power) * proposed) ** power
            sizes = np.concatenate([sizes, proposed[rng.exponential(size=n) >= other]])
        return _signed(sizes[:n], rng)
