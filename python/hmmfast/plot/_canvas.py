"""Axes, colours and shapes that the pictures share."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.patches import Patch

from hmmfast._util.checks import Floats

MOST_NAMED = 20  # entries in a legend
_MOST_PANELS = 32
_MOST_IN_A_GRID = 64


def panels(ax: Any, count: int) -> list[Axes]:
    """`count` axes: new ones above each other, those given, or the one given for all."""
    if ax is None:
        return _new_axes((count, 1), (11, 1.7 + 1.6 * count), _MOST_PANELS, sharex=True)
    return _given_axes(ax, count, may_share=True)


def grid(ax: Any, n_rows: int, n_columns: int, size: tuple[float, float], **sharing: bool) -> list[Axes]:
    """Row by row: new axes, each of this size in inches; or those given."""
    if ax is None:
        inches = size[0] * n_columns + 0.5, size[1] * n_rows + 0.5
        return _new_axes((n_rows, n_columns), inches, _MOST_IN_A_GRID, **sharing)
    return _given_axes(ax, n_rows * n_columns, may_share=False)


def _new_axes(shape: tuple[int, int], inches: tuple[float, float], most: int, **sharing: Any) -> list[Axes]:
    from matplotlib import pyplot

    if (count := shape[0] * shape[1]) > most:
        raise ValueError(f"the figure would have {count} panels, but the limit is {most}: pick fewer")
    return list(pyplot.subplots(*shape, squeeze=False, figsize=inches, layout="constrained", **sharing)[1].flat)


def _given_axes(ax: Any, count: int, may_share: bool) -> list[Axes]:
    given = list(np.ravel(ax))
    if not all(isinstance(entry, Axes) for entry in given):
        raise TypeError(f"ax must be a matplotlib Axes, or a list of them, not {type(ax).__name__}")
    if len(given) != count and not (may_share and len(given) == 1):
        raise ValueError(f"ax has {len(given)} axes, but there are {count} panels to draw")
    return given * (count // len(given))


def state_colours(n_states: int) -> Floats:
    """(N, 4). A state has the same colour in every picture."""
    paired = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    others = matplotlib.colormaps["turbo"](np.arange(max(n_states - 20, 0)) * 0.618034 % 1)
    return np.vstack([paired, others])[:n_states]


def add_legend(ax: Axes, names: list[str], colours: Floats, per_row: int = 10) -> None:
    """Above the axes, where it hides nothing."""
    if 0 < len(names) <= MOST_NAMED:
        handles = [Patch(color=tuple(colour), label=name) for name, colour in zip(names, colours, strict=True)]
        style: dict[str, Any] = {"frameon": False, "fontsize": "small", "handlelength": 1, "borderaxespad": 0}
        ax.legend(handles=handles, ncols=per_row, loc="lower left", bbox_to_anchor=(0, 1), **style)


def boxes(ax: Axes, left: Floats, right: Floats, low: Floats, high: Floats, colours: Any) -> Collection:
    """Outlined, so that a box thinner than a pixel still shows."""
    corners: Any = np.stack([left, low, left, high, right, high, right, low], axis=1).reshape(-1, 4, 2)
    shapes = PolyCollection(corners, facecolors=colours, edgecolors=colours, linewidths=0.8)
    return ax.add_collection(shapes, autolim=False)
