"""One long sequence in a Dask Array: the graphs that join its chunks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from dask.array.core import Array
from dask.task_spec import TaskRef
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._data.frames import Names
from hmmfast._data.past import NO_PAST, Past
from hmmfast._data.reader import Reader
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats
from hmmfast.distributed import _seams
from hmmfast.distributed._chunks import Chunks
from hmmfast.distributed._gaps import bridged_parts, counts_across_seams
from hmmfast.distributed._graph import Graph, persisted
from hmmfast.distributed._parts import Part, rows_from
from hmmfast.distributed._seams import Recursion, Solved
from hmmfast.emissions.densities import check_observations
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.model import HMM

Inquiry = tuple[Floats, Past] | ImpossibleSequenceError | None
"""The filter's state and the past so far, or the error once it is found."""


class LongSequence:
    """`read` or `keep` must come before any call that takes a model."""

    def __init__(self, data: Array, inputs: Any = None) -> None:
        self._chunks = Chunks(data, inputs)
        self._lengths = self._chunks.lengths
        self.first_rows = self._chunks.first_rows

    def read(self, reader: Reader, n_ahead: int) -> None:
        self.parts = self._chunks.parts(reader, n_ahead)
        self.may_have_gaps = reader.inputs.n_lags > 0

    def keep(self, reader: Reader, n_ahead: int) -> Names | None:
        """Hold the parts on the workers. Gives the names of the columns."""
        self.read(reader, n_ahead)
        self.parts = persisted(self.parts)
        return reader.names

    def each_as_given(self, function: Callable[[Any, Any, Names | None], Any]) -> list[Any]:
        """function(y, inputs, None) of each chunk."""
        return self._chunks.each(function)

    def each(self, function: Callable[..., Any], shared: Any, *columns: Iterable[Any]) -> list[Any]:
        """function(shared, data, *row) of each part."""
        graph = Graph(self.parts)
        return graph.compute(graph.map(_apply, graph.share((function, shared)), graph.inputs, *columns))

    def _graph_for(self, recursion: Recursion) -> tuple[Graph, list[TaskRef]]:
        """A new graph, and the parts as the recursion reads them."""
        graph = Graph(self.parts)
        if not self.may_have_gaps:
            return graph, graph.inputs
        return graph, bridged_parts(graph, recursion.model, recursion.name, list(filter(None, self._lengths)))

    def _solve(self, recursion: Recursion) -> list[Solved]:
        """If every guess holds, as it usually does, no chunk is read twice or waits for another."""
        graph, parts = self._graph_for(recursion)
        guessed = graph.compute(_speculated(graph, recursion, graph.share(recursion), parts))
        if recursion.all_fit(guessed):
            return guessed
        graph, parts = self._graph_for(recursion)
        seams = list(map(_seams.seams_of, guessed))
        carried = graph.compute(_joined(graph, recursion, graph.share(recursion), parts, seams))
        return [replace(true, result=_seams.result_of(one, true)) for one, true in zip(guessed, carried, strict=True)]

    def log_likelihoods(self, model: HMM) -> Floats:
        total = math.fsum(chunk.log_prob for chunk in self._solve(Recursion("filter", model)))
        if total == -np.inf:
            self.each(check_observations, model.core.family)
        return np.array([total])

    def expect(self, model: HMM) -> Expectations:
        chunks = self._solve(Recursion("smoother", model))
        if any(chunk.has_failed for chunk in chunks):
            graph = Graph(self.parts)
            (inquiry,) = graph.compute([_inquiry(graph, model, next(chunk for chunk in chunks if chunk.has_failed))])
            _blame(inquiry, sum(self._lengths))
        rows = np.sum([chunk.result.counts for chunk in chunks], axis=0)
        rows += counts_across_seams(Graph(self.parts), model, [chunk.result.on_entry for chunk in chunks])
        n = model.n_states + sum(kernel.n_statistics for kernel in model.core.plain_chain.parts()[1:])
        return Expectations(math.fsum(chunk.log_prob for chunk in chunks), rows[:n], rows[n], rows[n + 1 :])

    def viterbi(self, model: HMM) -> Array:
        recursion = Recursion("viterbi", model)
        graph, parts = self._graph_for(recursion)
        shared = graph.share(recursion)
        parts = parts[::-1]
        guessed = _speculated(graph, recursion, shared, parts)
        carried = _joined(graph, recursion, shared, parts, guessed)
        # No block is given out until the whole path is known to exist. A failure shows at the earliest chunk.
        verdict = None
        if parts:
            verdict = graph.add(_judge, 0, carried[0], _inquiry(graph, model, carried[-1]), sum(self._lengths))
        for index, length in enumerate(self._lengths):
            graph.add(_states, index, shared, verdict, *((guessed.pop(), carried.pop()) if length else ()))
        name = graph.name_of(_states)
        return Array(graph.layered(name), name, (self._lengths,), meta=np.empty(0, np.int32))


def _speculated(graph: Graph, recursion: Recursion, shared: TaskRef, parts: list[TaskRef]) -> list[TaskRef]:
    if not parts:
        return []
    entries = graph.map(_seams.guess_exit, shared, parts[:-1])
    closings: list[Any] = [None] * len(entries)
    if recursion.has_second_pass:
        closings = graph.map(_seams.guess_opening, shared, parts[1:], entries)
    return graph.map(_seams.speculate, shared, parts, [None, *entries], [*closings, None])


def _joined(
    graph: Graph, recursion: Recursion, shared: TaskRef, parts: list[TaskRef], guessed: list[Any]
) -> list[TaskRef]:
    """Each chunk as it is from its true vectors."""
    first_passes: list[Any] = [None]
    for index, part in enumerate(parts):
        first_passes.append(graph.add(_seams.carry_first_pass, index, shared, part, guessed[index], first_passes[-1]))
    if not recursion.has_second_pass:
        return first_passes[1:]
    second_passes: list[Any] = [None]
    for index in reversed(range(len(parts))):
        arguments = shared, parts[index], guessed[index], first_passes[index], second_passes[-1]
        second_passes.append(graph.add(_seams.carry_second_pass, index, *arguments))
    return second_passes[:0:-1]


def _inquiry(graph: Graph, model: HMM, witness: TaskRef | Solved) -> TaskRef:
    """If `witness` has failed, filter from the start to find where."""
    shared = graph.share(model)
    inquiry = graph.add(_open_inquiry, 0, shared, witness)
    for index, part in enumerate(graph.inputs):
        inquiry = graph.add(_inquire, index, shared, part, inquiry)
    return inquiry


def _open_inquiry(model: HMM, witness: Solved) -> Inquiry:
    return (filtering.start_state(model.core.chain), NO_PAST) if witness.has_failed else None


def _inquire(model: HMM, part: Part, state: Inquiry) -> Inquiry:
    if state is None:
        return None
    with rows_from(part.first_row):
        check_observations(model.core.family, part.data)
    if isinstance(state, ImpossibleSequenceError):
        return state
    try:
        return model.core.resume_filter(part.data, *state, part.first_row)[:2]
    except ImpossibleSequenceError as error:
        return error


def _blame(inquiry: Inquiry, length: int) -> NoReturn:
    raise inquiry if isinstance(inquiry, ImpossibleSequenceError) else ImpossibleSequenceError(0, length - 1)


def _judge(latest: Solved, inquiry: Inquiry, length: int) -> None:
    if latest.has_failed:
        _blame(inquiry, length)


def _states(recursion: Recursion, verdict: None, *solved: Solved) -> NDArray[np.int32]:
    path = _seams.result_of(*solved).astype(np.int32) if solved else np.empty(0, np.int32)
    return recursion.model.core.present_states(path)


def _apply(call: tuple[Callable[..., Any], Any], part: Part, *arguments: Any) -> Any:
    function, shared = call
    with rows_from(part.first_row):
        return function(shared, part.data, *arguments)
