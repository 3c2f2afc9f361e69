"""Observations as users give them, turned into one numeric array and the bounds of its sequences."""

import numbers
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data import cures
from hmmfast._data.frames import frame_array, holds_sequences, is_pandas, is_sample, is_sequence
from hmmfast._util.checks import Integers, regular_array, require
from hmmfast.errors import Place, in_item

Encoder = Callable[[Any, str], NDArray[Any]]

_READABLE = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")
_LENGTHS_ARE = "give the number of steps in each sequence, as in lengths=[100, 250]"
_NESTED = frozenset({list, tuple, np.ndarray, dict, set})


class Sequences(NamedTuple):
    values: NDArray[Any]
    """(T,) or (T, D), in a type that the kernels read in place. NaN is missing."""
    offsets: Integers | None = None
    """Where each sequence starts, then T. None for a single sequence."""
    labels: Any = None
    """The pandas index of the rows, if they came with one. It stays in the frame's order."""
    inputs: tuple[NDArray[Any], ...] = ()
    """The user's, a column for each, until they are laid beside the values."""
    order: Integers | None = None
    """The frame's row for each of these, if `by=` has had to bring each sequence's rows together."""

    @property
    def bounds(self) -> Integers:
        return np.array([0, len(self.values)], np.int64) if self.offsets is None else self.offsets

    def slices(self) -> Iterator[slice]:
        return (slice(first, end) for first, end in pairwise(self.bounds.tolist()))

    @property
    def starts(self) -> Integers:
        """The first row of each sequence that has one."""
        bounds = self.bounds
        return bounds[:-1][bounds[:-1] < bounds[1:]]

    def place_of(self, row: int) -> Place:
        sequence = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return Place(int(row - self.bounds[sequence]), None if self.offsets is None else sequence)

    def each(self) -> Iterator["Sequences"]:
        labels = self.labels if self.labels is None or self.order is None else self.labels[self.order]
        for rows in self.slices():
            yield Sequences(self.values[rows], None, None if labels is None else labels[rows])

    def arranged(self, rows: NDArray[Any]) -> NDArray[Any]:
        """An array that lines up with the user's frame, in the order of these rows."""
        return rows if self.order is None else rows[self.order]

    def as_given(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `arranged`."""
        if self.order is None:
            return rows
        result = np.empty_like(rows)
        result[self.order] = rows
        return result


def is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas is not None and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def as_array(y: Any, name: str) -> NDArray[Any]:
    """An array of any type, without a copy where one can be avoided. A masked entry becomes NaN or None."""
    # numpy.ma is slow to import, and a masked array cannot exist until it has been.
    if "numpy.ma" in sys.modules and isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        if y.dtype.kind in "biuf":
            return np.ma.filled(y.astype(np.float64), np.nan)
        return np.where(y.mask, np.array(None), y.data)
    if is_sample(y) or hasattr(type(y), "ngroups"):  # NumPy would take either for rows
        raise cures.not_an_array(y, name)
    array = frame_array(y)
    if array is None:
        try:
            array = np.asarray(y)
        except ValueError:
            raise cures.ragged(name) from None
        if array.dtype.kind == "U" and isinstance(y, list | tuple):
            # NumPy would turn a number among strings, NaN included, into a string.
            array = np.array(y, dtype=object)
    if array.dtype.kind == "O" and array.ndim == 0:
        raise cures.not_an_array(y, name)
    if array.dtype.kind == "O" and (nested := _NESTED.intersection(map(type, array.flat))):
        raise cures.records(name) if dict in nested else cures.nested(name)
    return array


def as_numbers(y: Any, name: str) -> NDArray[Any]:
    """An array that the kernels can read in place, with NaN for whatever is missing."""
    array = y if type(y) is np.ndarray else as_array(y, name)
    if array.dtype in _READABLE and array.flags.aligned:
        return array
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    if array.ndim == 0:
        raise cures.not_an_array(y, name)
    converted = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        if is_missing(value):
            converted[index] = np.nan
        elif _is_real(value):
            converted[index] = value
        else:
            raise cures.not_a_number(y, name, array, index)
    return converted


def _is_real(value: object) -> bool:
    """A Decimal is a Number that is not even Complex, and NumPy counts its time spans among the integers."""
    if isinstance(value, numbers.Complex):
        return isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64)
    return isinstance(value, numbers.Number | np.bool_)


def is_batch(y: Any, splits_text: bool) -> bool:
    """Whether `y` is many sequences. `splits_text` says that a string is a sequence of symbols."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], str | bytes):
        # A list of single letters is one sequence of them.
        return splits_text and any(isinstance(item, str | bytes) and len(item) != 1 for item in y)
    return holds_sequences(y)


def _offsets(lengths: ArrayLike, total: int, name: str) -> Integers:
    counts = regular_array("lengths", lengths)
    if counts.dtype.kind not in "iu" and counts.size > 0:
        raise TypeError(f"lengths must hold whole numbers, not {counts.dtype}: {_LENGTHS_ARE}")
    if counts.ndim != 1:
        raise ValueError(f"lengths has shape {counts.shape}, but it must be 1-D: {_LENGTHS_ARE}")
    require(counts >= 0, "lengths", counts, "at least 0")
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    if offsets[-1] != total or counts.max(initial=0) > total:
        raise ValueError(f"lengths sum to {sum(counts.tolist())}, but {name} has {total} observations: {_LENGTHS_ARE}")
    return offsets


def shaped(values: NDArray[Any], name: str, n_columns: int | None, given: object = None) -> NDArray[Any]:
    """`values`, if they are (T,) or (T, n_columns). `given` is what they were read from, for the message."""
    if values.ndim in (1, 2):
        if n_columns is None or n_columns == (values.shape[1] if values.ndim == 2 else 1):
            return values
        if len(values) == 0:
            return values.reshape(0, n_columns)
    raise cures.wrong_shape(given, name, values.shape, n_columns)


def map_items(function: Callable[[Any, str], Any], items: Iterable[Any], name: str = "y") -> list[Any]:
    """function(item, its name) for each sequence of a list. An error carries the number of the one at fault."""
    results: list[Any] = []
    try:
        for item in items:
            results.append(function(item, f"{name}[{len(results)}]"))
    except (TypeError, ValueError) as error:
        in_item(len(results), error)
        raise
    return results


def concatenate(items: Any, encode: Encoder, n_columns: int | None, name: str = "y") -> Sequences:
    values = None
    parts = items
    if set(map(type, items)) == {np.ndarray}:
        with suppress(TypeError, ValueError):  # the loop below names the sequence at fault
            values = shaped(encode(np.concatenate(items), name), name, n_columns)
    if values is None:
        parts = map_items(lambda item, own: shaped(encode(item, own), own, n_columns, item), items, name)
        width = n_columns or max(part.shape[1] if part.ndim == 2 else 1 for part in parts)
        values = np.concatenate(map_items(lambda part, own: shaped(part, own, width).reshape(-1, width), parts, name))
        values = values[:, 0] if all(part.ndim == 1 for part in parts) and width == 1 else values
    labels = items[0].index.append([item.index for item in items[1:]]) if all(map(is_pandas, items)) else None
    return Sequences(values, _offsets(np.fromiter(map(len, parts), np.int64, len(parts)), len(values), name), labels)


def gather(
    y: Any,
    lengths: ArrayLike | None = None,
    n_columns: int | None = None,
    encode: Encoder = as_numbers,
    splits_text: bool = False,
    name: str = "y",
) -> Sequences:
    """One sequence or many, in any form that a user may give, as one array and its bounds.

    `n_columns` of None accepts any number. `splits_text` says that a string is a sequence of symbols. `name` is the
    argument that an error blames.
    """
    labels = None
    if type(y) is not np.ndarray or y.dtype.hasobject:
        if is_batch(y, splits_text):
            if lengths is not None:
                raise ValueError(
                    f"lengths goes with concatenated observations, but {name} is a list of sequences: leave lengths out"
                )
            return concatenate(y, encode, n_columns, name)
        labels = y.index if is_pandas(y) else None
    values = shaped(encode(y, name), name, n_columns, y)
    return Sequences(values, None if lengths is None else _offsets(lengths, len(values), name), labels)


def as_chunk(y: Any, n_columns: int | None, splits_text: bool = False) -> Any:
    """A stream also takes one bare observation."""
    if type(y) is np.ndarray:
        return y[None] if y.ndim == 0 or (y.ndim == 1 and y.size == n_columns and y.size > 1) else y
    if isinstance(y, str | bytes):
        return y if splits_text else [y]
    if isinstance(y, numbers.Number | np.generic):
        return [y]
    if is_missing(y) or not (isinstance(y, Iterable) or is_sequence(y)):
        return [y]  # or a label such as an interval
    is_row = isinstance(y, list | tuple) and len(y) == n_columns and len(y) > 1 and np.ndim(y[0]) == 0
    return [y] if is_row else y
