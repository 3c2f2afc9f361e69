"""NumPy's .npy files: of one column, of several, or of records."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast.cli.batches import BATCH_VALUES, Arrow, Column, Rows, place_from_zero
from hmmfast.cli.columns import Preview, Request, choose
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import Count, InputError

_NUMBERS = "biuf"


class Array:
    def __init__(self, path: str, request: Request, count: Count) -> None:
        self._path = path
        self._count = count
        self.notation = Notation(request.decimal, ",")
        array = self._mapped()
        names = None if array.dtype.names is None else list(array.dtype.names)
        if array.ndim not in (1, 2) or (names and array.ndim > 1):
            raise InputError(f"its shape is {array.shape}, but it must be (steps,) or (steps, columns)")
        if array.size == 0:
            raise InputError("it holds no data")
        if array.ndim == 2 and array.shape[1] > max(len(array), 64) and not request.n_columns == array.shape[1]:
            raise InputError(f"its shape is {array.shape}, but the steps must run down the rows: transpose it")
        columns = _columns(array[:50])
        is_text = [column.dtype.kind not in _NUMBERS or column.ndim > 1 for column in columns]
        if not (names or request.n_columns is not None or set(request.names) - set(request.inputs)):
            request = replace(request, n_columns=len(columns) - len(request.inputs))
        self.choice = choose(Preview(names, is_text, lambda column: columns[column].astype(np.float64)), request)
        for column in map(columns.__getitem__, self.choice.observed):
            if column.dtype.kind not in _NUMBERS + "US" or column.ndim > 1:
                raise InputError(f"it holds {array.dtype}, which is neither real numbers nor text")
        first = self.choice.observed[0]
        self.as_text = is_text[first] and request.takes_as_labels(_texts(columns[first]))
        self._length = len(array)
        self._batch_rows = max(BATCH_VALUES // len(columns), 1)

    def _mapped(self) -> NDArray[Any]:
        try:
            return np.asarray(np.load(self._path, mmap_mode="r", allow_pickle=False))
        except ValueError as error:
            raise InputError(f"it is cut short, or is not an array of numbers or text ({error})") from None

    def rows(self) -> Iterator[Rows]:
        choice = self.choice
        for first in range(0, self._length, self._batch_rows):
            # A mapping for each batch, so that its pages leave memory with it.
            part = self._mapped()[first : first + self._batch_rows]
            if sys.platform == "win32":  # where a temporary file cannot be removed while a batch maps it
                part = part.copy()
            columns = _columns(part)
            self._count(part.nbytes)
            yield Rows(
                observed=[_observed(columns[column]) for column in choice.observed],
                keys=[_as_arrow(columns[column]) for column in choice.by],
                labels=None if choice.time is None else _as_arrow(columns[choice.time]),
                coordinates=[_as_arrow(columns[column]) for column in choice.coordinates],
                place=partial(place_from_zero, "", first),
            )


def _columns(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[name] for name in array.dtype.names] if array.dtype.names else list(array.reshape(len(array), -1).T)


def _texts(column: NDArray[Any]) -> list[str]:
    return [(cell.decode(errors="replace") if isinstance(cell, bytes) else cell).strip() for cell in column.tolist()]


def _observed(column: NDArray[Any]) -> Column:
    """Numbers stay as they are, so that most files are read without importing Arrow."""
    return column if column.dtype.kind in _NUMBERS else _as_arrow(column)


def _as_arrow(column: NDArray[Any]) -> Arrow:
    import pyarrow as pa

    from hmmfast.cli.arrow import plain

    kind = column.dtype.kind
    if column.ndim > 1 or kind not in _NUMBERS + "MmUS":
        return pa.array(map(str, column.tolist()), pa.string())
    if kind in "US":
        return plain(pa.array(column.tolist()))
    dtype = np.dtype(np.float64) if column.dtype.itemsize > 8 else column.dtype.newbyteorder("=")
    if kind in "Mm":
        # Arrow has only dates in days, and times from seconds to nanoseconds.
        unit = np.datetime_data(dtype.str)[0]
        if kind == "M" and unit in ("Y", "M", "W", "D"):
            unit = "D"
        elif unit not in ("ms", "us", "ns"):
            unit = "ns" if unit in ("ps", "fs", "as") else "s"
        dtype = np.dtype(f"{kind}8[{unit}]")
    return plain(pa.array(column.astype(dtype)))
