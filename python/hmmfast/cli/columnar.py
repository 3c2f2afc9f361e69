"""Parquet and Feather, as a file or as a data set in a folder, a batch of the chosen columns at a time."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from hmmfast._util.checks import Floats, Integers
from hmmfast.cli import folders
from hmmfast.cli.arrow import is_number, plain, texts, to_arrow, to_floats
from hmmfast.cli.batches import BATCH_VALUES, Arrow, Place, Rows, place_from_zero
from hmmfast.cli.columns import Choice, Preview, Request, choose
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import Count, InputError

_SAMPLE_ROWS = 50
_BUFFER_BYTES = 1 << 20  # without a buffer, Arrow holds whole row groups


class Part(NamedTuple):
    """One file of a table."""

    prefix: str
    """Of a place in it."""
    schema: pa.Schema
    n_rows: int
    batches: Callable[[list[str], int], Iterator[pa.RecordBatch]]
    """Of the named columns, with at most so many rows."""

    @property
    def indexes(self) -> dict[str, range | None]:
        """pandas saves an index as a column, or as a range."""
        saved = (self.schema.pandas_metadata or {}).get("index_columns", [])
        ranges = {one["name"]: range(one["start"], one["stop"], one["step"]) for one in saved if isinstance(one, dict)}
        return ranges | {name: None for name in saved if isinstance(name, str)}


class ParquetFile:
    """One file does without pyarrow.dataset, which takes longer to import than ten million rows take to decode."""

    def __init__(self, path: str) -> None:
        self._file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        self.schema = self._file.schema_arrow
        self.n_bytes = os.path.getsize(path)
        self.parts = [Part("", self.schema, self._file.metadata.num_rows, self._batches)]

    def close(self) -> None:
        self._file.close()

    def _batches(self, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(size, columns=names, use_threads=False)


class DataSet:
    """Its partitions are columns of text, so that id=007 and id=7 stay apart."""

    def __init__(self, path: str, form: str | None = None) -> None:
        from pyarrow import dataset

        if os.path.isdir(os.path.join(path, "_delta_log")):
            raise InputError("it is a Delta table, whose files also hold deleted rows: export it as Parquet")
        paths = [path] if form else folders.parts_of(path)
        file_format: Any = form or next(filter(None, map(folders.columnar_format, paths)))
        if file_format == "parquet":
            buffered = dataset.ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            file_format = dataset.ParquetFileFormat(default_fragment_scan_options=buffered)
        prefixes = ["" if form else f"{os.path.relpath(part, path)}, " for part in paths]
        steps = (step for prefix in prefixes for step in prefix.split(os.sep)[:-1])
        keys = pa.schema(dict.fromkeys((step.partition("=")[0] for step in steps if "=" in step), pa.string()))
        hive = dataset.HivePartitioning(keys)
        found = dataset.dataset(paths, keys, file_format, partitioning=hive, partition_base_dir=path)
        self.parts = []
        for prefix, file in zip(prefixes, found.get_fragments(), strict=True):
            schema = file.physical_schema
            for key in keys:
                schema = schema if key.name in schema.names else schema.append(key)
            self.parts.append(Part(prefix, schema, file.count_rows(), partial(self._batches, file)))
        fields: dict[str, set[Any]] = defaultdict(set)
        for part in self.parts:
            for field in part.schema:
                fields[field.name].add(field.type)
        self.schema = pa.schema({name: _common_type(kinds) for name, kinds in fields.items()})
        self.n_bytes = sum(map(os.path.getsize, paths))

    def _batches(self, file: Any, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        return file.to_batches(self.schema, names, batch_size=size, batch_readahead=0, use_threads=False)


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Text, if the parts agree on nothing else."""
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive").types[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return pa.string()


class Columnar:
    """A row is a step or, if the observations are lists, a sequence."""

    def __init__(self, source: ParquetFile | DataSet, request: Request, count: Count) -> None:
        self._parts = [part for part in source.parts if part.n_rows]
        if not self._parts:
            raise InputError("it holds no data")
        self._bytes_per_row = source.n_bytes / sum(part.n_rows for part in self._parts)
        self._count = count
        self.notation = Notation(request.decimal, ",")
        schema = source.schema
        indexes = dict.fromkeys(name for part in self._parts for name in part.indexes)
        self._ranges = [name for name in indexes if name in request.names and name not in schema.names]
        self._names = [*schema.names, *self._ranges]
        kinds = [*schema.types, *(pa.int64() for _ in self._ranges)]
        self._lists = [column for column, kind in enumerate(kinds) if _is_list(kind)]
        is_text = [not is_number(_innermost(kind)) for kind in kinds]
        aside = [column for column, name in enumerate(self._names) if name in indexes]
        preview = Preview(self._names, is_text, self._first_values, aside)
        self.choice = self._choose(preview, request, kinds)
        first = self.choice.observed[0]
        self.choice = self.choice._replace(has_lists=first in self._lists)
        self.as_text = request.takes_as_labels(texts(self._first(first))) if is_text[first] else bool(request.as_text)

    def _choose(self, preview: Preview, request: Request, kinds: list[Any]) -> Choice:
        """A list of lists holds all of a step's values, and counts as that many columns."""
        free = [column for column in self._lists if self._names[column] not in (*request.by, request.time)]
        if free and all(map(preview.is_text.__getitem__, free)) == bool(request.as_text):
            scalars = [column for column in range(len(kinds)) if column not in self._lists]
            preview = preview._replace(aside=scalars)
        nested = [column for column in self._lists if _is_list(kinds[column].value_type)]
        if not nested or (request.columns and not {self._names[column] for column in nested} & set(request.columns)):
            return choose(preview, request)
        if request.inputs:
            raise InputError("its steps are lists of lists, which cannot have inputs beside them")
        choice = choose(preview, replace(request, n_columns=1, known_columns=()))
        steps = _items(self._sample(choice.observed[0]))
        width = len(_items(steps)) // max(len(steps), 1)
        if request.n_columns not in (None, width):
            raise InputError(f"the model takes {request.n_columns} column(s), but a step has {width} value(s)")
        return choice._replace(observed=choice.observed * width, names=None)

    def _sample(self, column: int) -> Arrow:
        size = 1 if column in self._lists and self._bytes_per_row > 1000 else _SAMPLE_ROWS
        return next(filter(len, self._parts[0].batches([self._names[column]], size))).column(0)

    def _first(self, column: int) -> Arrow:
        array = self._sample(column)
        while _is_list(array.type):
            array = _items(array)
        return plain(array[:_SAMPLE_ROWS])

    def _first_values(self, column: int) -> Floats:
        return np.empty(0) if self._names[column] in self._ranges else to_floats(self._first(column))

    def rows(self) -> Iterator[Rows]:
        chosen = {column: self._names[column] for column in self.choice.titles}
        has_lists = self.choice.has_lists
        size = int(BATCH_VALUES / max(len(chosen), self._bytes_per_row if has_lists else 0)) + 1
        n_read = 0
        for part in self._parts:
            ranges = _ranges_in(part, chosen.values())
            first = 0
            for batch in filter(len, part.batches([name for name in chosen.values() if name not in ranges], size)):
                made = {name: _numbers(index[first : first + len(batch)]) for name, index in ranges.items()}
                arrays = {column: made[name] if name in made else batch.column(name) for column, name in chosen.items()}
                place = partial(place_from_zero, part.prefix, first)
                if has_lists:
                    yield self._unrolled(arrays, n_read, place)
                else:
                    yield self.choice.rows({column: plain(array) for column, array in arrays.items()}, place)
                first += len(batch)
                n_read += len(batch)
                self._count(round(len(batch) * self._bytes_per_row))

    def _unrolled(self, arrays: dict[int, Arrow], first_row: int, place: Place) -> Rows:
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
        return rows if choice.by else rows._replace(keys=[to_arrow(parents + first_row)])


def _ranges_in(part: Part, names: Iterable[str]) -> dict[str, range]:
    """Those of the columns that it holds as a range. It must store each of the others, or Arrow would make it null."""
    ranges = {}
    for name in names:
        n_stored = part.schema.names.count(name)
        index = part.indexes.get(name)
        if n_stored == 0 and index is not None and len(index) == part.n_rows:
            ranges[name] = index
        elif n_stored != 1:
            found = f"{n_stored} columns" if n_stored else "no column"
            raise InputError(f"it has {found} named {name!r}", part.prefix.removesuffix(", "))
    return ranges


def _numbers(index: range) -> Arrow:
    return to_arrow(np.arange(index.start, index.stop, index.step))


def _is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists)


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
