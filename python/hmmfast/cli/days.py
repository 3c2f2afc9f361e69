"""Dates among a model's inputs, as the library takes them: in days since 1970."""

import numpy as np
import pyarrow as pa

from hmmfast._util.checks import Floats
from hmmfast.cli.arrow import is_valid, texts, to_arrow, to_numpy
from hmmfast.cli.batches import Arrow, Place
from hmmfast.cli.cells import is_missing, is_numeric
from hmmfast.cli.dates import Dates
from hmmfast.cli.report import InputError, shown


class Calendar:
    """For one column of one table. Its first cell that is not missing shows whether it holds dates."""

    def __init__(self) -> None:
        self._dates: Dates | None = None

    def days(self, column: Arrow, place: Place) -> Floats | None:
        """With NaN for what is missing. None if the column holds something else."""
        if pa.types.is_temporal(column.type):
            return _stored_days(column)
        if self._dates is None:
            first = next((text for text in texts(column[:1000]) if not is_missing(text)), "0")
            if is_numeric(first) or not Dates(first).ticks(pa.array([first]))[1].all():
                return None
            self._dates = Dates(first)
        dates = self._dates
        ticks, is_date = dates.ticks(column)
        others = np.flatnonzero(~is_date)
        for row, text in zip(others.tolist(), texts(column.take(to_arrow(others))), strict=True):
            if not is_missing(text):
                raise InputError(f"{shown(text)} is not a date, as the rest of its column is", place(row))
        if (differs := (ticks[dates.readings[0]] != ticks[dates.readings[-1]]) & is_date).any():
            row = int(differs.argmax())
            fault = f"{shown(texts(column[row : row + 1])[0])} could have the day or the month first"
            raise InputError(f"{fault}: write the dates as 2024-01-31", place(row))
        return np.where(is_date, ticks[dates.readings[0]] / dates.ticks_per_day, np.nan)


def _stored_days(column: Arrow) -> Floats:
    kind = column.type
    unit = getattr(kind, "unit", "D" if kind == pa.date32() else "ms")
    ticks = to_numpy(column, np.int64 if kind.bit_width == 64 else np.int32)
    return np.where(is_valid(column), ticks.astype(f"m8[{unit}]") / np.timedelta64(1, "D"), np.nan)
