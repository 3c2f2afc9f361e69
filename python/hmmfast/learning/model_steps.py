"""EM steps whose E-step is a call on a whole model: across an autoregression's gaps, or on data held elsewhere."""

from collections.abc import Callable

import numpy as np

from hmmcore.fitting.em import EMSteps
from hmmcore.fitting.mutable_model import MutableModel
from hmmfast import _markov
from hmmfast._checks import Floats
from hmmfast._failures import has_failed
from hmmfast._gaps import expectations
from hmmfast._sequences import Sequences
from hmmfast.learning.families import Family
from hmmfast.model import HMM, Expectations, model_of
from hmmfast.results import total_of

EStep = Callable[[HMM], Expectations | None]
"""None for impossible data."""

_LEAST_COUNT = 1e-3  # of the count that would leave a probability as it is
_MOST_HALVINGS = 10
_REMEMBERED = 64


def e_step_across_gaps(data: Sequences, is_labelled: bool, workers: int) -> EStep:
    """With `is_labelled`, the data's last column holds the states that are known."""
    labels = data.values[:, -1] if is_labelled else None
    rows = data._replace(values=data.values[:, :-1]) if is_labelled else data

    def e_step(model: HMM) -> Expectations | None:
        log_probs, *counts = expectations.expect(model, rows, workers, labels)
        return None if has_failed(log_probs) else Expectations(total_of(log_probs), *counts)

    return e_step


class ModelSteps(EMSteps):
    """`width` is the number of columns that the estimate's kernel reads."""

    def __init__(self, estimate: MutableModel, width: int, family: Family, e_step: EStep) -> None:
        super().__init__(estimate, np.empty((0, width)), None, 1)
        self._family, self._e_step = family, e_step

    def _expectations(self, raw: Floats) -> Expectations | None:
        return self._e_step(model_of(raw, self._family.emission(raw[raw.shape[1] : -1]), False))

    def expect(self, raw: Floats) -> float:
        super().expect(raw)
        if (expected := self._expectations(raw)) is None:
            return -np.inf
        n = raw.shape[1]
        self.counts[:] = np.vstack([expected.transition_gradient * raw[:n], expected.first_states, expected.statistics])
        self._tidy_counts(raw)
        self.occupancy[:] = np.append(self.counts[: n + 1].sum(axis=0), self.counts[n].sum())
        return expected.log_likelihood

    def _tidy_counts(self, raw: Floats) -> None:
        """Those of a true E-step need nothing."""


class GradientSteps(ModelSteps):
    """For counts that only stand for the gradient, as across gaps. Such a step may overshoot, and is then shortened.

    Trying it costs nothing as a rule, since it is where the next E-step would be.
    """

    def __init__(self, estimate: MutableModel, width: int, family: Family, e_step: EStep, is_stationary: bool) -> None:
        super().__init__(estimate, width, family, e_step)
        self._is_stationary = is_stationary
        self._known: dict[bytes, Expectations | None] = {}
        self._origin, self._height = np.empty((0, 0)), -np.inf

    def _expectations(self, raw: Floats) -> Expectations | None:
        if (key := raw.tobytes()) not in self._known:
            if len(self._known) == _REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = super()._expectations(raw)
        return self._known[key]

    def _tidy_counts(self, raw: Floats) -> None:
        """A gradient can make a count negative. At a maximum none is near the floor that this sets."""
        n = raw.shape[1]
        counts, laws = self.counts[: n + 1], np.vstack([raw[:n], raw[-1]])
        np.maximum(counts, _LEAST_COUNT * laws * np.abs(counts).sum(axis=1, keepdims=True), out=counts)

    def expect(self, raw: Floats) -> float:
        self._origin, self._height = raw.copy(), super().expect(raw)
        return self._height

    def maximise(self) -> Floats:
        raw, n = super().maximise(), self._origin.shape[1]
        least_height = self._height - 1e-7 - 1e-12 * abs(self._height)
        for _ in range(_MOST_HALVINGS):
            if self._is_stationary:
                raw[-1] = _markov.stationary_law(raw[:n])
            expected = self._expectations(raw)
            if expected is not None and expected.log_likelihood >= least_height:
                break
            raw = self._origin + (raw - self._origin) / 2
        return raw
