"""The order of a table's rows, by their times or their coordinates."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmmfast._util.checks import Integers
from hmmfast.cli import cells
from hmmfast.cli.arrow import distinct, is_valid, parsed, texts, to_floats, to_numpy
from hmmfast.cli.batches import Arrow, Place
from hmmfast.cli.dates import Dates, stamp_numbers, stamp_pattern
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import InputError

_BEFORE_ALL = np.iinfo(np.int64).min


class Times(NamedTuple):
    values: NDArray[Any]
    """As int64 or float64. There is a row for each way of reading them, so two for dates in text, and else one."""
    is_known: NDArray[np.bool_]
    """False for a label that is missing, or is neither a number nor a date."""


class Clock:
    """Reads the labels of --time. The first of them show whether text holds numbers or dates."""

    def __init__(self, notation: Notation) -> None:
        self._notation = notation
        self._dates: Dates | None = None
        self._has_numbers = False
        self._stamp: str | None = None
        """The pattern of labels whose digits run from the year down, such as 2024-W05 or 20240131T1200."""

    @property
    def readings(self) -> list[int]:
        """The rows of `Times.values` that fit every label so far."""
        return [0] if self._dates is None else self._dates.readings

    def only_reading(self) -> int:
        if self._dates is not None and not self._dates.has_one_order:
            raise InputError(
                "the dates of --time could have the day or the month first, which gives two orders: write them as "
                "2024-01-31"
            )
        return self.readings[0]

    def read(self, labels: Arrow, place: Place) -> Times:
        if labels.type != pa.string():
            return _stored(labels)
        if self._dates is None and self._stamp is None and not self._has_numbers:
            sample = [text for text in texts(labels[:50]) if not cells.is_missing(text)]
            self._has_numbers = 2 * sum(map(cells.is_numeric, sample)) > len(sample)
            self._notation.weigh(sample)
            if sample and not self._has_numbers and Dates(sample[0]).ticks(labels[:50])[1].any():
                self._dates = Dates(sample[0])
            elif sample and not self._has_numbers:
                self._stamp = stamp_pattern(sample[0])
        if self._dates is not None:
            return Times(*self._dates.ticks(labels))
        if self._has_numbers:
            return self._numbers(labels, place)
        if self._stamp is not None:
            return _stored(stamp_numbers(labels, self._stamp))
        return Times(np.zeros((1, len(labels)), np.int64), np.zeros(len(labels), bool))

    def _numbers(self, labels: Arrow, place: Place) -> Times:
        if (numbers := parsed(labels, self._notation.mark == ".")) is not None:
            return _stored(numbers)
        written, which = distinct(labels)
        numeric = [text if cells.is_numeric(text) else "" for text in written]
        values = self._notation.numbers(numeric, lambda code: place(int(np.argmax(which == code))))[which]
        return Times(values[None], ~np.isnan(values))


def _stored(labels: Arrow) -> Times:
    """Of a column of numbers or times. Integers stay exact, as nanoseconds need."""
    kind = labels.type
    if pa.types.is_temporal(kind):
        values = to_numpy(labels, np.int64 if kind.bit_width == 64 else np.int32).astype(np.int64, copy=False)
    elif kind == pa.uint64():
        values = to_numpy(labels, np.int64) ^ _BEFORE_ALL  # moved down by 2**63
    elif pa.types.is_integer(kind):
        values = to_numpy(labels.cast(pa.int64()), np.int64)
    else:
        if pa.types.is_decimal(kind):  # as warehouses store their integers
            with suppress(pa.ArrowInvalid):
                return _stored(labels.cast(pa.int64()))
        floats = to_floats(labels)
        return Times(floats[None], ~np.isnan(floats))
    return Times(values[None], is_valid(labels))


class Latest:
    """Each sequence's latest time, under one reading."""

    def __init__(self) -> None:
        self._times: NDArray[Any] = np.empty(0, np.int64)

    def first_step_back(self, sequences: NDArray[np.int32], times: NDArray[Any]) -> int | None:
        """Take further rows, in file order. Returns the first that is earlier than the one before in its sequence."""
        if len(times) == 0:
            return None
        rows: Integers | None = None
        if (sequences[1:] < sequences[:-1]).any():
            rows = np.argsort(sequences, kind="stable")
            sequences = sequences[rows]
            times = times[rows]
        if sequences[-1] >= len(self._times):
            self._times = np.append(self._times, np.full(sequences[-1] + 1, _BEFORE_ALL))
        self._times = self._times.astype(np.result_type(self._times, times), copy=False)
        firsts = np.append(0, 1 + np.flatnonzero(sequences[1:] != sequences[:-1]))
        is_back = np.append(False, times[1:] < times[:-1])
        is_back[firsts] = times[firsts] < self._times[sequences[firsts]]
        self._times[sequences[firsts]] = times[np.append(firsts[1:], len(times)) - 1]
        if not is_back.any():
            return None
        return int(is_back.argmax() if rows is None else rows[is_back].min())


class OrderCheck:
    """Raises once the rows have gone backwards under every reading of their times that is left."""

    def __init__(self) -> None:
        self._latest = [Latest(), Latest()]
        self._faults: dict[int, InputError] = {}

    def check(
        self, sequences: NDArray[np.int32], times: Times, readings: list[int], fault: Callable[[int], InputError]
    ) -> None:
        """`fault` makes the error for a row."""
        known = slice(None) if times.is_known.all() else np.flatnonzero(times.is_known)
        for reading in readings:
            back = self._latest[reading].first_step_back(sequences[known], times.values[reading][known])
            if back is not None and reading not in self._faults:
                self._faults[reading] = fault(int(np.flatnonzero(times.is_known)[back]))
        if all(reading in self._faults for reading in readings):
            raise self._faults[readings[0]]
