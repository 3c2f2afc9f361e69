"""Maximum likelihood on a batch of data."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._checks import (
    MAX_LEARNED_STATES,
    Floats,
    Seed,
    one_of,
    random_generator,
    real_number,
    whole_number,
    worker_count,
)
from hmmfast._failures import check_observations
from hmmfast._frames import names_in, picked
from hmmfast._progress import progress_bar
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission
from hmmfast.learning.constraints import free_mask, known_labels, labelled_start, with_shared_variance
from hmmfast.learning.em import Climb, Problem
from hmmfast.learning.families import family_of
from hmmfast.learning.quasi_newton import fit_parametric
from hmmfast.learning.result import FitResult
from hmmfast.learning.search import Search, distinct, improves, race, renumbered, step_cost
from hmmfast.learning.training import Symbols, as_sample, check_magnitude, count_observed, excerpt, read_training
from hmmfast.model import HMM, model_of
from hmmfast.parametric import ParametricHMM

_SEARCH_STEPS = 1 << 17  # of the data; the starts race on an excerpt this long
_SEARCH_SECONDS = (
    0.7  # roughly, for the starts and again for each round of regrouping, unless the least search takes longer
)
_ROUGH = 1e-3  # nats: the tolerance while maxima are only being compared


def fit(
    y: Any,
    start: int | HMM,
    family: str | None = None,
    *,
    lengths: ArrayLike | None = None,
    initial: str = "free",
    fixed: str | Iterable[str] | ArrayLike | None = None,
    shared_variance: bool = False,
    known_states: Any = None,
    symbols: Symbols = None,
    restarts: int | None = None,
    rng: Seed = 0,
    max_iter: int = 5000,
    tol: float = 1e-7,
    progress: bool | None = None,
    workers: int | None = None,
) -> FitResult:
    """The model of highest likelihood.

    Parameters
    ----------
    y, lengths, workers
        As for `HMM.log_likelihood`.
    start : int or HMM
        A number of states, which come back in order of their means; or a model to climb from, whose zeros and
        order of states are kept.
    family : "gaussian", "poisson" or "categorical"
        With a number of states. The default is categorical for text, and otherwise Gaussian.
    initial : "free" or "stationary"
        Whether the law of the first state is estimated, or is the chain's stationary law.
    fixed
        What keeps its value in `start`: names such as "transition", "initial", "emission", "means" or "means[0]", or
        positions in `start.parameters`, or a boolean mask over them.
    shared_variance : bool
        One variance for all states, in each column.
    known_states : (T,)
        The state at each step where it is known, and -1 or NaN elsewhere.
    symbols
        The alphabet of a categorical family. By default it is what occurs in `y`.
    restarts : int
        How many starts to try beyond the first. By default none for a given model, and otherwise more for less data.
    rng
        The seed of those starts.
    max_iter, tol
        The last climb stops after this many E-steps, or when three cycles in a row each gain under `tol` nats.
    progress : bool
        Whether to show a progress bar. By default one appears on a terminal after two seconds.
    """
    is_stationary = one_of("initial", initial, ("free", "stationary")) == "stationary"
    limits = whole_number("max_iter", max_iter, 1), max(real_number("tol", tol), 0)
    restarts = None if restarts is None else whole_number("restarts", restarts, 0, 100_000)
    names = (start.columns if isinstance(start, HMM) else None) or names_in(y)
    y = picked(y, names)
    if isinstance(start, HMM):
        if symbols is not None or str(family).lower() not in ("none", type(start.emission).__name__.lower()):
            raise ValueError("family and symbols go with a number of states: a start model has its own")
        data, example = start._gather(y, lengths), start.emission
        check_observations(example, data)
    else:
        start = whole_number("start (a model or a number of states)", start, 1, MAX_LEARNED_STATES)
        if fixed is not None:
            raise ValueError("fixed needs a start model, from which to take the values")
        data, example = read_training(y, lengths, family, symbols, shared_variance)
    n_observed = count_observed(data.values)
    if n_observed == 0:
        raise ValueError("y has no observations to fit")
    if example.n_states is not None:
        check_magnitude(data)

    with progress_bar(progress, "fit") as tick:
        if isinstance(start, ParametricHMM):
            if is_stationary or shared_variance or known_states is not None or restarts:
                raise ValueError("a ParametricHMM takes no initial, shared_variance, known_states or restarts")
            return fit_parametric(start.with_columns(names), data, fixed, n_observed, *limits, workers, tick)
        if isinstance(start, HMM) and shared_variance:
            start = with_shared_variance(start)
            example = start.emission
        task = _Task(example, data, start, is_stationary, fixed, known_states, random_generator(rng), workers, tick)
        result = task.result(task.candidates(restarts), n_observed, *limits)
    if names is not None:
        result.model = result.model.with_columns(names)
    return result


class _Task:
    def __init__(
        self,
        example: Emission,
        data: Sequences,
        start: int | HMM,
        is_stationary: bool,
        fixed: Any,
        known_states: Any,
        rng: "np.random.Generator",
        workers: int | None,
        tick: Callable[[], Any],
    ) -> None:
        self.start = start if isinstance(start, HMM) else None
        self.n = start.n_states if isinstance(start, HMM) else start
        self.data, self.is_stationary, self.workers, self.tick = data, is_stationary, workers, tick
        self.labels = None if known_states is None else known_labels(known_states, data, self.n)
        part = excerpt(data, _SEARCH_STEPS)
        if count_observed(part.values) == 0:
            part = data
        self.family = family_of(example, as_sample(part))
        self.search = Search(self.family, part, rng, worker_count(workers), tick)
        form = self.search.quantile_start(self.n) if self.start is None else self.start._raw()
        self.family.tied(form[self.n : -1])
        self.form, self.is_free = form, free_mask(self.start, fixed, form)
        if self.labels is not None:
            data = Sequences(np.column_stack([data.values, self.labels]), data.offsets)
        self.problem = Problem(
            self.family, data, form, self.is_free, worker_count(workers), tick, is_stationary, self.labels is not None
        )

    def constrained(self, raw: Floats) -> Climb:
        return Climb(self.problem, self.problem.steps.tidied(raw, self.form))

    def candidates(self, restarts: int | None) -> list[Climb]:
        """Climbs on all of the data and under every constraint, best first."""
        n, search = self.n, self.search
        if self.start is not None:
            others = search.starts(n, restarts or 0) if self.family.size else ()
            climbs = [self.constrained(raw) for raw in (self.form, *others)]
            return race(climbs, 2, 10, 300, _ROUGH) if len(climbs) > 1 else climbs

        affordable = _SEARCH_SECONDS / step_cost(len(search.data.values), n)
        count = restarts + 1 if restarts is not None else int(np.clip(affordable / 60, 8, 100 * n)) if n > 1 else 1
        finalists = race([search.climb(raw) for raw in search.starts(n, count)], 2 + count // 20, 10, 200, _ROUGH)
        if n > 1 and restarts != 0:
            finalists = distinct(finalists + self.regroup(search, finalists[0], affordable), _ROUGH)
            if search.data is not self.data and step_cost(len(self.data.values), n) < _SEARCH_SECONDS / 10:
                # The excerpt may have missed a state.
                whole = Search(self.family, self.data, search.rng, worker_count(self.workers), self.tick)
                best = whole.climb(finalists[0].raw).run(100, 10 * _ROUGH)
                finalists = distinct([best, *self.regroup(whole, best, 0)], _ROUGH)[:1]

        # Freeing the initial law is worth at most log N for each sequence, so it can reorder only close rivals.
        close = [climb.raw for climb in finalists if not improves(finalists[0], climb, 3 * np.log(n))][:6]
        if self.labels is not None:
            close = labelled_start(self.family, self.data, self.labels, close[0])
        elif len(self.data.bounds) == 2 and not self.is_stationary and affordable > 200 * n:
            close += [np.vstack([raw[:-1], corner + 1e-6]) for raw in close[:2] for corner in np.eye(n)]
        climbs = [self.constrained(raw) for raw in close]
        return race(climbs, 3, 20, 300, _ROUGH / 10) if len(climbs) > 1 else climbs

    def regroup(self, search: Search, best: Climb, affordable: float) -> list[Climb]:
        """Split and merge states, in as many ways as there is time for, until a round brings no gain."""
        found: list[Climb] = []
        n_exchanges = int(min(4 * self.n * self.n, affordable / 80))
        for _ in range(self.n + 2):
            climbs = [search.regrouped(best, self.n, 20, _ROUGH, is_sticky) for is_sticky in (True, False)]
            climbs += [search.exchanged(best, index % 2 == 0, _ROUGH) for index in range(n_exchanges)]
            if self.n > 2:
                # Two states that share one job are best merged first.
                fewer = search.climb(search.merged(best, self.n - 1)).run(10, _ROUGH)
                climbs.append(search.regrouped(fewer, self.n, 20, _ROUGH))
            found += race(climbs, 2 + n_exchanges // 20, 10, 200, _ROUGH)
            leader = max(found, key=Climb.rank)
            if not improves(leader, best, 0.01 if affordable > 2000 else 1):
                break
            best = leader
        return found

    def result(self, climbs: list[Climb], n_observed: int, max_iter: int, tolerance: float) -> FitResult:
        finished = []
        for climb in climbs:
            # A climb can collapse late, and then the next must be tried.
            finished.append((climb.finish(max_iter, tolerance), climb))
            if climb.rank()[0]:
                break
        has_arrived, best = max(finished, key=lambda pair: pair[1].rank())
        n, raw, is_free = self.n, best.raw, self.is_free
        if best.log_likelihood == -np.inf:
            model_of(raw, self.family.emission(raw[n:-1]), self.is_stationary)._expect(self.data, self.workers)
            raise ValueError("known_states is impossible under the start model's zeros")
        if self.start is None and self.labels is None:
            raw = renumbered(raw, self.family.order(raw[n:-1]))
        defect = best.defect()
        # A given model may have a state that its structure keeps out of reach.
        is_sound = defect is None or (self.start is not None and "empty" in defect)
        reason = "the likelihood stopped rising" if has_arrived else f"max_iter ({max_iter}) was reached"
        model = model_of(raw, self.family.emission(raw[n:-1]), self.is_stationary)
        reason += f", and {defect}" if defect else ""
        return FitResult(
            model,
            best.history,
            has_arrived and is_sound,
            reason,
            self.data,
            self.labels,
            is_free,
            n_observed,
            not is_sound,
        )
