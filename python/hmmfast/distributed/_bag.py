"""A Bag of sequences. Each partition is one batch for the engine.

Nobody knows how many sequences precede a partition until all have been read. So a task hands back its error with
its count, and the error is raised where the counts meet.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.bag.core import Bag
from dask.base import optimize
from dask.sizeof import sizeof

from hmmfast._data.frames import Names, column_names, is_sequence, names_in
from hmmfast._data.reader import Reader
from hmmfast._data.roles import Given, roles_in
from hmmfast._data.sequences import Sequences, as_array, map_items
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats
from hmmfast.distributed._graph import Graph, blocks_of, persisted
from hmmfast.distributed._parts import BAD_INPUT, Part
from hmmfast.errors import renumbered_error
from hmmfast.model import HMM
from hmmfast.results import ViterbiResult

_ALIKE = "they must be partitioned alike, as for dask.bag.zip"


@dataclass(frozen=True)
class Outcome:
    n_sequences: int
    value: Any
    """A result, or the error that came in its place."""

    def __sizeof__(self) -> int:
        return sizeof(self.value)


sizeof.register(ViterbiResult, lambda result: result.states.nbytes)


Reading = Callable[[list[Any], list[Any] | None, Names | None], Any]
"""From a partition's sequences, their inputs, and the names to pick by. Its result has the `names` that it found."""


class ManySequences:
    """`read` or `keep` must come before any call that takes a model."""

    def __init__(self, data: Bag, inputs: Any = None) -> None:
        if not isinstance(inputs, Bag | None):
            raise TypeError(
                f"data is a Bag, so inputs must be a Bag with an item for each sequence, not {type(inputs).__name__}; "
                "or make each sequence a frame that has its inputs as columns"
            )
        if inputs is not None and inputs.npartitions != data.npartitions:
            raise ValueError(f"inputs has {inputs.npartitions} partitions, but data has {data.npartitions}: {_ALIKE}")
        self._sources = optimize(data) if inputs is None else optimize(data, inputs)
        self.first_rows = [0] * data.npartitions
        """Of each part, within its first sequence."""

    def _read_by(self, reading: Reading, names: Names | None) -> Bag:
        graph = Graph(*self._sources)
        graph.map(_read, graph.share((reading, names)), *map(blocks_of, self._sources))
        return graph.bag(_read, len(graph.inputs))

    def _held(self, reading: Reading, names: Names | None) -> tuple[Bag, Names | None]:
        """On the workers. Without `names`, all frames are read by those of the first."""
        held = persisted(self._read_by(reading, names))
        graph = Graph(held)
        found = graph.compute([graph.add(_names, index, part) for index, part in enumerate(graph.inputs)])
        distinct = list(dict.fromkeys(own for own in found if own != ()))
        first = next(filter(None, distinct), None)
        if names is None and first is not None and len(distinct) > 1:
            held = persisted(self._read_by(reading, first))
        return held, names or first

    def read(self, reader: Reader, n_ahead: int) -> None:
        """No sequence goes on into another part, so none needs rows ahead."""
        self.parts = self._read_by(partial(_rows, reader, False), reader.names)

    def keep(self, reader: Reader, n_ahead: int) -> Names | None:
        """Hold the parts on the workers. Gives the names of the columns: the reader's, or else the first frame's."""
        self.parts, names = self._held(partial(_rows, reader, True), reader.names)
        return names

    def each_as_given(self, reading: Reading) -> list[Any]:
        """What it gives for each partition. An empty one has an empty list of sequences."""
        graph = Graph(self._held(reading, None)[0])
        return _released([outcome for (outcome,) in graph.compute(graph.inputs)])

    def _tasks(self, function: Callable[..., Any], shared: Any, *columns: Iterable[Any]) -> tuple[Graph, list[Any]]:
        graph = Graph(self.parts)
        return graph, graph.map(_attempt, graph.share((function, shared)), graph.inputs, *columns)

    def each(self, function: Callable[..., Any], shared: Any, *columns: Iterable[Any]) -> list[Any]:
        """function(shared, data, *row) of each part."""
        graph, tasks = self._tasks(function, shared, *columns)
        return _released(graph.compute(tasks))

    def viterbi(self, model: HMM) -> Bag:
        graph, outcomes = self._tasks(_decode, model)
        first: Any = 0
        for index, outcome in enumerate(outcomes):
            graph.add(_split, index, outcome, first)
            first = graph.add(_sum, index, first, graph.add(_count, index, outcome))
        return graph.bag(_split, len(outcomes))

    def log_likelihoods(self, model: HMM) -> Floats:
        return np.concatenate([np.empty(0), *self.each(_score, model)])

    def expect(self, model: HMM) -> Expectations:
        totals: list[Any] = [sum(field) for field in zip(*self.each(_expect, model), strict=True)]
        return Expectations(*totals)


def _read(
    call: tuple[Reading, Names | None], partition: Iterable[Any], inputs: Iterable[Any] | None = None
) -> list[Outcome]:
    reading, names = call
    items = list(partition)
    given = None if inputs is None else list(inputs)
    try:
        if given is not None and len(given) != len(items):
            raise ValueError(
                f"a partition of inputs has {len(given)} items, but that of data has {len(items)}: {_ALIKE}"
            )
        return [Outcome(len(items), reading(items, given and as_sequences(given, "inputs"), names))]
    except BAD_INPUT as error:
        return [Outcome(len(items), error)]


def as_sequences(items: list[Any], name: str = "y") -> list[Any]:
    """As arrays or frames, since a list of lists would be taken for the rows of one sequence."""

    def converted(item: Any, own_name: str) -> Any:
        if isinstance(item, str | bytes):
            return np.array(list(item if isinstance(item, str) else item.decode("latin-1")), "U1")
        return item if is_sequence(item) else np.atleast_1d(as_array(item, own_name))

    return map_items(converted, items, name)


def _rows(reader: Reader, learns_names: bool, items: list[Any], inputs: list[Any] | None, names: Names | None) -> Part:
    if not items:
        return Part(Sequences(np.empty((0, len(reader.sources))), np.zeros(1, np.int64)))
    if learns_names and names is None:
        frames = (index for index, item in enumerate(items) if column_names(item) is not None)
        if (first := next(frames, None)) is not None:
            names = names_in(roles_in(items[first], Given(inputs=inputs and inputs[first]), reader.sources, None).y)
    reader = reader._replace(names=names)
    has_inputs = inputs is not None or reader.inputs.keys
    return Part(
        reader.sequences(as_sequences(items), inputs=inputs) if has_inputs else reader.batch(items), names=names
    )


def _attempt(call: tuple[Callable[..., Any], Any], partition: list[Outcome], *arguments: Any) -> Outcome:
    function, shared = call
    (read,) = partition
    if isinstance(read.value, Exception):
        return read
    try:
        return Outcome(read.n_sequences, function(shared, read.value.data, *arguments))
    except BAD_INPUT as error:
        return Outcome(read.n_sequences, error)


def _release(outcome: Outcome, first_sequence: int) -> Any:
    if isinstance(outcome.value, Exception):
        raise renumbered_error(outcome.value, first_sequence, 0)
    return outcome.value


def _released(outcomes: list[Outcome]) -> list[Any]:
    firsts = accumulate((outcome.n_sequences for outcome in outcomes), initial=0)
    return [_release(outcome, first) for outcome, first in zip(outcomes, firsts, strict=False)]


def _names(partition: list[Outcome]) -> Names | None:
    """An empty tuple if no frame was read. None after an error, which other names might avoid."""
    found = partition[0].value
    return None if isinstance(found, Exception) else found.names or ()


def _count(outcome: Outcome) -> int:
    return outcome.n_sequences


def _sum(left: int, right: int) -> int:
    return left + right


def _split(outcome: Outcome, first_sequence: int) -> list[ViterbiResult]:
    return _release(outcome, first_sequence).split()


def _decode(model: HMM, data: Sequences) -> ViterbiResult:
    return model.core.viterbi(data, 1).named(model.state_names)


def _score(model: HMM, data: Sequences) -> Floats:
    return np.atleast_1d(model.core.log_likelihoods(data, 1))


def _expect(model: HMM, data: Sequences) -> Expectations:
    return model.core.expect(data, 1)
