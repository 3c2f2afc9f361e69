"""--known-states. From the reader to the model, they travel as codes in the last column of the values."""

import re
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.alphabet import Label
from hmmfast._util.checks import MAX_LEARNED_STATES
from hmmfast.cli.batches import Column, Place
from hmmfast.cli.cells import as_label
from hmmfast.cli.report import InputError, listed, shown
from hmmfast.cli.symbols import Symbols
from hmmfast.model import HMM

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:[.,]0*)?")


def _label(text: str) -> Label | None:
    number = _WHOLE_NUMBER.fullmatch(text)
    label = text if number is None else int(number[1])
    return None if label == -1 else label


class KnownStates:
    """Their labels are numbered as they come, and matched with a model's states once there is one."""

    def __init__(self) -> None:
        self._symbols = Symbols(grows=True)
        self._model: HMM | None = None

    @property
    def _labels(self) -> list[Label | None]:
        return [_label(str(text)) for text in self._symbols.labels]

    @property
    def count(self) -> int:
        return len({*self._labels} - {None})

    def match(self, model: HMM) -> None:
        self._model = model

    def encode(self, column: Column, place: Place) -> NDArray[np.float32]:
        n_before = len(self._symbols.labels)
        codes = self._symbols.encode(column)
        for code, text in enumerate(self._symbols.labels[n_before:], n_before):
            fault = None
            if self._model is not None and self._state_of(str(text)) is None:
                states = self._model.state_names or range(self._model.n_states)
                fault = f"is not one of the model's states: {listed(states)}"
            elif code > MAX_LEARNED_STATES:
                fault = f"makes more than {MAX_LEARNED_STATES:,} different states, which is the limit"
            if fault is not None:
                self._symbols = Symbols(self._symbols.labels[:n_before], grows=True)
                raise InputError(f"{shown(text)} {fault}", place(int(np.argmax(codes == code))))
        return codes

    def _state_of(self, text: str) -> int | None:
        """By its name, also as our own CSV guards that from being a formula; or else by its number."""
        assert self._model is not None
        names = self._model.state_names or ()
        spellings = [_label(as_label(str(name))) for name in names]
        for label in (_label(text), _label(text.removeprefix("'"))):
            if label is None or label in spellings:
                return -1 if label is None else spellings.index(label)
        is_number = not any(isinstance(name, int) for name in spellings) and label in range(self._model.n_states)
        return cast(int, label) if is_number else None

    def labels_at(self, codes: NDArray[Any]) -> NDArray[Any]:
        """For `fit`."""
        labels = [*self._labels, None]
        are_numbers = not any(isinstance(label, str) for label in labels)
        return np.array(labels, np.float64 if are_numbers else object)[_positions(codes)]

    def states_at(self, codes: NDArray[Any]) -> NDArray[np.int32]:
        """Of the model, with -1 where they are not known."""
        states = [self._state_of(str(text)) for text in self._symbols.labels]
        return np.array([*states, -1], np.int32)[_positions(codes)]


def _positions(codes: NDArray[Any]) -> NDArray[np.intp]:
    return np.nan_to_num(codes, nan=-1).astype(np.intp)


def parted(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Views of the other columns, and of the codes."""
    return values[:, 0] if values.shape[1] == 2 else values[:, :-1], values[:, -1]
