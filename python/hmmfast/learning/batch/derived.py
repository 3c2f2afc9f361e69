"""Errors and intervals of any smooth function of a fitted model.

The standard error is the delta method's. An interval's ends are the function's values where the parameters' confidence
region reaches farthest in the direction of its slope, so a monotone function of one parameter gets that one's interval.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, real_number
from hmmfast.learning.batch.ranges import Ranges, events_unseen, stretch_at
from hmmfast.learning.uncertainty import Spread, errors_along
from hmmfast.model import HMM
from hmmfast.results import import_pandas

if TYPE_CHECKING:
    import pandas as pd

_STEP = 3e-3  # of an axis


class Estimate(NamedTuple):
    """Numbers, or arrays of one shape. `lower` and `upper` are the ends of an interval."""

    estimate: Any
    std_error: Any
    lower: Any
    upper: Any

    def to_frame(self) -> "pd.DataFrame":
        """A row for each entry, under its indices."""
        pandas = import_pandas()
        shape = np.shape(self.estimate)
        index = pandas.MultiIndex.from_product(map(range, shape)) if len(shape) > 1 else None
        return pandas.DataFrame({name: np.ravel(column) for name, column in self._asdict().items()}, index=index)


def normal_quantile(level: float) -> float:
    from scipy.special import ndtri

    if not 0 < real_number("level", level) < 1:
        raise ValueError(f"level is {level}, but it must be between 0 and 1, such as 0.95")
    return float(-ndtri((1 - level) / 2))


def _numbers(value: object) -> Floats:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the function must return a real number or an array of them, not {value!r:.80}")
    return array.astype(np.float64)


class _Function:
    """Of a move of the model, with its result flat."""

    def __init__(self, function: Callable[[HMM], ArrayLike], ranges: Ranges) -> None:
        self._function = function
        self._ranges = ranges
        estimate = _numbers(function(ranges.model))
        self.shape = estimate.shape
        self.estimate = estimate.ravel()

    def after(self, change: Floats, stretch: float = 1) -> Floats:
        try:
            model = self._ranges.moved(change, stretch)
        except ValueError:
            model = self._ranges.moved(change * self._ranges.valid_share(change, stretch), stretch)
        values = _numbers(self._function(model))
        if values.shape != self.shape:
            raise ValueError(f"the function returned the shape {self.shape}, but {values.shape} for a nearby model")
        return values.ravel()

    def rise(self, change: Floats, stretch: float = 1) -> Floats:
        """Zero for an entry that stays infinite, such as the intercept of a structural zero."""
        values = self.after(change, stretch)
        return np.subtract(values, self.estimate, out=np.zeros(len(values)), where=values != self.estimate)

    def slope(self, axis: Floats) -> Floats:
        step = _STEP * axis
        sides = [side for side in (-1, 1) if not self._ranges.wraps(side * step)] or [-1, 1]
        return np.mean([side * self.rise(side * step, stretch=2) for side in sides], axis=0) / _STEP


def derived(function: Callable[[HMM], ArrayLike], ranges: Ranges, spread: Spread, quantile: float) -> Estimate:
    own = _Function(function, ranges)
    estimate = own.estimate

    def columns(of: Callable[[Floats], Floats], moves: Floats) -> Floats:
        return np.reshape([of(move) for move in moves.T], (moves.shape[1], len(estimate))).T

    slopes = columns(own.slope, spread.axes)
    inside = errors_along(slopes, spread.deviations)
    errors = np.maximum(inside, np.abs(columns(own.rise, spread.edges)).max(axis=1, initial=0))

    is_bounded = np.isfinite(spread.deviations)
    directions = ratio(slopes[:, is_bounded] * spread.deviations[is_bounded], inside[:, None])
    root = spread.root
    stretch = stretch_at(quantile)
    ends = np.tile(estimate, (2, 1))
    for entry in np.flatnonzero((inside > 0) & (inside < np.inf)):
        for end, side in zip(ends, (-quantile, quantile), strict=True):
            change = side * root @ directions[entry]
            end[entry] = own.after(change, stretch)[entry]
            if ranges.wraps(change) and (end[entry] - estimate[entry]) * side < 0:  # it has jumped by a turn
                end[entry] = estimate[entry] + side * inside[entry]
    reached = np.vstack([estimate, ends, columns(own.after, events_unseen(quantile) * spread.edges).T])
    lower = np.where(np.isinf(errors), -np.inf, reached.min(axis=0))
    upper = np.where(np.isinf(errors), np.inf, reached.max(axis=0))
    return Estimate(*(array.reshape(own.shape)[()] for array in (estimate, errors, lower, upper)))
