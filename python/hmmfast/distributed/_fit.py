"""EM with its E-step on the workers. The climb and the M-step are those of one machine."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array
from dask.bag.core import Bag
from dask.task_spec import List
from numpy.typing import ArrayLike

from hmmcore.em import Steps
from hmmfast._checks import Floats, Integers, real_number, whole_number
from hmmfast._failures import check_compiled, check_observations
from hmmfast._progress import progress_bar
from hmmfast._sequences import Sequences
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._bag import ManySequences, Outcome
from hmmfast.distributed._inference import read
from hmmfast.emissions.base import Emission
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning.candidates import SEARCH_STEPS
from hmmfast.learning.constraints import check_initial, with_shared_variance
from hmmfast.learning.em import Problem
from hmmfast.learning.families import Family, family_of
from hmmfast.learning.result import FitResult
from hmmfast.learning.task import Task
from hmmfast.learning.training import check_magnitude, count_observed, excerpt_rows
from hmmfast.model import HMM, Expectations, model_of
from hmmfast.parametric import ParametricHMM

Remote = LongSequence | ManySequences


def fit(
    data: Array | Bag,
    start: HMM,
    *,
    initial: str | None = None,
    fixed: str | Iterable[str] | ArrayLike | None = None,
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
    check_compiled(start.emission, "a fit on many machines")
    remote = read(start, data)
    remote.keep_for_fitting()
    sizes = remote.each(_survey, start.emission)
    if (n_observed := sum(size.n_observed for size in sizes)) == 0:
        raise ValueError("y has no observations to fit")
    start = with_shared_variance(start) if shared_variance else start
    family = _family(remote, start.emission, sizes)
    n_sequences = sum(size.n_sequences for size in sizes) if isinstance(remote, ManySequences) else 1
    with progress_bar(progress, "fit") as tick:
        task = Task(family, Sequences(family.sample), start, initial, fixed, None, 1, tick, n_sequences)
        task.problem.steps = _RemoteSteps(task.problem, task.data, remote)
        result = task.result([task.climb(task.form)], n_observed, *limits)
    return _RemoteFit(result, remote)


class _Size(NamedTuple):
    """Of one part of the data."""

    n_steps: int
    n_observed: int
    n_sequences: int


def _survey(emission: Emission, data: Sequences) -> _Size:
    check_observations(emission, data)
    if emission.n_states is not None:
        check_magnitude(data)
    return _Size(len(data.values), count_observed(data.values, emission._n_lags > 0), len(data.starts))


def _family(remote: Remote, example: Emission, sizes: list[_Size]) -> Family:
    """Its floors follow the scale of the same excerpt as on one machine, which is put together on a worker."""
    bounds = list(accumulate((size.n_steps for size in sizes), initial=0))
    rows = excerpt_rows(bounds[-1], SEARCH_STEPS) if bounds[-1] > SEARCH_STEPS else np.arange(bounds[-1])
    shares = [rows[slice(*rows.searchsorted([first, end]))] - first for first, end in pairwise(bounds)]
    graph, pieces = remote.tasks(_excerpt, SEARCH_STEPS // sum(size.n_observed > 0 for size in sizes) + 1, shares)
    return graph.compute([graph.add(_measure, 0, example, List(*pieces))])[0]


def _excerpt(n_spare: int, data: Sequences, rows: Integers) -> tuple[Floats, Floats]:
    """The rows asked for; and if they are all missing, some that are not, in case that is so in every part."""
    values = data.values[:, None] if data.values.ndim == 1 else data.values
    spare = rows[:0] if count_observed(values[rows]) else np.flatnonzero((values == values).any(axis=1))[:n_spare]
    return values[rows].astype(np.float64), values[spare].astype(np.float64)


def _measure(example: Emission, pieces: list[Any]) -> Family:
    pairs = (piece.value if isinstance(piece, Outcome) else piece for piece in pieces)
    sample, spare = map(np.vstack, zip(*pairs, strict=True))
    family = family_of(example, sample if count_observed(sample) else spare)
    family.sample = np.empty((0, sample.shape[1]))
    return family


class _RemoteSteps(Steps):
    """Steps on no observations, which take their counts from the workers."""

    def __init__(self, problem: Problem, nothing: Sequences, remote: Remote) -> None:
        super().__init__(problem.estimate, nothing.values, None, 1)
        self._family, self._remote, self._has_started = problem.family, remote, False

    def expect(self, raw: Floats) -> float:
        super().expect(raw)
        model = model_of(raw, self._family.emission(raw[raw.shape[1] : -1]), False)
        try:
            expected = self._remote.expect(model)
        except ImpossibleSequenceError:
            if not self._has_started:
                raise
            return -np.inf
        self._has_started = True
        transitions = expected.transition_gradient * model.transition
        self.counts[:] = np.vstack([transitions, expected.first_states, expected.statistics])
        self.occupancy[:] = expected.visits(model)
        return expected.log_likelihood


class _RemoteFit(FitResult):
    def __init__(self, result: FitResult, remote: Remote) -> None:
        self.__dict__.update(result.__dict__)
        self.model, self._remote = result.model.with_columns(remote.model.columns), remote

    def _expect(self, model: HMM) -> Expectations:
        return self._remote.expect(model)

    def pseudo_residuals(self) -> Floats:
        raise TypeError("the data of this fit is on the workers: call model.pseudo_residuals on a part of it")
