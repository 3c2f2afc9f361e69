"""The two forms in which data moves: a table's rows, and stretches of named sequences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Integers

if TYPE_CHECKING:
    import pyarrow as pa

    Arrow: TypeAlias = pa.Array[Any]
else:
    Arrow = Any  # FASTA and .npy are read without importing Arrow

BATCH_VALUES = 1 << 19

Column: TypeAlias = NDArray[Any] | Arrow
Place: TypeAlias = Callable[[int], str]
"""From a position among some rows to where that row is in the input, as a message gives it."""


class Rows(NamedTuple):
    """The chosen columns of consecutive rows, as the file has them."""

    observed: list[Column]
    """The observations, and then the model's inputs."""
    keys: list[Arrow]
    """The columns that name the sequence."""
    labels: Arrow | None
    """The column that --time names."""
    coordinates: list[Arrow]
    """Nothing, the starts, or the starts and the ends."""
    place: Place


def place_from_zero(prefix: str, first: int, row: int) -> str:
    return f"{prefix}row {first + row} (counting from 0)"


class Batch(NamedTuple):
    """Consecutive steps of one or more sequences. Only the first can have begun in an earlier batch."""

    values: NDArray[Any]
    names: Sequence[str]
    bounds: Integers
    """The row at which each sequence starts, and then the number of rows."""
    start: int = 0
    """The index of the first row within its sequence."""
    labels: Arrow | None = None
    spans: Integers | None = None
    """Each step's start and end in the input's own coordinates, (T, 2)."""
    cell: str | None = None
    """The cell type, if the inputs are of several."""

    @property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    @property
    def nbytes(self) -> int:
        arrays = [array for array in (self.values, self.labels, self.spans) if array is not None]
        return sum(array.nbytes for array in arrays) + 64 * len(self.names)

    def rows(self, first: int, end: int) -> "Batch":
        (low, high), (start, _) = self.locate(np.array([first, end - 1]))
        bounds = self.bounds[low : high + 2].clip(first, end) - first
        labels = None if self.labels is None else self.labels[first:end]
        spans = None if self.spans is None else self.spans[first:end]
        return Batch(self.values[first:end], self.names[low : high + 1], bounds, int(start), labels, spans, self.cell)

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


def stretch(values: NDArray[Any], name: str, start: int) -> Batch:
    """A batch within one sequence."""
    return Batch(values, [name], np.array([0, len(values)]), start)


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
    first = int(batch.start > 0)
    end = count - (not ends)
    for low, high, is_closed in ((0, first, True), (first, end, True), (end, count, False)):
        if low < high:
            yield batch.rows(batch.bounds[low], batch.bounds[high]), is_closed
