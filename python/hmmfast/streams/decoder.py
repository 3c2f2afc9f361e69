"""The Viterbi process: the most probable path, given out as it becomes final."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.streams.decoder import Decoding
from hmmfast._data.sequences import Sequences
from hmmfast._inference.failures import first_impossible
from hmmfast._inference.gaps.decoding import LaggedDecoding
from hmmfast._util.checks import whole_number, worker_count
from hmmfast.emissions.densities import check_observations
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.model import HMM
from hmmfast.streams.base import Stream

Moment = Decoding | LaggedDecoding


class Decoder(Stream[tuple[Moment, bool]]):
    """Gives each state of the Viterbi path as soon as no future observation can change it.

    The pieces from `update` and `finish` together equal `model.viterbi(y).states`, ties included, however the data
    is cut into chunks. Memory follows the pending steps. An update that raises changes nothing.

    Parameters
    ----------
    model : HMM
    max_lag : int, optional
        Never hold more than this many steps: decide the oldest as the best path so far has it, and count that in
        `n_forced`. The result is still a possible path, but after a forced decision it may not be the best.
    """

    def __init__(self, model: HMM, max_lag: int | None = None) -> None:
        super().__init__(model)
        self._max_lag = None if max_lag is None else whole_number("max_lag", max_lag, 0)
        if model.core.n_lags:
            self._progress = LaggedDecoding.opened(model.core, self._max_lag), False
        else:
            kernel = model.core.densities.readable(Sequences(np.empty(0)))[0]
            self._progress = Decoding(model.core.chain, kernel, self._max_lag), False

    def _fields(self) -> dict[str, Any]:
        decoding, finished = self._progress
        fields = {"model": self._model, "max_lag": self._max_lag, "finished": finished}
        if isinstance(decoding, LaggedDecoding):
            return fields | decoding.fields()
        return fields | {"state": decoding.state(), "recent": np.empty(0)}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["max_lag"])
        first = stream._progress[0]
        decoding = first.restored(fields) if isinstance(first, LaggedDecoding) else first.restored(**fields["state"])
        stream._progress = decoding, bool(fields["finished"])
        return stream

    def __repr__(self) -> str:
        return f"Decoder({self._model.n_states} states, n_seen={self.n_seen}, pending={self.pending})"

    @property
    def n_seen(self) -> int:
        return self._progress[0].n_seen

    @property
    def n_forced(self) -> int:
        """How many states `max_lag` has forced."""
        return self._progress[0].n_forced

    @property
    def pending(self) -> int:
        """The number of steps seen whose state has not been given yet."""
        decoding, finished = self._progress
        return 0 if finished else decoding.pending

    def update(self, chunk: Any, *, workers: int | None = None) -> NDArray[np.int32]:
        """Take any number of observations, or one bare one. Returns the states that have become final."""
        data = self._read(chunk)
        with self._lock:
            decoding, finished = self._progress
            if finished:
                raise ValueError("this decoder has finished; make a new one for the next sequence")
            advanced = self._decode(decoding, data, worker_count(workers))
            if advanced is None:
                check_observations(self._model.core.family, data)
                index = first_impossible(self._advance, decoding, data.values)
                error = ImpossibleSequenceError(0, decoding.n_seen + index)
                if self._max_lag is not None:
                    error.add_note("A state that max_lag forced may have ruled out the paths that could explain it.")
                raise error
            self._progress = advanced[0], False
        return advanced[1]

    def provisional(self) -> NDArray[np.int32]:
        """The pending states as they would be if the sequence ended now."""
        with self._lock:
            return self._provisional()

    def _provisional(self) -> NDArray[np.int32]:
        decoding, finished = self._progress
        return np.empty(0, np.int32) if finished else decoding.provisional()

    def finish(self) -> NDArray[np.int32]:
        """End the sequence, and return the rest of the path."""
        with self._lock:
            states = self._provisional()
            self._progress = self._progress[0], True
        return states

    def _decode(self, decoding: Moment, data: Sequences, workers: int) -> tuple[Moment, NDArray[np.int32]] | None:
        if isinstance(decoding, LaggedDecoding):
            return decoding.advanced(data.values, workers)
        return self._model.core.densities.decode(decoding, data, workers)

    def _advance(self, decoding: Moment, values: NDArray[Any]) -> Moment | None:
        advanced = self._decode(decoding, Sequences(values), 1)
        return None if advanced is None else advanced[0]
