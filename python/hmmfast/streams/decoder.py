"""The Viterbi process: the most probable path, given out as it becomes final."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.decoder import Decoding
from hmmfast._checks import Floats, whole_number, worker_count
from hmmfast._failures import check_observations, first_impossible
from hmmfast._lags import continued, nothing_recent, stored_recent
from hmmfast._sequences import Sequences
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.model import HMM
from hmmfast.streams.base import Stream


class Decoder(Stream[tuple[Decoding, bool, Floats]]):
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
        kernel = model.emission._readable(model._kernel, Sequences(np.empty(0)))[0]
        self._progress = Decoding(model._chain, kernel, self._max_lag), False, nothing_recent(model.emission._n_lags)

    def _fields(self) -> dict[str, Any]:
        decoding, finished, recent = self._progress
        fields = {"model": self._model, "max_lag": self._max_lag, "state": decoding.state()}
        return fields | {"finished": finished, "recent": recent}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["max_lag"])
        recent = stored_recent(fields, stream.model.emission._n_lags)
        stream._progress = stream._progress[0].restored(**fields["state"]), bool(fields["finished"]), recent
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
        decoding, finished, _ = self._progress
        return 0 if finished else decoding.pending

    def update(self, chunk: Any, *, workers: int | None = None) -> NDArray[np.int32]:
        """Take any number of observations, or one bare one. Returns the states that have become final."""
        data = self._read(chunk)
        with self._lock:
            decoding, finished, recent = self._progress
            data, recent = continued(data, recent)
            if finished:
                raise ValueError("this decoder has finished; make a new one for the next sequence")
            advanced = self._model.emission._decode(decoding, self._model._kernel, data, worker_count(workers))
            if advanced is None:
                check_observations(self._model.emission, data)
                index = first_impossible(self._advance, decoding, data.values)
                error = ImpossibleSequenceError(0, decoding.n_seen + index)
                if self._max_lag is not None:
                    error.add_note("A state that max_lag forced may have ruled out the paths that could explain it.")
                raise error
            self._progress = advanced[0], False, recent
        return advanced[1]

    def provisional(self) -> NDArray[np.int32]:
        """The pending states as they would be if the sequence ended now."""
        decoding, finished, _ = self._progress
        return np.empty(0, np.int32) if finished else decoding.provisional()

    def finish(self) -> NDArray[np.int32]:
        """End the sequence, and return the rest of the path."""
        with self._lock:
            states = self.provisional()
            self._progress = self._progress[0], True, self._progress[2]
        return states

    def _advance(self, decoding: Decoding, values: NDArray[Any]) -> Decoding | None:
        advanced = self._model.emission._decode(decoding, self._model._kernel, Sequences(values), 1)
        return None if advanced is None else advanced[0]
