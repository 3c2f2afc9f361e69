"""The chunks of an Array and of its inputs, read into the rows that one machine would have."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.bag.core import Bag
from dask.base import is_dask_collection, optimize
from dask.task_spec import List

from hmmfast._data.frames import Names, is_pandas, is_sequence, picked
from hmmfast._data.inputs import Observed
from hmmfast._data.reader import Reader
from hmmfast._data.roles import inputs_alone
from hmmfast._data.sequences import Sequences, as_array, shaped
from hmmfast._util.checks import Floats
from hmmfast.distributed._graph import Graph, blocks_of
from hmmfast.distributed._parts import Part, rows_from

Keys = tuple[Any, ...] | None
"""Those of a dict of inputs."""


class Chunks:
    def __init__(self, data: Array, inputs: Any) -> None:
        data = _with_known_sizes(data)
        shaped(np.broadcast_to(0, data.shape), "y", None)
        self.lengths = tuple(map(int, data.chunks[0]))
        bounds = pairwise(accumulate(self.lengths, initial=0))
        self._filled = {index: slice(first, end) for index, (first, end) in enumerate(bounds) if first < end}
        self.first_rows = [rows.start for rows in self._filled.values()]
        """Of each chunk that has any."""
        self._keys: Keys = tuple(inputs) if isinstance(inputs, Mapping) else None
        tables = [] if inputs is None else [inputs] if self._keys is None else inputs.values()
        aligned = [_aligned(table, self.lengths) for table in (data, *tables)]
        optimised = iter(optimize(*filter(is_dask_collection, aligned)))
        self._tables = [next(optimised) if is_dask_collection(table) else table for table in aligned]
        """The observations, and then the inputs."""

    def _graph(self) -> tuple[Graph, list[Any]]:
        """A new graph, and each chunk's share of the tables."""
        graph = Graph(*filter(is_dask_collection, self._tables))
        columns = []
        for table in self._tables:
            if is_dask_collection(table):
                blocks = blocks_of(table)
                columns.append([blocks[index] for index in self._filled])
            else:
                columns.append([graph.share(_rows_of(table, rows)) for rows in self._filled.values()])
        return graph, [List(*shares) for shares in zip(*columns, strict=True)]

    def each(self, function: Callable[[Any, Any, Names | None], Any]) -> list[Any]:
        graph, chunks = self._graph()
        return graph.compute(graph.map(_apply, graph.share((function, self._keys)), chunks, self.first_rows))

    def parts(self, reader: Reader, n_ahead: int) -> Bag:
        """Lazy, with a partition for each chunk that has rows. Shapes and names are checked at once."""
        shaped(np.broadcast_to(0, self._tables[0].shape), "y", reader.n_columns)
        stand_ins = [_stand_in(table, self._keys is None) for table in self._tables[1:]]
        inputs_alone(_as_inputs(stand_ins, self._keys), reader.sources)

        graph, chunks = self._graph()
        shared = graph.share(reader)
        observed = graph.map(_apply, graph.share((partial(_observed, reader), self._keys)), chunks, self.first_rows)
        # Each chunk's lags come from the ends of as few chunks before it as hold them.
        depth = max(source.lag for source in reader.sources)
        tails = graph.map(_tail, depth, observed[:-1]) if depth else []
        ends = [rows.stop for rows in self._filled.values()]
        needed = [List(*tails[bisect_right(ends, first - depth) : rank]) for rank, first in enumerate(self.first_rows)]
        parts = graph.map(_attached, shared, observed, self.first_rows, needed)
        if not (n_ahead and parts):
            return graph.bag(_attached, len(parts))
        heads = graph.map(_head, n_ahead, parts[1:])
        for index, (part, head) in enumerate(zip(parts, [*heads, None], strict=True)):
            graph.add(_with_rows_ahead, index, part, head)
        return graph.bag(_with_rows_ahead, len(parts))


def _with_known_sizes(array: Array) -> Array:
    return array.copy().compute_chunk_sizes() if any(map(math.isnan, array.shape)) else array


def _aligned(table: Any, lengths: tuple[int, ...]) -> Any:
    """An Array with these chunks, each of whole rows; or a table in memory that has as many rows."""
    if isinstance(table, Array):
        table = _with_known_sizes(table)
    elif is_dask_collection(table):
        raise TypeError(
            f"data is an Array, so inputs cannot be a Dask {type(table).__name__}: give an Array, or a dict of them"
        )
    else:
        table = picked(table, None) if is_sequence(table) else as_array(table, "inputs")
    if len(table.shape) not in (1, 2):
        raise ValueError(f"inputs has shape {table.shape}, but it must be (T, K), or (T,) for one input")
    if len(table) != sum(lengths):
        raise ValueError(f"inputs has {len(table)} rows, but y has {sum(lengths)}: each step needs its own")
    return table.rechunk((lengths, *table.shape[1:])) if isinstance(table, Array) else table


def _rows_of(table: Any, rows: slice) -> Any:
    return table.iloc[rows] if is_pandas(table) else table[rows]


def _stand_in(table: Any, keeps_length: bool) -> Any:
    """With the same columns, and no values to read or copy."""
    if not isinstance(table, Array | np.ndarray):
        return _rows_of(table, slice(0))
    return np.broadcast_to(0.0, (len(table) * keeps_length, *table.shape[1:]))


def _as_inputs(tables: list[Any], keys: Keys) -> Any:
    return next(iter(tables), None) if keys is None else dict(zip(keys, tables, strict=True))


def _apply(call: tuple[Callable[..., Any], Keys], tables: list[Any], first_row: int) -> Any:
    function, keys = call
    with rows_from(first_row):
        return function(tables[0], _as_inputs(tables[1:], keys), None)


def _observed(reader: Reader, y: Any, inputs: Any, _: Names | None) -> Sequences:
    data = reader.observations(y, inputs=inputs)
    return Sequences(data.values, inputs=data.inputs)


def _tail(depth: int, data: Sequences) -> Floats:
    """The last rows of the observations, with the inputs' columns after theirs."""
    return np.column_stack([column[-depth:] for column in (data.values, *data.inputs)]).astype(np.float64)


def _row_before(reader: Reader, tails: Floats) -> Floats:
    """The last of these rows, with its lags. It is not checked here, since that takes its place in the sequence."""
    places = {key: reader.n_columns + place for place, key in enumerate(reader.inputs.keys)}
    row = np.full(len(reader.sources), np.nan)
    for index, source in enumerate(reader.sources):
        if source.lag < len(tails):
            row[index] = tails[-1 - source.lag, source.column if isinstance(source, Observed) else places[source.key]]
    return row


def _attached(reader: Reader, data: Sequences, first_row: int, tails: list[Floats]) -> Part:
    inputs = reader.inputs
    recent = _row_before(reader, np.vstack(tails))[: inputs.n_recent] if tails else inputs.nothing_recent()
    with rows_from(first_row):
        return Part(inputs.attach_to_chunk(data, recent, first_row == 0)[0], first_row)


def _head(n_ahead: int, part: Part) -> Floats:
    return part.data.values[:n_ahead].copy()


def _with_rows_ahead(part: Part, ahead: Floats | None) -> Part:
    if ahead is None:
        return part
    return Part(Sequences(np.vstack([part.data.values, ahead])), part.first_row, len(ahead))
