"""Text and labels, turned into the numbers of their symbols."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data import cures
from hmmfast._data.frames import Label as Label
from hmmfast._data.frames import listed
from hmmfast._data.sequences import as_array, as_numbers, is_missing
from hmmfast.errors import Place, at

_UNKNOWN = 255
_LARGEST_TABLE = 1 << 16


class Alphabet:
    """With `skips_unknown`, a label that is not one of the symbols is missing, and no error."""

    def __init__(self, symbols: str | Iterable[Label], skips_unknown: bool = False) -> None:
        self._skips_unknown = skips_unknown
        if isinstance(symbols, bytes | set | frozenset) or not isinstance(symbols, Iterable):
            raise TypeError(f"symbols must be a string or a list of labels, not {type(symbols).__name__}")
        self.labels = tuple(label.item() if isinstance(label, np.generic) else label for label in symbols)
        if not self.labels:
            raise ValueError("symbols is empty")
        self._codes: dict[Any, int] = {}
        for code, label in enumerate(self.labels):
            if not isinstance(label, Label) or is_missing(label):
                cure = "leave it out" if is_missing(label) else "give [str(label) for label in symbols]"
                raise TypeError(f"symbols[{code}] is {label!r}, but a label must be a string or a number: {cure}")
            if self._codes.setdefault(label, code) != code:
                raise ValueError(f"symbols[{code}] is {label!r}, which comes twice")
        kinds = set(map(type, self.labels))
        self._is_text = kinds == {str}
        self.is_letters = self._is_text and all(len(str(label)) == 1 for label in self.labels)
        self.array = np.array(self.labels, dtype=None if len(kinds) == 1 else object)
        self._ascii_table = None
        if self.is_letters and len(self.labels) < _UNKNOWN:
            self._ascii_table = bytes(self._codes.get(chr(byte), _UNKNOWN) for byte in range(256))

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        if isinstance(y, str | bytes):
            return self._encode_text(y if isinstance(y, str) else y.decode("latin-1"), name)
        values = as_array(y, name)
        if values.ndim == 2 and values.shape[1] > 1 and values.size > 0 and values.dtype.kind not in "biuf":
            raise cures.several_label_columns(y, name, values)
        if values.dtype.kind == "S":
            values = values.astype(str)
        if self._is_text and values.dtype.kind in "biuf":
            return as_numbers(values, name)  # numbers cannot be these labels, so they are codes already
        if values.dtype.kind in "iu" and (looked_up := self._encode_whole_numbers(values)) is not None:
            return looked_up
        kinds = {values.dtype.kind, self.array.dtype.kind}
        if kinds == {"U"} or kinds <= set("biuf"):
            order = np.argsort(self.array)
            codes = order.take(np.searchsorted(self.array[order], values), mode="clip")
            is_known = self.array[codes] == values
            if is_known.all():
                return codes
            if self._skips_unknown or (values.dtype.kind == "f" and (is_known | np.isnan(values)).all()):
                return np.where(is_known, codes, np.nan)
        return self._encode_each(values, name)

    @cached_property
    def _number_table(self) -> NDArray[np.int32] | None:
        """The code of each whole number from 0 to the largest label, or -1. None unless all labels are such numbers."""
        if self.array.dtype.kind != "i" or not 0 <= self.array.min() <= self.array.max() < _LARGEST_TABLE:
            return None
        table = np.full(self.array.max() + 1, -1, np.int32)
        table[self.array] = np.arange(len(self.array))
        return table

    def _encode_whole_numbers(self, values: NDArray[Any]) -> NDArray[np.int32] | None:
        """Several times quicker than a search. None if the table does not hold them all."""
        table = self._number_table
        if table is None or values.size == 0 or not 0 <= values.min() <= values.max() < len(table):
            return None
        codes = table.take(values.astype(np.intp, copy=False), mode="clip")
        return codes if codes.min() >= 0 else None

    def _encode_text(self, text: str, name: str) -> NDArray[Any]:
        if not self.is_letters:
            raise TypeError(f"{name} is a string, but the symbols are not single letters: give a list of labels")
        if self._ascii_table is not None and text.isascii():
            codes = text.encode("ascii").translate(self._ascii_table)
            if (index := codes.find(_UNKNOWN)) < 0:
                return np.frombuffer(codes, np.uint8)
            if not self._skips_unknown:
                raise self._unknown(text[index], index, name)
        return self.encode(np.frombuffer(text.encode("utf-32-le"), "<U1"), name)

    def _encode_each(self, values: NDArray[Any], name: str) -> NDArray[Any]:
        codes = np.empty(values.size)
        for index, label in enumerate(values.ravel().tolist()):
            # What cannot be saved, such as an interval, goes by its text.
            code = self._codes.get(label if isinstance(label, Label | np.generic) or is_missing(label) else str(label))
            if code is None and not (self._skips_unknown or is_missing(label)):
                raise self._unknown(label, index, name)
            codes[index] = np.nan if code is None else code
        return codes.reshape(values.shape)

    def _unknown(self, label: object, index: int, name: str) -> ValueError:
        message = (
            f"{name} has symbol {label!r} at {Place(index)}, but the symbols allowed are {listed(self.labels)}; put "
            "None in its place to treat it as missing, or make the model with it among its symbols=, or with "
            'unknown="missing"'
        )
        return at(Place(index), ValueError(message))
