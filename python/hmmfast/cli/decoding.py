"""Batches of observations turned into batches of states or posteriors, exactly and in bounded memory.

Each takes the pieces of one input in turn, with whether the piece's last sequence ends there.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.sequences import Sequences, as_numbers
from hmmfast._inference.core import Core
from hmmfast.cli.batches import BATCH_VALUES, Batch, stretch
from hmmfast.cli.covariates import split
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.known_states import parted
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


class Reading:
    """A model, and how it takes a batch's values."""

    def __init__(self, model: HMM, inputs: Inputs) -> None:
        self.model = model
        self.known_states = inputs.known_states
        self._keys = inputs.keys

    def split(self, values: NDArray[Any]) -> tuple[NDArray[Any], Any, NDArray[np.int32] | None]:
        """The observations, the inputs and the known states."""
        if self.known_states is None:
            return *split(values, self._keys), None
        others, codes = parted(values)
        return *split(others, self._keys), self.known_states.states_at(codes)

    def prepared(self, values: NDArray[Any], lengths: Any) -> tuple[Core, Sequences]:
        y, inputs, known = self.split(values)
        reader = self.model.core.reader
        return self.model.core.knowing(known), reader.inputs.attach_in_place(reader.observations(y, lengths, inputs))


class Stages:
    """Makes each kind of result that is wanted. `rule` is "viterbi" or "posterior"."""

    def __init__(self, reading: Reading, rule: str, wanted: set[Kind], cleanup: ExitStack) -> None:
        self._reading = reading
        self._paths = (Paths if reading.known_states is None else WholePaths)(reading) if rule == "viterbi" else None
        self._posteriors = Posteriors(reading, cleanup) if rule == "posterior" or Kind.POSTERIORS in wanted else None

    def __call__(self, piece: Batch, ends: bool) -> Iterator[tuple[Kind, Batch]]:
        if self._paths is not None:
            yield from ((Kind.STATES, batch) for batch in self._paths(piece, ends))
        if self._posteriors is not None:
            for batch in self._posteriors(piece, ends):
                yield Kind.POSTERIORS, batch
                if self._paths is None:
                    yield Kind.STATES, batch._replace(values=batch.values.argmax(axis=1).astype(np.int32))
        yield Kind.OBSERVATIONS, piece._replace(values=self._reading.split(piece.values)[0])


class WholePaths:
    """A Decoder takes no known states, so a sequence waits in memory for its end."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._pieces: list[Batch] = []

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        self._pieces = [*self._pieces, piece] if piece.start > 0 else [piece]
        if ends:
            core, data = self._reading.prepared(np.concatenate([own.values for own in self._pieces]), _lengths(piece))
            paths = np.split(core.viterbi(data, 0).states, np.cumsum([len(own.values) for own in self._pieces]))
            yield from (own._replace(values=path) for own, path in zip(self._pieces, paths, strict=False))


class Paths:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._model = reading.model
        self._pending: deque[Batch] = deque()
        """The labels and spans of the steps whose states have not been given yet."""

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        y, inputs, _ = self._reading.split(piece.values)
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

    def __init__(self, reading: Reading, cleanup: ExitStack) -> None:
        self._reading = reading
        self._files = cleanup.enter_context(ExitStack())

    def __call__(self, piece: Batch, ends: bool) -> Iterator[Batch]:
        model = self._reading.model
        if piece.start == 0:
            if ends and len(piece.values) * model.n_states <= 16 * BATCH_VALUES:
                yield piece._replace(values=self._smooth(piece.values, _lengths(piece), None))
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

    def _smooth(self, values: NDArray[Any], lengths: Any, out: NDArray[Any] | None) -> NDArray[Any]:
        core, data = self._reading.prepared(values, lengths)
        return core.smooth(data, 0, out).posterior
