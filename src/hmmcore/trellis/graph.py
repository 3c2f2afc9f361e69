"""A trellis's weights, checked, and the kernels that are made from them when they are first needed."""

from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.transitions.chain import Chain
from hmmcore.trellis.arcs import Arcs
from hmmcore.trellis.checks import indices, log_weights, numbers, shaped, whole
from hmmcore.trellis.levels import extremes, levelled
from hmmcore.trellis.scores import ScoresEmission
from hmmcore.trellis.weights import chain_of_weights

MAX_DENSE_STATES = 16_384
MAX_STATES = 65_536
MAX_KERNEL_STATES = 1 << 20

_MOST_MADE_DENSE = 8  # states, up to which the kernels read every entry
_SPARSITY = 8  # a matrix is held by its arcs if they are under one entry in this many
_FEWEST_FOR_POINTERS = 64  # states: fewer are quicker in the lanes of the general recursion
_MOST_ARCS_FOR_POINTERS = 8  # for each state

ArcList = tuple[Integers, Integers, Floats]
"""Sources, targets and log-weights."""

_emission_of = lru_cache(16)(ScoresEmission)


class Graph:
    """The kernels take weights of at most one, so they get each log-weight less the largest, which is `top`."""

    def __init__(
        self,
        moves: Floats | ArcList,
        n_states: int,
        initial: ArrayLike | None,
        final: ArrayLike | None,
        columns: ArrayLike | None,
    ) -> None:
        """`moves` has been checked. Arcs are in order of source and then of target."""
        self.moves = moves
        self.n_states = n_states
        self.initial = None if initial is None else log_weights("initial", initial, (n_states,))
        self.final = None if final is None else log_weights("final", final, (n_states,))
        self.columns: NDArray[np.int32] | None = None
        self.n_columns = n_states
        """The fewest that scores may have."""
        if columns is not None:
            self.columns = shaped("columns", indices("columns", columns, 2**31, "a column"), (n_states,)).astype(
                np.int32
            )
            self.columns.flags.writeable = False
            self.n_columns = int(self.columns.max()) + 1
        least, top = extremes(moves[2] if isinstance(moves, tuple) else moves)
        self._is_full = least > -np.inf and not isinstance(moves, tuple)
        self.top = top if top > -np.inf else 0.0
        self.emission = _emission_of(n_states)

    @classmethod
    def dense(
        cls, transition: ArrayLike, initial: ArrayLike | None, final: ArrayLike | None, columns: ArrayLike | None
    ) -> Self:
        given = numbers("transition", transition, "iuf")
        if given.ndim != 2 or given.shape[0] != given.shape[1] or given.size == 0:
            raise ValueError(f"transition has shape {given.shape}, but it must be square, with at least one state")
        if len(given) > MAX_DENSE_STATES:
            raise ValueError(f"transition has {len(given)} states, but the limit is {MAX_DENSE_STATES}: use from_arcs")
        return cls(log_weights("transition", given, given.shape), len(given), initial, final, columns)

    @classmethod
    def of_arcs(
        cls,
        arcs: tuple[ArrayLike, ArrayLike, ArrayLike],
        n_states: int,
        initial: ArrayLike | None,
        final: ArrayLike | None,
        columns: ArrayLike | None,
        most_states: int = MAX_STATES,
    ) -> Self:
        n = whole("n_states", n_states, 1, most_states)
        sources = indices("sources", arcs[0], n, "a state")
        targets = shaped("targets", indices("targets", arcs[1], n, "a state"), sources.shape)
        weights = log_weights("weights", arcs[2], sources.shape)
        keys = sources * n + targets
        order = np.argsort(keys, kind="stable")
        if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
            first, second = order[repeats[0] : repeats[0] + 2]
            raise ValueError(
                f"arcs {first} and {second} both lead from state {sources[first]} to state {targets[first]}: "
                "give one arc, with the larger weight for best paths, or with np.logaddexp of the two for sums"
            )
        return cls((sources[order], targets[order], weights[order]), n, initial, final, columns)

    def matrix(self) -> Floats:
        """(N, N) log-weights."""
        return self._spelt_out(self.moves, -np.inf) if isinstance(self.moves, tuple) else self.moves

    def _spelt_out(self, arcs: ArcList, absent: float) -> Floats:
        if self.n_states > MAX_DENSE_STATES:
            raise ValueError(
                f"this needs an (N, N) array, for which the limit is {MAX_DENSE_STATES} states, "
                f"but the trellis has {self.n_states}"
            )
        matrix = np.full((self.n_states, self.n_states), absent)
        matrix[arcs[:2]] = arcs[2]
        return matrix

    @cached_property
    def _few_arcs(self) -> ArcList | None:
        """Those that are allowed, less `top`; or None if the kernels should get the whole matrix."""
        n = self.n_states
        if n <= _MOST_MADE_DENSE or self._is_full:
            return None
        is_allowed = (self.moves[2] if isinstance(self.moves, tuple) else self.moves) > -np.inf
        if _SPARSITY * np.count_nonzero(is_allowed) >= n * n and n <= MAX_DENSE_STATES:
            return None
        if isinstance(self.moves, tuple):
            sources, targets, weights = self.moves
            return sources[is_allowed], targets[is_allowed], levelled(weights[is_allowed], self.top)
        sources, targets = np.nonzero(is_allowed)
        return sources, targets, levelled(self.moves[is_allowed], self.top)

    def _by_rows(self, arcs: ArcList) -> tuple[Integers, NDArray[np.int32], Floats]:
        starts = np.searchsorted(arcs[0], np.arange(self.n_states + 1)).astype(np.int64)
        return starts, arcs[1].astype(np.int32), arcs[2]

    @cached_property
    def chain(self) -> Chain:
        arcs = self._few_arcs
        matrix = levelled(self.matrix(), self.top) if arcs is None else self._by_rows(arcs)
        return chain_of_weights(matrix, self.n_states)

    @cached_property
    def sparse_decoder(self) -> Arcs | None:
        """If it would be quicker than the general recursion."""
        n = self.n_states
        arcs = self._few_arcs if _FEWEST_FOR_POINTERS <= n <= MAX_STATES else None
        if arcs is None or not 0 < len(arcs[0]) <= _MOST_ARCS_FOR_POINTERS * n:
            return None
        return Arcs(self._by_rows(arcs), self.initial, self.final, self.columns)

    def counts_of(self, statistics: Floats) -> Floats:
        """(N, N) expected transitions, from the statistics of `chain`."""
        arcs = self._few_arcs
        if arcs is None:
            return statistics[: self.n_states]
        return self._spelt_out((*arcs[:2], statistics.ravel()[: len(arcs[0])]), 0.0)
