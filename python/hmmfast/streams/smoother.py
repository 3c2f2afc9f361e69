"""Fixed-lag smoothing as a stream."""

from typing import Any, NamedTuple, Self

import numpy as np

from hmmcore import filter as filtering
from hmmfast._checks import Floats, whole_number
from hmmfast._lags import continued, nothing_recent, stored_recent
from hmmfast.model import HMM
from hmmfast.storage import stored_array
from hmmfast.streams.base import Stream, resume_filter, stored_filter_state


class _Window(NamedTuple):
    filter: Floats
    n_seen: int
    observations: Floats
    """Those still pending."""
    predicted: Floats
    """For each of them, mantissas and then exponents."""
    recent: Floats
    finished: bool = False


class FixedLagSmoother(Stream[_Window]):
    """Gives the law of each state once the `lag` observations after it have come.

    The pieces from `update` and `finish` together equal `model.smooth(y, lag=lag).posterior`. Memory is O(lag N),
    and a step takes O(lag N^2) time.
    """

    def __init__(self, model: HMM, lag: int) -> None:
        super().__init__(model)
        self._lag = whole_number("lag", lag, 0)
        nothing = np.empty((0, model._kernel.n_columns)), np.empty((0, 2 * model.n_states))
        self._progress = _Window(
            filtering.start_state(model._chain), 0, *nothing, nothing_recent(model.emission._n_lags)
        )

    def _fields(self) -> dict[str, Any]:
        return {"model": self._model, "lag": self._lag, **self._progress._asdict()}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["lag"])
        n, n_columns = stream.model.n_states, stream.model._kernel.n_columns
        observations = stored_array("observations", fields["observations"], (-1, n_columns))
        predicted = stored_array("predicted", fields["predicted"], (len(observations), 2 * n))
        with np.errstate(all="ignore"):
            laws = predicted[:, :n] * np.exp2(predicted[:, n:])
            if not ((laws >= 0).all() and (abs(laws.sum(axis=1) - 1) < 1e-6).all()):
                raise ValueError("predicted is not a probability law for each step")
        stream._progress = _Window(
            stored_filter_state(fields["filter"], n),
            whole_number("n_seen", fields["n_seen"], len(observations)),
            observations,
            predicted,
            stored_recent(fields, stream.model.emission._n_lags),
            bool(fields["finished"]),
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

    def update(self, chunk: Any, *, workers: int | None = None) -> Floats:
        """(steps, N): the laws that this chunk completes."""
        data, model = self._read(chunk), self._model
        laws = np.empty((4, len(data.values), model.n_states))
        with self._lock:
            window = self._progress
            if window.finished:
                raise ValueError("this smoother has finished; make a new one for the next sequence")
            data, recent = continued(data, window.recent)
            state, _ = resume_filter(model, data, window.filter, window.n_seen, *laws)
            observations = np.vstack([window.observations, data.values.reshape(-1, model._kernel.n_columns)])
            predicted = np.vstack([window.predicted, np.hstack([*laws[1::2]])])
            count = max(len(observations) - self._lag, 0)
            posterior = model._smooth_at_lag(observations, predicted[:count], self._lag, workers)
            rest = observations[count:].copy(), predicted[count:].copy()
            self._progress = _Window(state, window.n_seen + len(data.values), *rest, recent)
        return posterior

    def finish(self) -> Floats:
        """End the sequence, and return the laws of the pending steps."""
        with self._lock:
            state, n_seen, observations, predicted, recent, _ = self._progress
            posterior = self._model._smooth_at_lag(observations, predicted, self._lag, None)
            self._progress = _Window(state, n_seen, observations[:0], predicted[:0], recent, True)
        return posterior
