"""A bound on the distance from any path to the best one: |x - x*| <= |gradient| / (least curvature)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats
from hmmfast.continuous._solvers import has_kink

if TYPE_CHECKING:
    from hmmcore.continuous.costs import Chain, Cost

EPSILON = float(np.finfo(np.float64).eps)


def _slopes(cost: "Cost", value: Floats, target: Floats | float, unit: float) -> Floats:
    """(2, T): bounds on the cost's slope at value - target, per `unit`, that allow for the rounding of each."""
    rounding = 2 * EPSILON * (np.abs(value) + np.abs(target))
    z = (value - target + np.array([[-1], [1]]) * rounding) / cost["scale"]
    steep = np.clip(z / cost["corner"], -1, 1) if cost["corner"] else np.sign(z) * np.abs(z) ** (cost["power"] - 1)
    return (cost["quadratic"] * z + cost["weight"] * steep) * (unit / cost["scale"])


def error_bound(chain: "Chain", b: float, data: Sequences, x: Floats) -> float | None:
    """None unless the cost is differentiable, and an observation makes it strongly convex in every state."""
    first = chain["first"]
    step = chain["step"]
    observation = chain["observation"]
    a = chain["a"]
    y = data.values
    if b == 0 or observation["quadratic"] == 0 or has_kink(first) or has_kink(step) or np.isnan(y).any():
        return None
    unit = observation["scale"] / abs(b)
    starts = data.starts
    with np.errstate(all="ignore"):
        entering = _slopes(step, x, a * np.roll(x, 1), unit)
        entering[:, starts] = 0
        leaving = np.sort(-a * np.roll(entering, -1, axis=1), axis=0)
        entering[:, starts] = _slopes(first, x[starts], 0, unit)
        observed = np.sort(b * _slopes(observation, b * x, y, unit), axis=0)
        sizes = np.abs(entering) + np.abs(leaving) + np.abs(observed)
        gradient = (np.abs(entering + leaving + observed) + 8 * EPSILON * sizes).max(axis=0)
        bound = unit * float(np.hypot.reduce(gradient, initial=0)) / observation["quadratic"]
    return math.inf if math.isnan(bound) else bound
