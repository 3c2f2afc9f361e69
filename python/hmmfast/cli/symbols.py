"""Labels in a file, as the numbers of a model's symbols."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.alphabet import Label
from hmmfast.cli.batches import Column
from hmmfast.cli.cells import MISSING, MISSING_LABELS, as_label, is_numeric
from hmmfast.cli.report import Lookalikes

UNKNOWN = -1
MOST_SYMBOLS = 1 << 16


class Symbols:
    """A model's own, or those met so far, numbered in order of arrival."""

    def __init__(self, labels: Sequence[Label] = (), grows: bool = False, skips_unknown: bool = False) -> None:
        self.labels = list(labels)
        self.grows = grows
        self._unknown = np.nan if skips_unknown else UNKNOWN
        self._codes = {as_label(str(label)): code for code, label in enumerate(labels)}
        self._lookalikes = Lookalikes()

    @property
    def are_text(self) -> bool:
        return self.grows or any(isinstance(label, str) for label in self.labels)

    def _code(self, text: str) -> float:
        text = as_label(text)
        if text in self._codes:
            return self._codes[text]
        # An apostrophe is how our own CSV keeps a label from being a formula.
        if not self.grows and text.startswith(("'=", "'+", "'-", "'@")) and text[1:] in self._codes:
            return self._codes[text[1:]]
        if text in (MISSING_LABELS if self.grows else MISSING):
            return np.nan
        if not self.grows or len(self.labels) == MOST_SYMBOLS:
            return self._unknown
        self._codes[text] = len(self.labels)
        self.labels.append(text)
        self._lookalikes.add(text)
        return self._codes[text]

    def encode(self, column: Column) -> NDArray[np.float32]:
        """Of an Arrow array or of numbers. What is no symbol becomes UNKNOWN, unless the model skips it."""
        if isinstance(column, np.ndarray):
            numbers, which = np.unique(column, return_inverse=True)
            labels: dict[Any, int] = {label: code for code, label in enumerate(self.labels)}
            if not self.grows and all(isinstance(label, str) and not is_numeric(label) for label in labels):
                labels = {code: code for code in labels.values()}  # numbers cannot be these labels, so they are codes
            codes = [
                labels[number] if number in labels else self._code(str(number).removesuffix(".0"))
                for number in numbers.tolist()
            ]
        else:
            from hmmfast.cli.arrow import distinct

            texts, which = distinct(column)  # type: ignore[assignment]
            codes = [self._code(text) for text in texts]
        return np.array(codes, np.float32)[which]
