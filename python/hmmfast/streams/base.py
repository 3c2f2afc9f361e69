"""What every stream shares."""

import threading
from typing import Any, Generic, TypeVar

import numpy as np

from hmmcore import filter as filtering
from hmmfast._checks import Floats
from hmmfast._failures import explain
from hmmfast._gaps.bridge import readable
from hmmfast._gaps.past import Past
from hmmfast._sequences import Sequences, as_chunk
from hmmfast.model import HMM, checked_model
from hmmfast.storage import Storable, stored_array

Progress = TypeVar("Progress")


class Stream(Storable, Generic[Progress]):
    """An update builds the next `_progress` and swaps it in, so readers need no lock and an error loses nothing."""

    _progress: Progress

    def __init__(self, model: HMM) -> None:
        self._model = checked_model(model)
        self._lock = threading.Lock()

    @property
    def model(self) -> HMM:
        return self._model

    def _read(self, chunk: Any) -> Sequences:
        """Without its lags, which depend on the progress."""
        model = self._model
        return one_sequence(model._read(as_chunk(chunk, model._n_columns, model.emission._splits_text), None))


def one_sequence(data: Sequences) -> Sequences:
    if data.offsets is not None:
        raise ValueError("a stream follows one sequence, but the chunk is a list of sequences")
    return data


def predicted_law(state: Floats) -> Floats:
    """From a state of hmmcore.filter."""
    mantissas, exponents = state[:-4].reshape(2, -1)
    return mantissas * np.exp2(exponents)


def stored_filter_state(value: Any, n_states: int) -> Floats:
    state = stored_array("the filter's state", value, (2 * n_states + 4,))
    with np.errstate(all="ignore"):
        law = predicted_law(state)
    if not (law.min() >= 0 and abs(law.sum() - 1) < 1e-6 and filtering.log_likelihood_of(state) > -np.inf):
        raise ValueError("the filter's state is not a probability law and a log-likelihood")
    return state


def resume_filter(
    model: HMM, data: Sequences, state: Floats, past: Past, n_before: int, *results: Floats
) -> tuple[Floats, Past, float]:
    """The filter's state and the past after a chunk, which has its lags; and the chunk's log-likelihood."""
    kernel, values, next_past = readable(model, data, past)
    after, log_likelihood = filtering.resume(model._chain, kernel, values, state, *results)
    if log_likelihood == -np.inf:
        raise explain(model, data, log_likelihood, state, n_before, past)
    return after, next_past, log_likelihood
