"""The fit of a model that has emissions written in Python.

The kernels take their E-step on a table of log-densities, and the M-step of everything that is compiled. The rest is
done here, from the posterior. Both arrays are (T, N).
"""

import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmcore import smoother
from hmmcore.emissions.labelled import Labelled
from hmmcore.emissions.tabulated import Tabulated
from hmmcore.fitting.em import EMSteps
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.transitions.chain import Chain
from hmmfast._checks import Floats, Integers
from hmmfast._failures import has_failed
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission, ratio
from hmmfast.emissions.differences import checked_units
from hmmfast.emissions.independent import consecutive
from hmmfast.emissions.named import Named
from hmmfast.emissions.tables import Table, observed, page_size
from hmmfast.learning import uncertainty
from hmmfast.learning.em import Climb, Problem, floors_of
from hmmfast.learning.m_step import has_own_step, inner_bounds, maximised, weighted_units
from hmmfast.learning.result import FitResult
from hmmfast.learning.task import Task
from hmmfast.model import HMM, Expectations
from hmmfast.results import total_of

# For standard errors, in natural units. Differences of differences need long steps to stand above the rounding, and
# these also smooth over the kinks of a density such as Laplace's.
_SLOPE_STEP = 3e-4
_GRADIENT_STEP = 0.02


class Part(NamedTuple):
    """One that is written in Python, and has parameters and observations."""

    start: Emission
    kernel: Tabulated
    rows: slice
    """Of the model's raw table."""
    columns: slice
    """Of the table of log-densities."""
    values: Floats
    present: Integers | None

    def weights(self, posterior: Floats) -> Floats:
        return np.ascontiguousarray(posterior.T) if self.present is None else posterior.T.take(self.present, axis=1)


def parts_of(table: Table, data: Sequences) -> Iterator[Part]:
    n, values = table.n_states, data.values.reshape(len(data.values), -1)
    rows = consecutive([n, *(len(part._raw()) for part, _ in table.parts)])[1:]
    columns = consecutive([kernel.n_columns for kernel in table.kernels])
    for (part, own), kernel, *places in zip(table.parts, table.kernels, rows, columns, strict=True):
        if isinstance(kernel, Tabulated) and len(kernel.units) and len((seen := observed(values[:, own]))[0]):
            yield Part(part, kernel, places[0], places[1], *seen)


class TabulatedProblem(Problem):
    is_on_edge = False
    """In the last M-step."""

    def __init__(self, task: Task, start: HMM, workers: int, tick: Callable[[], Any]) -> None:
        self.family, self.n_states, self.is_stationary, self._tick = (
            task.family,
            start.n_states,
            task.is_stationary,
            tick,
        )
        table, self._offsets, self._workers = Table(start.emission, start.n_states), task.data.offsets, workers
        self._entries, self._kernel = table.whole(task.data), table.kernel
        if task.labels is not None:
            self._entries = np.vstack([self._entries.T, task.labels]).T
            self._kernel = Labelled(table.kernel)
        self._posterior = np.empty((len(self._entries), self.n_states))
        self._is_free = task.is_free
        self.parts = [part for part in parts_of(table, task.data) if task.is_free[part.rows].any()]
        self.bounds = np.multiply.outer([-np.inf, np.inf], np.ones((len(task.form), 1)))
        for part in self.parts:
            named = Named(part.start)
            checked_units(part.start, named, part.values)
            self._is_free[part.rows] &= named.room(named.raw) > 0
            self.bounds[:, part.rows] = inner_bounds(named)
        floors = floors_of(task.family, task.form, task.least_initial)
        self.estimate = MutableModel(self._kernel, task.form, task.is_free, floors)
        self.steps = _BoundedSteps(self, self._entries, self._offsets, workers)

    def _tabulate(self, part: Part, raw: Floats) -> bool:
        """False if the numbers are not valid."""
        table, size = self._entries.T[part.columns], page_size(self.n_states)
        for first in range(0, len(part.values), size):
            page = slice(first, first + size)
            densities = part.start._evaluator(part.values[page])(raw[part.rows])
            if not densities.max() < np.inf:
                return False
            for source, target in zip(densities, table, strict=True):
                target[page if part.present is None else part.present[page]] = source
        return True

    def step(self, raw: Floats) -> tuple[float, Floats]:
        if not all(self._tabulate(part, raw) for part in self.parts):
            return -np.inf, raw
        log_likelihood, following = super().step(raw)
        if log_likelihood == -np.inf or not self.parts:
            return log_likelihood, following
        chain = Chain(raw[: self.n_states].copy(), raw[-1].copy())
        # The M-step has moved the compiled parts' numbers in the table of the estimate, but not in their kernels.
        smoother.smooth(chain, self._kernel, self._entries, self._offsets, self._workers, self._posterior)
        self.is_on_edge = False
        for part in self.parts:
            emission, is_free = part.start._with_raw(raw[part.rows]), self._is_free[part.rows]
            outcome = maximised(emission, part.values, part.weights(self._posterior), is_free)
            part.kernel.units[:], self.is_on_edge = outcome.units, self.is_on_edge or outcome.is_on_edge
            following[part.rows] = np.where(is_free, outcome.raw.clip(*self.bounds[:, part.rows]), raw[part.rows])
        return log_likelihood, following


class _BoundedSteps(EMSteps):
    def __init__(self, problem: TabulatedProblem, *arguments: Any) -> None:
        super().__init__(problem.estimate, *arguments)
        self._bounds, self._step = problem.bounds, weakref.WeakMethod(problem.step)
        self._has_own_step = any(has_own_step(part.start) for part in problem.parts)

    def extrapolate(self, first: Floats, second: Floats, third: Floats, longest: float) -> tuple[Floats, float]:
        leap, stride = super().extrapolate(first, second, third, longest)
        with np.errstate(over="ignore"):
            lower, upper = self._bounds / 16 * 15 + third / 16
        leap = leap.clip(np.minimum(lower, third), np.maximum(upper, third))
        if self._has_own_step and stride > 1.1 and (step := self._step()) is not None:
            # Such a step may keep a constraint that the leap has broken, so the leap itself must not win.
            leap = step(leap)[1]
        return leap, stride


class TabulatedTask(Task):
    problem: TabulatedProblem

    def _problem(self, workers: int, tick: Callable[[], Any]) -> TabulatedProblem:
        assert self.start is not None
        return TabulatedProblem(self, self.start, workers, tick)

    def result(self, climbs: list[Climb], n_observed: int, max_iter: int, tolerance: float) -> FitResult:
        result = TabulatedFit(super().result(climbs, n_observed, max_iter, tolerance))
        self.problem.step(result.model._raw())
        if self.problem.is_on_edge:
            result.converged = False
            result.reason += ", and a parameter has met the edge of what the observations or its family allow"
        return result


class TabulatedFit(FitResult):
    def __init__(self, result: FitResult) -> None:
        self.__dict__.update(result.__dict__)

    def _expect(self, model: HMM) -> Expectations:
        table = Table(model.emission, model.n_states, _SLOPE_STEP)
        if self._labels is None:
            log_probs, *counts = table.run(smoother.expect, model._chain, self._data)
        else:
            entries = np.column_stack([table.whole(self._data), self._labels])
            log_probs, *counts = smoother.expect(model._chain, Labelled(table.kernel), entries, self._data.offsets, 0)
        if has_failed(log_probs):
            raise ValueError("the estimate puts an observation on the edge of the support, where errors are undefined")
        return Expectations(total_of(log_probs), *counts)

    @cached_property
    def _standard_errors(self) -> Floats:
        model, raw = self.model, self.model._raw().ravel()
        units, posterior = uncertainty.natural_units(model), model._smooth(self._data, None).posterior
        inverse_steps = np.zeros(units.shape)
        for part in parts_of(Table(model.emission, model.n_states), self._data):
            units[part.rows] = weighted_units(part.start, Named(part.start), part.values, part.weights(posterior))
            inverse_steps[part.rows] = ratio(np.ones_like(units[part.rows]), _GRADIENT_STEP * units[part.rows])

        def information_in(basis: Floats) -> Floats:
            def gradient_at(shift: Floats) -> Floats:
                moved = model._with_raw(raw + basis @ shift)
                return moved._raw_gradient(self._expect(moved)).ravel() @ basis

            sizes = (basis * inverse_steps.reshape(-1, 1)).max(axis=0, initial=0)
            return uncertainty.curvature(gradient_at, len(sizes), np.where(sizes > 0, 1 / np.maximum(sizes, 2), 1e-3))

        return self._errors_given(information_in, units)
