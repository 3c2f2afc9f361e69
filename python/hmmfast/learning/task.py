"""The last stage of a fit: climbs on all of the data, under every constraint, and their result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hmmfast._checks import Floats
from hmmfast._sequences import Sequences
from hmmfast.learning.constraints import free_mask
from hmmfast.learning.em import Climb, Problem
from hmmfast.learning.families import Family
from hmmfast.learning.flaws import Flaw, flaws_of, repairs
from hmmfast.learning.result import FitResult, Soundness
from hmmfast.learning.search import ROUGH, race, renumbered
from hmmfast.model import HMM, model_of


class Finished(NamedTuple):
    """A climb that has reached a maximum, or `max_iter`."""

    climb: Climb
    has_arrived: bool
    flaws: list[Flaw]

    def rank(self) -> float:
        """A flawed fit wins only if every sound one is worse by more than a state is worth."""
        return self.climb.earned - self.climb.price_of_a_state * len(self.flaws)


class Task:
    """`start` is the user's model, or else any raw table of the right size. `labels` are the known states.

    `initial` is as `fit` takes it. `n_sequences` is needed only if `data` does not hold them all.
    """

    def __init__(
        self,
        family: Family,
        data: Sequences,
        start: HMM | Floats,
        initial: str | None,
        fixed: Any,
        labels: Floats | None,
        workers: int,
        tick: Callable[[], Any],
        n_sequences: int | None = None,
    ) -> None:
        self.family, self.data, self.labels = family, data, labels
        self.is_stationary = initial == "stationary"
        self.start = start if isinstance(start, HMM) else None
        self.form = start._raw() if isinstance(start, HMM) else start
        self.is_free = free_mask(self.start, fixed, self.form)
        self.least_initial = 0.0
        if initial is None:
            # As if one more sequence had been seen, which was as likely to begin in any state.
            self.least_initial = 1 / (self.form.shape[1] * ((n_sequences or len(data.starts)) + 1))
        self.problem = self._problem(workers, tick)

    def _problem(self, workers: int, tick: Callable[[], Any]) -> Problem:
        data, is_labelled = self.data, self.labels is not None
        if self.labels is not None:
            data = Sequences(np.column_stack([data.values, self.labels]), data.offsets)
        return Problem(
            self.family,
            data,
            self.form,
            self.is_free,
            workers,
            tick,
            self.is_stationary,
            is_labelled,
            self.least_initial,
        )

    def climb(self, raw: Floats) -> Climb:
        return Climb(self.problem, self.problem.steps.projected(raw, self.form))

    def _model(self, raw: Floats) -> HMM:
        return model_of(raw, self.family.emission(raw[raw.shape[1] : -1]), self.is_stationary)

    def _finished(self, climb: Climb, max_iter: int, tolerance: float) -> Finished:
        has_arrived = climb.finish(max_iter, tolerance)
        if climb.log_likelihood == -np.inf:
            return Finished(climb, has_arrived, [])
        # Labels tell states apart, however alike they are.
        flaws = flaws_of(climb, tries_merging=has_arrived and self.labels is None)
        # A state whose emission is given was not estimated, so it may well be absent from the data.
        is_estimated = np.count_nonzero(self.is_free[self.problem.n_states : -1], axis=0) > 0
        return Finished(climb, has_arrived, [flaw for flaw in flaws if is_estimated[flaw.state]])

    def _repaired(self, best: Finished, max_iter: int, tolerance: float) -> Finished:
        """Part twins, which sit on a saddle, and put an empty state to use if the data has a job for it."""
        n, rng = self.problem.n_states, np.random.default_rng(0)
        if self.labels is not None:
            return best
        for _ in range(n):
            flaw = next((flaw for flaw in best.flaws if flaw.kind in ("twin", "components", "empty")), None)
            if flaw is None or not best.has_arrived:
                break
            climbs = [self.climb(raw) for raw in repairs(best.climb, flaw, rng)]
            leader = race(climbs, 1, 10, min(300, max_iter), ROUGH / 10)[0]
            # A given state that the data never shows keeps its meaning, unless the gain is beyond chance.
            margin = best.climb.price_of_a_state if flaw.kind == "empty" and self.start is not None else ROUGH
            if leader.rank() <= best.climb.rank() + margin:
                break
            best = self._finished(leader, max_iter, tolerance)
        return best

    def result(self, climbs: list[Climb], n_observed: int, max_iter: int, tolerance: float) -> FitResult:
        """Finish the climbs, which come best first, until one is sound."""
        finished = []
        for climb in climbs:
            finished.append(self._finished(climb, max_iter, tolerance))
            if climb.log_likelihood > -np.inf and not finished[-1].flaws:
                break
        best, has_arrived, flaws = self._repaired(max(finished, key=Finished.rank), max_iter, tolerance)
        if best.log_likelihood == -np.inf:
            self._model(best.raw)._expect(self.data, None)  # raises if the data is impossible by itself
            raise ValueError("known_states is impossible under the start model's zeros")
        n = self.problem.n_states
        is_sorted = self.start is None and self.labels is None
        order = self.family.order(best.raw[n:-1]) if is_sorted else np.arange(n)
        reasons = ["the likelihood stopped rising" if has_arrived else f"max_iter ({max_iter}) was reached"]
        reasons += [flaw.described(np.argsort(order).tolist()) for flaw in flaws[:3]]
        return FitResult(
            self._model(renumbered(best.raw, order)),
            best.history,
            has_arrived and not flaws,
            ", and ".join(reasons),
            self.data,
            self.labels,
            self.is_free,
            n_observed,
            Soundness(len(flaws), best.log_likelihood - best.earned),
        )
