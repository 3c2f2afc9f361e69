"""NumPy's .npy files: of one column, of several, or of records."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast.cli.batches import BATCH_VALUES, Rows
from hmmfast.cli.columns import Preview, Request, choose
from hmmfast.cli.report import InputError


class Array:
    def __init__(self, path: str, request: Request, count: Callable[[int], Any]) -> None:
        self._path, self._count = path, count
        array = self._mapped()
        names = None if array.dtype.names is None else list(array.dtype.names)
        if array.ndim not in (1, 2) or (names and array.ndim > 1):
            raise InputError(f"its shape is {array.shape}, but it must be (steps,) or (steps, columns)")
        if array.size == 0:
            raise InputError("it holds no data")
        if array.ndim == 2 and array.shape[1] > max(len(array), 64) and not request.n_columns == array.shape[1]:
            raise InputError(f"its shape is {array.shape}, but the steps must run down the rows: transpose it")
        columns = _columns(array[:50])
        if any(column.dtype.kind not in "biufUSM" or column.ndim > 1 for column in columns):
            raise InputError(f"it holds {array.dtype}, which is neither real numbers nor text")
        is_text = [column.dtype.kind in "USM" for column in columns]
        if not (names or request.columns or request.n_columns or request.by or request.time):
            request = Request(n_columns=len(columns), as_text=request.as_text)
        self.choice = choose(Preview(names, is_text, lambda column: columns[column].astype(np.float64)), request)
        self.as_text = is_text[self.choice.observed[0]]
        self._shape = len(array), max(BATCH_VALUES // len(columns), 1)

    def _mapped(self) -> NDArray[Any]:
        try:
            return np.asarray(np.load(self._path, mmap_mode="r", allow_pickle=False))
        except ValueError as error:
            raise InputError(f"it is cut short, or is not an array of numbers or text ({error})") from None

    def rows(self) -> Iterator[Rows]:
        (length, size), choice = self._shape, self.choice
        for first in range(0, length, size):
            # A mapping for each batch, so that its pages leave memory with it.
            part = self._mapped()[first : first + size]
            if sys.platform == "win32":  # where a temporary file cannot be removed while a batch maps it
                part = part.copy()
            columns = _columns(part)
            self._count(part.nbytes)
            observed = [_as_arrow(columns[c]) if self.as_text else _as_numbers(columns[c]) for c in choice.observed]
            keys, labels = (None if c is None else _as_arrow(columns[c]) for c in (choice.by, choice.time))
            yield Rows(observed, keys, labels, range(first, first + len(part)))


def _columns(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[name] for name in array.dtype.names] if array.dtype.names else list(array.reshape(len(array), -1).T)


def _as_numbers(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype.kind not in "biuf":
        raise InputError(f"a column holds {column.dtype}, but the observations must be all numbers or all labels")
    return column


def _as_arrow(column: NDArray[Any]) -> Any:
    import pyarrow as pa

    native = column.astype(str if column.dtype.kind == "S" else column.dtype.newbyteorder("="))
    return pa.array(native.tolist() if native.dtype.kind == "U" else native)
