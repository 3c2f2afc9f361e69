"""The last stage of a fit: climbs on all of the data, under every constraint, and their result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast._sequences import Sequences
from hmmfast.learning.constraints import free_mask
from hmmfast.learning.em import Climb, Problem
from hmmfast.learning.families import Family
from hmmfast.learning.result import FitResult
from hmmfast.learning.search import renumbered
from hmmfast.model import HMM, model_of


class Task:
    """`start` is the user's model, or else any raw table of the right size. `labels` are the known states."""

    def __init__(
        self,
        family: Family,
        data: Sequences,
        start: HMM | Floats,
        is_stationary: bool,
        fixed: Any,
        labels: Floats | None,
        workers: int,
        tick: Callable[[], Any],
    ) -> None:
        self.family, self.data, self.labels, self.is_stationary = family, data, labels, is_stationary
        self.start = start if isinstance(start, HMM) else None
        self.form = start._raw() if isinstance(start, HMM) else start
        self.is_free = free_mask(self.start, fixed, self.form)
        if labels is not None:
            data = Sequences(np.column_stack([data.values, labels]), data.offsets)
        self.problem = Problem(family, data, self.form, self.is_free, workers, tick, is_stationary, labels is not None)

    def climb(self, raw: Floats) -> Climb:
        return Climb(self.problem, self.problem.steps.tidied(raw, self.form))

    def _model(self, raw: Floats) -> HMM:
        return model_of(raw, self.family.emission(raw[raw.shape[1] : -1]), self.is_stationary)

    def result(self, climbs: list[Climb], n_observed: int, max_iter: int, tolerance: float) -> FitResult:
        """Finish the first of the climbs that stays sound."""
        finished = []
        for climb in climbs:
            finished.append((climb.finish(max_iter, tolerance), climb))
            if climb.rank()[0]:
                break
        has_arrived, best = max(finished, key=lambda pair: pair[1].rank())
        raw, defect = best.raw, best.defect()
        if best.log_likelihood == -np.inf:
            self._model(raw)._expect(self.data, None)  # raises if the data is impossible by itself
            raise ValueError("known_states is impossible under the start model's zeros")
        if self.start is None and self.labels is None:
            raw = renumbered(raw, self.family.order(raw[raw.shape[1] : -1]))
        # A given model may have a state that its structure keeps out of reach.
        is_degenerate = defect is not None and (self.start is None or "empty" not in defect)
        reason = "the likelihood stopped rising" if has_arrived else f"max_iter ({max_iter}) was reached"
        return FitResult(
            self._model(raw),
            best.history,
            has_arrived and not is_degenerate,
            reason if defect is None else f"{reason}, and {defect}",
            self.data,
            self.labels,
            self.is_free,
            n_observed,
            is_degenerate,
        )
