"""Inference on scores that come from elsewhere, such as a network."""

from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.graph import Graph
from hmmcore.trellis.lattice import Lattice
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, OnImpossible, skips_impossible, worker_count
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.results import BestPaths, TrellisSmoothResult, ViterbiResult
from hmmfast.storage import Immutable


class Trellis(Immutable):
    """States, and log-weights on the moves between them. Immutable, and safe to share between threads.

    A path's log-weight is the sum of its initial weight, its moves, its scores and its final weight. Nothing need sum
    to one, and -inf forbids.

    Parameters
    ----------
    transition : (N, N) array
        `transition[i, j]` is the log-weight of a move from state i to state j.
    initial, final : (N,), optional
        The log-weights of beginning and of ending in each state. By default they are zero.
    columns : (N,) integers, optional
        State i reads column `columns[i]` of the scores. By default it reads column i.

    Notes
    -----
    Each call takes `scores` of shape (T, V), in which a row of NaN is missing. Many sequences are padded to (B, T, V)
    or concatenated, with `lengths`; or they are a list. Floats of 32 or 64 bits are read in place. Results for each
    step are concatenated, and `split` parts them. `transitions` replaces the moves' log-weights with an (N, N) matrix
    for each step, of which entry t leads into step t. `known_states` has a state for each step, or -1.
    """

    n_states: int
    initial: Floats | None
    final: Floats | None
    columns: NDArray[np.int32] | None
    graph: Graph
    """How the rest of the library reaches the trellis. It is not public API."""

    def __init__(
        self,
        transition: ArrayLike,
        initial: ArrayLike | None = None,
        final: ArrayLike | None = None,
        columns: ArrayLike | None = None,
    ) -> None:
        self._adopt(Graph.dense(transition, initial, final, columns))

    @classmethod
    def from_arcs(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike,
        n_states: int,
        initial: ArrayLike | None = None,
        final: ArrayLike | None = None,
        columns: ArrayLike | None = None,
    ) -> Self:
        """Arc k leads from state `sources[k]` to `targets[k]` at log-weight `weights[k]`. Other moves are forbidden."""
        self = cls.__new__(cls)
        self._adopt(Graph.of_arcs((sources, targets, weights), n_states, initial, final, columns))
        return self

    def _adopt(self, graph: Graph) -> None:
        self._set(graph=graph, n_states=graph.n_states, initial=graph.initial, final=graph.final, columns=graph.columns)

    def _fields(self) -> dict[str, Any]:
        moves = self.graph.moves
        fields: dict[str, Any] = {"transition": moves}
        if isinstance(moves, tuple):
            fields = {"sources": moves[0], "targets": moves[1], "weights": moves[2], "n_states": self.n_states}
        return fields | {"initial": self.initial, "final": self.final, "columns": self.columns}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields) if "transition" in fields else cls.from_arcs(**fields)

    @property
    def transition(self) -> Floats:
        """(N, N) log-weights, which a trellis of arcs makes only when it is asked."""
        return self.graph.matrix()

    @overload
    def log_likelihood(
        self,
        scores: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[False] = ...,
        transitions: ArrayLike | None = ...,
        known_states: ArrayLike | None = ...,
        workers: int | None = ...,
    ) -> float: ...

    @overload
    def log_likelihood(
        self,
        scores: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[True],
        transitions: ArrayLike | None = ...,
        known_states: ArrayLike | None = ...,
        workers: int | None = ...,
    ) -> Floats: ...

    def log_likelihood(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        per_sequence: bool = False,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        workers: int | None = None,
    ) -> float | Floats:
        """log Z, the logarithm of the summed weight of all paths, or -inf: in total, or for each sequence."""
        lattice = Lattice(self.graph, batch_of(scores, lengths), transitions, known_states)
        log_probs = lattice.log_likelihoods(worker_count(workers))
        lattice.failures(log_probs)
        return log_probs if per_sequence else float(log_probs.sum())

    def smooth(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        on_impossible: OnImpossible = "raise",
        workers: int | None = None,
    ) -> TrellisSmoothResult:
        """The share of Z that passes through each state at each step, and the expected number of each move."""
        skips = skips_impossible(on_impossible)
        lattice = Lattice(self.graph, batch_of(scores, lengths), transitions, known_states)
        posterior, counts, log_probs = lattice.smooth(worker_count(workers))
        _check_possible(lattice, log_probs, skips)
        return TrellisSmoothResult.counted(Sequences(posterior, lattice.batch.offsets), log_probs, counts)

    def viterbi(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        on_impossible: OnImpossible = "raise",
        workers: int | None = None,
    ) -> ViterbiResult:
        """The path of the greatest weight; of equal ones, the lexicographically smallest."""
        skips = skips_impossible(on_impossible)
        lattice = Lattice(self.graph, batch_of(scores, lengths), transitions, known_states)
        states, log_probs = lattice.viterbi(worker_count(workers))
        _check_possible(lattice, log_probs, skips)
        return ViterbiResult(Sequences(states, lattice.batch.offsets), log_probs, states)

    def best_paths(
        self, scores: Any, n: int, *, transitions: ArrayLike | None = None, known_states: ArrayLike | None = None
    ) -> BestPaths:
        """The `n` paths of the greatest weight through one sequence, best first; or all, if there are fewer."""
        lattice = Lattice(self.graph, batch_of(scores, None), transitions, known_states)
        paths = BestPaths(*lattice.best_paths(n))
        if len(paths.states) == 0:
            raise no_path(lattice, 0)
        return paths


def _check_possible(lattice: Lattice, log_probs: Floats, skips: bool) -> None:
    if (failed := lattice.failures(log_probs)) and not skips:
        raise no_path(lattice, failed[0])


def no_path(lattice: Lattice, sequence: int) -> ImpossibleSequenceError:
    """The error for an impossible sequence of a lattice."""
    index = lattice.dead_end(sequence)
    if index is None:
        return unfinished(sequence, len(lattice.batch.sequence(sequence)))
    return dead_end(sequence, index)


def dead_end(sequence: int, index: int) -> ImpossibleSequenceError:
    return ImpossibleSequenceError(sequence, index, "every path to that step has a log-weight of -inf")


def unfinished(sequence: int, length: int) -> ImpossibleSequenceError:
    return ImpossibleSequenceError(sequence, length - 1, "no path ends in a state that the final weights allow")
