"""The trellis as hmmcore.api offers it: arrays in, and new arrays out, with a log-weight for each sequence."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Floats
from hmmcore.trellis.alignment import Transcripts
from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.checks import whole
from hmmcore.trellis.graph import Graph
from hmmcore.trellis.lattice import Lattice

_MOST_WORKERS = 2**31 - 1


class Trellis:
    """Log-weights of any size: `transition` (N, N), `initial` and `final` (N,). State i reads column `columns[i]`.

    Each call takes `scores` of shape (T, V), or padded and of shape (B, T, V), or a list of sequences. Results for each
    step are concatenated. An impossible sequence gets -inf, states of -1 and a posterior of NaN, and adds no counts.
    """

    def __init__(
        self,
        transition: ArrayLike,
        initial: ArrayLike | None = None,
        final: ArrayLike | None = None,
        columns: ArrayLike | None = None,
    ) -> None:
        self._graph = Graph.dense(transition, initial, final, columns)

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
        """Any move that is not listed is forbidden."""
        self = cls.__new__(cls)
        self._graph = Graph.of_arcs((sources, targets, weights), n_states, initial, final, columns)
        return self

    def log_likelihoods(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        workers: int = 0,
    ) -> Floats:
        """log Z of each sequence."""
        lattice = Lattice(self._graph, batch_of(scores, lengths), transitions, known_states)
        log_probs = lattice.log_likelihoods(_checked(workers))
        lattice.failures(log_probs)
        return log_probs

    def smooth(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        workers: int = 0,
    ) -> tuple[Floats, Floats, Floats]:
        """The posterior (T, N), the expected transitions (N, N) over all sequences, and log Z of each."""
        lattice = Lattice(self._graph, batch_of(scores, lengths), transitions, known_states)
        posterior, counts, log_probs = lattice.smooth(_checked(workers))
        lattice.failures(log_probs)
        return posterior, counts(), log_probs

    def viterbi(
        self,
        scores: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        workers: int = 0,
    ) -> tuple[NDArray[np.int32], Floats]:
        """The best paths (T,), and the log-weight of each."""
        lattice = Lattice(self._graph, batch_of(scores, lengths), transitions, known_states)
        states, log_probs = lattice.viterbi(_checked(workers))
        lattice.failures(log_probs)
        return states, log_probs

    def best_paths(
        self, scores: Any, n: int, *, transitions: ArrayLike | None = None, known_states: ArrayLike | None = None
    ) -> tuple[NDArray[np.int32], Floats]:
        """Up to `n` paths (n, T) of one sequence, best first, and their log-weights."""
        lattice = Lattice(self._graph, batch_of(scores, None), transitions, known_states)
        return lattice.best_paths(n)


def align(
    scores: Any, tokens: Any, blank: int = 0, *, lengths: ArrayLike | None = None, workers: int = 0
) -> tuple[NDArray[np.int32], Floats]:
    """CTC forced alignment: each frame's label (T,), and each utterance's log-weight, which is -inf if it has none."""
    return Transcripts(batch_of(scores, lengths), tokens, blank).align(_checked(workers))


def _checked(workers: int) -> int:
    return whole("workers", workers, 0, _MOST_WORKERS)
