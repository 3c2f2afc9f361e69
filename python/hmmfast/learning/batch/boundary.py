"""Where a ParametricHMM's theta runs out: a probability or a rate reaches zero, or `build` refuses to go on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._inference.structure import chances_in, is_counted, natural_units
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats
from hmmfast.parametric import ParametricHMM

_NEAR = 3  # standard errors from zero
_SHARE_OF_THE_WAY = 0.99  # that one step may go: on the boundary itself, a probability would become structure
_FEWEST_EVENTS = 1e-9  # nearer to zero there is nothing to gain
_LEAST = 1e-13  # and under this, one minus a probability has lost its digits
_FLAT = 1e-12


class Limits(NamedTuple):
    """Linear limits on a change of theta: normals @ change >= -slacks."""

    normals: Floats
    slacks: Floats

    def joined(self, other: "Limits") -> "Limits":
        return Limits(np.vstack([self.normals, other.normals]), np.concatenate([self.slacks, other.slacks]))

    def allow(self, change: Floats) -> bool:
        return bool((self.normals @ change >= -self.slacks).all())


class Surroundings:
    """A model's free parameters, measured in standard errors as they would be were the states observed."""

    def __init__(self, model: ParametricHMM, visits: Floats, is_free: Mask) -> None:
        self.model = model
        self._table = model.core.table().ravel()
        self._slopes = model.core.parameters.matrix
        self._exposures = model.core.exposures(visits + 1).ravel()
        self._chances = chances_in(model.core, visits + 1).ravel()
        self._is_counted = is_counted(model.core) & (self._table > 0)
        # The information in a probability grows without limit near zero, but none is known to better than one event.
        precisions = ratio(np.sqrt(self._exposures), natural_units(model.core).ravel())
        precisions = np.where(self._is_counted, np.minimum(precisions, self._chances), precisions)
        weighted = self._slopes * precisions[:, None]
        lengths = np.linalg.norm(weighted, axis=0)
        self.axes = np.diag(1 / np.where(lengths > 0, lengths, 1))[:, is_free]
        """(r, free): each free parameter's axis, about one standard error long."""
        scaled = weighted @ self.axes
        self.covariance = self.axes @ np.linalg.pinv(scaled.T @ scaled, _FLAT) @ self.axes.T

    def near_zero(self, standard_errors: float) -> Mask:
        """The probabilities and rates that are within this many of zero. One that is merely small need not be."""
        variances = ((self._slopes @ self.covariance) * self._slopes).sum(axis=1)
        return self._is_counted & (self._table**2 < standard_errors**2 * variances)

    def limits_of_zeros(self) -> Limits:
        is_near = self.near_zero(_NEAR)
        room = self._table - np.maximum(_FEWEST_EVENTS / self._chances, _LEAST)
        return Limits(self._slopes[is_near], _SHARE_OF_THE_WAY * room[is_near].clip(0))

    def _table_after(self, change: Floats) -> Floats | None:
        """None if `build` refuses."""
        try:
            return self.model.build(self.model.parameters + change).core.table().ravel()
        except ValueError:
            return None

    def accepts(self, change: Floats) -> bool:
        return self._table_after(change) is not None

    def limits_of_build(self, change: Floats) -> Limits:
        """Those that `build` sets on single parameters, as far as this change meets them."""
        zeros = self.limits_of_zeros()
        normals = []
        slacks = []
        for index in np.flatnonzero(change):
            alone = np.where(np.arange(len(change)) == index, change, 0)
            if zeros.allow(alone) and not self.accepts(alone):
                normals.append(-alone / abs(change[index]))
                slacks.append(_SHARE_OF_THE_WAY * abs(change[index]) * largest_share(self.accepts, alone))
        return Limits(np.reshape(normals, (-1, len(change))), np.array(slacks))

    def change_for_one_event(self, slot: int) -> Floats:
        """The change of theta that would add one expected event to the probability or rate in this slot."""
        direction = self.covariance @ self._slopes[slot]
        event = 1 / self._chances[slot]

        def added_by(change: Floats) -> float:
            table = self._table_after(change)
            return np.inf if table is None else abs(table[slot] - self._table[slot])

        linear = direction * event / (self._slopes[slot] @ direction)
        shortened = linear * largest_share(lambda change: added_by(change) <= event, linear)
        is_blocked = added_by(shortened) < event / 2  # by another boundary
        return linear if is_blocked else shortened


def largest_share(holds: Callable[[Floats], bool], change: Floats) -> float:
    """Of this change, for which a condition holds that does for none of it. To three digits, and 0 if under 1e-18."""
    share = 1.0
    while not holds(share * change):
        share /= 2
        if share < 1e-18:
            return 0
    if share == 1:
        return share
    increment = share / 2
    for _ in range(10):
        if holds((share + increment) * change):
            share += increment
        increment /= 2
    return share


def best_step(gradient: Floats, covariance: Floats, limits: Limits) -> Floats:
    """The maximum, within the limits, of the quadratic that has this gradient and this inverse curvature."""
    step = covariance @ gradient
    if limits.allow(step) or not gradient @ step > 0:
        return step
    from scipy.optimize import nnls

    scales = np.sqrt(covariance.diagonal().clip(0))
    values, vectors = np.linalg.eigh(ratio(covariance, np.outer(scales, scales)))
    root = scales[:, None] * vectors * np.sqrt(values.clip(0))
    # The shortest correction, in that metric, is Lawson and Hanson's least-distance problem.
    normals = limits.normals @ root
    lengths = np.linalg.norm(normals, axis=1)
    shortfalls = ratio(-limits.slacks - limits.normals @ step, lengths)
    unit = np.sqrt(gradient @ step)  # no correction is longer, since standing still is allowed
    system = np.vstack([ratio(normals, lengths[:, None]).T, shortfalls / unit])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target)[0] - target
    return step - root @ residual[:-1] * (unit / residual[-1])
