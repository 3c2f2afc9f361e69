"""Tables and arrays written a part at a time, in the format that a file's name asks for."""

import gzip
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.text import join_rows
from hmmfast._util.checks import Integers
from hmmfast.cli.report import require_extra
from hmmfast.storage import atomic_file

FORMATS = ("csv", "tsv", "bed", "parquet", "npy")

_FORMULA = re.compile(r"\s*[-+=@](?!(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?\Z).|[\t\r]", re.S)
_NEEDS_CARE = re.compile(r'[",;\t\r\n=@]|\0\s*[-+]')


class Names(NamedTuple):
    """A column of text in which few entries differ."""

    texts: Sequence[str]
    which: Integers


Columns = dict[str, Any]
"""NumPy arrays, Arrow arrays and Names."""


class TableWriter(Protocol):
    def write(self, columns: Columns) -> None: ...


def format_of(path: str | None, default: str = "csv") -> str:
    name = (path or "").lower().rpartition("/")[2]
    suffix = name.removesuffix(".gz").rpartition(".")[2] if "." in name.removesuffix(".gz") else default
    suffix = {"txt": default, "pq": "parquet"}.get(suffix, suffix)
    if suffix not in FORMATS or (name.endswith(".gz") and suffix in ("parquet", "npy")):
        raise ValueError(f"cannot tell a format from the name {path}: end it in .{', .'.join(FORMATS)} or .csv.gz")
    return suffix


@contextmanager
def output_file(path: str | None, is_bed: bool = False) -> Iterator[IO[bytes]]:
    """Standard output for None or "-". A file appears only when the block ends without an error."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with atomic_file(path) as file:
        if not path.lower().endswith(".gz"):
            yield file
            return
        compressed: Any = _block_gzip(file) if is_bed else gzip.GzipFile("", "wb", 6, file, 0)
        with compressed:
            yield compressed


def _block_gzip(file: IO[bytes]) -> object:
    """BGZF, the kind of gzip that tabix can index."""
    require_extra("writing .bed.gz", "cli", ["Bio"])
    from Bio.bgzf import BgzfWriter

    # It closes the file that it is given.
    return BgzfWriter(fileobj=open(file.fileno(), "wb", closefd=False))


@contextmanager
def table_writer(file: IO[bytes], form: str) -> Iterator[TableWriter]:
    if form != "parquet":
        yield _Text(file, form)
        return
    writer = _Parquet(file)
    try:
        yield writer
        writer.flush()
    finally:
        writer.close()


class _Text:
    def __init__(self, file: IO[bytes], form: str) -> None:
        self._file = file
        self._is_bed = form == "bed"
        self._separator = "," if form == "csv" else "\t"
        self._needs_header = not self._is_bed

    def _cell(self, text: str) -> str:
        if _FORMULA.match(text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text

    def _cells(self, texts: Sequence[str]) -> list[str]:
        is_plain = self._is_bed or not _NEEDS_CARE.search("\0" + "\0".join(texts))
        return list(texts) if is_plain else [self._cell(text) for text in texts]

    def _column(self, column: Any) -> Any:
        if isinstance(column, Names):
            return np.array(self._cells(column.texts), object)[column.which].tolist()
        if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
            return column.astype(np.int64, copy=False)
        from hmmfast.cli.arrow import texts, to_arrow

        if isinstance(column, np.ndarray):
            return texts(to_arrow(column))
        return self._cells(texts(column))

    def write(self, columns: Columns) -> None:
        if self._needs_header:
            self._file.write((self._separator.join(self._cells(list(columns))) + "\n").encode())
            self._needs_header = False
        self._file.write(join_rows([self._column(column) for column in columns.values()], self._separator))


class _Parquet:
    """Gathers small parts into row groups of a useful size."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._n_rows = 0
        self._tables: list[Any] = []
        self._writer: Any = None

    def write(self, columns: Columns) -> None:
        import pyarrow as pa

        arrays = [pa.array(c.texts, pa.string()).take(c.which) if isinstance(c, Names) else c for c in columns.values()]
        self._tables.append(pa.table(arrays, names=list(columns)))
        self._n_rows += len(arrays[0])
        if self._n_rows >= 1 << 18 or len(self._tables) >= 1 << 12:
            self.flush()

    def flush(self) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        if self._tables:
            self._writer = self._writer or parquet.ParquetWriter(self._file, self._tables[0].schema)
            self._writer.write_table(pa.concat_tables(self._tables))
            self._tables = []
            self._n_rows = 0

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class ArrayWriter:
    """A .npy file. NumPy leaves room in the header for the length to be filled in at the end.

    By default it has the type of its first rows.
    """

    def __init__(self, file: IO[bytes], dtype: Any = None) -> None:
        if not file.seekable():
            raise ValueError("a .npy cannot go down a pipe: name a file with -o")
        self._file = file
        self._dtype = dtype
        self._shape: tuple[int, ...] = ()

    def _write_header(self) -> None:
        header = {"descr": np.dtype(self._dtype).str, "fortran_order": False, "shape": self._shape}
        np.lib.format.write_array_header_1_0(self._file, header)  # type: ignore[no-untyped-call, unused-ignore]

    def write(self, rows: NDArray[Any]) -> None:
        if not self._shape:
            self._dtype = self._dtype or rows.dtype
            self._shape = 0, *rows.shape[1:]
            self._write_header()
        self._file.write(np.ascontiguousarray(rows, self._dtype).data)
        self._shape = self._shape[0] + len(rows), *self._shape[1:]

    def finish(self) -> None:
        self._file.seek(0)
        self._write_header()
