"""One long sequence in a Dask Array: the graphs that join its chunks."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
from dask.array.core import Array
from dask.base import optimize
from dask.task_spec import List, TaskRef
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._data.past import NO_PAST, Past
from hmmfast._data.sequences import Sequences, shaped
from hmmfast._inference.parts import Expectations
from hmmfast._util.checks import Floats
from hmmfast.distributed import _seams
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
    def __init__(self, model: HMM, data: Array) -> None:
        if any(map(math.isnan, data.shape)):
            data = data.copy().compute_chunk_sizes()
        shaped(np.broadcast_to(0, data.shape), "y", model.core.reader.n_columns)
        (data,) = optimize(data.rechunk({1: -1}) if data.ndim == 2 else data)
        self.model = model
        self._lengths = tuple(map(int, data.chunks[0]))
        graph = Graph(data)
        firsts = list(accumulate(self._lengths, initial=0))
        filled = [index for index, length in enumerate(self._lengths) if length]
        shared = graph.share(model)
        chunks = [graph.inputs[i] for i in filled]
        n_lags = model.core.n_lags
        # Each chunk's lags come from the ends of as few chunks before it as hold them.
        tails = graph.map(_tail, n_lags, chunks[:-1]) if n_lags else []
        ends = [firsts[i + 1] for i in filled]
        needed = [List(*tails[bisect_right(ends, firsts[i] - n_lags) : rank]) for rank, i in enumerate(filled)]
        graph.map(_read, shared, chunks, [firsts[i] for i in filled], needed)
        self.parts = graph.bag(_read, len(filled))
        self.may_have_gaps = n_lags > 0

    def keep_for_fitting(self) -> None:
        self.parts = persisted(self.parts)

    def tasks(self, function: Callable[..., Any], shared: Any, *columns: Iterable[Any]) -> tuple[Graph, list[Any]]:
        """For each part, a task that gives function(shared, data, *row)."""
        graph = Graph(self.parts)
        return graph, graph.map(_apply, graph.share((function, shared)), graph.inputs, *columns)

    def each(self, function: Callable[..., Any], shared: Any) -> list[Any]:
        graph, tasks = self.tasks(function, shared)
        return graph.compute(tasks)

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

    def log_likelihoods(self) -> Floats:
        total = math.fsum(chunk.log_prob for chunk in self._solve(Recursion("filter", self.model)))
        if total == -np.inf:
            self.each(check_observations, self.model.core.family)
        return np.array([total])

    def expect(self, model: HMM) -> Expectations:
        chunks = self._solve(Recursion("smoother", model))
        n = model.n_states
        if any(chunk.has_failed for chunk in chunks):
            graph = Graph(self.parts)
            (inquiry,) = graph.compute([_inquiry(graph, model, next(chunk for chunk in chunks if chunk.has_failed))])
            _blame(inquiry, sum(self._lengths))
        rows = np.sum([chunk.result.counts for chunk in chunks], axis=0)
        rows += counts_across_seams(Graph(self.parts), model, [chunk.result.on_entry for chunk in chunks])
        return Expectations(math.fsum(chunk.log_prob for chunk in chunks), rows[:n], rows[n], rows[n + 1 :])

    def viterbi(self) -> Array:
        recursion = Recursion("viterbi", self.model)
        graph, parts = self._graph_for(recursion)
        shared = graph.share(recursion)
        parts = parts[::-1]
        guessed = _speculated(graph, recursion, shared, parts)
        carried = _joined(graph, recursion, shared, parts, guessed)
        # No block is given out until the whole path is known to exist. A failure shows at the earliest chunk.
        verdict = None
        if parts:
            verdict = graph.add(_judge, 0, carried[0], _inquiry(graph, self.model, carried[-1]), sum(self._lengths))
        for index, length in enumerate(self._lengths):
            graph.add(_states, index, verdict, *((guessed.pop(), carried.pop()) if length else ()))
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


def _states(verdict: None, *solved: Solved) -> NDArray[np.int32]:
    return _seams.result_of(*solved).astype(np.int32) if solved else np.empty(0, np.int32)


def _tail(n_lags: int, chunk: NDArray[Any]) -> NDArray[Any]:
    return chunk[-n_lags:].copy()


def _read(model: HMM, chunk: NDArray[Any], first_row: int, tails: list[NDArray[Any]]) -> Part:
    reader = model.core.reader
    recent = reader.inputs.nothing_recent()
    for tail in tails:
        recent = reader.inputs.attach_to_chunk(reader.observations(tail), recent)[1]
    with rows_from(first_row):
        data = Sequences(reader.observations(chunk).values)
        return Part(reader.inputs.attach_to_chunk(data, recent)[0], first_row)


def _apply(call: tuple[Callable[..., Any], Any], part: Part, *arguments: Any) -> Any:
    function, shared = call
    with rows_from(part.first_row):
        return function(shared, part.data, *arguments)
