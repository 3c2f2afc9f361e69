"""Estimation in one pass, an observation at a time."""

import threading
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._checks import one_of, whole_number, worker_count
from hmmfast._sequences import as_chunk
from hmmfast.learning.gradient import Domain, Gain, Gradient
from hmmfast.model import HMM, checked_model
from hmmfast.results import UpdateResult
from hmmfast.storage import Storable


class RecursiveEstimator(Storable):
    """Recursive maximum likelihood."""

    def __init__(
        self,
        start: HMM,
        *,
        method: str = "gradient",
        gain: Gain | None = None,
        domain: Domain | None = None,
        max_step: float | None = None,
        on_exit: str = "project",
    ) -> None:
        one_of("method", method, ("gradient",))
        self._settings = dict(start=start, method=method, gain=gain, domain=domain, max_step=max_step, on_exit=on_exit)
        self._start = checked_model(start)
        self._method = Gradient(start, gain, domain, max_step, on_exit)
        self._progress = self._method.first_state(), 0
        self._lock = threading.Lock()

    def _fields(self) -> dict[str, Any]:
        state, position = self._progress
        return {"settings": self._settings, "state": state, "position": position}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        estimator = cls(**fields["settings"])
        estimator._progress = (
            estimator._method.restored(fields["state"]),
            whole_number("position", fields["position"], 0),
        )
        return estimator

    @property
    def model(self) -> HMM:
        return self._method.estimate(self._progress[0])

    @property
    def n_seen(self) -> int:
        return self._progress[0]["n_seen"]

    @property
    def n_exits(self) -> int:
        return self._progress[0]["n_exits"]

    @property
    def first_exit(self) -> int | None:
        return self._progress[0]["first_exit"] or None

    def update(self, chunk: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> UpdateResult:
        start = self._start
        data = start._gather(as_chunk(chunk, start._kernel.n_columns, start.emission._splits_text), lengths)
        worker_count(workers)
        filtered = np.empty((len(data.values), start.n_states))
        with self._lock:
            state, position = self._progress
            state, log_likelihoods = self._method.advance(state, data, filtered, position)
            self._progress = state, position + len(filtered)
        return UpdateResult(data, log_likelihoods, filtered)
