"""Rows that have a start and an end, as in a bedGraph: checked to be even steps, or made into even bins."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from hmmfast._util.checks import Floats, Integers
from hmmfast.cli import cells
from hmmfast.cli.arrow import is_number, texts, to_floats
from hmmfast.cli.batches import BATCH_VALUES, Arrow, Batch, Place, Rows, pieces, stretch
from hmmfast.cli.columns import Choice
from hmmfast.cli.report import InputError, shown

LAST_COORDINATE = (1 << 53) - 1
MOST_BINS = 1 << 33

Summary: TypeAlias = Callable[[Integers, Floats, Integers, int], Floats]
"""From the bin, the value and the width of each piece of a row, and the number of bins, to each bin's value."""


def spans_of(rows: Rows, choice: Choice) -> Integers:
    """Each row's start and end, (T, 2). A row with only a start is one unit wide."""
    places = [choice.in_column(column, rows.place) for column in choice.coordinates]
    starts, *ends = map(_coordinates, rows.coordinates, places)
    spans = np.column_stack([starts, ends[0] if ends else starts + 1])
    if (is_reversed := spans[:, 1] < spans[:, 0]).any():
        row = int(is_reversed.argmax())
        raise InputError(f"the end, {spans[row, 1]}, is before the start, {spans[row, 0]}", rows.place(row))
    return spans


def _coordinates(column: Arrow, place: Place) -> Integers:
    if is_number(column.type):
        values = to_floats(column)
    elif column.type == pa.string():
        values = np.array(list(map(cells.whole_number, texts(column))), np.float64)
    else:
        values = np.full(len(column), np.nan)
    is_sound = (values >= 0) & (values <= LAST_COORDINATE) & (np.floor(values) == values)
    if not is_sound.all():
        row = int(is_sound.argmin())
        written = shown(texts(column[row : row + 1])[0])
        raise InputError(f"{written} is not a coordinate, which is a whole number from 0 to below 2**53", place(row))
    return values.astype(np.int64)


def evenly_wide(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows, provided that they can pass for even steps. A sequence's first and last may be cut short."""
    advice = "give --bin to make even steps, or --start alone to take each row as a step"
    usual = 0
    last_end = 0
    for piece, ends in pieces(batches):
        assert piece.spans is not None
        starts, stops = piece.spans.T
        is_first = np.zeros(len(starts), bool)
        is_first[piece.bounds[:-1]] = True
        is_last = np.append(is_first[1:], ends)
        is_first[0] = piece.start == 0
        overlaps = (starts < np.append(last_end, stops[:-1])) & ~is_first
        if overlaps.any():
            raise InputError(f"the row overlaps the one before it: {advice}", _locus(piece, int(overlaps.argmax())))
        last_end = stops[-1]
        widths = np.maximum(stops - starts, 1)
        if not usual and not is_last.all():
            inner = widths[~is_last]
            usual = int(np.partition(inner, len(inner) // 2)[len(inner) // 2])
        is_uneven = (widths >= 2 * usual) | ((2 * widths <= usual) & ~is_first & ~is_last)
        if usual and is_uneven.any():
            row = int(is_uneven.argmax())
            raise InputError(
                f"the row's width is {widths[row]:,}, but others' is {usual:,}: {advice}", _locus(piece, row)
            )
        yield piece


def _locus(batch: Batch, row: int) -> str:
    assert batch.spans is not None
    name = batch.names[int(batch.bounds.searchsorted(row, side="right")) - 1]
    return f"{name}:{batch.spans[row, 0]}-{batch.spans[row, 1]}"


def binned(batches: Iterable[Batch], size: int, summaries: list[Summary]) -> Iterator[Batch]:
    """Bins lie at multiples of `size`, from a sequence's first row to its last, with which the last bin ends."""
    for piece, ends in pieces(batches):
        for first, end, name in zip(piece.bounds, piece.bounds[1:], piece.names, strict=False):
            assert piece.spans is not None
            spans = piece.spans[first:end]
            if piece.start == 0:
                bins = _Bins(name, size, summaries, int(spans[0, 0]) // size, piece.values.shape[1:])
            yield from bins.add(spans, piece.values[first:end], ends)


class _Bins:
    """Of one sequence, whose rows come in order of their starts."""

    def __init__(
        self, name: str, size: int, summaries: list[Summary], first_bin: int, value_shape: tuple[int, ...]
    ) -> None:
        self._name = name
        self._size = size
        self._summaries = summaries
        self._first_bin = first_bin
        self._next_bin = first_bin
        # The rows that reach into bins which have not been given yet.
        self._spans = np.empty((0, 2), np.int64)
        self._values = np.empty((0, *value_shape))

    def add(self, spans: Integers, values: Floats, is_last: bool) -> Iterator[Batch]:
        """Gives the bins that no later row can reach."""
        spans = np.column_stack([spans[:, 0], np.maximum(spans[:, 1], spans[:, 0] + 1)])
        self._spans = np.concatenate([self._spans, spans])
        self._values = np.concatenate([self._values, values])
        reach = int(self._spans[:, 1].max())
        if reach // self._size - self._first_bin > MOST_BINS:
            raise InputError(
                f"it would have more bins than the limit of {MOST_BINS:,}", f"sequence {shown(self._name)}"
            )
        end_bin = -(-reach // self._size) if is_last else int(spans[-1, 0]) // self._size
        for first in range(self._next_bin, end_bin, BATCH_VALUES // 4):
            edges = np.arange(first, min(first + BATCH_VALUES // 4, end_bin) + 1) * self._size
            batch = stretch(self._summarise(edges), self._name, first - self._first_bin)
            yield batch._replace(spans=np.column_stack([edges[:-1], np.minimum(edges[1:], reach)]))
        self._next_bin = end_bin
        is_open = self._spans[:, 1] > end_bin * self._size
        self._spans = self._spans[is_open]
        self._values = self._values[is_open]

    def _summarise(self, edges: Integers) -> Floats:
        """Cut the rows at the bins' edges, and sum up each bin's pieces."""
        inside = np.flatnonzero((self._spans[:, 0] < edges[-1]) & (self._spans[:, 1] > edges[0]))
        starts, ends = self._spans[inside].clip(edges[0], edges[-1]).T - edges[0]
        first_bins = starts // self._size
        n_pieces = (ends - 1) // self._size - first_bins + 1
        rows = np.repeat(np.arange(len(inside)), n_pieces)
        bins = np.arange(len(rows)) + (first_bins - (n_pieces.cumsum() - n_pieces))[rows]
        widths = np.minimum(ends[rows], (bins + 1) * self._size) - np.maximum(starts[rows], bins * self._size)
        columns = []
        for column, summary in zip(self._values.reshape(len(self._values), -1).T, self._summaries, strict=True):
            values = column[inside[rows]]
            is_seen = ~np.isnan(values)
            columns.append(summary(bins[is_seen], values[is_seen], widths[is_seen], len(edges) - 1))
        return np.column_stack(columns).reshape(-1, *self._values.shape[1:])


def mean(bins: Integers, values: Floats, widths: Integers, n_bins: int) -> Floats:
    """Over the part of the bin that has values."""
    covered = np.bincount(bins, widths, n_bins)
    means = np.bincount(bins, values * (widths / covered[bins]), n_bins)
    return np.where(covered > 0, means, np.nan)


def rounded_mean(bins: Integers, values: Floats, widths: Integers, n_bins: int) -> Floats:
    return mean(bins, values, widths, n_bins).round()


def widest(bins: Integers, values: Floats, widths: Integers, n_bins: int) -> Floats:
    """The symbol that covers the most of the bin, or the first of several that tie."""
    symbols, codes = np.unique(values, return_inverse=True)
    pairs, first_piece, which = np.unique(bins * len(symbols) + codes, return_index=True, return_inverse=True)
    best_first = first_piece[np.lexsort([first_piece, -np.bincount(which, widths, len(pairs))])]
    filled, best = np.unique(bins[best_first], return_index=True)
    result = np.full(n_bins, np.nan)
    result[filled] = values[best_first[best]]
    return result
