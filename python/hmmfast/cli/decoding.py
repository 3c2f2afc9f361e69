"""Batches of observations turned into batches of states or posteriors, exactly and in bounded memory.

Each takes the pieces of one input in turn, with whether the piece's last sequence ends there.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.inputs import Key
from hmmfast._data.sequences import as_numbers
from hmmfast.cli.batches import BATCH_VALUES, Batch, stretch
from hmmfast.cli.covariates import split
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.cli.values import alphabets_of
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.independent import Independent
from hmmfast.model import HMM
from hmmfast.storage import replaced
from hmmfast.streams.decoder import Decoder, states_in_parts


def on_codes(model: HMM) -> HMM:
    """The same model, taking the numbers of its symbols, as the readers give them."""
    if not alphabets_of(model):
        return model
    emission = model.emission
    parts = emission.emissions if isinstance(emission, Independent) else [emission]
    coded = [Categorical(part.probs) if isinstance(part, Categorical) else part for part in parts]
    return replaced(model, emission=Independent(*coded) if len(coded) > 1 else coded[0])


def _lengths(piece: Batch) -> Any:
    return piece.lengths if len(piece.names) > 1 else None


class Kind(Enum):
    """What the values of a batch of results are."""

    STATES = auto()
    POSTERIORS = auto()
    OBSERVATIONS = auto()


class Stages:
    """Makes each kind of result that is wanted. `rule` is "viterbi" or "posterior", and `keys` are the inputs'."""

    def __init__(self, model: HMM, keys: Sequence[Key], rule: str, wanted: set[Kind], cleanup: ExitStack) -> None:
        self._keys = keys
        self._paths = Paths(model, keys) if rule == "viterbi" else None
        self._posteriors = (
            Posteriors(model, keys, cleanup) if rule == "posterior" or Kind.POSTERIORS in wanted else None
        )

    def __call__(self, piece: Batch, ends: bool) -> Iterator[tuple[Kind, Batch]]:
        if self._paths is not None:
            yield from ((Kind.STATES, batch) for batch in self._paths(piece, ends))
        if self._posteriors is not None:
            for batch in self._posteriors(piece, ends):
                yield Kind.POSTERIORS, batch
                if self._paths is None:
                    yield Kind.STATES, batch._replace(values=batch.values.argmax(axis=1).astype(np.int32))
        yield Kind.OBSERVATIONS, piece._replace(values=split(piece.values, self._keys)[0])


class Paths:
    def __init__(self, model: HMM, keys: Sequence[Key]) -> None:
        self._model = model
        self._keys = keys
        self._pending: deque[Batch] = deque()
        """The labels and spans of the steps whose states have not been given yet."""

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        y, inputs = split(piece.values, self._keys)
        if piece.start == 0:
            if ends:
                yield piece._replace(values=self._model.viterbi(y, _lengths(piece), inputs=inputs).states)
                return
            self._decoder = Decoder(self._model)
            self._n_given = 0
            self._pending.clear()
        if piece.labels is not None or piece.spans is not None or piece.cell is not None:
            self._pending.append(piece._replace(values=np.empty(0)))
        for states in states_in_parts(self._decoder, y, ends, inputs):
            yield from self._described(states, piece.names[0])

    def _described(self, states: NDArray[np.int32], name: str) -> Iterator[Batch]:
        while len(states):
            count = min(len(states), 4 * BATCH_VALUES)
            batch = stretch(states[:count], name, self._n_given)
            if self._pending:
                held = self._pending.popleft()
                n_held = int(held.bounds[-1])
                count = min(count, n_held)
                if count < n_held:
                    self._pending.appendleft(held.rows(count, n_held))
                batch = held.rows(0, count)._replace(values=states[:count])
            yield batch
            states = states[count:]
            self._n_given += count


class Posteriors:
    """A sequence of several pieces waits on disk, since every step's law depends on its last observation."""

    def __init__(self, model: HMM, keys: Sequence[Key], cleanup: ExitStack) -> None:
        self._model = model
        self._keys = keys
        self._files = cleanup.enter_context(ExitStack())

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        model = self._model
        if piece.start == 0:
            if ends and len(piece.values) * model.n_states <= 16 * BATCH_VALUES:
                y, inputs = split(piece.values, self._keys)
                yield piece._replace(values=model.smooth(y, _lengths(piece), inputs=inputs).posterior)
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
                self._smooth(values, _lengths(piece), laws)
                del values, laws
            first = 0
            for held in self._pieces:
                for part, count in held.cut(size):
                    yield part._replace(values=self._laws.read(first, count))
                    first += count

    def _smooth(self, values: NDArray[Any], lengths: Any, laws: NDArray[Any]) -> None:
        core = self._model.core
        y, inputs = split(values, self._keys)
        core.smooth(core.reader.inputs.attach_in_place(core.reader.observations(y, lengths, inputs)), 0, laws)
