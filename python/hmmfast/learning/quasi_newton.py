"""The fit of a ParametricHMM, which has no M-step: BFGS in theta, started from the complete-data information."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast._sequences import Sequences
from hmmfast.learning import uncertainty
from hmmfast.learning.constraints import read_fixed
from hmmfast.learning.result import FitResult
from hmmfast.learning.uncertainty import complete_information
from hmmfast.parametric import ParametricHMM


def _scaled_axes(model: ParametricHMM, visits: Floats, is_free: Any) -> Floats:
    """(r, free): each free parameter's axis, about one standard error long."""
    lengths = np.sqrt(complete_information(model, visits + 1).diagonal())
    return np.diag(1 / np.where(lengths > 0, lengths, 1))[:, is_free]


def _slope(model: ParametricHMM, data: Sequences, workers: int | None) -> tuple[float, Floats]:
    expected = model._expect(data, workers)
    return expected.log_likelihood, model._parameters.pull_back(model._raw_gradient(expected).ravel())


class ParametricFit(FitResult):
    model: ParametricHMM

    @cached_property
    def n_parameters(self) -> int:
        return int(self._is_free.sum())

    @cached_property
    def _standard_errors(self) -> Floats:
        model = self.model
        axes = _scaled_axes(model, self._expect(model).visits(model), self._is_free)

        def gradient_at(shift: Floats) -> Floats:
            return _slope(model.with_parameters(model.parameters + axes @ shift), self._data, None)[1] @ axes

        try:
            return uncertainty.errors_from(uncertainty.curvature(gradient_at, axes.shape[1]), axes)
        except ValueError as error:
            raise ValueError(
                f"theta is on the edge of what build accepts, where errors are undefined: {error}"
            ) from None


def fit_parametric(
    model: ParametricHMM,
    data: Sequences,
    fixed: Any,
    n_observed: int,
    max_iter: int,
    tolerance: float,
    workers: int | None,
    tick: Callable[[], Any],
) -> FitResult:
    is_fixed, others = read_fixed(fixed, model)
    if others:
        raise ValueError(f"fixed has {others[0]!r}, which is not one of parameter_names")
    height, gradient = _slope(model, data, workers)
    history, inverse, reason = [height], None, f"max_iter ({max_iter}) was reached"
    while len(history) < max_iter:
        is_fresh = inverse is None
        if inverse is None:
            visits = model._expect(data, workers).visits(model)
            axes = _scaled_axes(model, visits, ~is_fixed)
            inverse = axes @ np.linalg.pinv(axes.T @ complete_information(model, visits + 1) @ axes, 1e-12) @ axes.T
        step = inverse @ gradient
        promise = gradient @ step
        if promise <= tolerance / 100 + 1e-15 * abs(height) and is_fresh:
            reason = "the likelihood stopped rising"
            break
        # A theta that build refuses, or under which the data is impossible, is a step too long.
        for halving in range(40 if promise > tolerance / 1e4 else 0):
            tick()
            try:
                moved = model.with_parameters(model.parameters + step)
                new_height, new_gradient = _slope(moved, data, workers)
            except ValueError:
                new_height = -np.inf
            if new_height > height + 1e-4 * promise / 2**halving:
                break
            step = step / 2
        else:
            if is_fresh:
                reason = (
                    "the likelihood stopped rising"
                    if promise < 1e-4
                    else "theta has met the edge of what build accepts"
                )
                break
            inverse = None
            continue
        change = gradient - new_gradient
        if step @ change > 0:
            projector = np.eye(len(step)) - np.outer(step, change) / (step @ change)
            inverse = projector @ inverse @ projector.T + np.outer(step, step) / (step @ change)
        model, height, gradient = moved, new_height, new_gradient
        history.append(height)
    return ParametricFit(model, history, "rising" in reason, reason, data, None, ~is_fixed, n_observed)
