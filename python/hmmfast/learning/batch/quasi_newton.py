"""The fit of a ParametricHMM, which has no M-step: BFGS in theta, started from the complete-data information.

A step that would cross a boundary is bent to run along it.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast._util.progress import Tick
from hmmfast.learning import uncertainty
from hmmfast.learning.batch.boundary import Surroundings, best_step
from hmmfast.learning.batch.constraints import Fixed, read_fixed
from hmmfast.learning.batch.ranges import Ranges, ThetaRanges
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.sources import Source
from hmmfast.parametric import ParametricHMM

_AT_A_MAXIMUM = "the likelihood stopped rising"
_MOST_HALVINGS = 40
_ON_BOUNDARY = 0.02  # standard errors


def _slope(model: ParametricHMM, source: Source) -> tuple[float, Floats]:
    """The log-likelihood and its gradient."""
    expected = source.expect(model)
    return expected.log_likelihood, model.core.gradient(expected)


class ParametricFit(FitResult):
    model: ParametricHMM

    @cached_property
    def n_parameters(self) -> int:
        return int(self._is_free.sum())

    @cached_property
    def _ranges(self) -> Ranges:
        return ThetaRanges(self.model)

    @cached_property
    def _spread(self) -> uncertainty.Spread:
        """A direction in which theta is on a boundary is held, since the curvature there means nothing.

        Its own error is the change that one event would make; or, at a limit that `build` sets, what it would be were
        the states observed.
        """
        from scipy.linalg import null_space

        model = self.model
        around = Surroundings(model, model.core.visits(self._source.expect(model)), self._is_free)
        slots = np.flatnonzero(around.near_zero(_ON_BOUNDARY)).tolist()
        normals = [normal / np.linalg.norm(normal) for normal in model.core.parameters.matrix[slots] @ around.axes]
        least_changes = [around.change_for_one_event(slot) for slot in slots]
        for unit, axis in zip(np.eye(around.axes.shape[1]), around.axes.T, strict=True):
            if any(abs(normal @ unit) > 0.99 for normal in normals):
                continue
            if any(len(around.limits_of_build(side * _ON_BOUNDARY * axis).slacks) for side in (-1, 1)):
                normals.append(unit)
                least_changes.append(axis)
        axes = around.axes
        if normals:
            axes = axes @ null_space(np.array(normals), 1e-4)

        def gradient_at(shift: Floats) -> Floats:
            return _slope(model.with_parameters(model.parameters + axes @ shift), self._source)[1] @ axes

        try:
            inside = uncertainty.spread_from(uncertainty.curvature(gradient_at, axes.shape[1]), axes)
        except ValueError as error:
            raise ValueError(
                f"theta is on an edge of what build accepts that joins several of its entries ({error}): write theta "
                "so that one entry measures the distance to that edge"
            ) from None
        edges = np.reshape(least_changes, (-1, len(inside.errors)))
        # Of a change and its opposite, the one that leads away from the boundary has the more room.
        share = self._ranges.valid_share
        edges *= np.array([1 if share(change) >= share(-change) else -1 for change in edges]).reshape(-1, 1)
        return inside._replace(errors=np.abs([inside.errors, *edges]).max(axis=0), edges=edges.T)

    def _spread_with_edges(self) -> uncertainty.Spread:
        return self._spread


def _allowed_step(around: Surroundings, gradient: Floats, inverse: Floats) -> Floats:
    """Each limit of `build` that the step meets bends it, and it may then meet another."""
    limits = around.limits_of_zeros()
    step = best_step(gradient, inverse, limits)
    for _ in step:
        if around.accepts(step):
            break
        limits = limits.joined(around.limits_of_build(step))
        step = best_step(gradient, inverse, limits)
    return step


def _line_search(
    model: ParametricHMM, source: Source, step: Floats, height: float, promise: float, tick: Tick
) -> tuple[Floats, ParametricHMM, float, Floats] | None:
    """The step, halved until it gains a share of its promise; with the model, log-likelihood and gradient after it."""
    for halving in range(_MOST_HALVINGS):
        tick()
        # A theta that build refuses, or under which the data is impossible, is a step too long.
        with suppress(ValueError):
            moved = model.with_parameters(model.parameters + step)
            new_height, gradient = _slope(moved, source)
            if new_height > height + 1e-4 * promise / 2**halving:
                return step, moved, new_height, gradient
        step = step / 2
    return None


def fit_parametric(
    model: ParametricHMM,
    source: Source,
    fixed: Fixed,
    n_observed: int,
    max_iter: int,
    tolerance: float,
    tick: Tick,
) -> FitResult:
    is_fixed, others = read_fixed(fixed, model)
    if others:
        raise ValueError(f"fixed has {others[0]!r}, which is not one of parameter_names")
    height, gradient = _slope(model, source)
    history = [height]
    inverse = None
    reason = f"max_iter ({max_iter}) was reached"
    while len(history) < max_iter:
        is_fresh = inverse is None
        if is_fresh:
            visits = model.core.visits(source.expect(model))
        around = Surroundings(model, visits, ~is_fixed)
        if inverse is None:
            inverse = around.covariance
        step = _allowed_step(around, gradient, inverse)
        promise = float(gradient @ step)
        if promise <= tolerance / 100 + 1e-15 * abs(height) and is_fresh:
            reason = _AT_A_MAXIMUM
            break
        found = _line_search(model, source, step, height, promise, tick) if promise > tolerance / 1e4 else None
        if found is None and is_fresh:
            reason = _AT_A_MAXIMUM if promise < 1e-4 else "theta has met the edge of what build accepts"
            break
        if found is None:
            inverse = None
            continue
        step, model, height, new_gradient = found
        change = gradient - new_gradient
        if step @ change > 0:
            projector = np.eye(len(step)) - np.outer(step, change) / (step @ change)
            inverse = projector @ inverse @ projector.T + np.outer(step, step) / (step @ change)
        gradient = new_gradient
        history.append(height)
    return ParametricFit(model, history, reason == _AT_A_MAXIMUM, reason, source, ~is_fixed, n_observed)
