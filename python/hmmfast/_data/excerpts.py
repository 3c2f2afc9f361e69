"""How much of some sequences is observed, and excerpts that stand for them in a search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.inputs import Inputs
from hmmfast._data.lagged_rows import count_lagged_terms
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers


def count_terms(data: Sequences, inputs: Inputs, n_conditioned: int = 0) -> int:
    """How many observations the likelihood has a term for. `inputs` has made the rows."""
    if inputs.n_lags:
        return count_lagged_terms(data, inputs.n_lags)
    values = inputs.present(data.values)
    firsts = (data.bounds[:-1, None] + np.arange(n_conditioned))[
        np.arange(n_conditioned) < np.diff(data.bounds)[:, None]
    ]
    return count_observed(values) - count_observed(values[firsts])


def count_observed(values: NDArray[Any]) -> int:
    """The steps that are not wholly missing."""
    if values.dtype.kind != "f":
        return len(values)
    rows = values[:, None] if values.ndim == 1 else values
    chunk = 1 << 18
    return len(rows) - sum(int(np.isnan(rows[t : t + chunk]).all(axis=1).sum()) for t in range(0, len(rows), chunk))


def excerpt_rows(total: int, limit: int, n_stretches: int = 64) -> Integers:
    firsts = np.linspace(0, total - limit // n_stretches, n_stretches).astype(np.int64)
    return (firsts[:, None] + np.arange(limit // n_stretches)).ravel()


def excerpt(data: Sequences, limit: int) -> Sequences:
    """At most about `limit` steps: all of the data, or stretches spread evenly over it."""
    return data if len(data.values) <= limit else _stretches(data, excerpt_rows(len(data.values), limit))


def varied_excerpt(data: Sequences, limit: int) -> Sequences:
    """The same, and where that shows one value of a column that has more, stretches around its least and greatest."""
    part = excerpt(data, limit)
    if part is data:
        return data
    values = data.values.reshape(len(data.values), -1)
    shown = as_sample(part)
    rows = [excerpt_rows(len(values), limit)]
    around = np.arange(-limit // 128, limit // 128)
    for index in np.flatnonzero(~(np.fmin.reduce(shown) < np.fmax.reduce(shown))):
        column = values[:, index]
        least = np.fmin.reduce(column)
        greatest = np.fmax.reduce(column)
        if least < greatest and not np.isnan(shown[:, index]).all():
            rows += [(np.argmax(column == value) + around).clip(0, len(column) - 1) for value in (least, greatest)]
    return _stretches(data, np.unique(np.concatenate(rows))) if len(rows) > 1 else part


def _stretches(data: Sequences, rows: Integers) -> Sequences:
    """Each run of these rows, within one sequence, as a sequence."""
    sequence = np.searchsorted(data.bounds, rows, side="right")
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(sequence) != 0)) + 1
    return Sequences(data.values[rows], np.concatenate([[0], breaks, [len(rows)]]))


def as_sample(data: Sequences) -> Floats:
    return np.asarray(data.values, np.float64).reshape(len(data.values), -1)
