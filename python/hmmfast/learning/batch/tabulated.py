"""The fit of a model that has emissions written in Python.

The kernels take their E-step on a table of log-densities, and the M-step of everything that is compiled. The rest is
done here, from the posterior. Both arrays are (T, N).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hmmcore import smoother
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.labelled import Labelled
from hmmcore.emissions.tabulated import Tabulated
from hmmcore.fitting.em import EMSteps
from hmmcore.transitions.chain import Chain
from hmmfast._data.sequences import Sequences
from hmmfast._inference.failures import has_failed
from hmmfast._inference.parts import Expectations
from hmmfast._util.arrays import consecutive, ratio
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.table import initial_part, transition_part
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.emissions.interpreted.m_step import inner_bounds, maximised, weighted_units
from hmmfast.emissions.interpreted.pages import DensityPages, observed, page_size
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.learning.batch.sources import LocalData
from hmmfast.model import HMM
from hmmfast.results import total_of

# For standard errors, in natural units. Differences of differences need long steps to stand above the rounding, and
# these also smooth over the kinks of a density such as Laplace's.
_SLOPE_STEP = 3e-4
_GRADIENT_STEP = 0.02


class Part(NamedTuple):
    """One that is written in Python, and has parameters and observations."""

    start: Formula
    kernel: Tabulated
    rows: slice
    """Of the model's table."""
    columns: slice
    """Of the table of log-densities."""
    values: Floats
    present: Integers | None

    def weights(self, posterior: Floats) -> Floats:
        return np.ascontiguousarray(posterior.T) if self.present is None else posterior.T.take(self.present, axis=1)


def parts_of(pages: DensityPages, data: Sequences, first_row: int) -> Iterator[Part]:
    """`first_row` is the emission's, in the model's table."""
    values = data.values.reshape(len(data.values), -1)[:, : pages.n_columns]
    rows = consecutive([first_row, *(len(part.table()) for part, _ in pages.parts)])[1:]
    columns = consecutive([kernel.n_columns for kernel in pages.kernels])
    for (part, own), kernel, *places in zip(pages.parts, pages.kernels, rows, columns, strict=True):
        if isinstance(part, Formula) and isinstance(kernel, Tabulated) and len(kernel.units):
            seen, present = observed(values[:, own])
            if len(seen):
                yield Part(part, kernel, places[0], places[1], seen, present)


class TabulatedSteps(EMSteps):
    """`entries` is the table of log-densities that `kernel` reads, which each E-step fills again."""

    def __init__(
        self,
        learner: Learner,
        kernel: Kernel,
        entries: Floats,
        parts: list[Part],
        source: LocalData,
        constraints: Constraints,
    ) -> None:
        is_labelled = source.labels is not None
        self._kernel = Labelled(kernel) if is_labelled else kernel
        self._entries = entries
        self._parts = parts
        self._constraints = constraints
        self._is_free = constraints.is_free
        self._offsets = source.data.offsets
        self._workers = source.workers
        self._share = 0.0 if source.prior is None else source.prior.share
        self._table = constraints.form
        self._posterior = np.empty((len(entries), kernel.n_states))
        self._bounds = np.multiply.outer([-np.inf, np.inf], np.ones((len(constraints.form), 1)))
        self.is_on_edge = False
        """In the last M-step."""
        for part in parts:
            named = part.start.named_parameters()
            part.start.checked_units(named, part.values)
            self._is_free[part.rows] &= named.room(named.table) > 0
            self._bounds[:, part.rows] = inner_bounds(named)
        if source.prior is not None:
            kernel = source.prior.pooled(kernel)
            self.chain_prior = partial(source.prior.chain_counts, constraints.chain)
        super().__init__(constraints.mutable_model(learner, is_labelled, kernel), entries, self._offsets, self._workers)

    def _tabulate(self, part: Part, table: Floats) -> bool:
        """False if the numbers are not valid."""
        columns = self._entries.T[part.columns]
        size = page_size(table.shape[1])
        for first in range(0, len(part.values), size):
            page = slice(first, first + size)
            densities = part.start.evaluator(part.values[page])(table[part.rows])
            if not densities.max() < np.inf:
                return False
            for source, target in zip(densities, columns, strict=True):
                target[page if part.present is None else part.present[page]] = source
        return True

    def expect(self, table: Floats) -> float:
        self._table = table
        return super().expect(table) if all(self._tabulate(part, table) for part in self._parts) else -np.inf

    def maximise(self) -> Floats:
        table = self._table
        following = super().maximise()
        if not self._parts:
            return following
        chain = self._constraints.chain.mutable_chain(table, self._constraints.is_stationary)
        chain = chain or Chain(transition_part(table).copy(), initial_part(table).copy())
        # The M-step has moved the compiled parts' numbers in the table of the estimate, but not in their kernels.
        smoother.smooth(chain, self._kernel, self._entries, self._offsets, self._workers, self._posterior)
        self.is_on_edge = False
        for part in self._parts:
            family = part.start.with_table(table[part.rows])
            is_free = self._is_free[part.rows]
            weights = part.weights(self._posterior)
            if self._share:
                weights = weights + part.weights(np.where(self._entries[:, part.columns] > -np.inf, self._share, 0))
            outcome = maximised(family, part.values, weights, is_free)
            part.kernel.units[:] = outcome.units
            self.is_on_edge |= outcome.is_on_edge
            following[part.rows] = np.where(is_free, outcome.table.clip(*self._bounds[:, part.rows]), table[part.rows])
        return following

    def extrapolate(self, first: Floats, second: Floats, third: Floats, longest: float) -> tuple[Floats, float]:
        """A leap stops a sixteenth short of a bound."""
        leap, stride = super().extrapolate(first, second, third, longest)
        with np.errstate(over="ignore"):
            lower, upper = self._bounds / 16 * 15 + third / 16
        return leap.clip(np.minimum(lower, third), np.maximum(upper, third)), stride


class TabulatedData(LocalData):
    """Data in memory, under a family with a part in Python."""

    def em_steps(self, learner: Learner, constraints: Constraints) -> TabulatedSteps:
        pages = DensityPages(learner.example, constraints.form.shape[1])
        entries = pages.whole(self.data)
        kernel = pages.kernel
        if self.labels is not None:
            entries = np.asfortranarray(self.labelled(entries, kernel.n_columns))
        first_row = len(constraints.form) - 1 - learner.size
        parts = [part for part in parts_of(pages, self.data, first_row) if constraints.is_free[part.rows].any()]
        # A user's M-step may keep a constraint that a leap has broken, so the leap itself must not win.
        self.steps_after_a_leap = any(part.start.has_own_m_step for part in parts)
        return TabulatedSteps(learner, kernel, entries, parts, self, constraints)

    def doubt(self, steps: EMSteps, table: Floats) -> str | None:
        assert isinstance(steps, TabulatedSteps)
        if steps.expect(table) > -np.inf:
            steps.maximise()
        return "a parameter has met the edge of what the observations or its family allow" if steps.is_on_edge else None

    def expect(self, model: HMM) -> Expectations:
        core = model.core
        pages = DensityPages(core.family, core.n_states, _SLOPE_STEP)
        if self.labels is None and self.prior is None:
            log_probs, *counts = pages.run(smoother.expect, core.chain, self.data)
            expected = None if has_failed(log_probs) else Expectations(total_of(log_probs), *counts)
        else:
            expected = self._expect_under(core, pages.kernel, pages.whole(self.data))
        if expected is None:
            raise ValueError("the estimate puts an observation on the edge of the support, where errors are undefined")
        return expected

    def error_scales(self, model: HMM) -> tuple[Floats, Floats]:
        units, inverse_steps = super().error_scales(model)
        posterior = model.core.smooth(self.data, self.workers).posterior
        first_row = model.core.layout.first_emission_row(model.n_states)
        for part in parts_of(DensityPages(model.core.family, model.n_states), self.data, first_row):
            named = part.start.named_parameters()
            units[part.rows] = weighted_units(part.start, named, part.values, part.weights(posterior))
            inverse_steps[part.rows] = ratio(np.ones_like(units[part.rows]), _GRADIENT_STEP * units[part.rows])
        return units, inverse_steps
