"""What a fit needs to know of an autoregression's rows before it has a model."""

import numpy as np

from hmmfast._checks import Floats, batches
from hmmfast._gaps.bridge import Bridge
from hmmfast._gaps.past import has_gaps
from hmmfast._sequences import Sequences


def count_lagged_terms(data: Sequences, n_lags: int) -> int:
    """How many observations the likelihood has a term for."""
    rows = data.values
    is_whole = np.ones(len(rows), bool)
    for part in batches(len(rows), n_lags):
        is_whole[part] = ~np.isnan(rows[part]).any(axis=1)
    if not has_gaps(rows, n_lags):
        return int(is_whole.sum())
    # Under standard white noise, a series of zeros has a log-density that is not zero wherever there is a term.
    white_noise = np.zeros((n_lags + 4, 1))
    white_noise[-2] = 1
    bridge = Bridge(white_noise, np.where(np.isnan(rows[:, 0]), np.nan, 0), data.starts)
    is_whole[bridge.steps] = bridge.log_densities()[0][:, 0] != 0
    return int(is_whole.sum())


def with_lags_filled(rows: Floats, n_lags: int) -> Floats:
    """Consecutive rows, in which a missing lag is now the last value seen before it, unless that is unusually old.

    They are rough, but good enough to find starts by. Interpolation would not do: it puts a row's own value into its
    lags, and a state could then fit such rows exactly.
    """
    if not has_gaps(rows, n_lags):
        return rows
    series, times = rows[:, 0], np.arange(len(rows))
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
