"""Observations as users give them, turned into one numeric array and the bounds of its sequences."""

import numbers
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._checks import Integers, require
from hmmfast._frames import is_pandas, is_polars, polars_array

Encoder = Callable[[Any, str], NDArray[Any]]

_READABLE = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")
_MANY_HINT = "give many sequences as a list of NumPy arrays, or concatenated with lengths="


class Sequences(NamedTuple):
    values: NDArray[Any]
    """(T,) or (T, D), in a type that the kernels read in place. NaN is missing."""
    offsets: Integers | None = None
    """Where each sequence starts, then T. None for a single sequence."""
    labels: Any = None
    """The pandas index of the rows, if they came with one."""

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

    def place_of(self, row: int) -> str:
        sequence = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return f"index {row - self.bounds[sequence]}" + (f" of sequence {sequence}" if self.offsets is not None else "")

    def each(self) -> Iterator["Sequences"]:
        for rows in self.slices():
            yield Sequences(self.values[rows], None, None if self.labels is None else self.labels[rows])


def is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas is not None and value is pandas.NA):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def as_array(y: Any, name: str) -> NDArray[Any]:
    """An array of any type, without a copy where one can be avoided. A masked entry becomes NaN or None."""
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        if y.dtype.kind in "biuf":
            return np.ma.filled(y.astype(np.float64), np.nan)
        return np.where(y.mask, np.array(None), y.data)
    if is_polars(y):
        return polars_array(y)
    if is_pandas(y):
        dtypes = list(y.dtypes) if y.ndim == 2 else [y.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes) and not all(
            dtype == dtypes[0] in _READABLE for dtype in dtypes
        ):
            return y.to_numpy(np.float64, na_value=np.nan)
    try:
        array = np.asarray(y)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; {_MANY_HINT}") from None
    # NumPy would turn a number among strings, NaN included, into a string.
    return np.array(y, dtype=object) if array.dtype.kind == "U" and isinstance(y, list | tuple) else array


def as_numbers(y: Any, name: str) -> NDArray[Any]:
    array = y if type(y) is np.ndarray else as_array(y, name)
    if array.dtype in _READABLE and array.flags.aligned:
        return array
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    if array.dtype.kind != "O" or array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers, not {type(y).__name__} of {array.dtype}")
    converted = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        if is_missing(value):
            converted[index] = np.nan
        elif isinstance(value, numbers.Real | np.bool_):
            converted[index] = value
        else:
            raise TypeError(f"{name} must hold numbers, but has {value!r} at index {index[0]}")
    return converted


def is_batch(y: Any, splits_text: bool) -> bool:
    if not isinstance(y, list | tuple) or not y:
        return False
    if isinstance(y[0], str | bytes):
        # A list of single letters is one sequence of them.
        return splits_text and any(isinstance(item, str | bytes) and len(item) != 1 for item in y)
    return getattr(y[0], "ndim", 0) > 0 or is_polars(y[0])


def _offsets(lengths: ArrayLike, total: int) -> Integers:
    counts = np.asarray(lengths)
    if counts.dtype.kind not in "iu" and counts.size > 0:
        raise TypeError(f"lengths must hold whole numbers, not {counts.dtype}")
    if counts.ndim != 1:
        raise ValueError(f"lengths has shape {counts.shape}, but it must be 1-D")
    require(counts >= 0, "lengths", counts, "at least 0")
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    if offsets[-1] != total or counts.max(initial=0) > total:
        raise ValueError(f"lengths sum to {sum(counts.tolist())}, but y has {total} observations")
    return offsets


def shaped(values: NDArray[Any], name: str, n_columns: int | None) -> NDArray[Any]:
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {values.shape}, but it must be (T,) or (T, D); {_MANY_HINT}")
    if n_columns is None or n_columns == (values.shape[1] if values.ndim == 2 else 1):
        return values
    if len(values) == 0:
        return values.reshape(0, n_columns)
    hint = f"; {_MANY_HINT}" if n_columns == 1 else ""
    raise ValueError(f"{name} has shape {values.shape}, but the model takes {n_columns} column(s){hint}")


def concatenate(items: Any, encode: Encoder, n_columns: int | None) -> Sequences:
    values = None
    if set(map(type, items)) == {np.ndarray}:
        with suppress(TypeError, ValueError):  # the loop below names the sequence at fault
            values = shaped(encode(np.concatenate(items), "y"), "y", n_columns)
    if values is None:
        parts = [shaped(encode(item, f"y[{s}]"), f"y[{s}]", n_columns) for s, item in enumerate(items)]
        n_columns = n_columns or max(part.shape[1] if part.ndim == 2 else 1 for part in parts)
        values = np.concatenate(
            [shaped(part, f"y[{s}]", n_columns).reshape(-1, n_columns) for s, part in enumerate(parts)]
        )
        values = values[:, 0] if all(part.ndim == 1 for part in parts) and n_columns == 1 else values
    labels = items[0].index.append([item.index for item in items[1:]]) if all(map(is_pandas, items)) else None
    return Sequences(values, _offsets(np.fromiter(map(len, items), np.int64, len(items)), len(values)), labels)


def gather(
    y: Any,
    lengths: ArrayLike | None = None,
    n_columns: int | None = None,
    encode: Encoder = as_numbers,
    splits_text: bool = False,
) -> Sequences:
    """`n_columns` of None accepts any number. `splits_text` says that a string is a sequence of symbols."""
    labels = None
    if type(y) is not np.ndarray:
        if is_batch(y, splits_text):
            if lengths is not None:
                raise ValueError("lengths goes with concatenated observations, but y is a list of sequences")
            return concatenate(y, encode, n_columns)
        labels = y.index if is_pandas(y) else None
    values = shaped(encode(y, "y"), "y", n_columns)
    return Sequences(values, None if lengths is None else _offsets(lengths, len(values)), labels)


def as_chunk(y: Any, n_columns: int | None, splits_text: bool = False) -> Any:
    """A stream also takes one bare observation."""
    if type(y) is np.ndarray:
        return y[None] if y.ndim == 0 or (y.ndim == 1 and y.size == n_columns and y.size > 1) else y
    if isinstance(y, str | bytes):
        return y if splits_text else [y]
    if isinstance(y, numbers.Number | np.generic) or is_missing(y):
        return [y]
    is_row = isinstance(y, list | tuple) and len(y) == n_columns and len(y) > 1 and np.ndim(y[0]) == 0
    return [y] if is_row else y
