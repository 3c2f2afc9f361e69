"""Baum-Welch from one start, accelerated by squared extrapolation."""

import math
from collections.abc import Iterator

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast._util.progress import Tick
from hmmfast._util.table import emission_part, initial_part, transition_part
from hmmfast.emissions.learner import LEAST_PROBABILITY, Learner
from hmmfast.emissions.support import Support
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.learning.batch.sources import Source
from hmmfast.transitions.form import ChainForm
from hmmfast.transitions.stationary import stationary_law, stationary_sensitivity

_LEAST_LEAP = 1.1  # steps: a shorter one is not worth judging
_MOST_HALVINGS = 20  # of a step of Newton's method that has lost height


def floors_of(learner: Learner, chain: ChainForm, table: Floats, least_initial: float = 0.0) -> Floats:
    """The least value of each number of a table. A start below a floor lowers it, except for `least_initial`."""
    floors = np.full(table.shape, LEAST_PROBABILITY)
    layout = chain.layout(table.shape[1])
    layout.emission(floors)[:] = learner.floors()
    layout.opening(floors)[:] = -np.inf
    if chain.transition is not None:
        layout.coefficients(floors)[:] = chain.transition.least_coefficient
    floors = np.minimum(floors, table)
    initial_part(floors)[:] = np.maximum(initial_part(floors), least_initial)
    return floors


class EMProblem:
    """The EM map: a source's E-step, then the M-step under the constraints. `tick` is called at each pass."""

    def __init__(self, learner: Learner, source: Source, constraints: Constraints, tick: Tick) -> None:
        self.learner = learner
        self.n_states = constraints.form.shape[1]
        self.chain = constraints.chain
        self.layout = self.chain.layout(self.n_states)
        self.is_stationary = constraints.is_stationary
        self.may_overshoot = not self.chain.is_plain or not all(
            part.has_exact_m_step for part, _ in learner.example.parts()
        )
        self.steps = source.em_steps(learner, constraints)
        self._source = source
        self._tick = tick

    def extrapolate(self, first: Floats, second: Floats, third: Floats, longest: float) -> tuple[Floats, float]:
        """A leap from three tables in a row, and its length in steps."""
        leap, stride = self.steps.extrapolate(first, second, third, longest)
        if self._source.steps_after_a_leap and stride > _LEAST_LEAP:
            leap = self.step(leap)[1]
        return leap, stride

    def step(self, table: Floats) -> tuple[float, Floats]:
        """The log-likelihood at `table`, and the next table."""
        self._tick()
        n = self.n_states
        finds_law = self.is_stationary and self.chain.is_plain  # for any other, the kernels do all this
        if finds_law:
            initial_part(table)[:] = stationary_law(transition_part(table))
        log_likelihood = self.steps.expect(table)
        if log_likelihood == -np.inf:
            return log_likelihood, table
        if finds_law:
            # The start pulls on Q as these extra counts do. The constant only damps the step.
            sensitivity = stationary_sensitivity(transition_part(table), initial_part(table))
            first = self.steps.counts[n]
            pull = sensitivity @ first + 2 * (np.abs(sensitivity) @ first).max()
            self.steps.counts[:n] += transition_part(table) * np.outer(initial_part(table), pull)
        return log_likelihood, self.steps.maximise()


class EMRun:
    """A resumable ascent. `whole` is the best table so far, and `history` its log-likelihood after each E-step."""

    def __init__(self, problem: EMProblem, table: Floats) -> None:
        self.problem = problem
        self.whole = table
        self.log_likelihood = -np.inf
        self.history: list[float] = []
        self.next_whole = table
        self.counts = table
        self.occupancy = np.ones(problem.n_states + 1)
        self.gains: list[float] = []
        """Of each cycle of extrapolation."""
        self._ascent = self._ascend(table)
        self._support: Support | None = None

    @property
    def table(self) -> Floats:
        """`whole`, made plain."""
        return self.problem.layout.plain(self.whole)

    @property
    def next_table(self) -> Floats:
        """The same after one more M-step."""
        return self.problem.layout.plain(self.next_whole)

    def _evaluate(self, table: Floats) -> tuple[float, Floats]:
        log_likelihood, following = self.problem.step(table)
        if log_likelihood > self.log_likelihood:
            self.log_likelihood = log_likelihood
            self.whole = table
            self.next_whole = following
            self.counts, self.occupancy = self.problem.steps.counts.copy(), self.problem.steps.occupancy.copy()
            self._support = None
        self.history.append(self.log_likelihood)
        return log_likelihood, following

    def _ascend(self, first: Floats) -> Iterator[None]:
        at_first, second = self._evaluate(first)
        longest = 4.0
        while True:
            before = self.log_likelihood
            yield
            plain, third = self._evaluate(second)
            for _ in range(_MOST_HALVINGS if self.problem.may_overshoot else 0):
                if plain >= at_first - 1e-9 - 1e-13 * abs(at_first):
                    break
                second = first + (second - first) / 2
                yield
                plain, third = self._evaluate(second)
            leap, stride = self.problem.extrapolate(first, second, third, longest)
            at_first = plain
            first = second
            second = third
            if stride > _LEAST_LEAP:
                # A leap is judged after one more step, which undoes its overshoot in the fast directions.
                yield
                landing = self._evaluate(leap)[1]
                yield
                height, following = self._evaluate(landing)
                if height >= plain:
                    at_first = height
                    first = landing
                    second = following
                    longest = max(longest, 4 * stride)
                else:
                    longest = max(stride / 4, 2)
            self.gains.append(self.log_likelihood - before)

    def has_stalled(self, tolerance: float, n_cycles: int = 2) -> bool:
        if self.log_likelihood == -np.inf:
            return bool(self.history)
        noise = 1e-14 * abs(self.log_likelihood)
        return len(self.gains) >= n_cycles and max(self.gains[-n_cycles:]) <= tolerance + noise

    def advance(self, n_steps: int, tolerance: float, n_cycles: int = 2) -> "EMRun":
        """Go on until `history` has `n_steps` entries, or the last cycles have each gained at most `tolerance`."""
        while len(self.history) < n_steps and not self.has_stalled(tolerance, n_cycles):
            next(self._ascent)
        return self

    def finish(self, n_steps: int, tolerance: float) -> bool:
        """Run to a maximum. Returns whether it got there."""
        while self.advance(n_steps, tolerance, n_cycles=3).has_stalled(tolerance, 3):
            if self.log_likelihood == -np.inf or not self._revive(tolerance):
                return True
        return False

    def _revive(self, tolerance: float) -> bool:
        """A probability near zero gains nothing in a step even when it should grow, so try it larger outright."""
        table = self.whole
        layout = self.problem.layout
        before = self.log_likelihood
        visits = layout.exposures(self.occupancy, len(table)) + 1
        is_stuck = (table > 0) & (table * visits < 0.01) & (self.next_whole > 1.001 * table)
        layout.emission(is_stuck)[:] &= self.problem.learner.is_counted
        layout.transition(is_stuck)[:] &= self.problem.chain.transition is None
        layout.opening(is_stuck)[:] = False
        initial_part(is_stuck)[:] &= not (self.problem.is_stationary or self.problem.chain.opening)
        if not is_stuck.any():
            return False
        for count in (1, 0.1, 0.01):
            self._evaluate(self.problem.steps.projected(np.where(is_stuck, count / visits, table), table))
            if self.log_likelihood > before + tolerance:
                self.gains, self._ascent = [], self._ascend(self.whole)
                return True
        return False

    @property
    def support(self) -> Support:
        if self._support is None:
            n = self.problem.n_states
            self._support = self.problem.learner.support(emission_part(self.table), self.occupancy[:n])
        return self._support

    @property
    def earned(self) -> float:
        """The log-likelihood, without what it owes to narrowness that the data cannot show."""
        return self.log_likelihood - float(self.support.unearned.sum())

    @property
    def price_of_a_state(self) -> float:
        """In nats, as BIC has it."""
        n = self.problem.n_states
        return (n + self.problem.learner.n_numbers / 2) * math.log(self.occupancy[:n].sum() + 1)

    def rank(self) -> float:
        """Higher is better. A state on a handful of points must also pay for itself."""
        return self.earned - self.price_of_a_state * int(self.support.is_handful.sum())
