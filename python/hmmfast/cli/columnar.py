"""Parquet and Feather, as a file or as a data set in a folder, a batch of the chosen columns at a time."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from hmmfast._checks import Floats, Integers
from hmmfast.cli import cells, folders
from hmmfast.cli.arrow import is_number, plain, texts, to_arrow, to_floats
from hmmfast.cli.batches import BATCH_VALUES, Arrow, Place, Rows, place_from_zero
from hmmfast.cli.columns import Choice, Preview, Request, choose
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import Count, InputError

_SAMPLE_ROWS = 50
_BUFFER_BYTES = 1 << 20  # without a buffer, Arrow holds whole row groups


class ParquetFile:
    """One file does without pyarrow.dataset, which takes longer to import than ten million rows take to decode."""

    def __init__(self, path: str) -> None:
        self._file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        self.schema = self._file.schema_arrow
        self.bytes_per_row = os.path.getsize(path) / max(self._file.metadata.num_rows, 1)

    def close(self) -> None:
        self._file.close()

    def parts(self, names: list[str], size: int) -> Iterator[tuple[str, Iterator[pa.RecordBatch]]]:
        """Each file's name within the table, and its batches."""
        yield "", self._file.iter_batches(size, columns=names, use_threads=False)


class DataSet:
    """Its partitions are columns of text, so that id=007 and id=7 stay apart."""

    def __init__(self, path: str, form: str | None = None) -> None:
        from pyarrow import dataset

        if os.path.isdir(os.path.join(path, "_delta_log")):
            raise InputError("it is a Delta table, whose files also hold deleted rows: export it as Parquet")
        paths = [path] if form else folders.parts_of(path)
        file_format: Any = form or folders.columnar_format(paths[0])
        if file_format == "parquet":
            buffered = dataset.ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            file_format = dataset.ParquetFileFormat(default_fragment_scan_options=buffered)
        self._names = ["" if form else f"{os.path.relpath(part, path)}, " for part in paths]
        steps = (step for name in self._names for step in name.split(os.sep)[:-1])
        keys = pa.schema(dict.fromkeys((step.partition("=")[0] for step in steps if "=" in step), pa.string()))
        hive = dataset.HivePartitioning(keys)
        found = dataset.dataset(paths, keys, file_format, partitioning=hive, partition_base_dir=path)
        self._fragments = list(found.get_fragments())
        stored = pa.unify_schemas([part.physical_schema for part in self._fragments], promote_options="permissive")
        self.schema = pa.unify_schemas([stored, pa.schema([key for key in keys if key.name not in stored.names])])
        self.bytes_per_row = sum(map(os.path.getsize, paths)) / max(found.count_rows(), 1)

    def parts(self, names: list[str], size: int) -> Iterator[tuple[str, Iterator[pa.RecordBatch]]]:
        """Each file's name within the table, and its batches."""
        for name, part in zip(self._names, self._fragments, strict=True):
            yield name, part.to_batches(self.schema, names, batch_size=size, batch_readahead=0, use_threads=False)


class Columnar:
    """A row is a step or, if the observations are lists, a sequence."""

    def __init__(self, source: ParquetFile | DataSet, request: Request, count: Count) -> None:
        self._source = source
        self._count = count
        self.notation = Notation(request.decimal, ",")
        schema = source.schema
        # pandas saves an index as a column, or as the start and step of a range.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"] in request.names]
        self._ranges = {index["name"]: index for index in ranges if index["name"] not in schema.names}
        self._names = [*schema.names, *self._ranges]
        kinds = [*schema.types, *(pa.int64() for _ in self._ranges)]
        self._lists = [column for column, kind in enumerate(kinds) if _is_list(kind)]
        is_text = [not is_number(_innermost(kind)) for kind in kinds]
        aside = [column for column, name in enumerate(self._names) if name in indexes or name in self._ranges]
        preview = Preview(self._names, is_text, self._first_values, aside)
        self.choice = self._choose(preview, request, kinds)
        first = self.choice.observed[0]
        self.choice = self.choice._replace(has_lists=first in self._lists)
        if request.as_text is None:
            self.as_text = is_text[first] and cells.could_be_labels(texts(self._first(first)))
        else:
            self.as_text = request.as_text

    def _choose(self, preview: Preview, request: Request, kinds: list[Any]) -> Choice:
        """A list of lists holds all of a step's values, and counts as that many columns."""
        if self._lists and all(map(preview.is_text.__getitem__, self._lists)) == bool(request.as_text):
            scalars = [column for column in range(len(kinds)) if column not in self._lists]
            preview = preview._replace(aside=scalars)
        nested = [column for column in self._lists if _is_list(kinds[column].value_type)]
        if not nested or (request.columns and not {self._names[column] for column in nested} & set(request.columns)):
            return choose(preview, request)
        choice = choose(preview, replace(request, n_columns=1, known_columns=()))
        steps = _items(self._sample(choice.observed[0]))
        width = len(_items(steps)) // max(len(steps), 1)
        if request.n_columns not in (None, width):
            raise InputError(f"the model takes {request.n_columns} column(s), but a step has {width} value(s)")
        return choice._replace(observed=choice.observed * width, names=None)

    def _sample(self, column: int) -> Arrow:
        size = 1 if column in self._lists and self._source.bytes_per_row > 1000 else _SAMPLE_ROWS
        for _, batches in self._source.parts([self._names[column]], size):
            for batch in filter(len, batches):
                return batch.column(0)
        raise InputError("it holds no data")

    def _first(self, column: int) -> Arrow:
        array = self._sample(column)
        while _is_list(array.type):
            array = _items(array)
        return plain(array[:_SAMPLE_ROWS])

    def _first_values(self, column: int) -> Floats:
        return np.empty(0) if self._names[column] in self._ranges else to_floats(self._first(column))

    def rows(self) -> Iterator[Rows]:
        chosen = {column: self._names[column] for column in self.choice.titles}
        stored = [name for name in chosen.values() if name not in self._ranges]
        has_lists = self.choice.has_lists
        values_per_row = max(len(stored), self._source.bytes_per_row if has_lists else 0)
        n_read = 0
        for part, batches in self._source.parts(stored, int(BATCH_VALUES / values_per_row) + 1):
            first = 0
            for batch in filter(len, batches):
                in_table = range(n_read, n_read + len(batch))
                arrays = {column: self._column(batch, name, in_table) for column, name in chosen.items()}
                place = partial(place_from_zero, part, first)
                if has_lists:
                    yield self._unrolled(arrays, in_table, place)
                else:
                    yield self.choice.rows({column: plain(array) for column, array in arrays.items()}, place)
                first += len(batch)
                n_read += len(batch)
                self._count(round(len(batch) * self._source.bytes_per_row))

    def _column(self, batch: pa.RecordBatch, name: str, in_table: range) -> Arrow:
        if name not in self._ranges:
            return batch.column(name)
        index = self._ranges[name]
        return to_arrow(index["start"] + index["step"] * np.arange(in_table.start, in_table.stop))

    def _unrolled(self, arrays: dict[int, Arrow], in_table: range, place: Place) -> Rows:
        """A row for each item of the lists. Without --by, a sequence is named by the number of its row."""
        choice = self.choice
        lengths = _lengths(arrays[choice.observed[0]])
        parents = np.repeat(np.arange(len(lengths)), lengths)

        def place_of_item(item: int) -> str:
            return f"{place(parents[item])}, item {item - parents.searchsorted(parents[item])}"

        items = {}
        for column, array in arrays.items():
            if column not in self._lists or column in choice.by:
                items[column] = plain(array).take(to_arrow(parents))
                continue
            _require_lengths(array, lengths, place)
            items[column] = _items(array)
            if _is_list(items[column].type):
                _require_lengths(items[column], len(choice.observed), place_of_item)
                items[column] = _items(items[column])
            items[column] = plain(items[column])
        rows = choice.rows(items, place_of_item)
        if len(rows.observed[0]) > len(parents):
            width = len(choice.observed)
            rows = rows._replace(observed=[rows.observed[0][k::width] for k in range(width)])
        return rows if choice.by else rows._replace(keys=[to_arrow(parents + in_table.start)])


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType)


def _innermost(kind: Any) -> pa.DataType:
    while _is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind


def _items(lists: Any) -> Arrow:
    return lists.flatten()


def _lengths(lists: Arrow) -> Integers:
    from pyarrow import compute

    return np.nan_to_num(to_floats(compute.list_value_length(lists))).astype(np.int64)


def _require_lengths(lists: Arrow, expected: Integers | int, place: Place) -> None:
    if (differs := _lengths(lists) != expected).any():
        raise InputError("lists that belong together differ in length", place(int(differs.argmax())))
