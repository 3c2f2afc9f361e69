"""What every stream shares."""

import threading
from typing import Any, Generic, TypeVar

import numpy as np

from hmmcore import filter as filtering
from hmmcore.transitions.chain import Chain
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats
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

    def _read(self, chunk: Any, inputs: Any) -> Sequences:
        """With its inputs not yet beside it, since its lags depend on the progress."""
        return one_sequence(self._model.core.reader.chunk(chunk, inputs=inputs))


def one_sequence(data: Sequences) -> Sequences:
    if data.offsets is not None:
        raise ValueError("a stream follows one sequence, but the chunk is a list of sequences")
    return data


def predicted_law(state: Floats) -> Floats:
    """From a state of hmmcore.filter."""
    mantissas, exponents = state[:-4].reshape(2, -1)
    return mantissas * np.exp2(exponents)


def stored_filter_state(value: Any, chain: Chain, is_normalised: bool = True) -> Floats:
    state = stored_array("the filter's state", value, (2 * chain.n_carried + 4,))
    with np.errstate(all="ignore"):
        mass = chain.mass_of(state[:-4])
    is_law = abs(mass - 1) < 1e-6 if is_normalised else 0 < mass < np.inf
    if not (is_law and filtering.log_likelihood_of(state) > -np.inf):
        raise ValueError("the filter's state is not a probability law and a log-likelihood")
    return state
