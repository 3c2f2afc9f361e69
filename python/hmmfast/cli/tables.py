"""A table's rows as sequences: parted by their keys, in order, and in even steps if they have coordinates."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Integers
from hmmfast.cli import intervals
from hmmfast.cli.arrow import texts, to_arrow
from hmmfast.cli.batches import Batch, Rows
from hmmfast.cli.columns import Request
from hmmfast.cli.covariates import InputCheck
from hmmfast.cli.dates import LIKE_A_DATE
from hmmfast.cli.grouping import Sequences, Steps, gathered
from hmmfast.cli.order import Clock, OrderCheck, Times
from hmmfast.cli.readers import Reader
from hmmfast.cli.report import InputError, require_extra, say, shown
from hmmfast.cli.values import Share

_UNREAD = "is neither a number nor a date such as 2024-01-31 12:00"

Observed = Iterable[tuple[Rows, NDArray[Any]]]
"""Rows, each with its checked observations."""


def summaries(shares: Iterable[Share], n_columns: int) -> list[intervals.Summary]:
    """How --bin sums up each column. The inputs, which belong to no family, take their mean."""
    found: list[intervals.Summary] = [intervals.mean] * n_columns
    for share in shares:
        for column in range(n_columns)[share.columns] if share.family.is_discrete else ():
            found[column] = intervals.widest if share.is_categorical else intervals.rounded_mean
    return found


class Arrangement:
    def __init__(self, reader: Reader, request: Request, check: InputCheck | None) -> None:
        self._choice = reader.choice
        self._request = request
        self._check = check
        self._sequences = Sequences(reader.choice)
        self._clock = Clock(reader.notation.afresh())
        self._has_noted = False

    def batches(self, table: Observed, may_not_end: bool, summaries: list[intervals.Summary]) -> Iterator[Batch]:
        """`summaries` are for --bin, one for each column."""
        choice = self._choice
        request = self._request
        if request.sort:
            require_extra("--sort", "cli", ["duckdb"])
            from hmmfast.cli.sorting import by_time

            parts = by_time(self._timed(table), self._sequences, self._clock.only_reading)
        elif choice.by and not may_not_end:
            parts = gathered(self._in_order(table, False), self._sequences)
        else:
            parts = self._in_order(table, bool(choice.by))
        batches = self._sequences.batches(parts)
        if request.bin is not None:
            batches = intervals.binned(batches, request.bin, summaries)
        elif len(choice.coordinates) == 2:
            batches = intervals.evenly_wide(batches)
        if self._check is not None and (request.sort or request.bin is not None):
            batches = self._check.of_batches(batches, [choice.titles[column] for column in choice.observed])
        return batches

    def _steps(self, rows: Rows, values: NDArray[Any]) -> Steps:
        spans = intervals.spans_of(rows, self._choice) if rows.coordinates else None
        labels = None if self._request.result_format is None else rows.labels
        sequences = self._sequences.numbers(rows)
        if self._check is not None and self._request.bin is None:

            def cell(row: int, position: int) -> str:
                return self._choice.in_column(self._choice.observed[position], rows.place)(row)

            if self._request.sort:
                self._check.in_any_order(values, cell)
            else:
                self._check.in_order(values, sequences, cell)
        return Steps(sequences, values, labels, spans)

    def _times(self, rows: Rows, spans: Integers | None) -> Times:
        """Coordinates give the order where there are any."""
        if spans is not None:
            return Times(spans.T[:1], np.ones(len(spans), bool))
        assert rows.labels is not None
        return self._clock.read(rows.labels, partial(self._place, rows))

    def _place(self, rows: Rows, row: int) -> str:
        column = self._choice.coordinates[0] if rows.coordinates else self._choice.time
        assert column is not None
        return self._choice.in_column(column, rows.place)(row)

    def _fault(self, rows: Rows, complaint: str, row: int) -> InputError:
        column = rows.coordinates[0] if rows.coordinates else rows.labels
        assert column is not None
        return InputError(f"{shown(texts(column[row : row + 1])[0])} {complaint}", self._place(rows, row))

    def _timed(self, table: Observed) -> Iterator[tuple[Steps, NDArray[Any]]]:
        for rows, values in table:
            steps = self._steps(rows, values)
            times = self._times(rows, steps.spans)
            if not times.is_known.all():
                raise self._fault(rows, f"{_UNREAD}, so --sort cannot place it", int(times.is_known.argmin()))
            yield steps, times.values

    def _note_unchecked(self, rows: Rows, times: Times) -> None:
        """Once, for a date in a spelling that is not known here."""
        if self._has_noted or rows.labels is None or times.is_known.all():
            return
        unread = texts(rows.labels.take(to_arrow(np.flatnonzero(~times.is_known)[:100])))
        if (label := next((text for text in unread if LIKE_A_DATE.search(text)), None)) is not None:
            say(f"note: {shown(label)} in --time {_UNREAD}, so its order is not checked")
            self._has_noted = True

    def _in_order(self, table: Observed, must_be_gathered: bool) -> Iterator[Steps]:
        order = OrderCheck()
        last = 0
        complaint = "is earlier than the row before it in its sequence: give --sort to put the rows in order"
        if self._choice.coordinates:
            complaint += " (--keep-order does not apply to coordinates)" if self._request.keep_order else ""
        else:
            complaint += ", or --keep-order to take them as they are"
        for rows, values in table:
            steps = self._steps(rows, values)
            if rows.coordinates or (rows.labels is not None and not self._request.keep_order):
                times = self._times(rows, steps.spans)
                self._note_unchecked(rows, times)
                order.check(steps.sequences, times, self._clock.readings, partial(self._fault, rows, complaint))
            if must_be_gathered and (returns := np.diff(steps.sequences, prepend=last) < 0).any():
                row = int(returns.argmax())
                raise InputError(
                    f"{shown(self._sequences.name(steps.sequences[row]))} comes back after other sequences, but from a "
                    "pipe each sequence's rows must come together",
                    self._choice.in_column(self._choice.by[0], rows.place)(row),
                )
            last = steps.sequences[-1]
            yield steps
