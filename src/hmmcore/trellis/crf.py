"""A linear-chain conditional random field on a padded batch, with the gradients that PyTorch and JAX ask for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.trellis.batch import Batch
from hmmcore.trellis.crf_terms import fill_gradients, less_path_weights
from hmmcore.trellis.graph import Graph
from hmmcore.trellis.lattice import Lattice

Shape = tuple[int, ...]


def check_shapes(
    scores: Shape, transition: Shape, initial: Shape | None, final: Shape | None, lengths: Shape | None
) -> None:
    """For arguments whose values may not be known yet."""
    if len(scores) not in (2, 3) or scores[-1] == 0:
        raise ValueError(f"scores has shape {scores}, but it must be (B, T, N), or (T, N) for one sequence")
    n = scores[-1]
    needs = {"transition": (transition, (n, n)), "initial": (initial, (n,)), "final": (final, (n,))}
    for name, (shape, need) in (needs | {"lengths": (lengths, scores[:-2])}).items():
        if shape not in (need, None):
            raise ValueError(f"{name} has shape {shape}, but scores has shape {scores}, so it must be {need}")


class Field:
    """A sequence's *value* is its log Z, less the log-weight of its path if `states` has one, concatenated.

    A row of NaN is invalid here, since from a network it means a fault and not a missing step.
    """

    def __init__(self, graph: Graph, batch: Batch, states: NDArray[np.int32] | None = None) -> None:
        self.lattice = Lattice(graph, batch, takes_missing=False)
        self._states = states

    def values(self) -> Floats:
        """An impossible or invalid sequence has a log Z of -inf, and the lattice's `failures` tells them apart."""
        return self._less_paths(self.lattice.log_likelihoods(0))

    def expectations(self) -> tuple[Floats, Floats, Floats]:
        """The values, and what `gradients` needs: the concatenated posterior, and the expected transitions."""
        posterior, counts, log_zs = self.lattice.smooth(0)
        return self._less_paths(log_zs), posterior, counts()

    def _less_paths(self, log_zs: Floats) -> Floats:
        if self._states is None:
            return log_zs
        return less_path_weights(log_zs, self.lattice.scores, self.lattice.graph.matrix(), self._states)

    def gradients(self, shares: Floats, on_scores: NDArray[Any], kept: tuple[Floats, Floats] | None = None) -> Floats:
        """Of the sum of the values times their shares, which must be zero for an impossible sequence.

        Fills `on_scores`, and returns N rows for the transitions, one for the initial weights and one for the final.
        `kept` is the posterior and the sum of each sequence's transitions times its share, if those are at hand.
        """
        if kept is None:
            posterior, counts, _ = self.lattice.smooth(0, shares)
            kept = posterior, counts()
        n = self.lattice.graph.n_states
        on_weights = np.zeros((n + 2, n))
        on_weights[:n] = kept[1]
        fill_gradients(kept[0], self.lattice.batch.bounds, shares, self._states, on_scores, on_weights)
        return on_weights

    def padded_paths(self, dtype: type) -> tuple[NDArray[Any], Floats]:
        """(B, T) best paths, with -1 in the padding and for an impossible sequence; and their log-weights."""
        states, log_probs = self.lattice.viterbi(0)
        paths: NDArray[Any] = np.full(np.shape(self.lattice.batch.values)[:2], -1, dtype)
        paths[np.arange(paths.shape[1]) < np.diff(self.lattice.batch.bounds)[:, None]] = states
        return paths, log_probs
