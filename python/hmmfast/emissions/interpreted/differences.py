"""Derivatives of log-densities that are written in Python, by central differences.

A state's density depends on its own column of the table, so one evaluation moves a whole row.
"""

from collections.abc import Callable

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.emissions.interpreted.named import NamedParameters

Evaluator = Callable[[Floats], Floats]
"""From a table to the (N, T) log-densities of some observations."""

SAMPLE_SIZE = 256
SLOPE_STEP = 1e-5  # this and the next are in natural units
_PROBE = 1e-4
_MOST_PROBES = 60
_LARGEST_UNIT = 10  # distances to the nearer bound


def moved(table: Floats, row: int | slice, steps: Floats) -> Floats:
    result = table.copy()
    result[row] += steps
    return result


def exact_steps(table: Floats, steps: Floats) -> Floats:
    """Steps that are not lost, or changed, by being added to `table`. Zeros stay."""
    size = np.abs(table)
    return np.where(steps > 0, (size + np.maximum(steps, 4 * np.spacing(size))) - size, 0)


def units_by_differences(
    named: NamedParameters, evaluate: Evaluator, table: Floats, weights: Floats | None = None
) -> Floats:
    """(K, N): the change in each number that moves its state's log-densities by about one.

    `weights` are (N, T). By default each state counts the observations that it explains better than the others do.
    """
    with np.errstate(all="ignore"):
        centre = evaluate(table)
        if weights is None:
            shares = np.nan_to_num(centre - centre.max(axis=0), nan=-np.inf, neginf=-np.inf)
            weights = np.exp(shares - shares.max(axis=1, keepdims=True))
        weights = np.where(np.isfinite(centre) & (weights > 1e-9 * weights.max(axis=1, keepdims=True)), weights, 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        units = named.rough_units(table)
        largest = _LARGEST_UNIT * named.room(table)
        for row in range(len(table)):
            for attempt in range(_MOST_PROBES):
                steps = exact_steps(table[row], _PROBE * np.minimum(units[row], largest[row]))
                above, below = (evaluate(moved(table, row, side)) - centre for side in (steps, -steps))
                # The bend gives the scale where the slope vanishes. NaN is a step out of the support.
                squares = np.where(weights > 0, (above - below) ** 2 / 4 + np.abs(above + below), 0)
                reach = np.nan_to_num(np.sqrt((weights * squares).sum(axis=1)), nan=100 * _PROBE, posinf=100 * _PROBE)
                reach[:] = reach.max() if named.is_shared[row, 0] else reach
                before = steps / _PROBE
                units[row] = np.minimum(before * np.clip(_PROBE / reach, 1e-6, 1e3), largest[row])
                # A flat direction would grow for ever, but in tiny units it takes long to come down.
                if (before <= 10 * units[row]).all() and (attempt >= 5 or (units[row] <= 10 * before).all()):
                    break
            units[row] = np.where(reach > 0, units[row], named.rough_units(table)[row])
    return units
