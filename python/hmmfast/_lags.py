"""Observations laid beside their lags, so that a kernel sees rows that stand by themselves."""

from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast._sequences import Sequences
from hmmfast.storage import stored_array


def with_lags(data: Sequences, n_lags: int, before: Floats | None = None) -> Sequences:
    """Rows (y[t], y[t - 1], ...), with NaN before each sequence. A lone one follows the values `before`."""
    if n_lags == 0:
        return data
    padded = np.empty(len(data.values) + n_lags + 1)
    padded[: n_lags + 1], padded[n_lags + 1 :] = np.nan, data.values.reshape(-1)
    if before is not None and data.offsets is None:
        lags = before[-n_lags:]
        padded[n_lags + 1 - len(lags) : n_lags + 1] = lags
    rows = np.ndarray(
        (len(data.values), n_lags + 1), np.float64, padded, 8 * n_lags + 8 * bool(len(data.values)), (8, -8)
    )
    if data.offsets is not None and len(starts := data.starts) > 1:
        rows = rows.copy()
        for step in range(n_lags):
            rows[(starts + step)[starts + step < len(rows)], step + 1 :] = np.nan
    return data._replace(values=rows)


def continued(data: Sequences, recent: Floats) -> tuple[Sequences, Floats]:
    """A chunk with its lags, and the next chunk's first lags. `recent` is this chunk's, the latest first."""
    if len(recent) == 0:
        return data, recent
    data = with_lags(data, len(recent), recent[::-1])
    return data, data.values[-1, :-1].copy() if len(data.values) else recent


def nothing_recent(n_lags: int) -> Floats:
    return np.full(n_lags, np.nan)


def stored_recent(fields: dict[str, Any], n_lags: int) -> Floats:
    return stored_array("recent", fields["recent"], (n_lags,)) if n_lags else nothing_recent(0)
