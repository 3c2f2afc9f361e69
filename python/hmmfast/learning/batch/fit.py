"""Maximum likelihood on a batch of data."""

from typing import Any

from numpy.typing import ArrayLike

from hmmfast._data.excerpts import as_sample, count_terms, varied_excerpt
from hmmfast._data.frames import names_in, picked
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
from hmmfast.emissions.densities import check_observations
from hmmfast.emissions.family import Options
from hmmfast.emissions.learner import learner_of
from hmmfast.learning.batch.candidates import SEARCH_STEPS, candidates
from hmmfast.learning.batch.constraints import Fixed, check_initial, with_shared_variance
from hmmfast.learning.batch.final_stage import FinalStage
from hmmfast.learning.batch.labels import known_labels
from hmmfast.learning.batch.quasi_newton import fit_parametric
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.search import Search
from hmmfast.learning.batch.sources import LocalData
from hmmfast.learning.batch.tabulated import TabulatedData
from hmmfast.learning.batch.training import check_magnitude, contradicts, read_training
from hmmfast.model import HMM
from hmmfast.parametric import ParametricHMM


def fit(
    y: Any,
    start: int | HMM,
    family: str | None = None,
    *,
    lengths: ArrayLike | None = None,
    initial: str | None = None,
    fixed: Fixed = None,
    shared_variance: bool = False,
    known_states: Any = None,
    symbols: Symbols = None,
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
    y, lengths, workers
        As for `HMM.log_likelihood`.
    start : int or HMM
        A number of states, which come back in order of their means; or a model to climb from, whose zeros and
        order of states are kept.
    family : str
        With a number of states: a family's name, such as "gaussian", "gaussian_mixture", "poisson" or "categorical".
        The default is categorical for text, and otherwise Gaussian.
    initial : "free" or "stationary", optional
        The law of the first state. By default it is estimated, but with S sequences no state gets less than
        1 / (N (S + 1)), so that the model can read data that begins in any state. "free" has no such floor, and
        "stationary" is the chain's stationary law.
    fixed
        What keeps its value in `start`: names such as "transition", "initial", "emission", "means" or "means[0]", or
        positions in `start.parameters`, or a boolean mask over them.
    shared_variance : bool
        One variance in each column, or one covariance, for all states.
    known_states : (T,)
        The state at each step where it is known, and -1 or NaN elsewhere.
    symbols
        The alphabet of a categorical family. By default it is what occurs in `y`.
    components, covariance_type
        For "gaussian_mixture": how many in each state (2), and "spherical", "diag" (the default), "full" or "tied".
    order : int
        For "autoregressive": how many lags (1).
    restarts : int
        How many starts to try beyond the first. By default none for a given model, and otherwise more for less data.
    rng
        The seed of those starts.
    max_iter, tol
        The last climb stops after this many E-steps, or when three cycles in a row each gain under `tol` nats.
    progress : bool
        Whether to show a progress bar. By default one appears on a terminal after two seconds.
    """
    check_initial(initial, start)
    limits = whole_number("max_iter", max_iter, 1), max(real_number("tol", tol), 0)
    n_workers = worker_count(workers)
    restarts = None if restarts is None else whole_number("restarts", restarts, 0, 100_000)
    names = (start.columns if isinstance(start, HMM) else None) or names_in(y)
    y = picked(y, names)
    options = Options(shared_variance, components, covariance_type, order)
    if isinstance(start, HMM):
        if symbols is not None or options.sets_form or contradicts(family, start):
            raise ValueError(
                "family and symbols, like a family's options, go with a number of states: a start model has its own"
            )
        data = start.core.reader.sequences(y, lengths)
        example = start.core.family
        check_observations(example, data)
    else:
        start = whole_number("start (a model or a number of states)", start, 1, MAX_LEARNED_STATES)
        if fixed is not None:
            raise ValueError("fixed needs a start model, from which to take the values")
        data, example = read_training(y, lengths, family, symbols, options)
    n_observed = count_terms(data, example.n_lags)
    if n_observed == 0:
        raise ValueError("y has no observations to fit" + (", with all their lags" if example.n_lags else ""))
    if example.n_states is not None:
        check_magnitude(data)

    with progress_bar(progress, "fit") as tick:
        if isinstance(start, ParametricHMM):
            if initial == "stationary" or shared_variance or known_states is not None or restarts:
                raise ValueError("a ParametricHMM takes no initial, shared_variance, known_states or restarts")
            return fit_parametric(
                start.with_columns(names), LocalData(data, n_workers), fixed, n_observed, *limits, tick
            )
        if isinstance(start, HMM) and shared_variance:
            start = with_shared_variance(start)
            example = start.core.family
        part = varied_excerpt(data, SEARCH_STEPS)
        part = part if count_terms(part, example.n_lags) else data
        search = Search(learner_of(example, as_sample(part)), part, random_generator(rng), n_workers, tick)
        n = start.n_states if isinstance(start, HMM) else start
        form = start if isinstance(start, HMM) else search.start_run(search.quantile_start(n)).table
        labels = None if known_states is None else known_labels(known_states, data, n)
        source = (LocalData if example.is_compiled else TabulatedData)(data, n_workers, labels)
        stage = FinalStage(search.learner, source, form, initial, fixed, tick)
        result = stage.result(candidates(stage, data, search, restarts, limits[0]), n_observed, *limits)
    if names is not None:
        result.model = result.model.with_columns(names)
    return result
