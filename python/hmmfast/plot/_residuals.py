"""Whether a fit's pseudo-residuals are standard normal, and independent."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmfast._util.checks import Floats, Integers, Seed, whole_number
from hmmfast.learning.batch.result import FitResult
from hmmfast.plot._canvas import grid
from hmmfast.plot._fits import Picked, fitted_model, picked_columns

_IN_A_TAIL = 200  # the points that are all drawn; the rest are thinned
_BAND: dict[str, Any] = {"color": "0.88", "linewidth": 0}
_INK = "0.15"


def _draw_quantiles(ax: Axes, values: Floats) -> None:
    from scipy.special import betaincinv, ndtr, ndtri

    ordered = np.sort(values[~np.isnan(values)])
    n = len(ordered)
    ax.set_xlabel("normal quantile")
    if n == 0:
        return
    middle = n * ndtr(np.linspace(-6, 6, 2000))
    ranks = np.unique(np.r_[:_IN_A_TAIL, middle, n - _IN_A_TAIL : n].clip(0, n - 1).astype(np.int64))
    expected = ndtri((ranks + 0.5) / n)
    ax.fill_between(expected, *(ndtri(betaincinv(ranks + 1, n - ranks, share)) for share in (0.025, 0.975)), **_BAND)
    ax.plot(expected, expected, color="0.55", linewidth=1)
    is_finite = np.isfinite(ordered[ranks])
    ax.plot(expected[is_finite], ordered[ranks][is_finite], ".", color=_INK, markersize=4)
    if n_infinite := np.count_nonzero(np.isinf(ordered)):
        ax.text(0.02, 0.96, f"{n_infinite:,} infinite", transform=ax.transAxes, va="top", size="small")


def _draw_correlations(ax: Axes, values: Floats, sequences: Integers, n_lags: int) -> None:
    """Only pairs within one sequence count."""
    is_present = np.isfinite(values)
    centred = np.where(is_present, values - values[is_present].sum() / max(is_present.sum(), 1), 0)
    variance = centred @ centred / max(is_present.sum(), 1)
    found = []
    for lag in range(1, n_lags + 1):
        is_pair = is_present[lag:] & is_present[:-lag] & (sequences[lag:] == sequences[:-lag])
        if variance and (n_pairs := np.count_nonzero(is_pair)):
            found.append((lag, (centred[lag:] * is_pair) @ centred[:-lag] / n_pairs / variance, 1.96 / n_pairs**0.5))
    lags, correlations, limits = np.reshape(found, (-1, 3)).T
    ax.bar(lags, 2 * limits, 1, -limits, **_BAND)
    ax.axhline(0, color="0.55", linewidth=1)
    ax.vlines(lags, 0, correlations, color=_INK)
    # With room around the band, so that noise inside it looks small.
    reach = max(1.1 * np.abs(correlations).max(initial=0), min(2.5 * limits.min(initial=1), 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="lag", ylabel="autocorrelation", xlim=(0, n_lags + 0.9), ylim=(-reach, reach))


def residuals(result: FitResult, ax: Any = None, *, columns: Picked = None, lags: int = 20, rng: Seed = 0) -> Axes:
    """Draw each column's pseudo-residuals against normal quantiles, and their autocorrelation up to `lags`.

    Under a right model, each point is inside its grey band 95% of the time. Counts, symbols and inflated zeros take a
    random place in their step, by `rng`. Each column gets a row of two panels, and the first panel is returned; `ax`
    has one for each. `columns` picks some, by name or position.
    """
    titles = picked_columns(fitted_model(result), columns)
    n_lags = whole_number("lags", lags, 1, 10_000)
    data = result.fitted_data
    found = data.arranged(result.pseudo_residuals(np.random.default_rng() if rng is None else rng))
    sequences = np.repeat(np.arange(len(data.bounds) - 1), np.diff(data.bounds))
    axes = grid(ax, len(titles), 2, (4.4, 3))
    for left, right, (index, title) in zip(axes[::2], axes[1::2], titles.items(), strict=True):
        values = found.reshape(len(found), -1)[:, index]
        _draw_quantiles(left, values)
        left.set_ylabel(f"residual of {title}")
        _draw_correlations(right, values, sequences, n_lags)
    return axes[0]
