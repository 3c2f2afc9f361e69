"""The excerpt on which one machine would search for starts, gathered from the parts."""

from itertools import accumulate, pairwise

import numpy as np

from hmmfast._data.excerpts import excerpt_rows, extreme_rows, flat_columns, stretch_bounds, varied_rows
from hmmfast._data.inputs import Inputs
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers
from hmmfast.distributed._inference import Remote
from hmmfast.learning.batch.candidates import SEARCH_STEPS


class Excerpts:
    """`lengths` has each part's number of rows."""

    def __init__(self, remote: Remote, lengths: list[int]) -> None:
        self._remote = remote
        self._bounds = list(accumulate(lengths, initial=0))

    def varied(self) -> Sequences:
        """As `varied_excerpt`."""
        total = self._bounds[-1]
        if total <= SEARCH_STEPS:
            return self._gathered(np.arange(total))
        part = self._gathered(excerpt_rows(total, SEARCH_STEPS))
        centres = self._extreme_rows(flat_columns(part))
        return self._gathered(varied_rows(total, SEARCH_STEPS, centres)) if centres else part

    def of_observed(self, inputs: Inputs, n_filled: int) -> Sequences:
        """For data so sparse that the usual one misses it: from each of `n_filled` parts, its first observed rows."""
        rows = self._remote.each(_observed_rows, (inputs, SEARCH_STEPS // max(n_filled, 1) + 1))
        return self._gathered(np.concatenate([first + own for first, own in zip(self._bounds, rows, strict=False)]))

    def _extreme_rows(self, columns: Integers) -> list[int]:
        if len(columns) == 0:
            return []
        found = self._remote.each(_extremes, columns)
        rows = np.concatenate([first + own for first, (own, _) in zip(self._bounds, found, strict=False)])
        values = np.vstack([own for _, own in found])
        return [int(rows[index]) for column in values.T for index in extreme_rows(column)]

    def _gathered(self, rows: Integers) -> Sequences:
        shares = [rows[slice(*rows.searchsorted([first, end]))] - first for first, end in pairwise(self._bounds)]
        pieces = self._remote.each(_take, None, shares)
        # A sequence is known by the row at which it begins.
        places = zip(self._bounds, self._remote.first_rows, pieces, strict=False)
        sequences = [first - n_before + starts for first, n_before, (_, starts) in places]
        return Sequences(np.vstack([values for values, _ in pieces]), stretch_bounds(rows, np.concatenate(sequences)))


def _as_table(data: Sequences) -> Floats:
    return data.values[:, None] if data.values.ndim == 1 else data.values


def _take(_: None, data: Sequences, rows: Integers) -> tuple[Floats, Integers]:
    """The rows, and where the sequence of each begins."""
    return _as_table(data)[rows].astype(np.float64), data.bounds[data.bounds.searchsorted(rows, side="right") - 1]


def _extremes(columns: Integers, data: Sequences) -> tuple[Integers, Floats]:
    """Rows among which each of these columns first takes its least and its greatest value; and the columns there."""
    values = _as_table(data)
    if len(values) == 0:
        return columns[:0], np.empty((0, len(columns)))
    # A column that is constant here may differ elsewhere, so its first value stands for both.
    pairs = (
        extreme_rows(column) or [int(np.argmax(column == column))] for column in (values[:, own] for own in columns)
    )
    rows = np.unique(np.concatenate([*pairs]))
    return rows, values[rows][:, columns].astype(np.float64)


def _observed_rows(wanted: tuple[Inputs, int], data: Sequences) -> Integers:
    inputs, limit = wanted
    present = inputs.present(_as_table(data))
    return np.flatnonzero((present == present).any(axis=1))[:limit].copy()
