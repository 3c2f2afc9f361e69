"""What a fit needs to know of an autoregression's rows before it has a model."""

import numpy as np

from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers, batches


def count_lagged_terms(data: Sequences, n_lags: int) -> int:
    """How many observations the likelihood has a term for."""
    rows = data.values
    if has_gaps(rows, n_lags):
        times = np.flatnonzero(~np.isnan(rows[:, 0]))
        return len(times) - count_given(times, data.starts, n_lags)
    return sum(int(np.count_nonzero(~np.isnan(rows[part]).any(axis=1))) for part in batches(len(rows), n_lags))


def count_given(times: Integers, starts: Integers, n_lags: int) -> int:
    """How many of the values observed at these times the likelihood conditions on."""
    firsts = times.searchsorted(starts)
    counts = np.diff(firsts, append=len(times))
    given = np.minimum(counts, 2 * n_lags)
    for count in reversed(range(n_lags, 2 * n_lags)):
        sequences = np.flatnonzero(counts >= count)
        lasts = firsts[sequences] + count - 1
        given[sequences[times[lasts] - times[lasts - n_lags + 1] < n_lags]] = count
    return int(given.sum())


def with_lags_filled(rows: Floats, n_lags: int) -> Floats:
    """Consecutive rows, in which a missing lag is now the last value seen before it, unless that is unusually old.

    They are rough, but good enough to find starts by. Interpolation would not do: it puts a row's own value into its
    lags, and a state could then fit such rows exactly.
    """
    if not has_gaps(rows, n_lags):
        return rows
    series = rows[:, 0]
    times = np.arange(len(rows))
    sources = np.maximum.accumulate(np.where(np.isnan(series), 0, times))
    ages = times - sources
    gap_lengths = ages[:-1][(ages[:-1] > 0) & (ages[1:] == 0)]
    filled = np.array(rows)
    for oldest in (3 * np.median(gap_lengths) if len(gap_lengths) else 0, np.inf):
        stand_ins = np.where((ages > 0) & (ages <= oldest), series[sources], np.nan)
        for lag in range(1, n_lags + 1):
            np.copyto(filled[lag:, lag], stand_ins[:-lag], where=np.isnan(filled[lag:, lag]))
        if not np.isnan(filled).any(axis=1).all():
            break
    return filled
