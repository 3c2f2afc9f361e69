"""An input, opened with the reader that its content calls for."""

import os
import re
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple, Protocol

from hmmfast.cli import chromhmm, formats
from hmmfast.cli.batches import Rows
from hmmfast.cli.columns import Choice, Request
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import Count, display_name, say
from hmmfast.cli.sources import as_text, chunks_of, is_pipe

_BED_NAME = re.compile(r".*\.(bed|bedgraph|bdg|bg|narrowpeak|broadpeak)(\.b?gz)?", re.I | re.S)


class Reader(Protocol):
    """Of a table, in any format."""

    choice: Choice
    notation: Notation
    """For observed numbers that come as text."""
    as_text: bool
    """Whether the observations are labels."""

    def rows(self) -> Iterator[Rows]: ...


class Fasta(NamedTuple):
    head: bytes
    rest: Iterator[bytes]


def open_input(path: str, request: Request, count: Count, stack: ExitStack) -> Reader | Fasta:
    """Each reader is imported only when it is needed, since start-up is most of the time that a small file takes."""
    if os.path.isdir(path):
        from hmmfast.cli.columnar import Columnar, DataSet

        return Columnar(DataSet(path), request, count)
    if path == "-" and sys.stdin.isatty():
        say("reading standard input; Ctrl-D ends it")
    chunks = chunks_of(path, count)
    head = next(chunks, b"")
    form = formats.binary_format(head)
    if form is not None:
        return _open_binary(_on_disk(path, head, chunks, count, stack), form, request, count, stack)
    formats.refuse_foreign_bytes(head)
    text = as_text(head, chunks, request.encoding)
    head = next(text)
    if formats.is_fasta(head):
        return Fasta(re.sub(rb"(?m)^;.*", b"", head) if head.startswith(b";") else head, text)
    formats.refuse_foreign_text(head, names_columns=bool(request.columns))
    from hmmfast.cli.delimited import Table

    def note(text: str) -> None:
        say(f"note: {display_name(path)}: {text}")

    if (title := chromhmm.title_of(head, path, request)) is not None:
        return chromhmm.Marks(Table(chain([head], text), chromhmm.table_request(request), False, note), title, request)
    return Table(chain([head], text), request, _BED_NAME.fullmatch(path) is not None, note)


def _open_binary(path: str, form: str, request: Request, count: Count, stack: ExitStack) -> Reader:
    if form == "npy":
        from hmmfast.cli.npy import Array

        return Array(path, request, count)
    if form == "bigwig":
        from hmmfast.cli.bigwig import BigWig

        return BigWig(stack.enter_context(open(path, "rb")), request)
    from hmmfast.cli.columnar import Columnar, DataSet, ParquetFile

    source = stack.enter_context(closing(ParquetFile(path))) if form == "parquet" else DataSet(path, form)
    return Columnar(source, request, count)


def _on_disk(path: str, head: bytes, rest: Generator[bytes, None, None], count: Count, stack: ExitStack) -> str:
    """A file in which a reader can seek: the input itself, or a copy if it is a pipe or compressed."""
    if not is_pipe(path):
        with open(path, "rb") as file:
            if file.read(4) == head[:4]:
                rest.close()
                count(-len(head))
                return path
    # Windows cannot open a NamedTemporaryFile a second time.
    local = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with open(local, "wb") as copy:
        copy.writelines(chain([head], rest))
    return local
