"""A trellis laid over one call's scores, and the recursions on it. Each gives -inf for an impossible sequence."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, viterbi
from hmmcore.base.types import Floats, LogProbs, Observations
from hmmcore.best_paths import best_paths
from hmmcore.transitions.chain import Chain
from hmmcore.trellis.batch import Batch, Values, largest_of_steps, readable
from hmmcore.trellis.checks import count_of_paths, states_or_unknown
from hmmcore.trellis.dead_ends import first_dead_end
from hmmcore.trellis.graph import Graph
from hmmcore.trellis.levels import extremes, for_each_move
from hmmcore.trellis.scores import Scores
from hmmcore.trellis.step_weights import chain_of_steps


class Smoothed(NamedTuple):
    posterior: Floats
    """(T, N), concatenated. The rows of an impossible sequence are NaN."""
    counts: Callable[[], Floats]
    """Gives the (N, N) expected transitions, over the possible sequences. A large graph may never need them so."""
    log_likelihoods: Floats


def scores_for(graph: Graph, batch: Batch, takes_missing: bool = True) -> Scores:
    """With a column for each state, and neither initial nor final weights yet."""
    if graph.columns is None and batch.n_columns != graph.n_states:
        raise ValueError(
            f"scores has {batch.n_columns} columns, but the trellis has {graph.n_states} states: "
            "give a column for each state, or say which each reads with columns="
        )
    if batch.n_columns < graph.n_columns:
        raise ValueError(f"scores has {batch.n_columns} columns, but the trellis reads column {graph.n_columns - 1}")
    scores = Scores(batch.values, batch.offsets, takes_missing)
    if graph.columns is not None:
        scores.pick(graph.columns)
    return scores


class Lattice:
    """For one thread at a time. Results for each step are concatenated, whatever the form of the scores."""

    def __init__(
        self,
        graph: Graph,
        batch: Batch,
        transitions: ArrayLike | None = None,
        known_states: ArrayLike | None = None,
        takes_missing: bool = True,
    ) -> None:
        self.graph = graph
        self.batch = batch
        self.length = len(batch.values) if batch.offsets is None else int(batch.offsets[-1])
        self._takes_missing = takes_missing
        self.scores = scores_for(graph, batch, takes_missing)
        self.scores.add_ends(graph.initial, graph.final)
        self._known_states: NDArray[np.int32] | None = None
        if known_states is not None:
            labels = batch.joined(batch.beside("known_states", known_states, ()))
            self._known_states = states_or_unknown(labels, graph.n_states)
            self.scores.keep_to(self._known_states)
        self._steps: Chain | None = None
        if transitions is None:
            self._taken_out = for_each_move(self.scores, graph.top)
        else:
            self._take_steps(transitions)

    def _take_steps(self, transitions: ArrayLike) -> None:
        n = self.graph.n_states
        given = readable(self.batch.beside("transitions", transitions, (n, n)))
        rows: Values
        if isinstance(given, list):
            rows = [part.reshape(len(part), n * n) for part in given]
        else:
            rows = given.reshape(*given.shape[:-2], n * n)
        tops = largest_of_steps(self.batch, rows)
        self._steps = chain_of_steps(Scores(rows, self.batch.offsets, False), tops, n)
        bounds = self.batch.bounds
        self._taken_out = np.zeros(len(bounds) - 1)
        has_steps = bounds[:-1] < bounds[1:]
        self._taken_out[has_steps] = np.add.reduceat(tops, bounds[:-1][has_steps])

    def _arguments(self) -> tuple[Chain, Any, Observations]:
        return self._steps or self.graph.chain, self.graph.emission, cast(Observations, self.scores)

    def _restored(self, log_probs: LogProbs) -> Floats:
        """With the largest weights put back."""
        return log_probs + self._taken_out

    def log_likelihoods(self, workers: int) -> Floats:
        return self._restored(filtering.forward(*self._arguments(), self.batch.offsets, workers))

    def viterbi(self, workers: int) -> tuple[NDArray[np.int32], Floats]:
        """An impossible sequence gets states of -1."""
        decoder = self.graph.sparse_decoder if self._steps is None and self._known_states is None else None
        found = None if decoder is None else decoder.best_paths(self.scores, workers)
        if found is not None and extremes(found[1])[0] > -np.inf:
            return found[0], self._restored(found[1])
        states = np.empty(self.length, np.int32)
        log_probs = self._restored(viterbi.viterbi(*self._arguments(), self.batch.offsets, workers, states))
        self._blank_out(states, log_probs, -1)
        return states, log_probs

    def smooth(self, workers: int, shares: Floats | None = None) -> Smoothed:
        """Each sequence's expected transitions are multiplied by its share, if there are any."""
        posterior = np.empty((self.length, self.graph.n_states))
        self.scores.share_out(shares)
        found, statistics, *_ = smoother.expect(*self._arguments(), self.batch.offsets, workers, posterior)
        log_probs = self._restored(found)
        if self._blank_out(posterior, log_probs, np.nan):
            self.scores.share_out(np.where(log_probs > -np.inf, 1.0 if shares is None else shares, 0.0))
            statistics = smoother.expect(*self._arguments(), self.batch.offsets, workers)[1]
        # Unlike a closure, it keeps no scores alive.
        counts = partial(self.graph.counts_of, statistics) if self._steps is None else statistics.view
        return Smoothed(posterior, counts, log_probs)

    def best_paths(self, n: int) -> tuple[NDArray[np.int32], Floats]:
        """Of one sequence. There are none if it is impossible."""
        states, log_probs = best_paths(*self._arguments(), count_of_paths(n, len(self._taken_out)))
        if len(states) == 0:
            self.failures(np.array([-np.inf]))
        return states, log_probs + self._taken_out[0]

    def _blank_out(self, rows: NDArray[Any], log_probs: Floats, blank: float) -> bool:
        """Fill the rows of the impossible sequences, and say whether there are any."""
        if extremes(log_probs)[0] > -np.inf:
            return False
        rows[np.repeat(log_probs == -np.inf, np.diff(self.batch.bounds))] = blank
        return True

    def failures(self, log_probs: Floats) -> list[int]:
        """The sequences that are impossible. One that is invalid raises."""
        if extremes(log_probs)[0] > -np.inf:
            return []
        failed = np.flatnonzero(log_probs == -np.inf).tolist()
        for sequence in failed:
            self.batch.check_sequence(sequence, self.graph.columns, self._takes_missing)
        return failed

    def dead_end(self, sequence: int) -> int | None:
        """The first step of an impossible sequence that no path reaches, or None if only its end is forbidden."""
        first, end = self.batch.bounds[sequence : sequence + 2].tolist()
        self.scores.add_ends(self.graph.initial, None)
        try:
            time = first_dead_end(*self._arguments(), first, end)
        finally:
            self.scores.add_ends(self.graph.initial, self.graph.final)
        return time - first if time < end else None
