"""The last stage of a fit: runs of EM on all of the data, under every constraint, and their result."""

from typing import NamedTuple

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast._util.progress import Tick
from hmmfast._util.table import emission_part
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.constraints import Constraints, Fixed, free_mask
from hmmfast.learning.batch.em import EMProblem, EMRun, floors_of
from hmmfast.learning.batch.flaws import Flaw, flaws_of, repairs
from hmmfast.learning.batch.identification import unidentified_in
from hmmfast.learning.batch.result import FitResult, Soundness
from hmmfast.learning.batch.search import ROUGH, race
from hmmfast.learning.batch.sources import Source
from hmmfast.linear import count_rows
from hmmfast.model import HMM, model_of
from hmmfast.transitions.form import ChainForm


class Finished(NamedTuple):
    """A run that has reached a maximum, or `max_iter`."""

    run: EMRun
    has_arrived: bool
    flaws: list[Flaw]

    def rank(self) -> float:
        """A flawed fit wins only if every sound one is worse by more than a state is worth."""
        return self.run.earned - self.run.price_of_a_state * len(self.flaws)


class FinalStage:
    """`start` is the user's model, or any table of the right size. `initial` and `fixed` are as `fit` has them.

    `chain` has the form of the start's, and `sample` is some rows of the data, which show what its inputs can tell.
    """

    def __init__(
        self,
        learner: Learner,
        source: Source,
        start: HMM | Floats,
        initial: str | None,
        fixed: Fixed,
        tick: Tick,
        chain: ChainForm,
        sample: Floats,
    ) -> None:
        self.chain = chain
        self._sample = sample
        self.learner = learner
        self.source = source
        self.is_stationary = initial == "stationary"
        self.start = start if isinstance(start, HMM) else None
        self.form = start.core.table() if isinstance(start, HMM) else start
        self.is_free = free_mask(self.start, fixed, self.form)
        least_initial = 0.0
        if initial is None:
            # As if one more sequence had been seen, which was as likely to begin in any state.
            least_initial = 1 / (self.form.shape[1] * (source.n_sequences + 1))
        floors = floors_of(learner, chain, self.form, least_initial)
        self.problem = EMProblem(
            learner, source, Constraints(self.form, self.is_free, floors, self.is_stationary, chain), tick
        )

    def start_run(self, table: Floats) -> EMRun:
        """From a whole table or a plain one."""
        table = self.chain.completed(table, self.learner.size)
        return EMRun(self.problem, self.problem.steps.projected(table, self.form))

    def _model(self, table: Floats) -> HMM:
        return model_of(table, self.learner.example, self.is_stationary, form=self.chain)

    def _with_design(self, run: EMRun) -> Floats:
        """Its best table. A start that is at the maximum already has no design yet, and takes the M-step's."""
        table = run.whole.copy()
        if self.chain.is_plain and not self.learner.example.predictors():
            return table
        for predictor in self._model(table).core.predictors():
            design = slice(predictor.information_row, predictor.row + count_rows(predictor.n_inputs))
            table[design] = run.next_whole[design]
        return table

    def _finished(self, run: EMRun, max_iter: int, tolerance: float) -> Finished:
        has_arrived = run.finish(max_iter, tolerance)
        if run.log_likelihood == -np.inf:
            return Finished(run, has_arrived, [])
        # Labels tell states apart, however alike they are.
        flaws = flaws_of(run, tries_merging=has_arrived and self.source.labels is None)
        # A state whose emission is given was not estimated, so it may well be absent from the data.
        is_estimated = np.count_nonzero(self.problem.layout.emission(self.is_free), axis=0) > 0
        return Finished(run, has_arrived, [flaw for flaw in flaws if is_estimated[flaw.state]])

    def _repaired(self, best: Finished, max_iter: int, tolerance: float) -> Finished:
        """Part twins, which sit on a saddle, and put an empty state to use if the data has a job for it."""
        n = self.problem.n_states
        rng = np.random.default_rng(0)
        if self.source.labels is not None:
            return best
        for _ in range(n):
            flaw = next((flaw for flaw in best.flaws if flaw.kind in ("twin", "components", "empty")), None)
            if flaw is None or not best.has_arrived:
                break
            runs = [self.start_run(table) for table in repairs(best.run, flaw, rng)]
            leader = race(runs, n_finalists=1, first_steps=10, last_steps=min(300, max_iter), tolerance=ROUGH / 10)[0]
            # A given state that the data never shows keeps its meaning, unless the gain is beyond chance.
            margin = best.run.price_of_a_state if flaw.kind == "empty" and self.start is not None else ROUGH
            if leader.rank() <= best.run.rank() + margin:
                break
            best = self._finished(leader, max_iter, tolerance)
        return best

    def result(self, runs: list[EMRun], n_observed: int, max_iter: int, tolerance: float) -> FitResult:
        """Finish the runs, which come best first, until one is sound."""
        finished = []
        for run in runs:
            finished.append(self._finished(run, max_iter, tolerance))
            if run.log_likelihood > -np.inf and not finished[-1].flaws:
                break
        best, has_arrived, flaws = self._repaired(max(finished, key=Finished.rank), max_iter, tolerance)
        if best.log_likelihood == -np.inf:
            self.source.refuse(self._model(best.whole))
        n = self.problem.n_states
        is_sorted = self.start is None and self.source.labels is None
        is_sorted &= self.chain.stays is None or self.chain.stays.has_one_minimum
        order = self.learner.order(emission_part(best.table)) if is_sorted else np.arange(n)
        reasons = ["the likelihood stopped rising" if has_arrived else f"max_iter ({max_iter}) was reached"]
        reasons += [flaw.described(np.argsort(order).tolist()) for flaw in flaws[:3]]
        model = self._model(self.chain.renumbered(self._with_design(best), order))
        doubt = self.source.doubt(self.problem.steps, model.core.table())
        if doubt is not None:
            reasons.append(doubt)
        visits = best.occupancy[np.append(order, n)]
        unidentified = unidentified_in(model, self._sample, visits, self.is_free)
        reasons += unidentified.reasons
        return FitResult(
            model,
            best.history,
            converged=has_arrived and not flaws and doubt is None,
            reason=", and ".join(reasons),
            source=self.source,
            is_free=self.is_free,
            n_observations=n_observed,
            soundness=Soundness(len(flaws), best.log_likelihood - best.earned),
            unidentified=unidentified,
        )
