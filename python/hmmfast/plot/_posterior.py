"""The probability of each state over time."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.sequences import gather
from hmmfast._util.checks import Floats, Integers, require
from hmmfast.plot._canvas import MOST_NAMED, panels, state_colours
from hmmfast.plot._timeline import Timeline, state_title
from hmmfast.results import Result, sequences_of, state_names_of

_LANE = 0.85  # the height of probability one; states are one apart
_PALE = 0.4  # the opacity of what only some steps of a bucket reach


def posterior(result: Result | ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw each state's probability in a lane of its own.

    `result` comes from `smooth`, `filter` or an `update`, or is a (T, N) array. Where many steps share a pixel, the
    fill is solid up to their least probability and pale up to their greatest, so one step's spike or dip shows.
    """
    rows = sequences_of(result) if isinstance(result, Result) else gather(result, name="result")
    laws = rows.values
    if laws.ndim != 2 or laws.shape[1] == 0:
        raise ValueError(f"result has shape {laws.shape}, but probabilities must be (T, N), as from smooth or filter")
    if not 0 <= laws.min(initial=0) <= laws.max(initial=0) <= 1 + 1e-6:
        require((laws >= 0) & (laws <= 1 + 1e-6), "result", laws, "a probability")
    (panel,) = panels(ax, 1)
    timeline = Timeline(rows)
    n = laws.shape[1]
    timeline.follow(panel, partial(_draw, panel, timeline, laws, state_colours(n)))
    named = np.arange(0, n, -(-n // MOST_NAMED))
    panel.set_yticks(named + _LANE / 2, [state_title(state, state_names_of(result)) for state in named])
    panel.set(ylim=(_LANE - 1, n), ylabel="probability")
    panel.tick_params(axis="y", length=0)
    return panel


def _draw(ax: Axes, timeline: Timeline, laws: NDArray[Any], colours: Floats, edges: Integers) -> list[Artist]:
    left, right = timeline.cells(edges)
    low, high = (
        extreme.reduceat(laws[: edges[-1]], edges[:-1]).astype(np.float64) for extreme in (np.minimum, np.maximum)
    )
    # Each bucket is a flat step, and the fill drops to zero across a pause.
    is_kept = np.ones((len(left), 4), bool)
    is_kept[1:, 0] = is_kept[:-1, 3] = timeline.pauses(edges)
    x = np.column_stack([left, left, right, right])[is_kept]
    is_top = np.array([0, 1, 1, 0])
    drawn: list[Artist] = []
    for state, colour in enumerate(colours):
        least, most = (state + _LANE * np.outer(level[:, state], is_top)[is_kept] for level in (low, high))
        pale = tuple(1 - _PALE * (1 - colour))
        drawn += ax.fill(np.r_[x, x[::-1]], np.r_[least, np.full(len(x), state)], color=tuple(colour), linewidth=0)
        drawn += ax.fill(np.r_[x, x[::-1]], np.r_[most, least[::-1]], color=pale, linewidth=0.8)
    return drawn
