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
    centres = [row for index in flat_columns(part) for row in extreme_rows(values[:, index])]
    return _stretches(data, varied_rows(len(values), limit, centres)) if centres else part


def flat_columns(data: Sequences) -> Integers:
    """Those that show just one value."""
    shown = as_sample(data)
    return np.flatnonzero(np.fmin.reduce(shown) == np.fmax.reduce(shown))


def extreme_rows(column: NDArray[Any]) -> list[int]:
    """The first of its least and of its greatest value, if those differ."""
    least, greatest = np.fmin.reduce(column), np.fmax.reduce(column)
    return [int(np.argmax(column == value)) for value in (least, greatest)] if least < greatest else []


def varied_rows(total: int, limit: int, centres: list[int]) -> Integers:
    """Those of an excerpt, and a stretch around each of `centres`."""
    around = np.add.outer(centres, np.arange(-limit // 128, limit // 128)).clip(0, total - 1)
    return np.union1d(excerpt_rows(total, limit), around)


def stretch_bounds(rows: Integers, sequences: Integers) -> Integers:
    """Of each run of these rows, within one sequence. `sequences` has that of each row."""
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(sequences) != 0)) + 1
    return np.concatenate([[0], breaks, [len(rows)]])


def _stretches(data: Sequences, rows: Integers) -> Sequences:
    """Each run of these rows, within one sequence, as a sequence."""
    return Sequences(data.values[rows], stretch_bounds(rows, np.searchsorted(data.bounds, rows, side="right")))


def as_sample(data: Sequences) -> Floats:
    return np.asarray(data.values, np.float64).reshape(len(data.values), -1)
