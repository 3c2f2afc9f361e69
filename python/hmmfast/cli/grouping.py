"""--by: a table's rows as sequences, in order of first appearance, however they are interleaved."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmmfast._util.checks import Integers
from hmmfast.cli.arrow import distinct, to_arrow, to_numpy
from hmmfast.cli.batches import BATCH_VALUES, Arrow, Batch, Rows
from hmmfast.cli.cells import as_label
from hmmfast.cli.columns import Choice
from hmmfast.cli.report import InputError, Lookalikes
from hmmfast.cli.spool import Spool

_BETWEEN_KEYS = "\x1f"


class Steps(NamedTuple):
    """Rows of a table, in any order."""

    sequences: NDArray[np.int32]
    """The number of each one's sequence."""
    values: NDArray[Any]
    labels: Arrow | None
    spans: Integers | None

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self if field is not None)

    def take(self, rows: Integers) -> "Steps":
        labels = None if self.labels is None else self.labels.take(to_arrow(rows))
        return Steps(self.sequences[rows], self.values[rows], labels, None if self.spans is None else self.spans[rows])


def _joined(parts: list[Steps]) -> Steps:
    labels = [part.labels for part in parts if part.labels is not None]
    spans = [part.spans for part in parts if part.spans is not None]
    return Steps(
        np.concatenate([part.sequences for part in parts]),
        np.concatenate([part.values for part in parts]),
        pa.concat_arrays(labels) if labels else None,
        np.concatenate(spans) if spans else None,
    )


class Sequences:
    """A table's sequences, numbered as they appear. Without keys there is one, named 0."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self._numbers: dict[str, int] = {}
        self._keys: list[str] = []
        self._lookalikes = Lookalikes()

    def __len__(self) -> int:
        return len(self._keys)

    def numbers(self, rows: Rows) -> NDArray[np.int32]:
        """Of each row's sequence."""
        if not rows.keys:
            return np.full(len(rows.observed[0]), self._number("0"), np.int32)
        keys, which = self._distinct(rows, 0)
        for position in range(1, len(rows.keys)):
            more, which_more = self._distinct(rows, position)
            pairs = to_arrow(which.astype(np.int64) * len(more) + which_more).dictionary_encode()
            codes = (divmod(pair, len(more)) for pair in to_numpy(pairs.dictionary, np.int64).tolist())
            keys = [keys[first] + _BETWEEN_KEYS + more[second] for first, second in codes]
            which = to_numpy(pairs.indices, np.int32)
        known = map(self._numbers.get, keys)
        numbers = [self._number(key) if number is None else number for key, number in zip(keys, known, strict=True)]
        return np.array(numbers, np.int32)[which]

    def _distinct(self, rows: Rows, position: int) -> tuple[list[str], NDArray[np.int32]]:
        keys, which = distinct(rows.keys[position])
        if pa.types.is_floating(rows.keys[position].type):
            keys = ["" if key == "nan" else key for key in keys]
        if "" in keys:
            place = self._choice.in_column(self._choice.by[position], rows.place)
            row = int(np.argmax(which == keys.index("")))
            raise InputError("the cell is empty, but it must name a sequence", place(row))
        return keys, which

    def _number(self, key: str) -> int:
        key = as_label(key)
        number = self._numbers.setdefault(key, len(self._keys))
        if number == len(self._keys):
            self._keys.append(key)
            self._lookalikes.add(key)
        return number

    def name(self, number: int) -> str:
        """Several keys are joined by bars."""
        key = self._keys[number]
        if len(self._choice.by) > 1:
            return key.replace("\\", "\\\\").replace("|", "\\|").replace(_BETWEEN_KEYS, "|")
        return key

    def ranks(self) -> Integers:
        """Each sequence's position when they are sorted by their keys: as numbers if all are, or else as text."""
        columns = []
        for position in range(max(len(self._choice.by), 1)):
            written = [key.split(_BETWEEN_KEYS)[position] for key in self._keys]
            with suppress(ValueError):
                columns.append(np.array(written, np.float64))
            columns.append(np.array(written))
        return np.lexsort(columns[::-1]).argsort()

    def batches(self, parts: Iterable[Steps]) -> Iterator[Batch]:
        """From rows in which those of each sequence come together."""
        last = -1
        length = 0
        for part in parts:
            sequences = part.sequences
            bounds = np.concatenate([[0], 1 + np.flatnonzero(sequences[1:] != sequences[:-1]), [len(sequences)]])
            start = length if sequences[0] == last else 0
            names = list(map(self.name, sequences[bounds[:-1]].tolist()))
            yield Batch(part.values, names, bounds, start, part.labels, part.spans)
            last = sequences[-1]
            length = int(bounds[-1] - bounds[-2]) + (start if len(names) == 1 else 0)


def gathered(table: Iterable[Steps], sequences: Sequences) -> Iterator[Steps]:
    """Any sequence may go on in the last row, so the rows are put aside until that has been read."""
    with Spool[Steps]() as parts:
        is_gathered = True
        last = 0
        for part in table:
            is_gathered = is_gathered and bool((np.diff(part.sequences, prepend=last) >= 0).all())
            last = part.sequences[-1]
            parts.append(part, part.nbytes)
        yield from parts if is_gathered else _by_bucket(parts, len(sequences))


def _by_bucket(parts: Spool[Steps], n_sequences: int) -> Iterator[Steps]:
    """A stable sort in linear time. A bucket is one long sequence, or few enough short ones to sort in memory."""
    counts = np.zeros(n_sequences, np.int64)
    for part in parts:
        np.add.at(counts, part.sequences, 1)
    is_long = counts > BATCH_VALUES
    opens_bucket = (np.diff(counts.cumsum() // BATCH_VALUES, prepend=0) > 0) | is_long | np.roll(is_long, 1)
    bucket_of = opens_bucket.cumsum()
    members = defaultdict(list)
    with Spool[Steps]() as shares:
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
            else:
                whole = _joined(list(contents))
                yield whole.take(np.argsort(whole.sequences, kind="stable"))
