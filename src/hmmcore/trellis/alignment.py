"""CTC forced alignment: its own kernel where that is sure of the answer, and otherwise the general recursion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.batch import Batch, offsets_of
from hmmcore.trellis.checks import indices, numbers, require, whole
from hmmcore.trellis.ctc import best_labels
from hmmcore.trellis.graph import MAX_KERNEL_STATES, Graph
from hmmcore.trellis.lattice import Lattice
from hmmcore.trellis.scores import Scores


class Transcripts:
    """The tokens of each utterance of a batch."""

    def __init__(self, batch: Batch, tokens: Any, blank: int) -> None:
        self.batch = batch
        self.blank = whole("blank", blank, 0, batch.n_columns - 1)
        self.offsets: Integers | None = None
        if batch.offsets is None:
            self.tokens = _tokens("tokens", tokens)
            return
        if not hasattr(tokens, "__len__") or len(tokens) != len(batch.offsets) - 1:
            raise ValueError(f"scores has {len(batch.offsets) - 1} utterances, so tokens must be a list of as many")
        parts = [_tokens(f"tokens[{s}]", part) for s, part in enumerate(tokens)]
        self.tokens = np.concatenate([np.empty(0, np.int64), *parts])
        self.offsets = offsets_of([len(part) for part in parts])

    def align(self, workers: int) -> tuple[NDArray[np.int32], Floats]:
        """Each frame's label, and each utterance's log-weight. One that is impossible or too short gets -1 and -inf."""
        scores = Scores(self.batch.values, self.batch.offsets, False)
        labels, log_probs, unsure = best_labels(scores, self.tokens, self.offsets, self.blank, workers)
        for utterance in unsure:
            first, end = self.batch.bounds[utterance : utterance + 2]
            labels[first:end], log_probs[utterance] = self._align_slowly(utterance, workers)
        return labels, log_probs

    def _align_slowly(self, utterance: int, workers: int) -> tuple[NDArray[np.int32] | int, float]:
        tokens = self._checked(utterance)
        self.batch.check_sequence(utterance, np.append(tokens, self.blank), False)
        if self.shortfall(utterance):
            return -1, -np.inf
        lattice = self.lattice(utterance)
        states, (log_prob,) = lattice.viterbi(workers)
        assert lattice.graph.columns is not None
        return lattice.graph.columns[states] if log_prob > -np.inf else -1, log_prob

    def _checked(self, utterance: int) -> Integers:
        name = "tokens" if self.offsets is None else f"tokens[{utterance}]"
        tokens = self.tokens if self.offsets is None else self.tokens[slice(*self.offsets[utterance : utterance + 2])]
        require(tokens != self.blank, name, tokens, "a token, and that is the blank: leave blanks and padding out")
        return indices(name, tokens, self.batch.n_columns, "a column of scores,")

    def shortfall(self, utterance: int) -> str | None:
        """Why the utterance is too short for its tokens, if it is."""
        tokens = self._checked(utterance)
        n_frames = len(self.batch.sequence(utterance))
        n_repeats = np.count_nonzero(tokens[1:] == tokens[:-1])
        if n_frames >= len(tokens) + n_repeats:
            return None
        subject = "the audio" if self.offsets is None else f"the audio of utterance {utterance}"
        blanks = f", and one for the blank in each of {n_repeats} repeats" if n_repeats else ""
        return (
            f"{subject} is too short: it has {n_frames} frames, but its {len(tokens)} tokens need at least "
            f"{len(tokens) + n_repeats}, one for each token{blanks}"
        )

    def lattice(self, utterance: int) -> Lattice:
        """State 2 j is the blank before token j, and state 2 j + 1 is that token."""
        tokens = self._checked(utterance)
        n = 2 * len(tokens) + 1
        states = np.arange(n)
        skipping = 2 * np.flatnonzero(tokens[1:] != tokens[:-1]) + 1
        sources = np.concatenate([states, states[:-1], skipping])
        targets = np.concatenate([states, states[1:], skipping + 2])
        columns = np.full(n, self.blank)
        columns[1::2] = tokens
        initial = np.where(states < 2, 0, -np.inf)
        arcs = sources, targets, np.zeros(len(sources))
        graph = Graph.of_arcs(arcs, n, initial, initial[::-1], columns, MAX_KERNEL_STATES)
        return Lattice(graph, Batch(self.batch.sequence(utterance), None, self.batch.n_columns), takes_missing=False)


def _tokens(name: str, value: Any) -> Integers:
    """Their values are left to the kernel, which looks at each anyway."""
    tokens = numbers(name, value, "iu")
    if tokens.ndim != 1:
        raise ValueError(f"{name} has shape {tokens.shape}, but an utterance's tokens must be 1-D")
    return np.ascontiguousarray(tokens, np.int64)
