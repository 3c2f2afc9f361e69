"""Quantiles of a forecast, which is a mixture over the states."""

from collections.abc import Callable

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers

Tails = Callable[[Floats], tuple[Floats, Floats]]
"""From (T, D) points to the (T, K, D) log-probabilities of less and of more, under each part of a mixture."""


def mixture_quantile(level: float, weights: Floats, tails: Tails, width: int) -> Floats:
    """(T, width): the least points up to which (T, K) mixtures have this probability.

    It bisects the doubles in the order of their bits, and so needs no bracket, scale or continuity.
    """

    def is_reached(points: Floats) -> Mask:
        with np.errstate(all="ignore"):
            below, above = (np.einsum("tk,tkd->td", weights, np.exp(tail)) for tail in tails(points))
        # The smaller tail is the accurate one. A law may give NaN far outside its range.
        return np.where(np.isnan(below + above), points > 0, below >= level if level < 0.5 else above <= 1 - level)

    def points_at(ranks: Integers) -> Floats:
        return np.copysign(np.abs(ranks).view(np.float64), ranks)

    high = np.full((len(weights), width), np.float64(np.inf)).view(np.int64)
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        has_reached = is_reached(points_at(middle))
        low, high = np.where(has_reached, low, middle), np.where(has_reached, middle, high)
    points = points_at(high)
    return np.where(np.abs(points) < 1e-300, 0.0, points)  # an atom at zero has half of itself below it
