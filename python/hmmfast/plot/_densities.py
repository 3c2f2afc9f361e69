"""The fitted laws of the states, over a histogram of the data."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.residuals import readable_by
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, batches
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.emissions.multinomial import Multinomial
from hmmfast.emissions.von_mises import VonMises, wrapped
from hmmfast.emissions.zero_inflated import ZeroInflated
from hmmfast.learning.batch.result import FitResult
from hmmfast.plot._canvas import MOST_NAMED, add_legend, grid, state_colours
from hmmfast.plot._fits import Picked, fitted_model, picked_columns
from hmmfast.plot._timeline import plain, state_title

_IN_A_ROW = 3
_MOST_STEPS = 500  # over whose inputs and lags a law is averaged
_MOST_BARS = 60
_POINTS_A_BAR = 6
_SKEWED = 12  # times the median: amounts whose 99th percentile is beyond get a logarithmic axis
_GREY = "0.82"


class _Column:
    """One observed column, and each state's part of its law. `laws` are those of the chain's states at each row."""

    def __init__(self, core: Core, part: Family, rows: Floats, index: int, laws: Floats) -> None:
        self.part = part
        self._core = core
        self._index = index
        is_scored = ~np.isnan(rows[:, index])
        if part.n_conditioned:
            is_scored &= ~np.isnan(rows[:, : part.width() * (1 + part.n_conditioned)][:, part.width() :]).any(axis=1)
        self.values = rows[is_scored, index]
        self._rows, self._weights = self._typical_rows(rows[is_scored], laws[is_scored])

    def _typical_rows(self, rows: Floats, laws: Floats) -> tuple[Floats, Floats]:
        """Some rows, and weights on them whose sums are the states' shares. Each state is equally well served."""
        shares = laws.sum(axis=0, keepdims=True) / max(len(laws), 1)
        if not (self.part.inputs.n_columns or isinstance(self.part, Multinomial)):
            return rows[:1], shares
        if len(rows) > _MOST_STEPS:
            chances = ratio(laws, shares).sum(axis=1)
            marks = (np.arange(_MOST_STEPS) + 0.5) * chances.sum() / _MOST_STEPS
            picked = np.searchsorted(chances.cumsum(), marks)
            rows, laws = rows[picked], laws[picked] / chances[picked, None]
        return rows, ratio(laws, laws.sum(axis=0)) * shares

    def below(self, points: Floats) -> Floats:
        """(points, N): the probability of each state and a smaller value. A discrete law has no mass at the points."""
        found = []
        for some in batches(len(points), self._weights.size * self._rows.shape[1]):
            rows = np.repeat(self._rows[None], len(points[some]), axis=0)
            if isinstance(self.part, Multinomial):  # each row keeps its total
                rows = np.nan_to_num(rows)
                rows[:, :, self._index - 1] += rows[:, :, self._index] - points[some, None].round()
            rows[:, :, self._index] = points[some, None]
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = self.part.log_tails(readable_by(self.part, rows.reshape(-1, rows.shape[2])))[0]
            found.append(
                (np.exp(logs[:, :, self._index]).reshape(-1, *self._weights.shape) * self._weights).sum(axis=1)
            )
        return self._core.by_state(np.vstack(found))


class _Shown(NamedTuple):
    low: float
    high: float
    n_beyond: int


def _shown_range(values: Floats) -> _Shown:
    """All of the values, but for a few that are so far out that they would squeeze the rest."""
    low, high = np.quantile(values, [0.01, 0.99])
    is_shown = np.abs(values - (low + high) / 2) <= (high - low or np.inf)
    return _Shown(values[is_shown].min(), values[is_shown].max(), int(np.count_nonzero(~is_shown)))


def _count_bars(values: Floats, width: float) -> int:
    """By Freedman and Diaconis's rule, within limits."""
    quartiles = np.ptp(np.quantile(values, [0.25, 0.75]))
    return int(np.clip(width * len(values) ** (1 / 3) / (2 * quartiles) if quartiles else np.inf, 20, _MOST_BARS))


def _draw_states(ax: Axes, x: Any, heights: Floats, **style: Any) -> None:
    for own, colour in zip(heights.T, state_colours(heights.shape[1]), strict=True):
        ax.plot(x, own, color=tuple(colour), linewidth=1.5, **style)
    style.setdefault("linestyle", "--")
    ax.plot(x, heights.sum(axis=1), color="black", linewidth=1, **style)


def _draw_discrete(ax: Axes, column: _Column) -> _Shown:
    part = column.part
    shown = _Shown(0, part.n_symbols - 1, 0) if isinstance(part, Categorical) else _shown_range(column.values)
    step = 1 if isinstance(part, Categorical) else (shown.high - shown.low) // _MOST_BARS + 1
    lasts = np.arange(shown.low + step - 1, shown.high + step, step)
    edges = np.append(shown.low - 0.25, lasts + 0.25)
    middles = lasts - (step - 1) / 2
    ax.bar(middles, np.histogram(column.values, edges)[0] / len(column.values) / step, 0.9 * step, color=_GREY)
    is_ordered = not isinstance(part, Categorical) and len(middles) > 2
    style = {"markersize": 3} if is_ordered else {"linestyle": "none"}
    _draw_states(ax, middles, np.diff(column.below(edges), axis=0) / step, marker="o", **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if isinstance(part, Categorical) and part.symbols is not None and part.n_symbols <= 2 * MOST_NAMED:
        ax.set_xticks(middles, [plain(symbol) for symbol in part.symbols])
    ax.set_ylabel("probability")
    return shown


def _draw_continuous(ax: Axes, column: _Column) -> _Shown:
    """An inflated zero has a probability and no density, so it is told in words."""
    values = column.values
    if has_zeros := isinstance(column.part, ZeroInflated):
        at_zero = np.diff(column.below(np.array([-1e-300, 1e-300])), axis=0)[0]
        note = f"zeros: {np.mean(values == 0):.1%} seen, {at_zero.sum():.1%} fitted"
        ax.text(0.98, 0.96, note, transform=ax.transAxes, ha="right", va="top", size="small")
        values = values[values != 0]
    if len(values) == 0:
        return _Shown(0, 0, 0)
    is_angle = isinstance(column.part, VonMises)
    is_skewed = not is_angle and values.min() > 0 and np.quantile(values, 0.99) > _SKEWED * np.median(values)
    scaled = wrapped(values) if is_angle else np.log10(values) if is_skewed else values
    shown = _Shown(-np.nextafter(np.pi, 0), np.pi, 0) if is_angle else _shown_range(scaled)
    margin = 0 if shown.low < shown.high else 1e-3 * abs(shown.low) or 1
    n_points = _POINTS_A_BAR * _count_bars(scaled, shown.high - shown.low) + 1
    marks = np.linspace(shown.low - margin, shown.high + margin, n_points)
    points = 10**marks if is_skewed else marks
    heights = np.histogram(scaled, marks[::_POINTS_A_BAR])[0] / len(column.values) / np.diff(marks[::_POINTS_A_BAR])
    ax.stairs(heights, points[::_POINTS_A_BAR], fill=True, color=_GREY)
    below = column.below(points)
    if has_zeros:
        below -= (1 + np.sign(points))[:, None] / 2 * at_zero
    curves = np.diff(below, axis=0) / np.diff(marks)[:, None]
    _draw_states(ax, (points[:-1] + points[1:]) / 2, curves)
    ax.set(xscale="log" if is_skewed else "linear", ylabel="density" + " for each decade" * bool(is_skewed))
    if is_angle:
        ax.set_xticks(np.pi / 2 * np.arange(-2, 3), [r"$-\pi$", r"$-\pi/2$", "0", r"$\pi/2$", r"$\pi$"])
    # A density may be infinite at a bound.
    ax.set_ylim(0, 1.12 * np.clip(curves.sum(axis=1).max(), heights.max(), 1.6 * heights.max()))
    return shown


def _columns_of(core: Core, data: Sequences, wanted: dict[int, str]) -> dict[int, _Column]:
    rows = np.asarray(data.values, np.float64).reshape(len(data.values), -1)
    if core.family.n_earlier_states:
        filtering = core.wide_filter(data, 0)[1]
        laws = filtering.filtered * np.exp2(filtering.filtered_exponents)
    else:
        laws = core.smooth(data, 0).posterior
    places = [(part, own, index) for part, own in core.family.parts() for index in range(part.width(core.n_states))]
    return {
        at: _Column(core, part, rows[:, : core.kernel.n_columns][:, own], index, laws)
        for at, (part, own, index) in enumerate(places)
        if at in wanted
    }


def densities(result: FitResult, ax: Any = None, *, columns: Picked = None) -> Axes:
    """Draw a histogram of each column under each state's fitted law, scaled by its share of the steps, and their sum.

    A law that depends on inputs or lags is averaged over those of the steps in its state. Each column gets a panel,
    and the first is returned; `ax` has one for each. `columns` picks some, by name or position.
    """
    model = fitted_model(result)
    titles = picked_columns(model, columns)
    found = _columns_of(model.core, result.fitted_data, titles)
    in_a_row = min(len(titles), _IN_A_ROW) if ax is None else len(titles)
    axes = grid(ax, -(-len(titles) // in_a_row), in_a_row, (5.5, 3.6) if in_a_row == 1 else (4.4, 3.2))
    for panel, (index, title) in zip(axes, titles.items(), strict=False):
        column = found[index]
        draw = _draw_discrete if column.part.is_discrete else _draw_continuous
        n_beyond = draw(panel, column).n_beyond if len(column.values) else 0
        panel.set_xlabel(title + f" ({n_beyond:,} beyond the axis)" * (n_beyond > 0))
    for panel in axes[len(titles) :]:
        panel.remove()
    names = [*(state_title(state, model.state_names) for state in range(model.n_states)), "sum"]
    add_legend(axes[0], names, np.vstack([state_colours(model.n_states), [0, 0, 0, 1]]), per_row=4)
    return axes[0]
