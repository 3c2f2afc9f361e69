"""Observations of a continuous model: one column of floats."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.sequences import Sequences, gather
from hmmfast._util.checks import Floats, check_size

LARGEST_FLOAT = float(np.finfo(np.float64).max)


def read(y: Any, lengths: ArrayLike | None = None) -> Sequences:
    data = gather(y, lengths, n_columns=1)
    check_size("the path", (len(data.values),))
    return data._replace(values=np.ascontiguousarray(data.values.reshape(-1), np.float64))


def check_range(data: Sequences, limit: float = LARGEST_FLOAT, reason: str = "") -> None:
    """Raise for the first observation that is infinite, or beyond `limit` for the `reason` given."""
    beyond = np.abs(data.values) > limit
    if beyond.any():
        row = int(beyond.argmax())
        value = data.values[row]
        need = "an observation must be finite (NaN is missing)" if np.isinf(value) else reason
        raise ValueError(f"y has {value} at {data.place_of(row)}, but {need}")


def sum_by_sequence(data: Sequences, terms: Floats) -> Floats:
    totals = np.zeros(len(data.bounds) - 1)
    occupied = np.diff(data.bounds) > 0
    totals[occupied] = np.add.reduceat(terms, data.starts)
    return totals
