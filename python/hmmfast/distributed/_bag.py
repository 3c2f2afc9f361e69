"""A Bag of sequences. Each partition is one batch for the engine.

Nobody knows how many sequences precede a partition until all have been read. So a task hands back its error with
its count, and the error is raised where the counts meet.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from dask.bag.core import Bag
from dask.base import optimize
from dask.sizeof import sizeof

from hmmfast._data.frames import Names, names_in
from hmmfast._data.sequences import Sequences
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats
from hmmfast.distributed._graph import Graph, persisted
from hmmfast.distributed._parts import BAD_INPUT, Part
from hmmfast.errors import renumbered_error
from hmmfast.model import HMM
from hmmfast.results import ViterbiResult


@dataclass(frozen=True)
class Outcome:
    n_sequences: int
    value: Any
    """A result, or the error that came in its place."""
    names: Names | None = None
    """Of the columns that were read."""

    def __sizeof__(self) -> int:
        return sizeof(self.value)


sizeof.register(ViterbiResult, lambda result: result.states.nbytes)


class ManySequences:
    def __init__(self, model: HMM, data: Bag) -> None:
        (self._source,) = optimize(data)
        self._read_for(model, learns_names=False)

    def _read_for(self, model: HMM, learns_names: bool) -> None:
        graph = Graph(self._source)
        graph.map(_read, graph.share(model), graph.inputs, [learns_names] * len(graph.inputs))
        self.model = model
        self.parts = graph.bag(_read, len(graph.inputs))

    def keep_for_fitting(self) -> None:
        """Hold the parts on the workers. The model learns the names of the first frame, if it has none."""
        self._read_for(self.model, learns_names=True)
        self.parts = persisted(self.parts)
        graph = Graph(self.parts)
        found = graph.compute([graph.add(_names, index, part) for index, part in enumerate(graph.inputs)])
        distinct = list(dict.fromkeys(filter(None, found)))
        if distinct:
            self.each(_nothing, None, limit=found.index(distinct[0]) + 1)
            self.model = self.model.with_columns(distinct[0])
        if len(distinct) > 1:
            self._read_for(self.model, learns_names=False)
            self.parts = persisted(self.parts)

    def tasks(self, function: Callable[..., Any], shared: Any, *columns: Iterable[Any]) -> tuple[Graph, list[Any]]:
        """For each part, a task that gives the Outcome of function(shared, data, *row)."""
        graph = Graph(self.parts)
        return graph, graph.map(_attempt, graph.share((function, shared)), graph.inputs, *columns)

    def each(self, function: Callable[..., Any], shared: Any, limit: int | None = None) -> list[Any]:
        graph, tasks = self.tasks(function, shared)
        outcomes = graph.compute(tasks[:limit])
        firsts = accumulate((outcome.n_sequences for outcome in outcomes), initial=0)
        return [_release(outcome, first) for outcome, first in zip(outcomes, firsts, strict=False)]

    def viterbi(self) -> Bag:
        graph, outcomes = self.tasks(_decode, self.model)
        first: Any = 0
        for index, outcome in enumerate(outcomes):
            graph.add(_split, index, outcome, first)
            first = graph.add(_sum, index, first, graph.add(_count, index, outcome))
        return graph.bag(_split, len(outcomes))

    def log_likelihoods(self) -> Floats:
        return np.concatenate([np.empty(0), *self.each(_score, self.model)])

    def expect(self, model: HMM) -> Expectations:
        totals: list[Any] = [sum(field) for field in zip(*self.each(_expect, model), strict=True)]
        return Expectations(*totals)


def _read(model: HMM, partition: Iterable[Any], learns_names: bool) -> list[Outcome]:
    items = list(partition)
    if not items:
        return [Outcome(0, Part(Sequences(np.empty((0, model.core.kernel.n_columns)), np.zeros(1, np.int64))))]
    names = model.columns or (next(filter(None, map(names_in, items)), None) if learns_names else None)
    try:
        return [Outcome(len(items), Part(model.core.reader._replace(names=names).batch(items)), names)]
    except BAD_INPUT as error:
        return [Outcome(len(items), error, names)]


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


def _names(partition: list[Outcome]) -> Names | None:
    return partition[0].names


def _nothing(_: None, data: Sequences) -> None:
    return None


def _count(outcome: Outcome) -> int:
    return outcome.n_sequences


def _sum(left: int, right: int) -> int:
    return left + right


def _split(outcome: Outcome, first_sequence: int) -> list[ViterbiResult]:
    return _release(outcome, first_sequence).split()


def _decode(model: HMM, data: Sequences) -> ViterbiResult:
    return model.core.viterbi(data, 1)


def _score(model: HMM, data: Sequences) -> Floats:
    return np.atleast_1d(model.core.log_likelihoods(data, 1))


def _expect(model: HMM, data: Sequences) -> Expectations:
    return model.core.expect(data, 1)
