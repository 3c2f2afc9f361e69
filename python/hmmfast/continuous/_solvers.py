"""A linear model in the form that the kernels solve, and the choice among them."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hmmcore.continuous import gaussian, laplace, newton
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers
from hmmfast.continuous._observations import LARGEST_FLOAT, check_range

if TYPE_CHECKING:
    from hmmcore.continuous.costs import Chain, Cost

# The kernels' guards against overflow have no effect on a path while the observations' scale is within ORDINARY of
# 1, and the observations are within FARTHEST scales of zero. A state that reaches OVERFLOWED has met such a guard.
_ORDINARY = 1e30
_FARTHEST = 1e200
_OVERFLOWED = 1e290


def is_normal(cost: "Cost") -> bool:
    """Or flat."""
    return cost["weight"] == 0


def has_bounded_slope(cost: "Cost") -> bool:
    return cost["power"] == 1


def has_kink(cost: "Cost") -> bool:
    return has_bounded_slope(cost) and cost["corner"] == 0


def _rescaled(cost: "Cost", unit: float) -> "Cost":
    return {**cost, "scale": min(max(cost["scale"] / unit, 1 / _OVERFLOWED), _OVERFLOWED)}


class StandardForm:
    """The same problem with a >= 0, b = 1 and ordinary units. If a < 0, the sign of every other time is flipped."""

    def __init__(self, chain: "Chain", b: float) -> None:
        noise = chain["observation"]
        scale = noise["scale"] / abs(b or 1)
        if not np.finfo(np.float64).tiny < scale < math.inf:
            raise ValueError(f"b is {b}, which puts the scale of observation_noise / b out of floating-point range")
        self.unit = 1.0 if 1 / _ORDINARY < scale < _ORDINARY else math.ldexp(0.5, math.frexp(scale)[1])
        self.divisor = b * self.unit
        self.alternates = chain["a"] < 0
        self.largest_observation = min(_FARTHEST * noise["scale"], LARGEST_FLOAT)
        self.chain: Chain = {
            # With b = 0 nothing is seen, and the best path is zero: as it is for observations of zero and a = 0.
            "a": abs(chain["a"]) if b else 0,
            "first": _rescaled(chain["first"], self.unit),
            "step": _rescaled(chain["step"], self.unit),
            "observation": _rescaled(noise, abs(self.divisor or self.unit)),
        }
        first = self.chain["first"]
        step = self.chain["step"]
        observation = self.chain["observation"]
        self.is_gaussian = is_normal(first) and is_normal(step) and is_normal(observation)
        self.has_knots = has_kink(step) and all(is_normal(c) or has_bounded_slope(c) for c in (first, observation))

    @property
    def resolution(self) -> float:
        """How far rounding may move a state on which equal and opposite forces of bounded noise cancel.

        Only the other noise then holds it, which a power above 2 barely does. Steps can cancel anywhere along a ramp;
        observations only where nothing before them pulls.
        """
        first = self.chain["first"]
        step = self.chain["step"]
        observation = self.chain["observation"]
        if has_bounded_slope(step):
            holder = observation
            faintest_force = 1e-29
        elif has_bounded_slope(observation) and first["quadratic"] == 0 and (is_normal(first) or first["power"] == 1):
            holder = step
            faintest_force = 1e-11
        else:
            return 0
        if self.chain["a"] != 1 or holder["quadratic"] > 0 or holder["power"] <= 2:
            return 0
        return self.unit * holder["scale"] * faintest_force ** (1 / (holder["power"] - 1))

    def check(self, data: Sequences) -> None:
        check_range(data, self.largest_observation, f"that is over {_FARTHEST:g} times the scale of observation_noise")

    def observations(self, y: Floats, time: int = 0) -> Floats:
        """`time` is that of y[0]."""
        if self.divisor == 0:
            return np.zeros_like(y)
        if self.divisor == 1 and not self.alternates:
            return y
        with np.errstate(all="ignore"):
            return self._flip(y / self.divisor, time)

    def states(self, x: Floats, time: int = 0) -> Floats:
        """Back from the standard form, in place."""
        if self.unit != 1:
            with np.errstate(all="ignore"):
                x *= self.unit
        return self._flip(x, time)

    def check_states(self, states: Floats, time: int = 0) -> None:
        valid = np.abs(states) < _OVERFLOWED * self.unit
        if not valid.all():
            raise ValueError(
                f"the best path overflows at index {time + valid.argmin()}. A path is multiplied by a at each step of "
                "a final gap, and under a flat prior is divided by a at each step back through an opening gap"
            )

    def _flip(self, x: Floats, time: int) -> Floats:
        if self.alternates:
            odd = x[1 - time % 2 :: 2]
            np.subtract(0, odd, out=odd)
        return x

    def solve(self, data: Sequences, workers: int) -> Floats:
        """The cheapest path of each sequence."""
        chain = self.chain
        bounds = data.bounds
        y = self.observations(data.values)
        x = np.empty(len(y))
        unsolved: Integers | list[int] = []
        if self.is_gaussian:
            gaussian.solve(chain, y, x, bounds, workers)
        elif self.has_knots:
            declined = laplace.solve(chain, y, x, bounds, workers)
            unsolved = [s for s in declined.tolist() if len(newton.solve(chain, y, x, bounds[s : s + 2], workers))]
        else:
            unsolved = newton.solve(chain, y, x, bounds, workers)
        if len(unsolved):
            self.check(data)
            raise not_solved(f"sequence {unsolved[0]}")
        return self.states(x)


def not_solved(what: str) -> ValueError:
    return ValueError(
        f"the best path of {what} cannot be found in floating point: the model's costs at y overflow, or span too many "
        "orders of magnitude to balance. Check that the noises' scales suit the data, or use lower powers"
    )
