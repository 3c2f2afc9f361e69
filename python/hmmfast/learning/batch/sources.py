"""Where a fit's E-step comes from. EM itself is the same for every source."""

import copy
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore import smoother
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.labelled import Labelled
from hmmcore.fitting.em import EMSteps
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.failures import has_failed
from hmmfast._inference.gaps import expectations
from hmmfast._inference.parts import Expectations
from hmmfast._inference.residuals import pseudo_residuals
from hmmfast._inference.structure import natural_units
from hmmfast._util.checks import Floats
from hmmfast.emissions.densities import densities_of
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.learning.batch.louis import observed_information
from hmmfast.learning.batch.model_steps import GradientSteps
from hmmfast.learning.batch.prior import Prior
from hmmfast.model import HMM
from hmmfast.results import total_of


class Source:
    """Data, wherever it is held. A fit's result keeps its source, for standard errors and residuals."""

    n_sequences: int
    labels: Floats | None = None
    """The state at each step where it is known, and NaN elsewhere."""
    prior: Prior | None = None
    """If there is one, every log-likelihood that the source gives has its terms added."""
    steps_after_a_leap = False
    """Whether an extrapolated table must go through an M-step before it is judged."""

    def em_steps(self, learner: Learner, constraints: Constraints) -> EMSteps:
        """The E-step on this data, and the M-step. It may mark further numbers as not free."""
        raise NotImplementedError

    def expect(self, model: HMM) -> Expectations:
        """One E-step for any model of that form."""
        raise NotImplementedError

    def refuse(self, model: HMM) -> NoReturn:
        """Raise the reason why this model cannot have produced the data."""
        self.expect(model)
        raise ValueError("y is impossible under the start model")

    def doubt(self, steps: EMSteps, table: Floats) -> str | None:
        """Why a table at which these steps have stalled may not be a maximum, if it may not."""
        return None

    def error_scales(self, model: HMM) -> tuple[Floats, Floats]:
        """For standard errors, two tables: each number's natural unit, and one over the step to difference it by.

        That is zero where the gradient is exact, so that any short step will do.
        """
        units = natural_units(model.core)
        return units, np.zeros(units.shape)

    def information(self, model: HMM, expected: Expectations, basis: Floats) -> Floats | None:
        """The observed information along these moves of the table; or None, if the gradient must be differenced."""
        return None

    def sequences(self) -> Sequences:
        """All of the data, with its inputs."""
        raise TypeError("the data of this fit is on the workers: fit a part of it here, from the fitted model")

    def pseudo_residuals(self, model: HMM) -> Floats:
        raise NotImplementedError


class LocalData(Source):
    """Data in memory, under a compiled family.

    With `is_rough`, an autoregression's rows are taken as they are, and its gaps are not summed over.
    """

    def __init__(self, data: Sequences, workers: int, labels: Floats | None = None, is_rough: bool = False) -> None:
        self.data = data
        self.workers = workers
        self.labels = labels
        self.is_rough = is_rough
        self.n_sequences = len(data.starts)

    def labelled(self, rows: NDArray[Any], n_columns: int) -> NDArray[Any]:
        """As a Labelled kernel reads them, if there are labels: between the emission's columns and the chain's."""
        if self.labels is None:
            return rows
        rows = rows.reshape(len(rows), -1)
        return np.column_stack([rows[:, :n_columns], self.labels, rows[:, n_columns:]])

    def em_steps(self, learner: Learner, constraints: Constraints) -> EMSteps:
        is_labelled = self.labels is not None
        rows = self.labelled(self.data.values, learner.sample.shape[1])
        if has_gaps(rows, learner.example.n_lags) and not self.is_rough:
            return GradientSteps(rows.shape[1], learner, constraints, self._across_gaps, is_labelled)
        family = learner.family(constraints.form)
        shortcut = None if is_labelled else family.shortcut(rows)
        kernel, rows = shortcut or (densities_of(family, constraints.form.shape[1]).kernel, rows)
        if self.prior is not None:
            kernel = self.prior.pooled(kernel)
        steps = EMSteps(constraints.mutable_model(learner, is_labelled, kernel), rows, self.data.offsets, self.workers)
        if self.prior is not None:
            steps.chain_prior = partial(self.prior.chain_counts, constraints.chain)
        return steps

    def _across_gaps(self, model: HMM) -> Expectations | None:
        log_probs, *counts = expectations.expect(model.core, self.data, self.workers, self.labels)
        if has_failed(log_probs):
            return None
        expected = Expectations(total_of(log_probs), *counts)
        return expected if self.prior is None else self.prior.added_across_gaps(expected, model.core, self.workers)

    def expect(self, model: HMM) -> Expectations:
        core = model.core
        if self.labels is None and self.prior is None:
            return core.expect(self.data, self.workers)
        if core.has_gaps(self.data):
            expected = self._across_gaps(model)
        else:
            expected = self._expect_under(core, core.kernel, self.data.values)
        return expected or self.refuse(model)

    def _expect_under(self, core: Core, kernel: Kernel, rows: NDArray[Any]) -> Expectations | None:
        """With the labels and the prior. None for impossible data."""
        rows = self.labelled(rows, kernel.n_columns)
        kernel = kernel if self.prior is None else self.prior.pooled(kernel)
        kernel = kernel if self.labels is None else Labelled(kernel)
        log_probs, *counts = smoother.expect(core.chain, kernel, rows, self.data.offsets, self.workers)
        if has_failed(log_probs):
            return None
        expected = Expectations(total_of(log_probs), *counts)
        return expected if self.prior is None else self.prior.added_to_chain(expected, core)

    def information(self, model: HMM, expected: Expectations, basis: Floats) -> Floats | None:
        if self.labels is not None or self.prior is not None:
            return None
        return observed_information(model.core, self.data, expected, basis, self.workers)

    def with_prior(self, prior: Prior | None) -> Self:
        twin = copy.copy(self)
        twin.prior = prior
        return twin

    def sequences(self) -> Sequences:
        return self.data

    def refuse(self, model: HMM) -> NoReturn:
        model.core.expect(self.data, self.workers)  # raises if the data is impossible by itself
        raise ValueError("known_states is impossible under the start model's zeros")

    def pseudo_residuals(self, model: HMM) -> Floats:
        return pseudo_residuals(model.core, self.data, self.workers)
