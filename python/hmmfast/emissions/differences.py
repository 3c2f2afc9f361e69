"""Derivatives of log-densities that are written in Python, by central differences.

A state's density depends on its own column of the raw table, so one evaluation moves a whole row.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hmmfast._checks import Floats
from hmmfast.emissions.named import Named

if TYPE_CHECKING:
    from hmmfast.emissions.base import Emission

Evaluator = Callable[[Floats], Floats]
"""From a raw table to the (N, T) log-densities of some observations."""

SAMPLE_SIZE = 256
SLOPE_STEP = 1e-5  # this and the next are in natural units
_PROBE = 1e-4
_LARGEST_UNIT = 10  # distances to the nearer bound


def moved(raw: Floats, row: int | slice, steps: Floats) -> Floats:
    result = raw.copy()
    result[row] += steps
    return result


def exact_steps(raw: Floats, steps: Floats) -> Floats:
    """Steps that are not lost, or changed, by being added to `raw`. Zeros stay."""
    size = np.abs(raw)
    return np.where(steps > 0, (size + np.maximum(steps, 4 * np.spacing(size))) - size, 0)


def natural_units(named: Named, evaluate: Evaluator, raw: Floats, weights: Floats | None = None) -> Floats:
    """(K, N): the change in each number that moves its state's log-densities by about one.

    `weights` are (N, T). By default each state counts the observations that it explains better than the others do.
    """
    with np.errstate(all="ignore"):
        centre = evaluate(raw)
        if weights is None:
            shares = np.nan_to_num(centre - centre.max(axis=0), nan=-np.inf, neginf=-np.inf)
            weights = np.exp(shares - shares.max(axis=1, keepdims=True))
        weights = np.where(np.isfinite(centre) & (weights > 1e-9 * weights.max(axis=1, keepdims=True)), weights, 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        units, largest = named.rough_units(raw), _LARGEST_UNIT * named.room(raw)
        for row in range(len(raw)):
            for _ in range(6):
                steps = exact_steps(raw[row], _PROBE * np.minimum(units[row], largest[row]))
                above, below = (evaluate(moved(raw, row, side)) - centre for side in (steps, -steps))
                # The bend gives the scale where the slope vanishes. NaN is a step out of the support.
                squares = np.where(weights > 0, (above - below) ** 2 / 4 + np.abs(above + below), 0)
                reach = np.nan_to_num(np.sqrt((weights * squares).sum(axis=1)), nan=100 * _PROBE, posinf=100 * _PROBE)
                reach[:] = reach.max() if named.is_shared[row, 0] else reach
                before = steps / _PROBE
                units[row] = np.minimum(before * np.clip(_PROBE / reach, 1e-6, 1e3), largest[row])
                if ((units[row] <= 10 * before) & (before <= 10 * units[row])).all():
                    break
            units[row] = np.where(reach > 0, units[row], named.rough_units(raw)[row])
    return units


def checked_units(emission: "Emission", named: Named, values: Floats) -> Floats:
    """At the emission's own numbers, once it is known that differences in them mean what they should."""
    from hmmfast.emissions.own import check_assumptions

    sample = values[:: -(-len(values) // SAMPLE_SIZE)]
    units = natural_units(named, emission._evaluator(sample), named.raw)
    if emission._is_own:
        check_assumptions(emission, named, sample, units)
    return units


def fill_slopes(emission: "Emission", values: Floats, step: float, out: Floats) -> None:
    """(K, N, T): the derivatives of log-densities that are valid. Zero where the density is, or is about to be."""
    named = Named(emission)
    steps = exact_steps(named.raw, step * checked_units(emission, named, values))
    evaluate = emission._evaluator(values)
    with np.errstate(all="ignore"):
        for row, (own, slopes) in enumerate(zip(steps, out, strict=True)):
            np.subtract(evaluate(moved(named.raw, row, own)), evaluate(moved(named.raw, row, -own)), out=slopes)
            slopes *= np.where(own > 0, 0.5 / own, 0)[:, None]
            if not np.isfinite(slopes.sum()):
                slopes[~np.isfinite(slopes)] = 0
