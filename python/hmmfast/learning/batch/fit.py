"""Maximum likelihood on a batch of data."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from hmmfast._data.excerpts import as_sample, varied_excerpt
from hmmfast._data.frames import Names
from hmmfast._data.inputs import Key
from hmmfast._data.roles import By, Given
from hmmfast._data.state_labels import KnownStates, StateNames
from hmmfast._data.symbols import Symbols
from hmmfast._util.checks import (
    MAX_LEARNED_STATES,
    Seed,
    random_generator,
    real_number,
    whole_number,
    worker_count,
)
from hmmfast._util.progress import progress_bar
from hmmfast.emissions.family import Options
from hmmfast.emissions.learner import learner_of
from hmmfast.learning.batch.candidates import SEARCH_STEPS, candidates
from hmmfast.learning.batch.constraints import Fixed, checked_initial, with_shared_variance
from hmmfast.learning.batch.final_stage import FinalStage
from hmmfast.learning.batch.labels import known_labels
from hmmfast.learning.batch.prior import Prior, checked_prior
from hmmfast.learning.batch.quasi_newton import fit_parametric
from hmmfast.learning.batch.request import Families, On, Request
from hmmfast.learning.batch.result import FitResult, Recipe
from hmmfast.learning.batch.search import Search
from hmmfast.learning.batch.sources import LocalData, Source
from hmmfast.learning.batch.stand_ins import starts_from_stand_ins
from hmmfast.learning.batch.tabulated import TabulatedData
from hmmfast.learning.batch.training import Training, check_magnitude, contradicts, read_training, training_for
from hmmfast.model import HMM
from hmmfast.parametric import ParametricHMM
from hmmfast.storage import replaced
from hmmfast.transitions.stays import example_of


def fit(
    y: Any,
    start: int | HMM | None = None,
    family: Families = None,
    *,
    lengths: ArrayLike | None = None,
    by: By = None,
    inputs: Any = None,
    on: On = None,
    time: Key | None = None,
    min_duration: ArrayLike | None = None,
    durations: str | None = None,
    initial: str | None = None,
    fixed: Fixed = None,
    shared_variance: bool = False,
    known_states: Any = None,
    prior: float = 0.0,
    symbols: Symbols | Mapping[Any, Symbols] = None,
    unknown: str = "error",
    components: int | None = None,
    covariance_type: str | None = None,
    order: int | None = None,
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
    y, lengths, by, inputs, workers
        As for `HMM.log_likelihood`.
    start : int or HMM
        A number of states, which come back in order of their means; or a model to climb from, whose zeros and
        order of states are kept. By default there is a state for each label of `known_states`.
    family : str
        With a number of states: a family's name, such as "gaussian", "gamma" or "poisson", or a family of scipy.stats.
        The default is categorical for text, and otherwise Gaussian. A dict gives each column of a frame its own.
    on : dict
        With a number of states: from "transition", "initial" or a family's parameter, such as "means", to the names or
        positions of its inputs. With several families, the parameter is named as in "step.means".
    time : str or int
        With a number of states: the input that holds uneven times. The transitions are then Rates.
    min_duration : int or (N,)
        With a number of states: the fewest steps that a stay lasts. Several are for the states in order of their means.
    durations : "negative_binomial" or "poisson"
        With a number of states: the family of a stay's further steps, which are otherwise geometric.
    initial : "free" or "stationary", optional
        The law of the first state. By default it is estimated, but with S sequences no state gets less than
        1 / (N (S + 1)), so that the model can read data that begins in any state. "free" has no such floor, and
        "stationary" is the chain's stationary law. That is the default with durations or min_duration, unless a start
        model has an initial law: under any other, each sequence begins with the first step of a stay.
    fixed
        What keeps its value in `start`: names such as "transition", "initial", "emission", "means" or "means[0]", or
        positions in `start.parameters`, or a boolean mask over them.
    shared_variance : bool
        One variance in each column, or one covariance, for all states.
    known_states : (T,)
        The state at each step where it is known, and -1 or a missing value elsewhere; or the name of such a column.
        Labels that are not the states' numbers become the model's `state_names`.
    prior : float
        Each state is drawn to the pooled fit by this many observations, and each row of transitions to equal odds by
        this many moves.
    symbols
        The alphabet of a categorical family. By default it is what occurs in `y`. A dict gives several by column.
    unknown : "error" or "missing"
        What a symbol outside that alphabet is, in `y` and to the fitted model.
    components, covariance_type
        For "gaussian_mixture": how many in each state (2), and "spherical", "diag" (the default), "full" or "tied".
    order : int
        For "autoregressive" and "hamilton": how many lags (1).
    restarts : int
        How many starts to try beyond the first. By default none for a given model, and otherwise more for less data.
    rng
        The seed of those starts.
    max_iter, tol
        The last climb stops after this many E-steps, or when three cycles in a row each gain under `tol` nats.
    progress : bool
        Whether to show a progress bar. By default one appears on a terminal after two seconds.
    """
    if isinstance(start, ParametricHMM) and (
        initial == "stationary" or shared_variance or known_states is not None or restarts
    ):
        raise ValueError("a ParametricHMM takes no initial, shared_variance, known_states or restarts")
    known, y = (None, y) if known_states is None else KnownStates.read(known_states, y)
    start, names = _start_and_names(start, fixed, known)
    stays = None if isinstance(start, HMM) else example_of(durations, min_duration, start)
    initial = checked_initial(initial, start, stays)
    effort = checked_effort(restarts, rng, max_iter, tol, progress, workers)
    given = Given(lengths, inputs, by)
    options = Options(shared_variance, components, covariance_type, order)
    if isinstance(start, HMM):
        if unknown != "error":
            raise ValueError("unknown goes with a number of states: give it to the start model's Categorical")
        start = checked_start(start, family, symbols, options, on, time, min_duration, durations)
        is_stationary = start.core.is_stationary if isinstance(start, ParametricHMM) else initial == "stationary"
        training = training_for(start, y, given, is_stationary)
    else:
        request = Request(family, symbols, options, on, time, stays, unknown)
        training = read_training(y, given, request, initial == "stationary")
    refit = partial(fit_training, start=start, effort=effort, initial=initial, fixed=fixed, prior=checked_prior(prior))
    refit = partial(refit, state_names=names)
    n_states = start.n_states if isinstance(start, HMM) else start
    result = refit(training, known_states=None if known is None else known.numbered(names, n_states))
    result._recipe = Recipe(training, refit)
    return result


def _start_and_names(
    start: int | HMM | None, fixed: Fixed, known: KnownStates | None
) -> tuple[int | HMM, StateNames | None]:
    if isinstance(start, HMM):
        return start, start.state_names
    if start is not None:
        n_states = checked_n_states(start, fixed)
        return n_states, None if known is None else known.names_for(n_states)
    if known is None or not known.labels:
        raise TypeError("fit needs a number of states or a start model, unless known_states has labels")
    if len(known.labels) > MAX_LEARNED_STATES:
        raise ValueError(
            f"known_states has {len(known.labels):,} labels, but the limit is {MAX_LEARNED_STATES:,} states"
        )
    return checked_n_states(len(known.labels), fixed), known.names_for(None)


def checked_start(start: HMM, family: Families, symbols: Any, options: Options, on: On, *of_chain: Any) -> HMM:
    """The model to climb from. `of_chain` has the arguments time, min_duration and durations."""
    sets_chain = on or any(argument is not None for argument in of_chain)
    if symbols is not None or options.sets_form or contradicts(family, start) or sets_chain:
        raise ValueError(
            "family and symbols, like a family's options, on, time, min_duration and durations, go with a number of "
            "states: a start model has its own"
        )
    return with_shared_variance(start) if options.shared_variance else start


def checked_n_states(start: Any, fixed: Fixed) -> int:
    n_states = whole_number("start (a model or a number of states)", start, 1, MAX_LEARNED_STATES)
    if fixed is not None:
        raise ValueError("fixed needs a start model, from which to take the values")
    return n_states


class Effort(NamedTuple):
    """Arguments of `fit`, checked."""

    restarts: int | None = None
    rng: Seed = 0
    max_iter: int = 5000
    tol: float = 1e-7
    progress: bool | None = None
    workers: int = 0


def checked_effort(
    restarts: int | None, rng: Seed, max_iter: int, tol: float, progress: bool | None, workers: int | None = None
) -> Effort:
    return Effort(
        None if restarts is None else whole_number("restarts", restarts, 0, 100_000),
        rng,
        whole_number("max_iter", max_iter, 1),
        max(real_number("tol", tol), 0),
        progress,
        worker_count(workers),
    )


class Elsewhere(NamedTuple):
    """Data that is not in memory, and has been checked where it is."""

    source: Source
    n_terms: int


def fit_training(
    training: Training,
    start: int | HMM,
    effort: Effort,
    initial: str | None = None,
    fixed: Fixed = None,
    known_states: Any = None,
    elsewhere: Elsewhere | None = None,
    prior: float = 0.0,
    state_names: StateNames | None = None,
) -> FitResult:
    """`fit`, once its data has been read. If that is `elsewhere`, `training` has only the excerpt for the search."""
    data, example, chain, names = training
    n_observed = training.count_terms() if elsewhere is None else elsewhere.n_terms
    if n_observed == 0:
        raise ValueError("y has no observations to fit" + (", with all their lags" if example.n_conditioned else ""))
    if example.n_states is not None:
        check_magnitude(data)
    if not (isinstance(start, HMM) or example.is_compiled):
        return _named(_fit_by_stand_ins(training, start, effort, initial, known_states, prior), None, state_names)
    limits = effort.max_iter, effort.tol
    pull = Prior(prior, data, n_observed, chain) if prior else None
    with progress_bar(effort.progress, "fit") as tick:
        if isinstance(start, ParametricHMM):
            local = LocalData(data, effort.workers).with_prior(pull)
            return fit_parametric(start.with_columns(names), local, fixed, n_observed, *limits, tick)
        part = data if elsewhere else varied_excerpt(data, SEARCH_STEPS)
        part = part if training.count_terms(part) else data
        sample = as_sample(part)
        search = Search(learner_of(example, sample), part, random_generator(effort.rng), effort.workers, tick, chain)
        n = start.n_states if isinstance(start, HMM) else start
        form = start if isinstance(start, HMM) else search.start_run(search.quantile_start(n)).whole
        labels = None if known_states is None else known_labels(known_states, data)
        kind = LocalData if example.is_compiled else TabulatedData
        source = elsewhere.source if elsewhere else kind(data, effort.workers, labels).with_prior(pull)
        stage = FinalStage(search.learner, source, form, initial, fixed, tick, search.chain, sample)
        result = stage.result(candidates(stage, data, search, effort.restarts, effort.max_iter), n_observed, *limits)
    return _named(result, names, start.state_names if isinstance(start, HMM) else state_names)


def _named(result: FitResult, columns: Names | None, states: StateNames | None) -> FitResult:
    if columns is not None or states is not None:
        result.model = replaced(result.model, columns=columns or result.model.columns, state_names=states)
    return result


def _fit_by_stand_ins(
    training: Training, n: int, effort: Effort, initial: str | None, known_states: Any, prior: float
) -> FitResult:
    """From a number of states, with a family of scipy.stats."""

    def fitted(training: Training, start: int | HMM, effort: Effort) -> FitResult:
        return fit_training(training, start, effort, initial, None, known_states, prior=prior)

    starts = starts_from_stand_ins(training, lambda simpler: fitted(simpler, n, effort).model, effort.workers)
    results = [
        fitted(training._replace(example=start.core.family, chain=start.core.form), start, effort._replace(restarts=0))
        for start in starts
    ]
    return max(results, key=lambda own: (-own._soundness.n_flawed_states, own.history[-1] - own._soundness.unearned))
