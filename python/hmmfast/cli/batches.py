"""The two forms in which data moves: a table's rows, and stretches of named sequences."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Integers

BATCH_VALUES = 1 << 19


class Rows(NamedTuple):
    observed: list[Any]
    """For each column, a NumPy array of numbers or an Arrow array of text."""
    keys: Any
    """The Arrow array that --by names, or None."""
    labels: Any
    """The Arrow array that --time names, or None."""
    numbers: range | Integers
    """Of the rows, as a message gives them."""


class Batch(NamedTuple):
    """Consecutive steps of one or more sequences. Only the first can have begun in an earlier batch."""

    values: NDArray[Any]
    names: Sequence[str]
    bounds: Integers
    """The row at which each sequence starts, and then the number of rows."""
    start: int = 0
    """The index of the first row within its sequence."""
    labels: Any = None

    @property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + 64 * len(self.names) + (0 if self.labels is None else self.labels.nbytes)

    def rows(self, first: int, end: int) -> "Batch":
        (low, high), (start, _) = self.locate(np.array([first, end - 1]))
        bounds = self.bounds[low : high + 2].clip(first, end) - first
        labels = None if self.labels is None else self.labels[first:end]
        return Batch(self.values[first:end], self.names[low : high + 1], bounds, int(start), labels)

    def cut(self, size: int) -> Iterator[tuple["Batch", int]]:
        """Into batches of at most `size` rows, each with its number of rows."""
        total = int(self.bounds[-1])
        for first in range(0, total, size):
            yield self.rows(first, end := min(first + size, total)), end - first

    def locate(self, rows: Integers) -> tuple[Integers, Integers]:
        """Each row's sequence, and its index within that."""
        if len(self.names) == 1:
            return np.zeros(len(rows), np.int64), rows + self.start
        sequence = self.bounds.searchsorted(rows, side="right") - 1
        return sequence, rows - self.bounds[sequence] + self.start * (sequence == 0)


def stretch(values: NDArray[Any], name: str, start: int, labels: Any = None) -> Batch:
    """A batch within one sequence."""
    return Batch(values, [name], np.array([0, len(values)]), start, labels)


def pieces(batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """Cut into batches of whole sequences and stretches of one, each with whether its last sequence ends there."""
    held = None
    for batch in batches:
        if held is not None:
            yield from _parted(held, batch.start == 0)
        held = batch
    if held is not None:
        yield from _parted(held, True)


def _parted(batch: Batch, ends: bool) -> Iterator[tuple[Batch, bool]]:
    count = len(batch.names)
    if count == 1:
        yield batch, ends
        return
    first, end = int(batch.start > 0), count - (not ends)
    for low, high, is_closed in ((0, first, True), (first, end, True), (end, count, False)):
        if low < high:
            yield batch.rows(batch.bounds[low], batch.bounds[high]), is_closed
