"""Moves of a fitted model's numbers that stay inside their ranges.

A number with one bound moves along the logarithm of its distance from it, and one with two along the logit, since an
estimate is more nearly normal there.
"""

import numpy as np

from hmmfast._inference.structure import is_counted, laws_of
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.parameters import Group
from hmmfast.emissions.covariances import packed, unpacked
from hmmfast.learning.batch.boundary import largest_share
from hmmfast.learning.uncertainty import Spread, row_norms
from hmmfast.model import HMM, with_table
from hmmfast.parametric import ParametricHMM

_LONGEST = 200  # on the scale of a link
_NEAREST = 1e-14  # of its distance, how close a model's number may come to a bound, on which it would be structure


def events_unseen(quantile: float) -> float:
    """The upper limit of a Poisson mean when no event is seen, at the level that this normal quantile has."""
    from scipy.special import log_ndtr

    return -float(log_ndtr(-quantile))


def stretch_at(quantile: float) -> float:
    """How many times as far as its standard error says that a probability or a rate may go.

    With few events a link would take it much farther than their count allows.
    """
    return max(events_unseen(quantile) / quantile, 1.5)


class Ranges:
    """Of the numbers that a Spread is about."""

    model: HMM
    values: Floats
    slots: Integers
    """Where `model.parameters` are among them."""

    def moved(self, change: Floats, stretch: float) -> HMM:
        """The model after a move that sets out as this change does. `stretch` is as `stretch_at` gives it."""
        raise NotImplementedError

    def limits(self, spread: Spread, quantile: float) -> tuple[Floats, Floats]:
        """Of each parameter's interval."""
        raise NotImplementedError

    def wraps(self, change: Floats) -> bool:
        """Whether this takes an angle past pi, where it is reported a turn away."""
        return False

    def valid_share(self, change: Floats, stretch: float = 1) -> float:
        """How much of a move can be made before the model is refused, as by a user's own constructor."""

        def is_valid(part: Floats) -> bool:
            try:
                self.moved(part, stretch)
            except ValueError:
                return False
            return True

        return largest_share(is_valid, change)


class TableRanges(Ranges):
    def __init__(self, model: HMM) -> None:
        core = model.core
        self.model = model
        self.values = core.table().ravel()
        self.slots = core.parameters.slots
        self._laws = laws_of(core)
        self._is_counted = is_counted(core)
        self._is_angle: Mask = np.zeros(len(self.values), bool)
        self._lower, self._upper = np.multiply.outer([-np.inf, np.inf], np.ones(len(self.values)))
        self._matrices = [group for group in core.parameters.groups if np.ndim(group.positive)]
        for group in core.parameters.groups:
            self._is_angle[group.slots] = group.is_angle
            self._lower[group.positive_slots] = 0
            if group.bounds is not None:
                self._lower[group.slots], self._upper[group.slots] = group.bounds
        for law in self._laws:
            self._lower[law], self._upper[law] = 0, 1

    def _along_links(self, change: Floats, stretch: float) -> Floats:
        """Each number by itself. An infinite change takes it to its bound."""
        below, above = self.values - self._lower, self._upper - self.values
        with np.errstate(all="ignore"):
            closeness = 1 / below + 1 / above
            growth = np.exp(np.nan_to_num(change * closeness).clip(-_LONGEST, _LONGEST))
            width = self._upper - self._lower
            moved = np.select(
                [np.isinf(below) & np.isinf(above), np.isinf(above), np.isinf(below)],
                [self.values + change, self._lower + below * growth, self._upper - above / growth],
                self._lower + width / (1 + above / (below * growth)),
            )
        reach = np.where(self._is_counted, np.abs(change) * stretch, np.inf)
        reach[self._is_angle] = np.pi
        moved = np.where(np.isinf(change), np.where(change < 0, self._lower, self._upper), moved)
        return np.where(change == 0, self.values, moved.clip(self.values - reach, self.values + reach))

    def limits(self, spread: Spread, quantile: float) -> tuple[Floats, Floats]:
        stretch = stretch_at(quantile)
        lower, upper = (self._along_links(side * spread.errors, stretch) for side in (-quantile, quantile))
        lower[(self._lower == 0) & (lower < _NEAREST * self.values)] = 0
        return np.minimum(lower, self.values)[self.slots], np.maximum(upper, self.values)[self.slots]

    def moved(self, change: Floats, stretch: float) -> HMM:
        table = self._along_links(change, stretch)
        is_positive = self._lower == 0
        table[is_positive] = np.maximum(table, _NEAREST * self.values)[is_positive]
        for law in self._laws:
            is_moved = law[change[law] != 0]
            table[is_moved] *= ratio(self.values[is_moved].sum(keepdims=True), table[is_moved].sum(keepdims=True))
        for group in self._matrices:
            table[group.slots] = self._moved_matrices(group, change)
        return with_table(self.model, table)

    def _moved_matrices(self, group: Group, change: Floats) -> Floats:
        """Covariances move along their matrix logarithm, which keeps them positive definite."""
        size = group.shape[-1]
        triangles = group.slots[:, 0].reshape(-1, size * (size + 1) // 2)
        roots = np.linalg.cholesky(unpacked(self.values[triangles]))
        whitened = np.linalg.solve(roots, np.linalg.solve(roots, unpacked(change[triangles])).swapaxes(1, 2))
        logs, axes = np.linalg.eigh(whitened)
        factors = roots @ axes * np.exp(logs.clip(-_LONGEST, _LONGEST) / 2)[:, None]
        return packed(factors @ factors.swapaxes(1, 2)).reshape(-1, 1)

    def wraps(self, change: Floats) -> bool:
        return bool((np.abs(self.values + change)[self._is_angle] > np.pi).any())


class ThetaRanges(Ranges):
    """Theta's range is whatever `build` accepts."""

    def __init__(self, model: ParametricHMM) -> None:
        self.model = model
        self.values = model.parameters
        self.slots = np.arange(len(self.values))

    def moved(self, change: Floats, stretch: float) -> HMM:
        return self.model.with_parameters(self.values + change)

    def limits(self, spread: Spread, quantile: float) -> tuple[Floats, Floats]:
        root = spread.root
        # As each entry moves, the others go with it as their covariances say.
        inside = quantile * root @ ratio(root, row_norms(root)[:, None]).T
        changes = np.hstack([-inside, inside, events_unseen(quantile) * spread.edges]).T
        ends = self.values + np.array([0 * self.values, *(own * self.valid_share(own) for own in changes)])
        is_open = np.isinf(spread.errors)
        return np.where(is_open, -np.inf, ends.min(axis=0)), np.where(is_open, np.inf, ends.max(axis=0))
