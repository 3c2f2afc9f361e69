"""ChromHMM's binarized files: the cell type and the chromosome, then the marks' names, and a row for each bin."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hmmfast.cli.batches import Column, Rows
from hmmfast.cli.columns import Request
from hmmfast.cli.report import InputError
from hmmfast.cli.sources import as_text, chunks_of

if TYPE_CHECKING:
    from hmmfast.cli.delimited import Table

_MISSING = 2
_START = re.compile(rb"([^\t\n#]+)\t([^\t\n]+)[\t ]*\n.*[A-Za-z].*\n\d(?:\t\d)*[\t ]*\n")


class Title(NamedTuple):
    cell: str
    chromosome: str


def _is_named_so(path: str) -> bool:
    return "_binary" in os.path.basename(path)


def title_of(head: bytes, path: str, request: Request) -> Title | None:
    """None for any other text. ChromHMM knows its files by their names; failing that, the family and the title tell."""
    if not (request.is_binary or _is_named_so(path)) or not (start := _START.match(head)):
        return None
    title = Title(*(part.decode(errors="replace").strip() for part in start.groups()))
    return title if _is_named_so(path) or title.chromosome.lower().startswith("chr") else None


def cell_of(path: str, request: Request) -> str | None:
    """From a look at the start of a file. Any fault is left for its reader to report."""
    if os.path.isfile(path) and (request.is_binary or _is_named_so(path)):
        with suppress(Exception), closing(chunks_of(path, lambda _: None)) as chunks:
            title = title_of(next(as_text(next(chunks), (), request.encoding)), path, request)
            return title and title.cell
    return None


def table_request(request: Request) -> Request:
    """For the table below the title."""
    if request.by or request.time or request.start or request.sort:
        raise InputError("it is ChromHMM's, which has no columns for --by, --time, --start or --sort")
    return replace(request, header=2, delimiter="\t", takes_all=True, result_format=None, bin=None, empty_rows="skip")


class Marks:
    """The table, with the chromosome and each bin's coordinates as further columns."""

    as_text = False

    def __init__(self, table: "Table", title: Title, request: Request) -> None:
        self._table = table
        self._chromosome = title.chromosome
        self._width = request.row_width
        self.notation = table.notation
        first = max(table.choice.titles) + 1
        titles = table.choice.titles | dict(enumerate(["chromosome", "start", "end"], first))
        self.choice = table.choice._replace(by=[first], coordinates=[first + 1, first + 2], titles=titles)

    def rows(self) -> Iterator[Rows]:
        import pyarrow as pa

        from hmmfast.cli.arrow import to_arrow, to_floats

        def without_missing(column: Column) -> Column:
            if isinstance(column, np.ndarray) or column.type != pa.float64():
                return column
            marks = to_floats(column)
            return np.where(marks == _MISSING, np.nan, marks)

        n_read = 0
        for rows in self._table.rows():
            count = len(rows.observed[0])
            edges = np.arange(n_read, n_read + count + 1) * self._width
            n_read += count
            yield rows._replace(
                observed=list(map(without_missing, rows.observed)),
                keys=[pa.repeat(self._chromosome, count)],
                coordinates=[to_arrow(edges[:-1]), to_arrow(edges[1:])],
            )
