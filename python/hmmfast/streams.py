"""The filter over data that arrives in chunks."""

import threading
from typing import Any, Self

import numpy as np

from hmmcore import filter as filtering
from hmmfast._checks import Floats, check_size, whole_number, worker_count
from hmmfast._failures import explain
from hmmfast._sequences import Sequences, as_chunk
from hmmfast.model import HMM
from hmmfast.results import FilterResult
from hmmfast.storage import Storable, stored_array


def checked_model(model: object) -> HMM:
    if not isinstance(model, HMM):
        raise TypeError(f"model must be an HMM, not {type(model).__name__}")
    return model


def read_chunk(model: HMM, chunk: Any) -> Sequences:
    """The next stretch of one sequence."""
    data = model._gather(as_chunk(chunk, model._kernel.n_columns, model.emission._splits_text), None)
    if data.offsets is not None:
        raise ValueError("a stream follows one sequence, but the chunk is a list of sequences")
    return data


def predicted_law(state: Floats) -> Floats:
    mantissas, exponents = state[:-4].reshape(2, -1)
    return mantissas * np.exp2(exponents)


def stored_filter_state(value: Any, n_states: int) -> Floats:
    state = stored_array("the filter's state", value, (2 * n_states + 4,))
    with np.errstate(all="ignore"):
        law = predicted_law(state)
    if not (law.min() >= 0 and abs(law.sum() - 1) < 1e-6 and filtering.log_likelihood_of(state) > -np.inf):
        raise ValueError("the filter's state is not a probability law and a log-likelihood")
    return state


class Filter(Storable):
    """The filter of one endless sequence, in constant memory.

    Its results are the same, bit for bit, however the data is cut into chunks. An update that raises changes
    nothing. It pickles, and `save` writes a checkpoint that `hmmfast.load` resumes exactly.
    """

    def __init__(self, model: HMM) -> None:
        self._model = checked_model(model)
        self._progress = filtering.start_state(model._chain), 0  # replaced whole, so readers need no lock
        self._lock = threading.Lock()

    def _fields(self) -> dict[str, Any]:
        state, n_seen = self._progress
        return {"model": self._model, "state": state, "n_seen": n_seen}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"])
        state = stored_filter_state(fields["state"], stream.model.n_states)
        stream._progress = state, whole_number("n_seen", fields["n_seen"], 0)
        return stream

    def __repr__(self) -> str:
        return f"Filter({self._model.n_states} states, n_seen={self.n_seen}, log_likelihood={self.log_likelihood:.10g})"

    @property
    def model(self) -> HMM:
        return self._model

    @property
    def n_seen(self) -> int:
        return self._progress[1]

    @property
    def predicted(self) -> Floats:
        """(N,): the law of the next state."""
        return predicted_law(self._progress[0])

    @property
    def log_likelihood(self) -> float:
        """Of everything seen so far."""
        return filtering.log_likelihood_of(self._progress[0])

    def update(self, chunk: Any, *, workers: int | None = None) -> FilterResult:
        """Take any number of observations, or one bare one. The result covers this chunk alone.

        It runs on one thread whatever `workers` is, since pieces would round differently for each chunking.
        """
        model = self._model
        data = read_chunk(model, chunk)
        worker_count(workers)
        shape = len(data.values), model.n_states
        filtered, predicted = np.empty(shape), np.empty(shape)
        with self._lock:
            state, n_seen = self._progress
            after, log_likelihood = filtering.resume(
                model._chain, model._kernel, data.values, state, filtered, predicted
            )
            if log_likelihood == -np.inf:
                raise explain(model, data, log_likelihood, state, n_seen)
            self._progress = after, n_seen + shape[0]
        return FilterResult(data, log_likelihood, filtered, predicted)

    def forecast(self, steps: int) -> Floats:
        """(steps, N): the laws of the next `steps` states. The first row is `predicted`."""
        model = self._model
        shape = whole_number("steps", steps, 0), model.n_states
        check_size("the forecast", shape)
        filtered, predicted = np.empty(shape), np.empty(shape)
        unseen = np.broadcast_to(np.nan, (shape[0], model._kernel.n_columns))
        filtering.resume(model._chain, model._kernel, unseen, self._progress[0], filtered, predicted)
        return predicted
