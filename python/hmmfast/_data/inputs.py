"""What a model conditions on, laid beside the observations so that a kernel sees rows that stand by themselves."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.arrays import SideBySide
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import LARGEST_VALUE, Floats, Integers, batches
from hmmfast.errors import at
from hmmfast.storage import stored_array

Key = str | int
"""An input's name, or its position in `inputs=`."""
Needed = Literal["always", "at starts", "after starts"] | tuple[int, ...]
"""At which steps an input must not be missing: by their place in a sequence, or where one of these columns of y is."""


def checked_keys(name: str, keys: Key | Iterable[Key]) -> tuple[Key, ...]:
    """One name or position, or several."""
    if isinstance(keys, set | frozenset | dict):
        raise TypeError(f"{name} must be a list, whose order is that of the slopes, not a {type(keys).__name__}")
    given = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    for key in given:
        if not isinstance(key, str) and (isinstance(key, bool) or not isinstance(key, int | np.integer) or key < 0):
            raise TypeError(f"{name} must hold names of columns, or positions from 0, not {key!r:.40}")
    if not given or len(set(given)) < len(given):
        raise ValueError(f"{name} is {keys!r:.80}, but it must name at least one input, and none twice")
    return tuple(str(key) if isinstance(key, str) else int(key) for key in given)


class Observed(NamedTuple):
    """A column of y, `lag` steps ago. It is NaN before its sequence begins."""

    column: int
    lag: int = 0


class Input(NamedTuple):
    """A column of the user's inputs."""

    key: Key
    needed: Needed
    place: int = 0
    """Among the inputs of the parameter that takes it."""
    of_all: int = 0
    """If it stands for one of all the inputs that there are, how many that must be."""
    is_time: bool = False
    """Whether it must never fall within a sequence."""
    lag: int = 0
    """0 or 1. No step needs it at the start of a sequence."""


Source = Observed | Input


def keys_of(sources: Iterable[Source]) -> tuple[Key, ...]:
    """The inputs among them, each once."""
    return tuple(dict.fromkeys(source.key for source in sources if isinstance(source, Input)))


def shifted_source(source: Source, n_columns: int) -> Source:
    """For a family whose observations come after this many other columns."""
    if isinstance(source, Observed):
        return source._replace(column=source.column + n_columns)
    if isinstance(source.needed, tuple):
        return source._replace(needed=tuple(column + n_columns for column in source.needed))
    return source


class Inputs:
    """How a kernel's rows are made. Here they are just the observations, and the subclasses add to them."""

    n_columns = 0
    """Those that are added."""
    n_lags = 0
    """Of a lone autoregression, whose gaps the mixture filter sums over."""
    n_recent = 0
    """How many numbers a stream must carry from chunk to chunk."""
    keys: tuple[Key, ...] = ()
    """The user's inputs that it reads."""

    def sources(self, n_observed: int) -> tuple[Source, ...]:
        """One for each column of the rows."""
        return tuple(map(Observed, range(n_observed)))

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        """The observations with their inputs. A lone sequence may continue one, of which `before` has been kept."""
        return data

    def attach_in_place(self, data: Sequences) -> Sequences:
        """The same, but if it saves a copy, the values are a SideBySide, which only the kernels can read."""
        return self.attach(data)

    def observed(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The observations again, without their inputs."""
        return rows

    def present(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The columns that tell whether a step is missing."""
        return rows

    def attach_to_chunk(self, data: Sequences, recent: Floats, is_first: bool = False) -> tuple[Sequences, Floats]:
        """A stream's chunk with its inputs, and what to carry to the next. `recent` was carried to this one."""
        return data, recent

    def nothing_recent(self) -> Floats:
        """What is carried at the start of a sequence."""
        return np.full(self.n_recent, np.nan)

    def stored_recent(self, fields: dict[str, Any]) -> Floats:
        """What a checkpoint carries."""
        return stored_array("recent", fields["recent"], (self.n_recent,)) if self.n_recent else self.nothing_recent()


NO_INPUTS = Inputs()


class Lags(Inputs):
    """For one series: rows (y[t], y[t - 1], ..., y[t - order]), with NaN before each sequence.

    `before` is the earlier values in order of time, and `recent` is the next row's lags.
    """

    def __init__(self, order: int) -> None:
        self.n_columns = self.n_lags = self.n_recent = order

    def sources(self, n_observed: int) -> tuple[Source, ...]:
        return tuple(Observed(0, lag) for lag in range(self.n_lags + 1))

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        order = self.n_lags
        length = len(data.values)
        # One spare entry in front keeps the view inside its buffer when there are no rows.
        padded = np.empty(1 + order + length)
        padded[: 1 + order] = np.nan
        padded[1 + order :] = data.values.reshape(-1)
        if before is not None and data.offsets is None:
            lags = before[-order:]
            padded[1 + order - len(lags) : 1 + order] = lags
        # Each row is a window that runs backward in time, so one sequence needs no copy for each lag.
        size = padded.itemsize
        first = order + 1 if length else order
        rows = np.ndarray((length, order + 1), np.float64, padded, first * size, (size, -size))
        if data.offsets is not None and len(starts := data.starts) > 1:
            rows = rows.copy()
            for lag in range(order):
                rows[(starts + lag)[starts + lag < length], lag + 1 :] = np.nan
        return data._replace(values=rows)

    def observed(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, 0]

    def attach_to_chunk(self, data: Sequences, recent: Floats, is_first: bool = False) -> tuple[Sequences, Floats]:
        data = self.attach(data, recent[::-1])
        return data, data.values[-1, :-1].copy() if len(data.values) else recent


class Columns(Inputs):
    """Rows of any sources. `before` and `recent` are the last row, so a source with a lag needs those with less."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = tuple(sources)
        self.keys = keys_of(self._sources)
        self.is_observed = np.array([isinstance(source, Observed) and source.lag == 0 for source in self._sources])
        self.n_recent = len(self._sources)
        self.n_columns = self.n_recent - int(self.is_observed.sum())
        self.depth = max(source.lag for source in self._sources)
        """The longest lag."""
        self._has_lags_of_y = any(isinstance(source, Observed) and source.lag for source in self._sources)

    def sources(self, n_observed: int = 0) -> tuple[Source, ...]:
        return self._sources

    def observed(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, np.flatnonzero(self.is_observed)]

    def present(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.observed(rows)

    def inputs_in(self, rows: Floats) -> tuple[Floats, ...]:
        """A column for each key, as if these rows were one sequence. A missing input becomes the others' mean."""
        columns = {}
        for index, source in enumerate(self._sources):
            if isinstance(source, Input) and source.is_time and source.lag == 0:
                gaps = rows[:, index] - rows[:, self._sources.index(source._replace(lag=1))]
                columns[source.key] = np.cumsum(np.maximum(gaps, 0))
            elif isinstance(source, Input) and source.key not in columns:
                is_present = np.isfinite(rows[:, index])
                mean = rows[is_present, index].sum() / max(is_present.sum(), 1)
                columns[source.key] = np.where(is_present, rows[:, index], mean)
        return tuple(columns[key] for key in self.keys)

    def _present_columns(self, data: Sequences, before: Floats | None) -> list[NDArray[Any]]:
        """For each source, its column with no lag, checked."""
        observed = data.values if data.values.ndim == 2 else data.values[:, None]
        given = dict(zip(self.keys, data.inputs, strict=True))
        for index, source in enumerate(self._sources):
            if isinstance(source, Input) and source.lag == 0:
                _check_input(source, given[source.key], data, before is not None)
                if source.is_time:
                    _check_times(source, given[source.key], data, -np.inf if before is None else before[index])
        return [observed[:, s.column] if isinstance(s, Observed) else given[s.key] for s in self._sources]

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        before = before if before is not None and len(before) and data.offsets is None else None
        columns = self._present_columns(data, before)
        rows = np.asarray(SideBySide(columns, [source.lag for source in self._sources]))
        for index, source in enumerate(self._sources):
            for step in range(min(source.lag, len(rows))):
                if before is not None:
                    rows[step, index] = before[self._sources.index(source._replace(lag=source.lag - step - 1))]
                elif isinstance(source, Observed):
                    rows[np.minimum(data.starts + step, _ends(data) - 1), index] = np.nan
                else:
                    rows[data.starts, index] = columns[index][data.starts]
        return data._replace(values=rows, inputs=())

    def attach_in_place(self, data: Sequences) -> Sequences:
        if self._has_lags_of_y:
            return self.attach(data)
        rows: Any = SideBySide(self._present_columns(data, None), [source.lag for source in self._sources])
        return data._replace(values=rows, inputs=())

    def attach_to_chunk(self, data: Sequences, recent: Floats, is_first: bool = False) -> tuple[Sequences, Floats]:
        data = self.attach(data, None if is_first else recent)
        return data, data.values[-1].copy() if len(data.values) else recent


def inputs_of(sources: Iterable[Source]) -> Inputs:
    sources = tuple(sources)
    return NO_INPUTS if sources == NO_INPUTS.sources(len(sources)) else Columns(sources)


def materialised(data: Sequences) -> Sequences:
    """With values that NumPy can read."""
    return data._replace(values=np.asarray(data.values)) if isinstance(data.values, SideBySide) else data


def _ends(data: Sequences) -> Integers:
    """Of each sequence that has a row."""
    return np.append(data.starts[1:], len(data.values))


def _refusal(source: Input, column: NDArray[Any], data: Sequences, row: int, need: str) -> ValueError:
    value = "missing" if np.isnan(column[row]) else column[row]
    where = f"at {data.place_of(row)}"
    if data.offsets is not None:
        where = f"in row {row if data.order is None else data.order[row]}, {where}"
    elif len(data.values) > 1:
        where += f" (row {row})"
    name = repr(source.key) if isinstance(source.key, str) else f"in column {source.key}"
    return at(data.place_of(row), ValueError(f"the input {name} is {value} {where}, but {need}"))


def unusable_rows(source: Input, column: NDArray[Any], observed: NDArray[Any], starts: Integers) -> Integers:
    """Where a step needs the input, but it is missing or too large. `starts` are the rows that begin a sequence."""
    if len(column) == 0 or -LARGEST_VALUE <= float(column.min()) <= float(column.max()) <= LARGEST_VALUE:
        return np.empty(0, np.int64)
    rows = np.flatnonzero(~(np.abs(column.astype(np.float64)) <= LARGEST_VALUE))
    if isinstance(source.needed, tuple):
        own = observed.reshape(len(column), -1)[rows][:, source.needed]
        return rows[(own == own).any(axis=1)]
    return rows if source.needed == "always" else rows[np.isin(rows, starts) == (source.needed == "at starts")]


def _check_input(source: Input, column: NDArray[Any], data: Sequences, continues: bool) -> None:
    starts = data.starts[:0] if continues else data.starts
    for row in unusable_rows(source, column, data.values, starts)[:1].tolist():
        cure = "fill it in, or begin a new sequence after it"
        if isinstance(source.needed, tuple):
            cure = "fill it in, or make that step's observation missing too"
        elif row in starts:
            cure = "fill it in, drop that row, or give the first state a law that needs no inputs"
        need = f"that step needs it: {cure}" if np.isnan(column[row]) else f"its size must be under {LARGEST_VALUE}"
        raise _refusal(source, column, data, row, need)


def _check_times(source: Input, times: NDArray[Any], data: Sequences, time_before: float) -> None:
    for part in batches(len(times), 16):
        earlier = np.append(times[part.start - 1] if part.start else time_before, times[part][:-1])
        falls = part.start + np.flatnonzero(times[part] < earlier)
        if len(falls) and len(falls := falls[~np.isin(falls, data.starts) | (falls == 0)]):
            need = f"the time before it is {earlier[falls[0] - part.start]}, and times must not go backwards"
            cure = "sort each sequence by time, and part the sequences with by= or lengths="
            raise _refusal(source, times, data, int(falls[0]), f"{need}: {cure}")
