"""What the inference calls return. Rows of many sequences are concatenated; `split` parts them again."""

import copy
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.alphabet import Alphabet
from hmmfast._data.sequences import Sequences
from hmmfast._data.state_labels import StateNames
from hmmfast._util.checks import Floats, Integers, real_array, require
from hmmfast._util.report import Report

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 16


def total_of(log_probs: float | Floats) -> float:
    return log_probs if isinstance(log_probs, float) else float(log_probs.sum())


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("a data frame needs pandas, which hmmfast's `all` extra installs") from None
    return pandas


class Result:
    """Arrays with a row for each observation, named in `_ARRAYS`, and a log-probability for each sequence."""

    _ARRAYS: ClassVar[tuple[str, ...]]
    _TOTAL: ClassVar[str] = "log_likelihood"
    _offsets: Integers | None = None
    _labels: Any = None
    _order: Integers | None = None
    """The frame's row for each step of the sequences in turn, if the arrays are in the frame's order."""
    _state_names: StateNames | None = None

    def __init__(self, sequences: Sequences, log_probs: float | Floats, *arrays: NDArray[Any]) -> None:
        self._offsets = sequences.offsets
        self._labels = sequences.labels
        self._log_probs = log_probs
        self.__dict__[self._TOTAL] = total_of(log_probs)
        self.__dict__.update(zip(self._ARRAYS, arrays, strict=False))

    @property
    def _sequences(self) -> Sequences:
        data = Sequences(getattr(self, self._ARRAYS[0]), self._offsets, self._labels, order=self._order)
        return data._replace(values=data.arranged(data.values))

    def named(self, state_names: StateNames | None) -> Self:
        """For the rest of the library: this result, whose segments and frames will show these names."""
        if state_names is not None:
            self._state_names = state_names
        return self

    def _shown(self, states: NDArray[Any]) -> NDArray[Any]:
        """By their names, if they have any. A step that was skipped has none."""
        if self._state_names is None:
            return states
        names = Alphabet(self._state_names).array
        return (np.append(names.astype(object), np.array(None)) if (states < 0).any() else names)[states]

    @property
    def lengths(self) -> Integers:
        """The number of observations in each sequence."""
        return np.diff(Sequences(getattr(self, self._ARRAYS[0]), self._offsets).bounds)

    @property
    def impossible(self) -> list[int]:
        """The sequences that `on_impossible="skip"` has passed over. Each has a log-probability of -inf."""
        return np.flatnonzero(np.equal(self._log_probs, -np.inf)).tolist()

    def split(self) -> list[Self]:
        """One result for each sequence. Their arrays are views of these, unless the sequences' rows were mingled."""
        data = self._sequences
        bounds = data.bounds.tolist()
        log_probs = np.atleast_1d(self._log_probs).tolist()
        arrays = [data.arranged(getattr(self, name)) for name in self._ARRAYS]
        return [
            type(self)(sequence, log_probs[s], *(array[bounds[s] : bounds[s + 1]] for array in arrays)).named(
                self._state_names
            )
            for s, sequence in enumerate(data.each())
        ]

    def _columns(self) -> dict[str, NDArray[Any]]:
        arrays = {name: getattr(self, name) for name in self._ARRAYS}
        return {
            f"{name}_{state}": column
            for name, rows in arrays.items()
            if rows.ndim == 2
            for state, column in zip(self._state_names or range(rows.shape[1]), rows.T, strict=True)
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each observation, under the input's pandas index. Many sequences add a `sequence` column."""
        numbering = {}
        if self._offsets is not None:
            numbering["sequence"] = self._sequences.as_given(np.repeat(np.arange(len(self._offsets) - 1), self.lengths))
        return import_pandas().DataFrame(numbering | self._columns(), index=self._labels)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {getattr(self, name).shape}" for name in self._ARRAYS)
        return f"{type(self).__name__}({shapes}, {self._TOTAL}={getattr(self, self._TOTAL):.10g})"

    def _repr_html_(self) -> str:
        """Its first rows."""
        head = copy.copy(self)
        vars(head).update((name, getattr(self, name)[:_ROWS_SHOWN]) for name in self._ARRAYS)
        columns = dict(islice(head._columns().items(), _COLUMNS_SHOWN))
        steps = range(_ROWS_SHOWN) if self._labels is None else self._labels[:_ROWS_SHOWN]
        cells = [[f"{x:.4f}" if isinstance(x, float) else str(x) for x in own.tolist()] for own in columns.values()]
        rows = [[str(step), *row] for step, *row in zip(steps, *cells, strict=False)]
        return Report([repr(self)], ["step", *columns], rows).html()


Lined = TypeVar("Lined", bound=Result)


class FilterResult(Result):
    _ARRAYS: ClassVar[tuple[str, ...]] = ("filtered", "predicted", "log_scores")

    filtered: Floats
    """(T, N): the law of each state given the observations up to and including its own."""
    predicted: Floats
    """(T, N): the law of each state given the observations before it."""
    log_likelihood: float
    _log_score: float

    @cached_property
    def log_scores(self) -> Floats:
        """(T,): the log-density of each observation given those before it, which is zero where it is missing."""
        return np.array([self._log_score])  # only `of_one_step` leaves it to be made

    @classmethod
    def of_one_step(cls, log_likelihood: float, filtered: Floats, predicted: Floats, log_score: float) -> Self:
        """Without the constructor's work, which would cost more than the step."""
        result = cls.__new__(cls)
        result._log_probs = result.log_likelihood = log_likelihood
        result.filtered = filtered
        result.predicted = predicted
        result._log_score = log_score
        return result


class SmoothResult(Result):
    _ARRAYS = ("posterior",)

    posterior: Floats
    """(T, N): the law of each state given its whole sequence."""
    log_likelihood: float


class TrellisSmoothResult(SmoothResult):
    _count: Callable[[], Floats] | None = None

    @classmethod
    def counted(cls, posterior: Sequences, log_probs: Floats, count: Callable[[], Floats]) -> Self:
        result = cls(posterior, log_probs, posterior.values)
        result._count = count
        return result

    @cached_property
    def transition_counts(self) -> Floats:
        """(N, N): the expected number of each move, over all the sequences. It is the gradient of log Z."""
        if self._count is None:
            raise AttributeError("transition_counts is a sum over all the sequences, so split() leaves it out")
        return self._count()

    def __getstate__(self) -> dict[str, Any]:
        """The counts themselves, and not the kernels that would spell them out."""
        counts = {} if self._count is None else {"transition_counts": self.transition_counts}
        return vars(self) | counts | {"_count": None}


class TangentResult(Result):
    _ARRAYS = ("predicted", "derivative", "scores")

    predicted: Floats
    """(T, N): the law of each state given the observations before it."""
    derivative: Floats
    """(T, N, r): the derivative of `predicted` in the model's parameters."""
    scores: Floats
    """(T, r): the derivative of each observation's conditional log-likelihood."""
    log_likelihood: float


class UpdateResult(Result):
    _ARRAYS = ("filtered", "log_scores")

    filtered: Floats
    """(T, N): the filter, under the estimate that held when each observation came."""
    log_scores: Floats
    """(T,): the log-density of each observation given those before it, under that estimate."""
    log_likelihood: float


class PathResult(Result):
    """One whole number for each step."""

    _TOTAL = "log_prob"

    def segments(self) -> Any:
        """Each run of one state: `sequence`, `start`, `end` (excluded) and `state`, as a NumPy record array.

        Input with a pandas index gets a data frame instead, with each run's `first_label` and `last_label` too.
        """
        data = self._sequences
        states = data.values
        bounds = data.bounds
        chunk = 1 << 22
        # In chunks, since the path may be a memory map larger than memory.
        changes = [
            first + 1 + np.flatnonzero((part := states[first : first + chunk + 1])[1:] != part[:-1])
            for first in range(0, len(states), chunk)
        ]
        edges = np.sort(np.concatenate([bounds, *changes]), kind="stable")
        is_run = edges[:-1] < edges[1:]
        starts = edges[:-1][is_run]
        ends = edges[1:][is_run]
        sequence = np.searchsorted(bounds, starts, side="right") - 1
        table = {
            "sequence": sequence,
            "start": starts - bounds[sequence],
            "end": ends - bounds[sequence],
            "state": self._shown(np.asarray(states[starts])),
        }
        if self._labels is None:
            return np.rec.fromarrays(list(table.values()), [(name, column.dtype) for name, column in table.items()])
        labels = data.arranged(self._labels.to_flat_index())
        return import_pandas().DataFrame(table | {"first_label": labels[starts], "last_label": labels[ends - 1]})


class ViterbiResult(PathResult):
    _ARRAYS = ("states",)

    states: NDArray[Any]
    """(T,): the most probable path."""
    log_prob: float
    """The log of the joint probability of that path and the observations."""

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {"state": self._shown(self.states)}


class Alignment(PathResult):
    """In its `segments`, `state` is the label. Those that are not the blank's are the tokens, in order."""

    _ARRAYS = ("labels",)

    labels: NDArray[np.int32]
    """(T,): each frame's token, or the blank."""
    log_prob: float
    """The sum of the scores of those labels."""

    @classmethod
    def of_one(cls, labels: NDArray[np.int32], log_prob: float) -> Self:
        """For a single utterance, in a third of the constructor's time."""
        result = cls.__new__(cls)
        result.labels = labels
        result.log_prob = result._log_probs = log_prob
        return result

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {"label": self.labels}


class BestPaths(NamedTuple):
    states: NDArray[np.int32]
    """(n, T): a path in each row, best first."""
    log_probs: Floats
    """(n,): the log of each one's joint probability with the observations; or, on a trellis, its log-weight."""


class Sample(NamedTuple):
    observations: NDArray[Any]
    states: NDArray[Any]


class _Moments(NamedTuple):
    states: Floats
    mean: Floats
    variance: Floats


class Forecast(_Moments):
    """A row for each step ahead: of the (steps, N) laws of the `states`, and the observations' `mean` and `variance`.

    For symbols, those are of each symbol's indicator.
    """

    _quantile: Callable[[float], Floats]

    @classmethod
    def of(cls, states: Floats, mean: Floats, variance: Floats, quantile: Callable[[float], Floats]) -> Self:
        forecast = cls(states, mean, variance)
        forecast._quantile = quantile
        return forecast

    def quantile(self, q: ArrayLike) -> Floats:
        """The least value that each observation stays at or under with probability `q`, in the shape of `mean`.

        Several probabilities add a first axis. Symbols have no quantiles, and get NaN among other columns.
        """
        levels = real_array("q", q, 0, 1)
        require((levels > 0) & (levels < 1), "q", levels, "between 0 and 1")
        found = [self._quantile(level) for level in levels.ravel().tolist()] if len(self.mean) else []
        return np.reshape(found, levels.shape + self.mean.shape)


def lined_up(result: Lined, data: Sequences) -> Lined:
    """With its rows put back in the order of the user's frame, in place."""
    if data.order is not None:
        result._order = data.order
        for name in result._ARRAYS:
            getattr(result, name)[:] = data.as_given(getattr(result, name))
    return result


def among_impossible(result: Lined, data: Sequences, is_possible: NDArray[np.bool_]) -> Lined:
    """For all of `data`, from the result of the possible sequences. The others' rows get -1 or NaN."""
    is_kept = np.repeat(is_possible, np.diff(data.bounds))
    arrays = []
    for name in result._ARRAYS:
        rows = getattr(result, name)
        arrays.append(np.full((len(is_kept), *rows.shape[1:]), np.nan if rows.dtype.kind == "f" else -1, rows.dtype))
        arrays[-1][is_kept] = rows
    return type(result)(data, np.where(is_possible, result._log_probs, -np.inf), *arrays)


def sequences_of(result: Result) -> Sequences:
    """Its first array, with the bounds and the index of the data."""
    return result._sequences


def state_names_of(result: object) -> StateNames | None:
    """None for an array, as for the result of a model whose states have no names."""
    return result._state_names if isinstance(result, Result) else None


def log_probs_of(result: Result) -> float | Floats:
    """Each sequence's, or one number for a call on one sequence."""
    return result._log_probs
