"""What a model conditions on, laid beside the observations so that a kernel sees rows that stand by themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats
from hmmfast.storage import stored_array


class Inputs:
    """The columns that follow the observed ones in a kernel's rows. This class has none, and its kinds extend it."""

    n_columns = 0
    n_lags = 0
    """How many earlier observations a row needs, and so how many a stream must carry from chunk to chunk."""

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        """The observations with their inputs. A lone sequence continues the values `before`, given in order of time."""
        return data

    def observed(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The observations again, without their inputs."""
        return rows

    def attach_to_chunk(self, data: Sequences, recent: Floats) -> tuple[Sequences, Floats]:
        """A stream's chunk with its inputs, and the next chunk's lags. `recent` is this chunk's, the latest first."""
        return data, recent

    def nothing_recent(self) -> Floats:
        """The lags at the start of a sequence."""
        return np.full(self.n_lags, np.nan)

    def stored_recent(self, fields: dict[str, Any]) -> Floats:
        """The lags that a checkpoint holds."""
        return stored_array("recent", fields["recent"], (self.n_lags,)) if self.n_lags else self.nothing_recent()


NO_INPUTS = Inputs()


class Lags(Inputs):
    """For one series: rows (y[t], y[t - 1], ..., y[t - order]), with NaN before each sequence."""

    def __init__(self, order: int) -> None:
        self.n_columns = self.n_lags = order

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        order = self.n_lags
        length = len(data.values)
        # One spare entry in front keeps the view inside its buffer when there are no rows.
        padded = np.empty(1 + order + length)
        padded[: 1 + order] = np.nan
        padded[1 + order :] = data.values.reshape(-1)
        if before is not None and data.offsets is None:
            lags = before[-order:]
            padded[1 + order - len(lags) : 1 + order] = lags
        # Each row is a window that runs backward in time, so one sequence needs no copy for each lag.
        size = padded.itemsize
        first = order + 1 if length else order
        rows = np.ndarray((length, order + 1), np.float64, padded, first * size, (size, -size))
        if data.offsets is not None and len(starts := data.starts) > 1:
            rows = rows.copy()
            for lag in range(order):
                rows[(starts + lag)[starts + lag < length], lag + 1 :] = np.nan
        return data._replace(values=rows)

    def observed(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, 0]

    def attach_to_chunk(self, data: Sequences, recent: Floats) -> tuple[Sequences, Floats]:
        data = self.attach(data, recent[::-1])
        return data, data.values[-1, :-1].copy() if len(data.values) else recent
