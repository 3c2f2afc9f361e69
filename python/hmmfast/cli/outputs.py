"""What decoding can write: segments, a row for each step, or a picture."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Integers
from hmmfast.cli.batches import Arrow, Batch, stretch
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.report import say
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.cli.writers import ArrayWriter, Columns, Names, TableWriter, table_writer
from hmmfast.model import HMM
from hmmfast.results import ViterbiResult

_ROWS_AT_A_TIME = 1 << 16
_MOST_PANELS = 12
_MOST_TICKS = 24


class _Runs(NamedTuple):
    """Rows of the segment table, from one batch."""

    columns: Columns
    continues: bool
    """Whether the first is in the same sequence as the run before it."""

    @property
    def nbytes(self) -> int:
        return 64 * len(self.columns["state"])


Part = Batch | _Runs


class Output(NamedTuple):
    """Results are prepared and written in two moves. In between they may have to wait, so they are kept small."""

    write: Callable[[Any], None]
    prepare: Callable[[Batch], Iterable[Part]] = lambda batch: [batch]
    stand_in: Callable[[int], Iterable[Part]] = lambda n_steps: []
    """For the steps of an impossible sequence."""


class StateNames:
    """The outputs are opened before a model is fitted, and learn of its states here."""

    count = 0
    names: list[str] | None = None

    def adopt(self, model: HMM) -> None:
        self.count = model.n_states
        self.names = None if model.state_names is None else [str(name) for name in model.state_names]


class _Naming(NamedTuple):
    """A writer that puts the states' names in place of their numbers."""

    writer: TableWriter
    states: StateNames
    is_bed: bool

    def write(self, columns: Columns) -> None:
        if (names := self.states.names) is not None:
            if self.is_bed:
                names = [re.sub(r"[^!-~]", "_", name)[:255] for name in names]
            titles = {f"posterior_{state}": f"posterior_{name}" for state, name in enumerate(names)}
            columns = {titles.get(k, k): Names(names, own) if k == "state" else own for k, own in columns.items()}
        self.writer.write(columns)


def _labels_at(labels: Arrow, rows: Integers) -> Arrow:
    from hmmfast.cli.arrow import to_arrow

    return labels.take(to_arrow(rows))


def _cell_column(batch: Batch, count: int) -> Columns:
    return {} if batch.cell is None else {"cell": Names([batch.cell], np.zeros(count, np.int64))}


def _runs(batch: Batch, has_labels: bool) -> Iterator[_Runs]:
    states = batch.values
    is_edge = np.empty(len(states) + 1, bool)
    np.not_equal(states[1:], states[:-1], out=is_edge[1:-1])
    is_edge[batch.bounds] = True
    all_edges = np.flatnonzero(is_edge)
    for first in range(0, len(all_edges) - 1, _ROWS_AT_A_TIME):
        edges = all_edges[first : first + _ROWS_AT_A_TIME + 1]
        firsts = edges[:-1]
        lasts = edges[1:] - 1
        sequence, indices = batch.locate(firsts)
        columns: Columns = {"sequence": Names(batch.names, sequence)}
        if batch.spans is None:
            columns |= {"start": indices, "end": indices + np.diff(edges)}
        else:
            columns |= {"start": batch.spans[firsts, 0], "end": batch.spans[lasts, 1]}
        columns["state"] = states[firsts]
        columns |= _cell_column(batch, len(firsts))
        if has_labels and batch.labels is not None:
            columns |= {"first_label": _labels_at(batch.labels, firsts), "last_label": _labels_at(batch.labels, lasts)}
        yield _Runs(columns, bool(indices[0] > 0))


class _Segments:
    """Holds back the last run, which the next may continue."""

    def __init__(self, writer: TableWriter) -> None:
        self._writer = writer
        self._held: Columns | None = None

    def write(self, runs: _Runs) -> None:
        columns = runs.columns
        held = self._held
        if held is not None and runs.continues and held["state"][0] == columns["state"][0]:
            columns["start"][0] = held["start"][0]
            if "first_label" in columns:
                import pyarrow as pa

                columns["first_label"] = pa.concat_arrays([held["first_label"], columns["first_label"][1:]])
        else:
            self.finish()
        n_runs = len(columns["state"])
        if n_runs > 1:
            self._writer.write(_rows(columns, slice(-1)))
        self._held = _rows(columns, slice(n_runs - 1, None))

    def finish(self) -> None:
        if self._held is not None:
            self._writer.write(self._held)


def _rows(columns: Columns, rows: slice) -> Columns:
    def cut(column: Any) -> Any:
        if not isinstance(column, Names):
            return column[rows]
        which = column.which[rows]
        return Names(column.texts[which[0] : which[-1] + 1], which - which[0])

    return {name: cut(column) for name, column in columns.items()}


def _write_steps(writer: TableWriter, batch: Batch) -> None:
    for part, count in batch.cut(_ROWS_AT_A_TIME):
        sequence, index = part.locate(np.arange(count))
        columns: Columns = {"sequence": Names(part.names, sequence), "index": index}
        if part.spans is not None:
            columns |= {"start": part.spans[:, 0], "end": part.spans[:, 1]}
        if part.values.ndim == 1:
            columns["state"] = part.values
        else:
            columns |= {f"posterior_{state}": column for state, column in enumerate(part.values.T)}
        columns |= _cell_column(part, count)
        writer.write(columns | ({} if part.labels is None else {"label": part.labels}))


def _array_output(array: ArrayWriter, states: StateNames, has_laws: bool) -> Output:
    """Only their positions tell its steps apart, so an impossible sequence keeps its place: as -1, or as NaN."""

    def dtype() -> type:
        return np.float64 if has_laws else np.int8 if states.count <= 128 else np.int32

    def stand_in(n_steps: int) -> Iterator[Batch]:
        for first in range(0, n_steps, _ROWS_AT_A_TIME):
            shape = (min(_ROWS_AT_A_TIME, n_steps - first), *[states.count] * has_laws)
            yield stretch(np.full(shape, np.nan if has_laws else -1, dtype()), "", first)

    return Output(
        write=lambda batch: array.write(batch.values),
        prepare=lambda batch: [stretch(batch.values.astype(dtype(), copy=False), "", 0)],
        stand_in=stand_in,
    )


@contextmanager
def result_output(file: IO[bytes], form: str, each_step: bool, states: StateNames, has_laws: bool) -> Iterator[Output]:
    """Takes batches of states; or of posteriors, if it `has_laws`."""
    if form == "npy":
        array = ArrayWriter(file)
        yield _array_output(array, states, has_laws)
        array.finish()
        return
    with table_writer(file, form) as plain:
        writer = _Naming(plain, states, form == "bed")
        if each_step:
            yield Output(lambda batch: _write_steps(writer, batch))
        else:
            segments = _Segments(writer)
            # BED's next two columns are a score and a strand, which labels are not.
            yield Output(segments.write, lambda batch: _runs(batch, has_labels=form != "bed"))
            segments.finish()


@contextmanager
def picture_outputs(file: IO[bytes], path: str, inputs: Inputs, named: StateNames) -> Iterator[tuple[Output, Output]]:
    """One takes the observations and the other their states. Many sequences are drawn end to end."""
    from matplotlib.figure import Figure

    from hmmfast import plot
    from hmmfast.plot._timeline import plain

    figure = Figure(layout="constrained")
    form = path.rpartition(".")[2].lower()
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

        yield Output(observe), Output(lambda batch: path_states.append(batch.values))
        with observations.mapped() as y, path_states.mapped() as states:
            n_columns = y[0].size
            if n_columns > _MOST_PANELS:
                y = y[:, :_MOST_PANELS]
                n_columns = _MOST_PANELS
                say(f"note: the picture shows the first {_MOST_PANELS} columns")
            figure.set_size_inches(11, 2 + 2 * n_columns)
            panels = list(figure.subplots(n_columns, sharex=True, squeeze=False)[:, 0])
            decoded = ViterbiResult(Sequences(states, None), np.nan, states)
            plot.series(y, decoded.named(None if named.names is None else tuple(named.names)), ax=panels)
            for panel, name in zip(panels, inputs.column_names, strict=False):
                panel.set_ylabel(plain(name))
            for position, symbols in inputs.symbols.items():
                if position < n_columns and len(symbols.labels) <= _MOST_TICKS:
                    panels[position].set_yticks(range(len(symbols.labels)), list(map(plain, symbols.labels)))
            if firsts:
                panels[-1].locator_params("x", nbins=6, integer=True)
                panels[-1].xaxis.set_major_formatter(time_at)
                panels[-1].set_xlabel(plain(inputs.request.time))
            figure.savefig(file, format=form, dpi=130)
