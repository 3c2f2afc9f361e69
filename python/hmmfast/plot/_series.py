"""A series, coloured by state."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.frames import column_arrays, holds_sequences, is_pandas, names_in, picked, series_name
from hmmfast._data.roles import By, Given, roles_in
from hmmfast._data.sequences import Sequences, as_array, gather
from hmmfast._data.symbols import as_symbols, read_codes, scan
from hmmfast._util.checks import MAX_STATES, Floats, Integers, require
from hmmfast.plot._canvas import MOST_NAMED, add_legend, boxes, panels, state_colours
from hmmfast.plot._timeline import Timeline, plain, state_title
from hmmfast.results import ViterbiResult, sequences_of, state_names_of

_STRIP = 0.09  # of the panel's height
_ROWS_AT_A_TIME = 1 << 18


def series(y: Any, states: ViterbiResult | ArrayLike, ax: Any = None, *, by: By = None) -> Axes:
    """Draw `y` in the colours of its states, above a strip with a lane for each state.

    `y` is whatever a model takes, and `states` a ViterbiResult or a state for each step. Each column gets a panel,
    and the first is returned; `ax` is one Axes for all of them, or one for each. Where many steps share a pixel, every
    state among them shows its whole range, with the rarest on top. Sequences lie one after another: those of the
    result, or those that the columns in `by` part a frame into. Such columns get no panel.
    """
    roles = roles_in(y, Given(by=by), (), None)
    y = roles.y
    names = names_in(y) or ((name,) if (name := series_name(y)) else None)
    data, columns, alphabets = _read_columns(picked(y, names_in(y)), roles.lengths)
    path = _checked_path(states, len(data.values))
    if by is not None:
        path = path._replace(values=path.as_given(path.values), order=roles.order)
        path = path._replace(values=path.arranged(path.values))
    offsets = path.offsets if data.offsets is None else data.offsets
    labels = path.labels if data.labels is None else data.labels
    timeline = Timeline(Sequences(path.values, offsets, labels, order=path.order))
    axes = panels(ax, len(columns))
    visited = _visited(path.values)
    colours = state_colours(int(visited.max(initial=0)) + 1)
    for index, (panel, column, symbols) in enumerate(zip(axes, columns, alphabets, strict=True)):
        timeline.follow(panel, partial(_draw, panel, timeline, path.arranged(column), path.values, visited, colours))
        if axes.count(panel) == 1:
            panel.set_ylabel(plain(names[index] or "") if names else f"column {index}" * (len(columns) > 1))
        if symbols is not None and len(symbols) <= MOST_NAMED:
            panel.set_yticks(range(len(symbols)), [plain(symbol) for symbol in symbols])
    for panel in dict.fromkeys(axes):
        low, high = panel.dataLim.intervaly
        if low <= high:
            span = high - low or abs(high) or 1
            panel.set_ylim(low - (0.05 + 1.3 * _STRIP) * span, high + 0.05 * span)
    add_legend(axes[0], [state_title(state, state_names_of(states)) for state in visited], colours[visited])
    return axes[0]


def _read_columns(y: Any, lengths: ArrayLike | None) -> tuple[Sequences, list[NDArray[Any]], list[Any]]:
    """The data, for its bounds and its index; each column as numbers; and the symbols of each that holds labels."""
    is_many = holds_sequences(y)
    if not (labels := scan(y).labels):
        data = gather(y, lengths)
        columns = [data.values] if data.values.ndim == 1 else list(data.values.T)
        return data, columns, [None] * len(columns)
    items = list(y) if is_many else [y]
    tables = (
        [] if isinstance(items[0], str | bytes) else [column_arrays(item) or _array_columns(item) for item in items]
    )
    if len({*map(len, tables)}) != 1 or len(tables[0]) == 1:
        data = read_codes(y, lengths, symbols := as_symbols(labels))[0]
        return data, [data.values.reshape(-1)], [symbols]
    read = [_read_columns(list(own) if is_many else own[0], lengths) for own in zip(*tables, strict=True)]
    data = read[0][0]._replace(labels=y.index if is_pandas(y) else None)
    return data, [own for _, (own,), _ in read], [symbols for _, _, (symbols,) in read]


def _array_columns(y: Any) -> list[NDArray[Any]]:
    return list(np.atleast_2d(as_array(y, "y").T))


def _checked_path(states: Any, length: int) -> Sequences:
    path = sequences_of(states) if isinstance(states, ViterbiResult) else gather(states, name="states")
    values = path.values
    if values.shape != (length,):
        raise ValueError(f"states has shape {values.shape}, but y has {length} observations")
    if values.dtype.kind == "f" or values.min(initial=0) < 0 or int(values.max(initial=0)) >= MAX_STATES:
        require(np.isin(values, np.arange(MAX_STATES)), "states", values, f"a state from 0 to {MAX_STATES - 1}")
    return path._replace(values=values if values.dtype.kind in "iu" else values.astype(np.int16))


def _visited(states: NDArray[Any]) -> Integers:
    is_visited = np.zeros(MAX_STATES, bool)
    for first in range(0, len(states), _ROWS_AT_A_TIME):
        is_visited[states[first : first + _ROWS_AT_A_TIME]] = True
    return np.flatnonzero(is_visited)


def _finite(values: NDArray[Any]) -> Floats:
    values = np.asarray(values, np.float64)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _ranges(values: NDArray[Any], states: NDArray[Any], edges: Integers, n_states: int) -> list[NDArray[Any]]:
    """For each state that occurs in each bucket: the bucket, the state, its count, and its least and greatest value."""
    found = []
    for bucket, (first, end) in enumerate(pairwise(edges.tolist())):
        codes = states[first:end].astype(np.intp)
        part = _finite(values[first:end])
        runs = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1]]))
        counts = np.bincount(codes, minlength=n_states)
        low, high = np.full((2, n_states), np.nan)
        np.fmin.at(low, codes[runs], np.fmin.reduceat(part, runs))
        np.fmax.at(high, codes[runs], np.fmax.reduceat(part, runs))
        present = counts.nonzero()[0]
        found.append((np.full(len(present), bucket), present, counts[present], low[present], high[present]))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _draw(
    ax: Axes,
    timeline: Timeline,
    values: NDArray[Any],
    states: NDArray[Any],
    visited: Integers,
    colours: Floats,
    edges: Integers,
) -> list[Artist]:
    bucket, state, count, low, high = _ranges(values, states, edges, len(colours))
    left, right = (side[bucket] for side in timeline.cells(edges))
    lane = np.searchsorted(visited, state)
    height = _STRIP / len(visited)
    strip = boxes(ax, left, right, 0.01 + lane * height, 0.01 + (lane + 0.7) * height, colours[state])
    strip.set_transform(ax.get_xaxis_transform())
    seen = np.flatnonzero(low == low)
    if len(seen):
        ax.update_datalim([(left[0], low[seen].min()), (right[-1], high[seen].max())])
    if edges[-1] - edges[0] < len(edges):
        points = np.column_stack([timeline.at(edges[:-1]), low])
        is_cut = np.isin(edges[1:-1], timeline.starts) | timeline.pauses(edges)
        lines = LineCollection(list(_half_lines(points, is_cut)[seen]), colors=colours[state[seen]], linewidths=1)
        body = ax.add_collection(lines, autolim=False)
        dotted = seen
    else:
        seen = seen[np.argsort(-count[seen], kind="stable")]
        body = boxes(ax, left[seen], right[seen], low[seen], high[seen], colours[state[seen]])
        # A box that is thin both ways would be snapped to nothing.
        dotted = seen[(high - low)[seen] <= ax.dataLim.height / 100]
    dots = ax.scatter([], [], s=6, linewidths=0, zorder=2.5)
    middles = timeline.at(edges[bucket[dotted]]), (low[dotted] + high[dotted]) / 2
    dots.set(offsets=np.column_stack(middles), facecolor=colours[state[dotted]])
    return [strip, body, dots]


def _half_lines(points: Floats, is_cut: NDArray[np.bool_]) -> Floats:
    """(T, 3, 2): each point's share of the line, which reaches halfway to its neighbours unless it is cut there."""
    middles = (points[:-1] + points[1:]) / 2
    is_cut = (is_cut | np.isnan(middles[:, 1]))[:, None]
    before = np.vstack([points[:1], np.where(is_cut, points[1:], middles)])
    after = np.vstack([np.where(is_cut, points[:-1], middles), points[-1:]])
    return np.stack([before, points, after], axis=1)
