"""What decoding can write: segments, a row for each step, or a picture."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from hmmfast._checks import Integers
from hmmfast.cli.batches import Batch
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.report import say
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.cli.writers import ArrayWriter, Columns, Names, TableWriter, table_writer

Sink = Callable[[Batch], None]

_ROWS_AT_A_TIME = 1 << 16
_MOST_PANELS, _MOST_TICKS = 12, 24


def _labels_at(batch: Batch, rows: Integers) -> Any:
    from hmmfast.cli.arrow import to_arrow

    return batch.labels.take(to_arrow(rows))


class _Segments:
    """Holds back each batch's last run, which the next batch may continue."""

    def __init__(self, writer: TableWriter) -> None:
        self._writer = writer
        self._held: Columns | None = None

    def write(self, batch: Batch) -> None:
        states = batch.values
        is_edge = np.empty(len(states) + 1, bool)
        np.not_equal(states[1:], states[:-1], out=is_edge[1:-1])
        is_edge[batch.bounds] = True
        edges = np.flatnonzero(is_edge)
        for first in range(0, len(edges) - 1, _ROWS_AT_A_TIME):
            self._write_runs(batch, edges[first : first + _ROWS_AT_A_TIME + 1])

    def _write_runs(self, batch: Batch, edges: Integers) -> None:
        sequence, starts = batch.locate(edges[:-1])
        columns: Columns = {"sequence": Names(batch.names, sequence), "start": starts, "end": starts + np.diff(edges)}
        columns["state"] = batch.values[edges[:-1]]
        if batch.labels is not None:
            columns |= {"first_label": _labels_at(batch, edges[:-1]), "last_label": _labels_at(batch, edges[1:] - 1)}
        held = self._held
        if held is not None and starts[0] > 0 and held["state"][0] == columns["state"][0]:
            starts[0] = held["start"][0]
            if batch.labels is not None:
                import pyarrow as pa

                columns["first_label"] = pa.concat_arrays([held["first_label"], columns["first_label"][1:]])
        else:
            self.finish()
        if len(starts) > 1:
            self._writer.write(_rows(columns, slice(-1)))
        self._held = _rows(columns, slice(len(starts) - 1, None))

    def finish(self) -> None:
        if self._held is not None:
            self._writer.write(self._held)


def _rows(columns: Columns, rows: slice) -> Columns:
    names, which = columns["sequence"]
    which = which[rows]
    rest = {name: column[rows] for name, column in columns.items() if name != "sequence"}
    return {"sequence": Names(names[which[0] : which[-1] + 1], which - which[0])} | rest


def _write_steps(writer: TableWriter, batch: Batch) -> None:
    for part, count in batch.cut(_ROWS_AT_A_TIME):
        sequence, index = part.locate(np.arange(count))
        columns: Columns = {"sequence": Names(part.names, sequence), "index": index}
        if part.values.ndim == 1:
            columns["state"] = part.values
        else:
            columns |= {f"posterior_{state}": column for state, column in enumerate(part.values.T)}
        writer.write(columns | ({} if part.labels is None else {"label": part.labels}))


@contextmanager
def result_sink(file: IO[bytes], form: str, each_step: bool, dtype: Any) -> Iterator[Sink]:
    """Takes batches of states or of posteriors. `dtype` is for a .npy."""
    if form == "npy":
        array = ArrayWriter(file, dtype)
        yield lambda batch: array.write(batch.values)
        array.finish()
        return
    with table_writer(file, form) as writer:
        if each_step:
            yield lambda batch: _write_steps(writer, batch)
        else:
            segments = _Segments(writer)
            yield segments.write
            segments.finish()


@contextmanager
def picture_sinks(file: IO[bytes], path: str, inputs: Inputs) -> Iterator[tuple[Sink, Sink]]:
    """One takes the observations and the other their states. Many sequences are drawn end to end."""
    from matplotlib.figure import Figure

    from hmmfast import plot
    from hmmfast.plot._timeline import plain

    figure, form = Figure(layout="constrained"), path.rpartition(".")[2].lower()
    if form not in (forms := figure.canvas.get_supported_filetypes()):
        raise ValueError(f"cannot tell a picture format from the name {path}: end it in .{', .'.join(forms)}")
    with Shelf(np.float64) as observations, Shelf(np.int32) as path_states, Spool[Any]() as times:
        firsts: list[int] = []

        def observe(batch: Batch) -> None:
            if batch.labels is not None:
                firsts.append(observations.length)
                times.append(batch.labels, batch.labels.nbytes)
            observations.append(batch.values)

        def time_at(position: float, _: int) -> str:
            if not (0 <= position < observations.length and position % 1 == 0):
                return ""
            part = bisect_right(firsts, position) - 1
            return plain(times[part][int(position) - firsts[part]].cast("string").as_py() or "")

        yield observe, lambda batch: path_states.append(batch.values)
        with observations.mapped() as y, path_states.mapped() as states:
            n_columns = y[0].size
            if n_columns > _MOST_PANELS:
                y, n_columns = y[:, :_MOST_PANELS], _MOST_PANELS
                say(f"note: the picture shows the first {_MOST_PANELS} columns")
            figure.set_size_inches(11, 2 + 2 * n_columns)
            panels = list(figure.subplots(n_columns, sharex=True, squeeze=False)[:, 0])
            plot.series(y, states, ax=panels)
            for panel, name in zip(panels, inputs.column_names, strict=False):
                panel.set_ylabel(plain(name))
            if inputs.symbols is not None and len(labels := inputs.symbols.labels) <= _MOST_TICKS:
                panels[0].set_yticks(range(len(labels)), list(map(plain, labels)))
            if firsts:
                panels[-1].locator_params("x", nbins=6, integer=True)
                panels[-1].xaxis.set_major_formatter(time_at)
                panels[-1].set_xlabel(plain(inputs.request.time))
            figure.savefig(file, format=form, dpi=130)
