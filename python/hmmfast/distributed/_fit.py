"""EM with its E-step on the workers. All else is as on one machine."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array
from dask.bag.core import Bag
from numpy.typing import ArrayLike

from hmmfast._data.excerpts import count_terms
from hmmfast._data.inputs import Inputs, Key
from hmmfast._data.lagged_rows import count_given
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._data.symbols import Symbols
from hmmfast._inference.parts import Expectations, reader_of
from hmmfast._util.checks import Floats, Integers, Seed
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._excerpt import Excerpts
from hmmfast.distributed._form import read_form
from hmmfast.distributed._inference import Remote, remote_of
from hmmfast.emissions.densities import check_compiled, check_observations
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.learner import Learner
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning.batch.constraints import Constraints, Fixed, checked_initial
from hmmfast.learning.batch.fit import Elsewhere, checked_effort, checked_n_states, checked_start, fit_training
from hmmfast.learning.batch.model_steps import GradientSteps, ModelSteps
from hmmfast.learning.batch.request import Families, On, Request
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.sources import Source
from hmmfast.learning.batch.training import Training, check_magnitude, check_training
from hmmfast.model import HMM
from hmmfast.parametric import ParametricHMM
from hmmfast.transitions.stays import example_of


def fit(
    data: Array | Bag,
    start: int | HMM,
    family: Families = None,
    *,
    inputs: Any = None,
    on: On = None,
    time: Key | None = None,
    min_duration: ArrayLike | None = None,
    durations: str | None = None,
    initial: str | None = None,
    fixed: Fixed = None,
    shared_variance: bool = False,
    symbols: Symbols | Mapping[Any, Symbols] = None,
    components: int | None = None,
    covariance_type: str | None = None,
    order: int | None = None,
    restarts: int | None = None,
    rng: Seed = 0,
    max_iter: int = 5000,
    tol: float = 1e-7,
    progress: bool | None = None,
) -> FitResult:
    """As `hmmfast.fit`. Each pass sends a model to the workers and brings back its statistics.

    The search for starts runs on this machine, on an excerpt. The workers hold the data for as long as the result
    lives, since its `standard_errors` make more passes.
    """
    if isinstance(start, ParametricHMM):
        raise TypeError("a fit on many machines cannot take a ParametricHMM: use hmmfast.fit")
    start = start if isinstance(start, HMM) else checked_n_states(start, fixed)
    stays = None if isinstance(start, HMM) else example_of(durations, min_duration, start)
    initial = checked_initial(initial, start, stays)
    effort = checked_effort(restarts, rng, max_iter, tol, progress)
    options = Options(shared_variance, components, covariance_type, order)
    is_stationary = initial == "stationary"
    remote = remote_of(data, inputs)
    if isinstance(start, HMM):
        start = checked_start(start, family, symbols, options, on, time, min_duration, durations)
        example, chain, names = start.core.family, start.core.form, start.columns
        n_columns = start.core.kernel.n_columns
    else:
        request = Request(family, symbols, options, on, time, stays)
        reading = read_form(remote, request)
        (example, chain), names = reading.form(request, is_stationary), reading.names
        n_columns = len(example.sources())
    check_compiled(example, "a fit on many machines")
    reader = reader_of(example, n_columns, chain, is_stationary)._replace(names=names)
    names = remote.keep(reader, int(chain.has_inputs))
    survey = _Survey(example, reader.inputs, not isinstance(start, HMM))
    excerpt, elsewhere = _surveyed(remote, survey, len(reader.sources))
    return fit_training(Training(excerpt, example, chain, names), start, effort, initial, fixed, elsewhere=elsewhere)


class _Survey(NamedTuple):
    """What a part needs to check and count its rows."""

    example: Family
    inputs: Inputs
    takes_form: bool
    """Whether the model takes its form from the data."""


class _Size(NamedTuple):
    """Of one part of the data."""

    n_steps: int
    n_terms: int
    n_sequences: int
    has_gaps: bool


def _size(survey: _Survey, data: Sequences, first_row: int) -> _Size:
    example = survey.example
    (check_training if survey.takes_form else check_observations)(example, data)
    if example.n_states is not None:
        check_magnitude(data)
    n_terms = count_terms(data, survey.inputs, max(example.n_conditioned - first_row, 0))
    return _Size(len(data.values), n_terms, len(data.starts), has_gaps(data.values, example.n_lags))


def _surveyed(remote: Remote, survey: _Survey, row_width: int) -> tuple[Sequences, Elsewhere]:
    """The excerpt for the search, and all of the data."""
    sizes = remote.each(_size, survey, remote.first_rows)
    n_terms = sum(size.n_terms for size in sizes)
    is_gappy = any(size.has_gaps for size in sizes)
    n_sequences = sum(size.n_sequences for size in sizes)
    if isinstance(remote, LongSequence):
        remote.may_have_gaps = is_gappy
        n_terms = _count_across_gaps(remote, sizes, survey.example.n_lags) if is_gappy else n_terms
        n_sequences = 1
    elsewhere = Elsewhere(_RemoteData(remote, row_width, n_sequences, is_gappy), n_terms)
    if n_terms == 0:
        return Sequences(np.empty((0, row_width))), elsewhere
    excerpts = Excerpts(remote, [size.n_steps for size in sizes])
    excerpt = excerpts.varied()
    if count_terms(excerpt, survey.inputs, survey.example.n_conditioned) == 0:
        excerpt = excerpts.of_observed(survey.inputs, sum(size.n_terms > 0 for size in sizes))
    return excerpt, elsewhere


def _count_across_gaps(remote: LongSequence, sizes: list[_Size], n_lags: int) -> int:
    """The likelihood's terms, for an autoregression whose first observed values may lie in any chunks."""
    firsts = accumulate((size.n_steps for size in sizes), initial=0)
    counts, rows = zip(*remote.each(_first_observed, 2 * n_lags), strict=True)
    times = np.concatenate([first + own for first, own in zip(firsts, rows, strict=False)])
    return sum(counts) - count_given(times, np.zeros(1, np.int64), n_lags)


def _first_observed(limit: int, data: Sequences) -> tuple[int, Integers]:
    """How many values are observed, and the rows of the first of them."""
    rows = np.flatnonzero(~np.isnan(data.values[:, 0]))
    return len(rows), rows[:limit].copy()


class _RemoteData(Source):
    def __init__(self, remote: Remote, row_width: int, n_sequences: int, has_gaps: bool) -> None:
        self._remote = remote
        self._row_width = row_width
        self.n_sequences = n_sequences
        self._has_gaps = has_gaps
        self._has_started = False

    def em_steps(self, learner: Learner, constraints: Constraints) -> ModelSteps:
        steps = GradientSteps if self._has_gaps else ModelSteps
        return steps(self._row_width, learner, constraints, self._e_step)

    def _e_step(self, model: HMM) -> Expectations | None:
        """Data that is impossible under the first model raises its error."""
        try:
            expected = self.expect(model)
        except ImpossibleSequenceError:
            if not self._has_started:
                raise
            return None
        self._has_started = True
        return expected

    def expect(self, model: HMM) -> Expectations:
        return self._remote.expect(model)

    def pseudo_residuals(self, model: HMM) -> Floats:
        raise TypeError("the data of this fit is on the workers: call model.pseudo_residuals on a part of it")
