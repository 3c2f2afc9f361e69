"""Fixed-lag smoothing as a stream."""

from typing import Any, NamedTuple, Self

import numpy as np

from hmmcore import filter as filtering
from hmmfast._data.past import NO_PAST, Past, has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import restored_past
from hmmfast._inference.gaps.smoothing import correct_window
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats, whole_number, worker_count
from hmmfast.emissions.densities import check_observations
from hmmfast.model import HMM
from hmmfast.storage import stored_array
from hmmfast.streams.base import Stream, stored_filter_state

_IMPOSSIBLE = "the smoother's saved observations are impossible under its model"


class _Window(NamedTuple):
    filter: Floats
    n_seen: int
    observations: Floats
    """Those still pending."""
    predicted: Floats
    """For each of them, mantissas and then exponents."""
    past: Past = NO_PAST
    """Of the next observation."""
    pasts_of_window: tuple[Past, Past] = NO_PAST, NO_PAST
    """Of the first pending one, as `correct_window` takes them."""
    finished: bool = False
    entry: Floats | None = None
    """Under durations: the filter's state at the first pending step, which `predicted` is too little to go on from."""


class FixedLagSmoother(Stream[_Window]):
    """Gives the law of each state once the `lag` observations after it have come.

    The pieces from `update` and `finish` together equal `model.smooth(y, lag=lag).posterior`, to within rounding.
    Memory is O(lag N), and a step takes O(lag N^2) time.
    """

    def __init__(self, model: HMM, lag: int) -> None:
        super().__init__(model)
        self._lag = whole_number("lag", lag, 0)
        nothing = np.empty((0, model.core.row_width)), np.empty((0, 2 * model.core.chain.n_states))
        state = filtering.start_state(model.core.chain)
        self._progress = _Window(state, 0, *nothing, entry=None if model.core.stays is None else state)

    def _fields(self) -> dict[str, Any]:
        fields = {"model": self._model, "lag": self._lag, **self._progress._asdict()}
        past, pasts_of_window = fields.pop("past"), fields.pop("pasts_of_window")
        if self._model.core.stays is None:
            del fields["entry"]
        if self._model.core.n_lags:
            fields["pasts_of_window"] = [earlier.fields() for earlier in pasts_of_window]
        return fields | past.fields()

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["lag"])
        n = stream.model.core.chain.n_states
        n_columns = stream.model.core.row_width
        observations = stored_array("observations", fields["observations"], (-1, n_columns))
        check_observations(stream.model.core.family, Sequences(observations))
        predicted = stored_array("predicted", fields["predicted"], (len(observations), 2 * n))
        with np.errstate(all="ignore"):
            laws = predicted[:, :n] * np.exp2(predicted[:, n:])
            if not ((laws >= 0).all() and (abs(laws.sum(axis=1) - 1) < 1e-6).all()):
                raise ValueError("predicted is not a probability law for each step")
        stream._progress = _Window(
            stored_filter_state(fields["filter"], stream.model.core.chain),
            whole_number("n_seen", fields["n_seen"], len(observations)),
            observations,
            predicted,
            restored_past(fields, stream.model.core),
            _stored_pasts(fields, stream.model, observations),
            bool(fields["finished"]),
            None if stream.model.core.stays is None else stored_filter_state(fields["entry"], stream.model.core.chain),
        )
        return stream

    def __repr__(self) -> str:
        counts = f"lag={self._lag}, n_seen={self._progress.n_seen}, pending={self.pending}"
        return f"FixedLagSmoother({self._model.n_states} states, {counts})"

    @property
    def lag(self) -> int:
        return self._lag

    @property
    def pending(self) -> int:
        """The number of steps seen whose law has not been given yet."""
        return len(self._progress.observations)

    def update(self, chunk: Any, *, inputs: Any = None, workers: int | None = None) -> Floats:
        """(steps, N): the laws that this chunk completes."""
        data = self._read(chunk, inputs)
        model = self._model
        laws = WideLaws.empty(len(data.values), model.core.chain.n_states)
        with self._lock:
            window = self._progress
            if window.finished:
                raise ValueError("this smoother has finished; make a new one for the next sequence")
            data = model.core.reader.inputs.attach(data, window.past.values)
            state, past, _ = model.core.resume_filter(data, window.filter, window.past, window.n_seen, *laws)
            window = window._replace(
                filter=state,
                n_seen=window.n_seen + len(data.values),
                observations=np.vstack([window.observations, data.values.reshape(-1, model.core.row_width)]),
                predicted=np.vstack([window.predicted, laws.predicted_rows()]),
                past=past,
            )
            posterior, self._progress = self._given_out(window, max(len(window.observations) - self._lag, 0), workers)
        return posterior

    def finish(self) -> Floats:
        """End the sequence, and return the laws of the pending steps."""
        with self._lock:
            posterior, window = self._given_out(self._progress, self.pending, None)
            self._progress = window._replace(finished=True)
        return posterior

    def _given_out(self, window: _Window, count: int, workers: int | None) -> tuple[Floats, _Window]:
        """The laws of the first `count` pending steps, and the window without them."""
        model = self._model
        rows = window.observations
        pasts = window.pasts_of_window
        n_lags = model.core.n_lags
        if window.entry is None:
            posterior = model.core.smooth_window(rows, window.predicted[:count], self._lag, worker_count(workers))
        else:
            posterior, entry = _smoothed_stays(model, rows, window.entry, self._lag, count)
            window = window._replace(entry=entry)
        if np.isnan(posterior.sum()):
            raise ValueError(_IMPOSSIBLE)
        if count > 0 and any(has_gaps(rows, n_lags, past) for past in pasts):
            pasts = correct_window(model.core, rows, window.predicted[0], pasts, self._lag, posterior)
        else:
            pasts = pasts[0].followed_by(rows[:count], n_lags), pasts[1].followed_by(rows[:count], n_lags)
        rest = window._replace(observations=rows[count:].copy(), predicted=window.predicted[count:].copy())
        return posterior, rest._replace(pasts_of_window=pasts)


def _smoothed_stays(model: HMM, rows: Floats, entry: Floats, lag: int, count: int) -> tuple[Floats, Floats]:
    """The laws of the first `count` rows, and the filter's state after them."""
    from hmmcore.stays.lagged import smooth_at_lag

    chain = model.core.chain
    kernel, values = model.core.densities.readable(Sequences(rows))
    posterior, *laws = np.empty((3, len(rows), model.n_states))
    if not smooth_at_lag(chain, kernel, values, None, 1, lag, posterior, entry, count) > -np.inf:
        raise ValueError(_IMPOSSIBLE)
    return posterior[:count], filtering.resume(chain, kernel, values[:count], entry, *(law[:count] for law in laws))[0]


def _stored_pasts(fields: dict[str, Any], model: HMM, observations: Floats) -> tuple[Past, Past]:
    """Format version 1 has none, so the first pending step's lags stand in."""
    if not model.core.n_lags:
        return NO_PAST, NO_PAST
    stand_in = {"recent": observations[0, 1:]} if len(observations) else fields
    first, second = fields.get("pasts_of_window", (stand_in, stand_in))
    return restored_past(first, model.core), restored_past(second, model.core)
