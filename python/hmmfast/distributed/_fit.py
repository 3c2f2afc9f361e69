"""EM with its E-step on the workers. All else is as on one machine."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array
from dask.bag.core import Bag
from dask.task_spec import List

from hmmfast._data.excerpts import count_observed, count_terms, excerpt_rows
from hmmfast._data.lagged_rows import count_given
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats, Integers, real_number, whole_number
from hmmfast._util.progress import progress_bar
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._bag import ManySequences, Outcome
from hmmfast.distributed._inference import read
from hmmfast.emissions.densities import check_compiled, check_observations
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import Learner, learner_of
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning.batch.candidates import SEARCH_STEPS
from hmmfast.learning.batch.constraints import Constraints, Fixed, check_initial, with_shared_variance
from hmmfast.learning.batch.final_stage import FinalStage
from hmmfast.learning.batch.model_steps import GradientSteps, ModelSteps
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.sources import Source
from hmmfast.learning.batch.training import check_magnitude
from hmmfast.model import HMM
from hmmfast.parametric import ParametricHMM

Remote = LongSequence | ManySequences


def fit(
    data: Array | Bag,
    start: HMM,
    *,
    initial: str | None = None,
    fixed: Fixed = None,
    shared_variance: bool = False,
    max_iter: int = 5000,
    tol: float = 1e-7,
    progress: bool | None = None,
) -> FitResult:
    """As `hmmfast.fit` from a start model. Each pass sends a model to the workers and brings back its statistics.

    The workers hold the data for as long as the result lives, since its `standard_errors` make more passes.
    """
    if not isinstance(start, HMM) or isinstance(start, ParametricHMM):
        raise TypeError(f"start must be a plain HMM, such as hmmfast.fit finds on a sample, not {start!r:.80}")
    check_initial(initial, start)
    limits = whole_number("max_iter", max_iter, 1), max(real_number("tol", tol), 0)
    check_compiled(start.core.family, "a fit on many machines")
    remote = read(start, data)
    remote.keep_for_fitting()
    sizes = remote.each(_survey, start.core.family)
    n_observed = sum(size.n_observed for size in sizes)
    is_gappy = any(size.has_gaps for size in sizes)
    if isinstance(remote, LongSequence):
        remote.may_have_gaps = is_gappy
        n_observed = _count_across_gaps(remote, sizes) if is_gappy else n_observed
    if n_observed == 0:
        raise ValueError("y has no observations to fit")
    start = with_shared_variance(start) if shared_variance else start
    learner = _learner(remote, start.core.family, sizes)
    n_sequences = sum(size.n_sequences for size in sizes) if isinstance(remote, ManySequences) else 1
    source = _RemoteData(remote, n_sequences, is_gappy)
    with progress_bar(progress, "fit") as tick:
        stage = FinalStage(learner, source, start, initial, fixed, tick, start.core.form, np.empty((0, 0)))
        result = stage.result([stage.start_run(stage.form)], n_observed, *limits)
    result.model = result.model.with_columns(remote.model.columns)
    return result


class _Size(NamedTuple):
    """Of one part of the data."""

    n_steps: int
    n_observed: int
    n_sequences: int
    has_gaps: bool


def _survey(family: Family, data: Sequences) -> _Size:
    check_observations(family, data)
    if family.n_states is not None:
        check_magnitude(data)
    n_lags = family.n_lags
    return _Size(len(data.values), count_terms(data, family.inputs), len(data.starts), has_gaps(data.values, n_lags))


def _count_across_gaps(remote: LongSequence, sizes: list[_Size]) -> int:
    """The likelihood's terms, for an autoregression whose first observed values may lie in any chunks."""
    n_lags = remote.model.core.n_lags
    firsts = accumulate((size.n_steps for size in sizes), initial=0)
    counts, rows = zip(*remote.each(_first_observed, 2 * n_lags), strict=True)
    times = np.concatenate([first + own for first, own in zip(firsts, rows, strict=False)])
    return sum(counts) - count_given(times, np.zeros(1, np.int64), n_lags)


def _first_observed(limit: int, data: Sequences) -> tuple[int, Integers]:
    """How many values are observed, and the rows of the first of them."""
    rows = np.flatnonzero(~np.isnan(data.values[:, 0]))
    return len(rows), rows[:limit].copy()


def _learner(remote: Remote, example: Family, sizes: list[_Size]) -> Learner:
    """Its floors follow the scale of the same excerpt as on one machine, which is put together on a worker."""
    bounds = list(accumulate((size.n_steps for size in sizes), initial=0))
    rows = excerpt_rows(bounds[-1], SEARCH_STEPS) if bounds[-1] > SEARCH_STEPS else np.arange(bounds[-1])
    shares = [rows[slice(*rows.searchsorted([first, end]))] - first for first, end in pairwise(bounds)]
    n_filled = max(sum(size.n_observed > 0 for size in sizes), 1)
    graph, pieces = remote.tasks(_excerpt, SEARCH_STEPS // n_filled + 1, shares)
    return graph.compute([graph.add(_measure, 0, example, List(*pieces))])[0]


def _excerpt(n_spare: int, data: Sequences, rows: Integers) -> tuple[Floats, Floats]:
    """The rows asked for; and if they are all missing, some that are not, in case that is so in every part."""
    values = data.values[:, None] if data.values.ndim == 1 else data.values
    spare = rows[:0] if count_observed(values[rows]) else np.flatnonzero((values == values).any(axis=1))[:n_spare]
    return values[rows].astype(np.float64), values[spare].astype(np.float64)


def _measure(example: Family, pieces: list[Any]) -> Learner:
    pairs = (piece.value if isinstance(piece, Outcome) else piece for piece in pieces)
    sample, spare = map(np.vstack, zip(*pairs, strict=True))
    learner = learner_of(example, sample if count_observed(sample) else spare)
    learner.sample = np.empty((0, sample.shape[1]))
    return learner


class _RemoteData(Source):
    def __init__(self, remote: Remote, n_sequences: int, has_gaps: bool) -> None:
        self._remote = remote
        self.n_sequences = n_sequences
        self._has_gaps = has_gaps
        self._has_started = False

    def em_steps(self, learner: Learner, constraints: Constraints) -> ModelSteps:
        steps = GradientSteps if self._has_gaps else ModelSteps
        return steps(self._remote.model.core.row_width, learner, constraints, self._e_step)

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
