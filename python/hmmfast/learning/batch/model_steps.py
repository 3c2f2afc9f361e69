"""EM steps whose E-step is a call on a whole model: across an autoregression's gaps, or on data held elsewhere."""

from collections.abc import Callable

import numpy as np

from hmmcore.fitting.em import EMSteps
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats
from hmmfast._util.table import initial_part, transition_part
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.model import HMM, model_of
from hmmfast.transitions.stationary import stationary_law

EStep = Callable[[HMM], Expectations | None]
"""None for impossible data."""

_LEAST_COUNT = 1e-3  # of the count that would leave a probability as it is
_MOST_HALVINGS = 10
_REMEMBERED = 64


class ModelSteps(EMSteps):
    """`width` is the number of columns that the estimate's kernels read."""

    def __init__(
        self, width: int, learner: Learner, constraints: Constraints, e_step: EStep, is_labelled: bool = False
    ) -> None:
        super().__init__(constraints.mutable_model(learner, is_labelled), np.empty((0, width)), None, 1)
        self._learner = learner
        self._constraints = constraints
        self._e_step = e_step

    def _expectations(self, table: Floats) -> Expectations | None:
        chain = self._constraints.chain
        # A constant chain's stationary law is in the table already.
        is_stationary = self._constraints.is_stationary and not chain.is_plain
        return self._e_step(model_of(table, self._learner.example, is_stationary, form=chain))

    def expect(self, table: Floats) -> float:
        super().expect(table)
        if (expected := self._expectations(table)) is None:
            return -np.inf
        n = table.shape[1]
        self.counts[:] = np.vstack([expected.chain_statistics, expected.first_states, expected.statistics])
        if self._constraints.chain.transition is None:
            self.counts[:n] *= transition_part(table)
        self._tidy_counts(table)
        first_states = self.counts[len(expected.chain_statistics)]
        self.occupancy[:] = np.append(np.vstack([self.counts[:n], first_states]).sum(axis=0), first_states.sum())
        return expected.log_likelihood

    def _tidy_counts(self, table: Floats) -> None:
        """Those of a true E-step need nothing."""


class GradientSteps(ModelSteps):
    """For counts that only stand for the gradient, as across gaps. Such a step may overshoot, and is then shortened.

    Trying it costs nothing as a rule, since it is where the next E-step would be.
    """

    def __init__(
        self, width: int, learner: Learner, constraints: Constraints, e_step: EStep, is_labelled: bool = False
    ) -> None:
        super().__init__(width, learner, constraints, e_step, is_labelled)
        self._known: dict[bytes, Expectations | None] = {}
        self._origin = np.empty((0, 0))
        self._height = -np.inf

    def _expectations(self, table: Floats) -> Expectations | None:
        if (key := table.tobytes()) not in self._known:
            if len(self._known) == _REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = super()._expectations(table)
        return self._known[key]

    def _tidy_counts(self, table: Floats) -> None:
        """A gradient can make a count negative. At a maximum none is near the floor that this sets."""
        n = table.shape[1]
        counts = self.counts[: n + 1]
        laws = np.vstack([transition_part(table), initial_part(table)])
        np.maximum(counts, _LEAST_COUNT * laws * np.abs(counts).sum(axis=1, keepdims=True), out=counts)

    def expect(self, table: Floats) -> float:
        self._origin = table.copy()
        self._height = super().expect(table)
        return self._height

    def maximise(self) -> Floats:
        table = super().maximise()
        least_height = self._height - 1e-7 - 1e-12 * abs(self._height)
        for _ in range(_MOST_HALVINGS):
            if self._constraints.is_stationary:
                initial_part(table)[:] = stationary_law(transition_part(table))
            expected = self._expectations(table)
            if expected is not None and expected.log_likelihood >= least_height:
                break
            table = self._origin + (table - self._origin) / 2
        return table
