"""Batches of observations turned into batches of states or posteriors, exactly and in bounded memory.

Each takes the pieces of one input in turn, with whether the piece's last sequence ends there.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from hmmcore import smoother
from hmmfast._sequences import as_numbers
from hmmfast.cli.batches import BATCH_VALUES, Batch, stretch
from hmmfast.cli.gaps import GapDecoder
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.emissions.categorical import Categorical
from hmmfast.model import HMM


def on_codes(model: HMM) -> HMM:
    """The same model, taking the numbers of its symbols, as the readers give them."""
    if not isinstance(model.emission, Categorical) or model.emission.symbols is None:
        return model
    return HMM(model.transition, Categorical(model.emission.probs), model.initial)


def _lengths(piece: Batch) -> Any:
    return piece.lengths if len(piece.names) > 1 else None


class Paths:
    def __init__(self, model: HMM) -> None:
        self._model = model
        self._labels: deque[Any] = deque()
        """Of the steps whose states are still pending."""

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        if piece.start == 0:
            if ends:
                yield piece._replace(values=self._model.viterbi(piece.values, _lengths(piece)).states)
                return
            self._decoder, self._n_given = GapDecoder(self._model), 0
        if piece.labels is not None:
            self._labels.append(piece.labels)
        for states in chain(self._decoder.update(piece.values), self._decoder.finish() if ends else ()):
            while len(states):
                count, labels = min(len(states), 4 * BATCH_VALUES), None
                if self._labels:
                    count = min(count, len(held := self._labels.popleft()))
                    labels = held[:count]
                    self._labels.extendleft([held[count:]] * (count < len(held)))
                yield stretch(states[:count], piece.names[0], self._n_given, labels)
                states, self._n_given = states[count:], self._n_given + count


class Posteriors:
    """A sequence of several pieces waits on disk, since every step's law depends on its last observation."""

    def __init__(self, model: HMM, cleanup: ExitStack) -> None:
        self._model, self._files = model, cleanup.enter_context(ExitStack())

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        model = self._model
        if piece.start == 0:
            if ends and len(piece.values) * model.n_states <= 16 * BATCH_VALUES:
                yield piece._replace(values=model.smooth(piece.values, _lengths(piece)).posterior)
                return
            self._observations = self._files.enter_context(Shelf(np.float64))
            self._laws = self._files.enter_context(Shelf(np.float64))
            self._pieces = self._files.enter_context(Spool[Batch]())
        self._observations.append(as_numbers(piece.values, "y"))
        self._pieces.append(bare := piece._replace(values=np.empty(0)), bare.nbytes)
        size = BATCH_VALUES // model.n_states + 1
        # Written out, because a full disk is an error here but a crash in a mapping.
        for first in range(0, len(piece.values), size):
            self._laws.append(np.zeros((min(size, len(piece.values) - first), model.n_states)))
        if not ends:
            return
        with self._files:
            with self._observations.mapped() as values, self._laws.mapped() as laws:
                model._run(smoother.smooth, model._gather(values, _lengths(piece)), None, laws)
                del values, laws
            first = 0
            for held in self._pieces:
                for part, count in held.cut(size):
                    yield part._replace(values=self._laws.read(first, count))
                    first += count
