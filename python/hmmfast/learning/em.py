"""EM from one start, accelerated by squared extrapolation."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.labelled import Labelled
from hmmcore.fitting.em import EMSteps
from hmmcore.fitting.mutable_model import MutableModel
from hmmfast import _markov
from hmmfast._checks import Floats
from hmmfast._gaps.past import has_gaps
from hmmfast._sequences import Sequences
from hmmfast.learning.families import LEAST_PROBABILITY, Family
from hmmfast.learning.families.support import Support
from hmmfast.learning.model_steps import GradientSteps, e_step_across_gaps

Mask = NDArray[np.bool_]


def floors_of(family: Family, raw: Floats, least_initial: float = 0.0) -> Floats:
    """The least value of each raw number. A start that lies below a floor lowers it, except for `least_initial`."""
    n = raw.shape[1]
    floors = np.full(raw.shape, LEAST_PROBABILITY)
    floors[n:-1] = family.floors()
    floors = np.minimum(floors, raw)
    floors[-1] = np.maximum(floors[-1], least_initial)
    return floors


def exposures(visits: Floats, n_rows: int) -> Floats:
    """For each raw number, the visits to the state that informs it. `visits` ends with the number of sequences."""
    n = len(visits) - 1
    return np.vstack([np.tile(visits[:n, None], n), np.tile(visits[:n], (n_rows - n - 1, 1)), np.full(n, visits[n])])


class Problem:
    """Data, and the form of the models to fit to it: that of the raw table `form`, whose zeros stay zero.

    With `is_labelled`, the data's last column holds the states that are known. No state that may begin a sequence does
    so with a probability below `least_initial`. With `is_rough`, an autoregression's rows are taken as they are, and
    its gaps are not summed over.
    """

    def __init__(
        self,
        family: Family,
        data: Sequences,
        form: Floats,
        is_free: Mask,
        workers: int,
        tick: Callable[[], Any],
        is_stationary: bool = False,
        is_labelled: bool = False,
        least_initial: float = 0.0,
        is_rough: bool = False,
    ) -> None:
        self.family, self.n_states, self.is_stationary, self._tick = family, form.shape[1], is_stationary, tick
        kernel = family.emission(form[self.n_states : -1])._kernel(self.n_states)
        floors = floors_of(family, form, least_initial)
        self.estimate = MutableModel(Labelled(kernel) if is_labelled else kernel, form, is_free, floors)
        if has_gaps(data.values, family.example._n_lags) and not is_rough:
            e_step = e_step_across_gaps(data, is_labelled, workers)
            self.steps: EMSteps = GradientSteps(self.estimate, data.values.shape[1], family, e_step, is_stationary)
        else:
            self.steps = EMSteps(self.estimate, data.values, data.offsets, workers)

    def step(self, raw: Floats) -> tuple[float, Floats]:
        """The log-likelihood at `raw`, and the next table."""
        self._tick()
        n = self.n_states
        if self.is_stationary:
            raw[-1] = _markov.stationary_law(raw[:n])
        log_likelihood = self.steps.expect(raw)
        if log_likelihood == -np.inf:
            return log_likelihood, raw
        if self.is_stationary:
            # The start pulls on Q as these extra counts do. The constant only damps the step.
            sensitivity, first = _markov.stationary_sensitivity(raw[:n], raw[-1]), self.steps.counts[n]
            pull = sensitivity @ first + 2 * (np.abs(sensitivity) @ first).max()
            self.steps.counts[:n] += raw[:n] * np.outer(raw[-1], pull)
        return log_likelihood, self.steps.maximise()


class Climb:
    """A resumable ascent. `raw` is the best table so far, and `history` its log-likelihood after each E-step."""

    def __init__(self, problem: Problem, raw: Floats) -> None:
        self.problem, self.raw = problem, raw
        self.log_likelihood, self.history = -np.inf, list[float]()
        self.next_raw, self.counts, self.occupancy = raw, raw, np.ones(problem.n_states + 1)
        self.gains: list[float] = []
        """Of each cycle of extrapolation."""
        self._ascent = self._ascend(raw)
        self._support: Support | None = None

    def _evaluate(self, raw: Floats) -> tuple[float, Floats]:
        log_likelihood, following = self.problem.step(raw)
        if log_likelihood > self.log_likelihood:
            self.log_likelihood, self.raw, self.next_raw = log_likelihood, raw, following
            self.counts, self.occupancy = self.problem.steps.counts.copy(), self.problem.steps.occupancy.copy()
            self._support = None
        self.history.append(self.log_likelihood)
        return log_likelihood, following

    def _ascend(self, first: Floats) -> Iterator[None]:
        second, longest = self._evaluate(first)[1], 4.0
        while True:
            before = self.log_likelihood
            yield
            plain, third = self._evaluate(second)
            leap, stride = self.problem.steps.extrapolate(first, second, third, longest)
            first, second = second, third
            if stride > 1.1:
                # A leap is judged after one more step, which undoes its overshoot in the fast directions.
                yield
                landing = self._evaluate(leap)[1]
                yield
                height, following = self._evaluate(landing)
                if height >= plain:
                    first, second, longest = landing, following, max(longest, 4 * stride)
                else:
                    longest = max(stride / 4, 2)
            self.gains.append(self.log_likelihood - before)

    def has_stalled(self, tolerance: float, n_cycles: int = 2) -> bool:
        if self.log_likelihood == -np.inf:
            return bool(self.history)
        noise = 1e-14 * abs(self.log_likelihood)
        return len(self.gains) >= n_cycles and max(self.gains[-n_cycles:]) <= tolerance + noise

    def run(self, n_steps: int, tolerance: float, n_cycles: int = 2) -> "Climb":
        """Go on until `history` has `n_steps` entries, or the last cycles have each gained at most `tolerance`."""
        while len(self.history) < n_steps and not self.has_stalled(tolerance, n_cycles):
            next(self._ascent)
        return self

    def finish(self, n_steps: int, tolerance: float) -> bool:
        """Run to a maximum. Returns whether it got there."""
        while self.run(n_steps, tolerance, 3).has_stalled(tolerance, 3):
            if self.log_likelihood == -np.inf or not self._revive(tolerance):
                return True
        return False

    def _revive(self, tolerance: float) -> bool:
        """A probability near zero gains nothing in a step even when it should grow, so try it larger outright."""
        n, raw, before = self.problem.n_states, self.raw, self.log_likelihood
        visits = exposures(self.occupancy, len(raw)) + 1
        is_stuck = (raw > 0) & (raw * visits < 0.01) & (self.next_raw > 1.001 * raw)
        is_stuck[n:-1] &= self.problem.family.is_counted
        is_stuck[-1] &= not self.problem.is_stationary
        for count in (1, 0.1, 0.01) if is_stuck.any() else ():
            self._evaluate(self.problem.steps.projected(np.where(is_stuck, count / visits, raw), raw))
            if self.log_likelihood > before + tolerance:
                self.gains, self._ascent = [], self._ascend(self.raw)
                return True
        return False

    @property
    def support(self) -> Support:
        if self._support is None:
            n = self.problem.n_states
            self._support = self.problem.family.support(self.raw[n:-1], self.occupancy[:n])
        return self._support

    @property
    def earned(self) -> float:
        """The log-likelihood, without what it owes to narrowness that the data cannot show."""
        return self.log_likelihood - float(self.support.unearned.sum())

    @property
    def price_of_a_state(self) -> float:
        """In nats, as BIC has it."""
        n = self.problem.n_states
        return (n + self.problem.family.size / 2) * math.log(self.occupancy[:n].sum() + 1)

    def rank(self) -> float:
        """Higher is better. A state on a handful of points must also pay for itself."""
        return self.earned - self.price_of_a_state * int(self.support.is_handful.sum())
