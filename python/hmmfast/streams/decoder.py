"""The Viterbi process: the most probable path, given out as it becomes final."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmcore.streams.decoder import Decoding
from hmmfast._data.past import NO_PAST, Past
from hmmfast._data.sequences import Sequences
from hmmfast._inference.failures import first_impossible
from hmmfast._inference.gaps.bridge import restored_past
from hmmfast._inference.gaps.decoding import LaggedDecoding
from hmmfast._util.checks import whole_number, worker_count
from hmmfast.emissions.densities import check_observations
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.model import HMM, checked_model
from hmmfast.streams import long_gaps
from hmmfast.streams.base import Stream
from hmmfast.streams.long_gaps import Repeats, States
from hmmfast.streams.trellis import ScoresDecoder
from hmmfast.trellis import Trellis

if TYPE_CHECKING:
    from hmmfast.streams.stay_decoding import StayDecoding

Moment: TypeAlias = "Decoding | LaggedDecoding | StayDecoding"


def _first_moment(model: HMM, kernel: Kernel, max_lag: int | None) -> Moment:
    if model.core.stays is None:
        return Decoding(model.core.chain, kernel, max_lag)
    if max_lag is not None:
        raise ValueError("max_lag cannot be combined with durations or min_duration: leave it out for the exact path")
    from hmmfast.streams.stay_decoding import StayDecoding

    return StayDecoding.opened(model.core, kernel)


class _Progress(NamedTuple):
    decoding: Moment
    repeats: Repeats = Repeats()
    finished: bool = False
    past: Past = NO_PAST
    """Of a model that has inputs. A LaggedDecoding keeps its own."""


class Decoder(Stream[_Progress]):
    """Gives each state of the Viterbi path as soon as no future observation can change it.

    The pieces from `update` and `finish` together equal `model.viterbi(y).states`, ties included, however the data
    is cut into chunks. Memory follows the pending steps. An update that raises changes nothing.

    Parameters
    ----------
    model : HMM or Trellis
    max_lag : int, optional
        Never hold more than this many steps: decide the oldest as the best path so far has it, and count that in
        `n_forced`. The result is still a possible path, but after a forced decision it may not be the best.
    """

    def __new__(cls, model: object = None, *_: Any, **__: Any) -> Self:
        return super().__new__(
            cast(type[Self], TrellisDecoder) if cls is Decoder and isinstance(model, Trellis) else cls
        )

    def __init__(self, model: HMM | Trellis, max_lag: int | None = None) -> None:
        super().__init__(model := checked_model(model))
        self._max_lag = None if max_lag is None else whole_number("max_lag", max_lag, 0)
        if model.core.n_lags:
            self._progress = _Progress(LaggedDecoding.opened(model.core, self._max_lag))
        else:
            no_rows = Sequences(np.empty((0, model.core.row_width)))
            kernel = model.core.densities.readable(no_rows)[0]
            self._progress = _Progress(_first_moment(model, kernel, self._max_lag))

    def _fields(self) -> dict[str, Any]:
        decoding, repeats, finished, _ = self._progress
        fields = {"model": self._model, "max_lag": self._max_lag, "finished": finished} | repeats.fields()
        if isinstance(decoding, LaggedDecoding):
            return fields | decoding.fields()
        return fields | {"state": decoding.state(), "n_seen": decoding.n_seen} | self._progress.past.fields()

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["max_lag"])
        first = stream._progress.decoding
        decoding = first.restored(fields) if isinstance(first, LaggedDecoding) else first.restored(**fields["state"])
        repeats = Repeats.restored(fields, decoding.n_seen, decoding.pending)
        past = NO_PAST if isinstance(first, LaggedDecoding) else restored_past(fields, stream.model.core)
        stream._progress = _Progress(decoding, repeats, bool(fields["finished"]), past)
        return stream

    def __repr__(self) -> str:
        return f"Decoder({self._model.n_states} states, n_seen={self.n_seen}, pending={self.pending})"

    @property
    def n_seen(self) -> int:
        decoding, repeats, *_ = self._progress
        return decoding.n_seen + repeats.n_skipped

    @property
    def n_forced(self) -> int:
        """How many states `max_lag` has forced."""
        return self._progress.decoding.n_forced

    @property
    def pending(self) -> int:
        """The number of steps seen whose state has not been given yet."""
        decoding, repeats, finished, _ = self._progress
        return 0 if finished else decoding.pending + repeats.n_pending

    def update(self, chunk: Any, *, inputs: Any = None, workers: int | None = None) -> NDArray[np.int32]:
        """Take any number of observations, or one bare one. Returns the states that have become final."""
        return _joined(self._update(chunk, inputs, workers))

    def provisional(self) -> NDArray[np.int32]:
        """The pending states as they would be if the sequence ended now."""
        with self._lock:
            return _joined(self._provisional())

    def finish(self) -> NDArray[np.int32]:
        """End the sequence, and return the rest of the path."""
        with self._lock:
            states = _joined(self._provisional())
            self._progress = self._progress._replace(finished=True)
        return states

    def _provisional(self) -> list[States]:
        decoding, repeats, finished, _ = self._progress
        if finished:
            return [np.empty(0, np.int32)]
        states = self._model.core.present_states(decoding.provisional())
        return repeats.filled_in(states, decoding.n_seen - decoding.pending)[0]

    def _update(self, chunk: Any, inputs: Any, workers: int | None) -> list[States]:
        core = self._model.core
        data = self._read(chunk, inputs)
        n_workers = worker_count(workers)
        with self._lock:
            progress = self._progress
            if progress.finished:
                raise ValueError("this decoder has finished; make a new one for the next sequence")
            past = progress.past
            if core.reader.inputs.n_recent and not core.n_lags:
                data = core.reader.inputs.attach(data, past.values)
                past = core.past_after(data, past)
            parts: list[States] = []
            first = 0
            # A forced state could fall among the repeats, and with inputs or stays a missing step is not like the last.
            if self._max_lag is None and not core.reader.inputs.n_columns and core.stays is None:
                for start, end in long_gaps.long_gaps(data.values):
                    probed = start + long_gaps.PROBE_STEPS
                    before = self._taken(progress, data, slice(first, probed - 1), n_workers, parts)
                    progress = self._taken(before, data, slice(probed - 1, probed), n_workers, parts)
                    first = probed
                    if long_gaps.only_repeats(cast(Decoding, before.decoding), cast(Decoding, progress.decoding)):
                        # Two more steps are decoded, so that the repeated state has such a pointer on either side.
                        first = end - 2
                        repeats = progress.repeats.added(progress.decoding.n_seen, first - probed)
                        progress = progress._replace(repeats=repeats)
            progress = self._taken(progress, data, slice(first, None) if first else None, n_workers, parts)
            self._progress = progress if past is NO_PAST else progress._replace(past=past)
        return parts

    def _taken(
        self, progress: _Progress, data: Sequences, rows: slice | None, workers: int, parts: list[States]
    ) -> _Progress:
        """The progress after some rows of a chunk, or all. The states that they settle are added to `parts`."""
        decoding, repeats, *_ = progress
        part = data if rows is None else Sequences(data.values[rows])
        try:
            advanced = self._decode(decoding, part, workers)
        except ValueError:
            check_observations(self._model.core.family, data)  # which gives the index in the whole chunk
            raise
        if advanced is None:
            check_observations(self._model.core.family, data)
            index = first_impossible(self._advance, decoding, part.values)
            error = ImpossibleSequenceError(0, decoding.n_seen + repeats.n_skipped + index)
            if self._max_lag is not None:
                error.add_note("A state that max_lag forced may have ruled out the paths that could explain it.")
            raise error
        if repeats.pending:
            settled, repeats = repeats.filled_in(advanced[1], decoding.n_seen - decoding.pending)
            parts += settled
        else:
            parts.append(self._model.core.present_states(advanced[1]))
        return _Progress(advanced[0], repeats)

    def _decode(self, decoding: Moment, data: Sequences, workers: int) -> tuple[Moment, NDArray[np.int32]] | None:
        if isinstance(decoding, LaggedDecoding):
            return decoding.advanced(data.values, workers)
        return self._model.core.densities.decode(cast(Decoding, decoding), data, workers)

    def _advance(self, decoding: Moment, values: NDArray[Any]) -> "Moment | None":
        advanced = self._decode(decoding, Sequences(values), 1)
        return None if advanced is None else advanced[0]


def _joined(parts: list[States]) -> States:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def states_in_parts(decoder: Decoder, chunk: Any, is_last: bool, inputs: Any = None) -> list[States]:
    """What `update` gives, and with `is_last` then `finish`; but the states of a long gap take no memory."""
    return decoder._update(chunk, inputs, None) + (decoder._provisional() if is_last else [])


class TrellisDecoder(ScoresDecoder, Decoder):
    """What Decoder(trellis) makes."""
