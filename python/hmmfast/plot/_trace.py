"""The course of a recursive estimate."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers
from hmmfast.learning.recursive import RecursiveEstimator, Trace
from hmmfast.plot._canvas import add_legend, panels, state_colours
from hmmfast.plot._timeline import Timeline, plain


def trace(estimator: RecursiveEstimator | Trace, ax: Any = None, *, names: str | Iterable[str] | None = None) -> Axes:
    """Draw the parameters that an estimator made with `trace=` has recorded, against the observations seen.

    Each kind of parameter gets a panel, and the first is returned; `ax` is one Axes for all of them, or one for each.
    `names` picks parameters by name or by stem, such as "means[0]" or "means".
    """
    if not isinstance(estimator, RecursiveEstimator | Trace):
        raise TypeError(f"estimator must be a RecursiveEstimator or its trace, not {type(estimator).__name__}")
    steps, parameters = estimator if isinstance(estimator, Trace) else estimator.trace
    if parameters.size == 0:
        raise ValueError("the trace is empty: the estimator has not recorded a parameter yet")
    known = [f"parameters[{index}]" for index in range(parameters.shape[1])]
    if isinstance(estimator, RecursiveEstimator):
        # An alphabet that has grown since the last record gives the model more parameters than that.
        known = current if len(current := estimator.model.parameter_names) == len(known) else known
    kinds = _kinds(known, names)
    axes = panels(ax, len(kinds))
    timeline = Timeline(Sequences(parameters), steps)
    for panel in dict.fromkeys(axes):
        stems = [stem for stem, owner in zip(kinds, axes, strict=True) if owner is panel]
        columns = [column for stem in stems for column in kinds[stem]]
        colours = state_colours(len(columns))
        timeline.follow(panel, partial(_draw, panel, timeline, parameters, columns, colours))
        panel.set_ylabel(plain(", ".join(stems)))
        add_legend(panel, [plain(known[column]) for column in columns], colours, per_row=6)
    return axes[0]


def _kinds(known: list[str], names: str | Iterable[str] | None) -> dict[str, list[int]]:
    """The chosen columns, by the stem of their names."""
    forms = [(name.replace(" ", ""), name.partition("[")[0], name.partition(".")[0]) for name in known]
    wanted = [stem for _, stem, _ in forms] if names is None else [names] if isinstance(names, str) else list(names)
    kinds: dict[str, list[int]] = {}
    for name in dict.fromkeys(wanted):
        columns = [column for column, form in enumerate(forms) if name in form or str(name).replace(" ", "") in form]
        if not columns:
            raise ValueError(f"names has {name!r}, which is not one of parameter_names or their stems")
        for column in columns:
            kinds.setdefault(forms[column][1], []).append(column)
    if not kinds:
        raise ValueError("names is empty")
    return kinds


def _draw(
    ax: Axes, timeline: Timeline, parameters: Floats, columns: list[int], colours: Floats, edges: Integers
) -> list[Artist]:
    """A line through the least and the greatest value of each bucket."""
    x = timeline.at(edges[:-1]).repeat(2)
    lines: list[Artist] = []
    for column, colour in zip(columns, colours, strict=True):
        extremes = [extreme.reduceat(parameters[: edges[-1], column], edges[:-1]) for extreme in (np.fmin, np.fmax)]
        marker = "." if len(parameters) == 1 else None
        line = Line2D(x, np.column_stack(extremes).ravel(), linewidth=1, color=tuple(colour), marker=marker)
        lines.append(ax.add_line(line))
    ax.autoscale_view(scalex=False)
    return lines
