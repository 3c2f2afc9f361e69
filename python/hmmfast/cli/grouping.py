"""--by: a table's rows as sequences, in order of first appearance, however they are interleaved."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmmfast._checks import Integers
from hmmfast.cli.arrow import distinct, to_arrow
from hmmfast.cli.batches import BATCH_VALUES, Batch, Rows
from hmmfast.cli.report import InputError, shown
from hmmfast.cli.spool import Spool


class _Part(NamedTuple):
    sequences: NDArray[np.int32]
    values: NDArray[Any]
    labels: Any

    @property
    def nbytes(self) -> int:
        return self.sequences.nbytes + self.values.nbytes + (0 if self.labels is None else self.labels.nbytes)

    def take(self, rows: Integers) -> "_Part":
        labels = None if self.labels is None else self.labels.take(to_arrow(rows))
        return _Part(self.sequences[rows], self.values[rows], labels)


class Grouper:
    def __init__(self, title: str) -> None:
        self._title = title
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self._last, self._length = 0, 0
        """The sequence that the last batch ended in, and its steps so far."""

    def _part(self, rows: Rows, values: NDArray[Any]) -> _Part:
        names, which = distinct(rows.keys)
        if "" in names:
            place = f"row {rows.numbers[int(np.argmax(which == names.index('')))]}, column {self._title}"
            raise InputError("the cell is empty, but --by needs the name of a sequence", place)
        numbers = []
        for name in names:
            numbers.append(self._numbers.setdefault(unicodedata.normalize("NFC", name), len(self._names)))
            if numbers[-1] == len(self._names):
                self._names.append(name)
        return _Part(np.array(numbers, np.int32)[which], values, rows.labels)

    def _batch(self, part: _Part) -> Batch:
        """Of rows in order of their sequences."""
        sequences = part.sequences
        bounds = np.concatenate([[0], 1 + np.flatnonzero(sequences[1:] != sequences[:-1]), [len(sequences)]])
        start = self._length if sequences[0] == self._last else 0
        self._last, self._length = int(sequences[-1]), int(bounds[-1] - bounds[-2]) + (start if len(bounds) == 2 else 0)
        return Batch(part.values, [self._names[s] for s in sequences[bounds[:-1]].tolist()], bounds, start, part.labels)

    def as_they_come(self, table: Iterable[tuple[Rows, NDArray[Any]]]) -> Iterator[Batch]:
        """For input that may never end, and so cannot be sorted."""
        for rows, values in table:
            part = self._part(rows, values)
            if (returns := np.diff(part.sequences, prepend=self._last) < 0).any():
                row = int(returns.argmax())
                raise InputError(
                    f"{shown(self._names[part.sequences[row]])} comes back after other sequences, but from a pipe "
                    "each sequence's rows must come together",
                    f"row {rows.numbers[row]}, column {self._title}",
                )
            yield self._batch(part)

    def gathered(self, table: Iterable[tuple[Rows, NDArray[Any]]]) -> Iterator[Batch]:
        """Any sequence may go on in the last row, so the rows are put aside until that has been read."""
        with Spool[_Part]() as parts:
            is_sorted, last = True, 0
            for rows, values in table:
                part = self._part(rows, values)
                is_sorted = is_sorted and bool((np.diff(part.sequences, prepend=last) >= 0).all())
                last = part.sequences[-1]
                parts.append(part, part.nbytes)
            yield from map(self._batch, parts if is_sorted else _sorted(parts, len(self._names)))


def _sorted(parts: Spool[_Part], n_sequences: int) -> Iterator[_Part]:
    """A stable sort on disk. A bucket is either one long sequence or few enough short ones to sort in memory."""
    counts = np.zeros(n_sequences, np.int64)
    for part in parts:
        np.add.at(counts, part.sequences, 1)
    is_long = counts > BATCH_VALUES
    opens_bucket = (np.diff(counts.cumsum() // BATCH_VALUES, prepend=0) > 0) | is_long | np.roll(is_long, 1)
    bucket_of, members = opens_bucket.cumsum(), defaultdict(list)
    with Spool[_Part]() as shares:
        for part in parts:
            buckets = bucket_of[part.sequences]
            order = np.argsort(buckets, kind="stable")
            for rows in np.split(order, 1 + np.flatnonzero(np.diff(buckets[order]))):
                members[buckets[rows[0]]].append(len(shares))
                shares.append(share := part.take(rows), share.nbytes)
        for bucket in sorted(members):
            contents = (shares[index] for index in members[bucket])
            if is_long[bucket_of.searchsorted(bucket)]:
                yield from contents
                continue
            sequences, values, labels = zip(*contents, strict=True)
            joined = None if labels[0] is None else pa.concat_arrays(labels)
            whole = _Part(np.concatenate(sequences), np.concatenate(values), joined)
            yield whole.take(np.argsort(whole.sequences, kind="stable"))
