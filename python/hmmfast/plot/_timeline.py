"""The horizontal axis: where each row lies on it, and which rows share a bucket."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from hmmfast._data.sequences import Sequences
from hmmfast._data.state_labels import StateNames
from hmmfast._util.checks import Floats, Integers
from hmmfast.results import import_pandas

N_BUCKETS = 2000  # more than a figure has pixels across
_MOST_DIVIDERS = 200
_PAUSE = 10  # typical steps; a long weekend or a chance lull is less


class Timeline:
    """Rows lie at their labels if those are rising numbers or times, and otherwise at `steps` or their own numbers."""

    def __init__(self, rows: Sequences, steps: Integers | None = None) -> None:
        self.length = len(rows.values)
        self.starts = rows.starts
        labels: Any = None if rows.labels is None else rows.arranged(rows.labels)
        self._labels = labels
        self._values: Any = steps
        self._is_time = False
        self._scale = 1.0
        self._origin = 0.0
        labels = labels.to_timestamp() if type(labels).__name__ == "PeriodIndex" else labels
        if labels is None or labels.dtype.kind not in "iufM" or not labels.is_monotonic_increasing:
            return
        if self.length < 2 or labels.hasnans or labels[0] == labels[-1]:
            return
        if labels.dtype.kind == "M":
            labels = import_pandas().DatetimeIndex(labels)
            self._is_time = True
            self._values = labels.asi8
            self._scale = np.timedelta64(1, labels.unit) / np.timedelta64(1, "D")
            self._origin = float(dates.date2num(np.datetime64(0, "s")))
        elif np.isfinite([float(labels[0]), float(labels[-1])]).all():
            self._values = labels.to_numpy()

    def at(self, rows: Integers) -> Floats:
        return (rows if self._values is None else self._values[rows]) * self._scale + self._origin

    def _gaps(self, edges: Integers) -> tuple[Floats, float]:
        """From the last row of each bucket to the first of the next, and the typical such step."""
        gaps = self.at(edges[1:-1]) - self.at(edges[1:-1] - 1)
        return gaps, float(np.median(gaps[gaps > 0])) if gaps.any() else self._scale

    def pauses(self, edges: Integers) -> NDArray[np.bool_]:
        """Between which buckets the labels jump so far that the picture stays blank."""
        gaps, typical = self._gaps(edges)
        return gaps > _PAUSE * typical

    def cells(self, edges: Integers) -> tuple[Floats, Floats]:
        """Where each bucket begins and ends: half a step beyond its rows."""
        gaps, typical = self._gaps(edges)
        halves = np.pad(np.where(self.pauses(edges), typical, gaps), 1, constant_values=typical) / 2
        return self.at(edges[:-1]) - halves[:-1], self.at(edges[1:] - 1) + halves[1:]

    def buckets(self, left: float, right: float) -> Integers:
        """The row at which each bucket starts, then the end. They are equally wide; a few rows get one each."""
        places = (np.linspace(left, right, N_BUCKETS + 1) - self._origin) / self._scale
        if self._values is None:
            rows = np.ceil(places.clip(0, self.length)).astype(np.int64)
        else:
            # In the labels' own type, or NumPy would convert them all.
            inside = places.clip(self._values[0], self._values[-1]).astype(self._values.dtype)
            rows = np.searchsorted(self._values, inside)
            rows[-1] = np.searchsorted(self._values, inside[-1], side="right")
        first = max(rows[0] - 1, 0)
        end = min(rows[-1] + 1, self.length)
        return np.arange(first, end + 1) if end - first <= N_BUCKETS else np.unique([first, *rows, end])

    def follow(self, ax: Axes, draw: Callable[[Integers], Iterable[Artist]]) -> None:
        """Show all rows with `draw(buckets)`, and replace what it drew whenever the view moves."""
        self._dress(ax)
        if self.length == 0:
            return
        drawn: list[Artist] = []
        shown = np.empty(0, np.int64)

        def redraw(_: Axes) -> None:
            nonlocal shown
            edges = self.buckets(*sorted(ax.get_xlim()))
            if not np.array_equal(edges, shown):
                shown = edges
                for artist in drawn:
                    artist.remove()
                drawn[:] = draw(edges)

        first, last = self.at(np.array([0, self.length - 1]))
        margin = (last - first) / 100 or 0.5
        ax.set_xlim(first - margin, last + margin)
        redraw(ax)
        ax.callbacks.connect("xlim_changed", redraw)

    def _dress(self, ax: Axes) -> None:
        if self._is_time:
            locator = dates.AutoDateLocator(zone := getattr(self._labels, "tz", None))
            ax.xaxis_date(zone)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
        elif self._values is None or self._labels is None:
            ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            ax.xaxis.set_major_formatter(ticker.FuncFormatter(self._label_at))
        if (place := ax.get_subplotspec()) is None or place.is_last_row():
            ax.set_xlabel("step" if self._labels is None else plain(self._labels.name or ""))
        if 1 < len(self.starts) <= _MOST_DIVIDERS:
            places = (self.at(self.starts[1:] - 1) + self.at(self.starts[1:])) / 2
            lines = [[(x, 0), (x, 1)] for x in places]
            style: dict[str, Any] = {"colors": "0.4", "linewidths": 0.6, "linestyles": ":", "zorder": 3}
            ax.add_collection(LineCollection(lines, transform=ax.get_xaxis_transform(), **style), autolim=False)

    def _label_at(self, place: float, _: int | None) -> str:
        if self._labels is None:
            return f"{place:,.0f}"
        return plain(self._labels[round(place)]) if 0 <= round(place) < self.length else ""


def plain(label: object) -> str:
    """As text that matplotlib will not read as a formula."""
    return str(label).replace("$", r"\$")


def state_title(state: int, names: StateNames | None) -> str:
    return f"state {state}" if names is None else plain(names[state])
