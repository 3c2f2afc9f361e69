"""Parquet files, a batch of the chosen columns at a time."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from hmmfast._checks import Floats
from hmmfast.cli import cells
from hmmfast.cli.arrow import texts, to_numpy
from hmmfast.cli.batches import BATCH_VALUES, Rows
from hmmfast.cli.columns import Preview, Request, choose
from hmmfast.cli.report import InputError


def _is_numeric(kind: Any) -> bool:
    kind, types = kind.value_type if pa.types.is_dictionary(kind) else kind, pa.types
    return any(test(kind) for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean))


def _plain(array: Any) -> Any:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _floats(array: Any) -> Floats:
    return to_numpy(array if array.type == pa.float64() else _plain(array).cast(pa.float64(), safe=False))


class Parquet:
    def __init__(self, path: str, request: Request, count: Callable[[int], Any]) -> None:
        # Without these options, Arrow holds whole row groups.
        self._file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
        self._count, self._decimal, schema = count, request.decimal, self._file.schema_arrow
        self._size = os.path.getsize(path)
        if self._file.metadata.num_rows == 0:
            raise InputError("it holds no data")
        self._names, self._is_text = schema.names, [not _is_numeric(kind) for kind in schema.types]
        self.choice = choose(Preview(self._names, self._is_text, self._first_values), request)
        first = self.choice.observed[0]
        self.as_text = request.as_text
        if self.as_text is None:
            sample = texts(self._first(first)) if self._is_text[first] else []
            self.as_text = bool(sample) and not any(cell[:1].isdigit() or cells.is_numeric(cell) for cell in sample)

    def _first(self, column: int) -> Any:
        return next(self._file.iter_batches(50, columns=[self._names[column]])).column(0)

    def _first_values(self, column: int) -> Floats:
        return _floats(self._first(column))

    def _observed(self, array: Any, column: int, rows: range) -> Any:
        if self.as_text:
            return _plain(array)
        if not self._is_text[column]:
            return _floats(array)
        written, title = [text.strip() for text in texts(array)], self.choice.titles[column]
        found = ((row, title, text) for row, text in zip(rows, written, strict=True))
        self._decimal = self._decimal or cells.decimal_mark(found, ",")
        return cells.numbers(written, self._decimal or ".", rows, title)

    def rows(self) -> Iterator[Rows]:
        choice, names, first = self.choice, self._names, 0
        wanted, metadata = [names[column] for column in choice.titles], self._file.metadata
        with self._file:
            for batch in self._file.iter_batches(BATCH_VALUES // len(wanted) + 1, columns=wanted, use_threads=False):
                rows = range(first, first := first + len(batch))
                observed = [self._observed(batch[names[column]], column, rows) for column in choice.observed]
                keys, labels = (None if c is None else _plain(batch[names[c]]) for c in (choice.by, choice.time))
                self._count(self._size * len(batch) // metadata.num_rows)
                yield Rows(observed, keys, labels, rows)
