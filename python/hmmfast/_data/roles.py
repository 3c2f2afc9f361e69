"""The roles of a frame's columns: some part it into sequences, some are inputs, and the others are observed."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from datetime import UTC, date
from itertools import filterfalse
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.frames import Names, column_arrays, column_names, holds_sequences, is_pandas, listed, picked
from hmmfast._data.inputs import Columns, Input, Key, Source, keys_of
from hmmfast._data.sequences import Sequences, as_array, as_chunk, as_numbers, is_missing
from hmmfast._util.checks import Floats, Integers
from hmmfast.errors import in_item

By: TypeAlias = "str | Iterable[str] | None"


class Given(NamedTuple):
    """What a call takes beside its observations."""

    lengths: ArrayLike | None = None
    inputs: Any = None
    by: By = None


class Roles(NamedTuple):
    y: Any
    """The observed columns, with their rows as they came."""
    lengths: ArrayLike | None
    inputs: tuple[NDArray[Any], ...]
    """A column for each key."""
    order: Integers | None
    """The rows in order of sequence, unless they are in it already."""

    def arranged(self, data: Sequences) -> Sequences:
        """`data` is `y` as it has been read."""
        for column in self.inputs:
            if len(column) != len(data.values):
                raise ValueError(
                    f"inputs has {len(column)} rows, but y has {len(data.values)}: each step needs its own"
                )
        if self.order is None:
            return data._replace(inputs=self.inputs) if self.inputs else data
        inputs = tuple(column[self.order] for column in self.inputs)
        return data._replace(values=data.values[self.order], inputs=inputs, order=self.order)


def roles_in(y: Any, given: Given, sources: Sequence[Source], names: Names | None) -> Roles:
    """`sources` says which inputs are wanted. Without `names`, a frame's other columns are the observed ones."""
    keys = keys_of(sources)
    if given.inputs is not None and not keys:
        raise ValueError(
            "inputs is given, but nothing depends on them: a model takes them by hf.Linear, and a fit by on="
        )
    if not keys and given.by is None:
        return Roles(y if names is None else picked(y, names), given.lengths, (), None)
    y = picked(y, None)
    by = () if given.by is None else (given.by,) if isinstance(given.by, str | int) else tuple(given.by)
    lengths, order = (given.lengths, None) if given.by is None else _parted(y, by, given.lengths)
    items = list(y) if holds_sequences(y) else [y]
    found = _input_columns(items, given.inputs, sources)
    if holds_sequences(y) and holds_sequences(given.inputs):
        _check_paired(items, given.inputs)
    taken = {*by, *(key for key in keys if isinstance(key, str))}
    items = [picked(item, names or _others(item, taken)) for item in items]
    return Roles(items if holds_sequences(y) else items[0], lengths, tuple(found[key] for key in keys), order)


def _check_paired(items: list[Any], inputs: Any) -> None:
    """Lists whose totals agree may still be out of step."""
    for index, (item, own) in enumerate(zip(items, inputs, strict=False)):
        if isinstance(item, Sized) and isinstance(own, Sized) and len(own) != len(item):
            message = f"y[{index}] has {len(item)} rows, but its inputs have {len(own)}: each step needs its own"
            raise in_item(index, ValueError(message))


def inputs_alone(inputs: Any, sources: Sequence[Source], argument: str = "inputs") -> tuple[NDArray[Any], ...]:
    """A column for each key, for a call that has no observations."""
    if not keys_of(sources):
        return roles_in(None, Given(inputs=inputs), sources, None).inputs
    found = _input_columns([], inputs, sources, argument)
    return tuple(found[key] for key in keys_of(sources))


def as_input_chunk(inputs: Any, n_steps: int) -> Any:
    """A stream also takes the bare inputs of one step."""
    if inputs is None or n_steps != 1 or isinstance(inputs, Mapping) or column_names(inputs) is not None:
        return inputs
    return as_row(inputs) if is_pandas(inputs) and inputs.index.dtype.kind in "OU" else np.reshape(inputs, (1, -1))


def as_row(y: Any) -> Any:
    """A pandas Series that has a frame's columns for its index, as a frame of one row."""
    return y.to_frame().T.infer_objects()


def _others(item: Any, taken: set[Any]) -> Any:
    """The labels of a frame's columns that have no other role. None for anything else."""
    present = column_names(item)
    if present is None:
        return None
    if not (others := tuple(name for name in present if name not in taken)):
        raise ValueError(f"y has only the columns {listed(present)}, which leaves none to be observed")
    return others


def _named_column(table: Any, name: str, argument: str) -> NDArray[Any] | None:
    """Of a frame or a dict, or a level of a pandas index."""
    if isinstance(table, Mapping):
        return as_array(as_chunk(table[name], 1), f"{argument}[{name!r}]") if name in table else None
    if name in (column_names(table) or ()):
        return next(iter(column_arrays(picked(table, (name,), argument)) or ()), None)
    if is_pandas(table) and name in table.index.names:
        return next(iter(column_arrays(table.index.get_level_values(name)) or ()), None)
    return table.to_numpy() if is_pandas(table) and table.ndim == 1 and table.name == name else None


def _dates_in_days(column: NDArray[Any]) -> NDArray[Any]:
    """Dates as days since 1970, and durations as days. Anything else is left as it is."""
    if column.dtype.kind == "O" and isinstance(next(filterfalse(is_missing, column.flat), None), date | np.datetime64):
        column = np.vectorize(_in_universal_time, otypes=["datetime64[us]"])(column)
    if column.dtype.kind == "M":
        column = column - np.datetime64(0, "D")
    return column / np.timedelta64(1, "D") if column.dtype.kind == "m" else column


def _in_universal_time(value: Any) -> Any:
    if is_missing(value):
        return None
    return value.astimezone(UTC).replace(tzinfo=None) if getattr(value, "tzinfo", None) else value


def _by_name(tables: list[Any], name: str, argument: str) -> NDArray[Any] | None:
    """One column of all the tables in turn, as numbers."""
    columns = []
    for table in tables:
        if (column := _named_column(table, name, argument)) is None:
            return None
        try:
            columns.append(as_numbers(_dates_in_days(column), f"the input {name!r}"))
        except (TypeError, ValueError):
            cure = "code labels as columns of 0 and 1, and parse any text that spells a date"
            fault = f"the input {name!r} holds {column[0]!r:.60}, but it must hold numbers or dates"
            raise TypeError(f"{fault}: {cure}") from None
    return None if not columns else columns[0] if len(columns) == 1 else np.concatenate(columns)


def _by_position(tables: list[Any], argument: str) -> NDArray[Any]:
    """(T, K)."""
    arrays = []
    for table in tables:
        array = np.column_stack([*table.values()]) if isinstance(table, Mapping) else as_array(table, argument)
        array = as_numbers(_dates_in_days(array), argument)
        if array.ndim not in (1, 2):
            raise ValueError(f"{argument} has shape {array.shape}, but it must be (T, K), or (T,) for one input")
        arrays.append(array[:, None] if array.ndim == 1 else array)
    if len({array.shape[1] for array in arrays}) > 1:
        raise ValueError(f"the entries of {argument} have different numbers of columns")
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def count_inputs(inputs: Any) -> int:
    """The columns of `inputs=`."""
    return _by_position(list(inputs[:1]) if holds_sequences(inputs) else [picked(inputs, None)], "inputs").shape[1]


def _input_columns(
    frames: list[Any], inputs: Any, sources: Sequence[Source], argument: str = "inputs"
) -> dict[Key, NDArray[Any]]:
    """A name is looked for in `inputs` and then among the `frames` of y. An array is read by position."""
    keys = keys_of(sources)
    inputs = picked(inputs, None)
    tables = [] if inputs is None else list(inputs) if holds_sequences(inputs) else [inputs]
    found: dict[Key, NDArray[Any]] = {}
    for name in (key for key in keys if isinstance(key, str)):
        for where, label in ((tables, argument), (frames, "y")):
            if name not in found and (column := _by_name(where, name, label)) is not None:
                found[name] = column
    if not (left := [key for key in keys if key not in found]):
        return found
    is_unnamed = bool(tables) and not isinstance(tables[0], Mapping) and column_names(tables[0]) is None
    if not tables or (isinstance(left[0], str) and not is_unnamed):
        present = [name for table in tables[:1] + frames[:1] for name in column_names(table) or ()]
        there = f"; the columns are {listed(present)}" if present and isinstance(left[0], str) else ""
        cure = f"give it as a column of a frame, or in {argument}=" if isinstance(left[0], str) else f"give {argument}="
        raise ValueError(f"the model depends on the input {left[0]!r}, which is not there: {cure}{there}")
    array = _by_position(tables, argument)
    return found | dict(zip(left, (array[:, at] for at in _positions(left, sources, array, argument)), strict=True))


def _positions(keys: list[Key], sources: Sequence[Source], array: NDArray[Any], argument: str) -> Iterable[int]:
    """Of these inputs in an array. Names can stand for positions only if all parameters list them alike."""
    width = array.shape[1]
    positions = [key for key in keys if isinstance(key, int)]
    if len(positions) < len(keys):
        places = {(source.key, source.place) for source in sources if isinstance(source, Input) and source.key in keys}
        if positions or width != len(keys) or places != set(zip(keys, range(width), strict=True)):
            raise ValueError(
                f"{argument} has {width} unnamed column(s), but the model takes the inputs {listed(keys)}: give a "
                "frame or a dict that has those names"
            )
        return range(width)
    n_wanted = max((source.of_all for source in sources if isinstance(source, Input)), default=0)
    if width <= max(positions) or width != (n_wanted or width):
        need = f"{n_wanted} input(s); to use only some, list them in on=" if n_wanted else f"column {max(positions)}"
        raise ValueError(f"{argument} has shape {array.shape}, but the model takes {need}")
    return positions


def _parted(y: Any, by: tuple[str, ...], lengths: ArrayLike | None) -> tuple[Integers, Integers | None]:
    """The lengths of the sequences, in order of their first rows; and the rows in order of sequence."""
    if lengths is not None:
        raise ValueError("by and lengths both say where the sequences are: give only one")
    if column_names(y) is None and not is_pandas(y):
        raise TypeError(f"by names columns of a frame, but y is of type {type(y).__name__}; otherwise give lengths=")
    if not by:
        raise ValueError("by is empty, but it must name a column")
    columns = []
    for name in by:
        if not isinstance(name, str | int) or (column := _named_column(y, name, "y")) is None:
            raise ValueError(f"by has {name!r:.60}, but the columns of y are {listed(column_names(y) or [])}")
        columns.append(column)
    if len(columns[0]) == 0:
        return np.empty(0, np.int64), None
    firsts = np.flatnonzero(np.append(True, np.any([column[1:] != column[:-1] for column in columns], axis=0)))
    numbers: dict[tuple[Any, ...], int] = {}
    labels = zip(*(column[firsts].tolist() for column in columns), strict=True)
    sequences = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    for label, number in numbers.items():
        for name, value in zip(by, label, strict=True):
            if is_missing(value):
                row = firsts[np.argmax(sequences == number)]
                raise ValueError(
                    f"by has the column {name!r}, which is missing in row {row}: each row needs a sequence"
                )
    run_lengths = np.diff(firsts, append=len(columns[0]))
    if len(numbers) == len(firsts):
        return run_lengths, None
    sequences = np.repeat(sequences, run_lengths)
    return np.bincount(sequences), np.argsort(sequences, kind="stable")


def transition_rows(inputs: Any, own: Sequence[Input], of_model: Sequence[Source]) -> Floats:
    """The columns of a transition's `own` sources, from the whole model's inputs or from just its own."""
    keys = keys_of(own)
    if not keys:
        return np.empty((len(next(iter(inputs.values())) if isinstance(inputs, Mapping) else picked(inputs, None)), 0))
    if isinstance(inputs, Mapping) or column_names(inputs) is not None:
        columns = inputs_alone(inputs, own)
    elif (
        (array := _by_position([np.atleast_1d(inputs)], "inputs")).shape[1]
        == len(keys)
        < max(len(keys_of(of_model)), *(key + 1 if isinstance(key, int) else 0 for key in keys))
    ):
        columns = tuple(array.T)
    else:
        found = dict(zip(keys_of(of_model), inputs_alone(array, of_model), strict=True))
        columns = tuple(found[key] for key in keys)
    return Columns(own).attach(Sequences(np.empty((len(columns[0]), 0)), inputs=columns)).values
