"""An input's bytes, a chunk at a time, whether it is a file, a pipe or compressed."""

import codecs
import gzip
import io
import os
import queue
import select
import stat
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from hmmfast.cli.report import Count

CHUNK_BYTES = 1 << 21
_PIPE_PATIENCE = 0.1  # seconds for which a chunk waits to fill

Item = TypeVar("Item")


def is_pipe(path: str) -> bool:
    """Whether the input can be read only once, and may never end."""
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def chunks_of(path: str, count: Count) -> Generator[bytes, None, None]:
    """`count` is told how many of the file's own bytes each chunk took."""
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        # On Windows, a pipe claims to be seekable.
        is_seekable = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        done = 0
        # Asking for no more than is there spares a small file a large allocation.
        size = min(CHUNK_BYTES, os.fstat(file.fileno()).st_size + 4096) if stream is file else CHUNK_BYTES
        while chunk := stream.read(size) if is_seekable or stream is not file else _arrived(file):
            position = file.tell() if is_seekable else done + len(chunk)
            count(position - done)
            done = position
            yield chunk


def _arrived(pipe: Any) -> bytes:
    parts = [pipe.read1(CHUNK_BYTES)]
    if sys.platform == "win32":  # where select() takes only sockets
        return parts[0]
    size = len(parts[0])
    deadline = time.monotonic() + _PIPE_PATIENCE
    while parts[-1] and size < CHUNK_BYTES and (left := deadline - time.monotonic()) > 0:
        if select.select([pipe], [], [], left)[0]:
            parts.append(pipe.read1(CHUNK_BYTES - size))
            size += len(parts[-1])
    return b"".join(parts)


def as_text(head: bytes, rest: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    """As UTF-8, with line feeds and no byte-order mark. Undecodable bytes pass, and matter only in a cell in use.

    This is io.TextIOWrapper's decoder. The wrapper itself would wait on a slow pipe until a whole chunk had come.
    """
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    characters = codecs.getincrementaldecoder(encoding or "utf-8")("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    chunks: Iterable[bytes] = chain([head.removeprefix(codecs.BOM_UTF8)], rest)
    if b"\r\r\n" in head[:4096]:  # how Python's csv module ends a row on Windows, in a file opened as text
        chunks = (chunk.replace(b"\r", b"") for chunk in chunks)
    for chunk in chunks:
        # Most chunks would come back as they are, after two copies that cost a tenth of the whole run.
        is_plain = encoding is None and chunk.isascii() and b"\r" not in chunk and decoder.getstate() == (b"", 0)
        yield chunk if is_plain else decoder.decode(chunk).encode(errors="surrogateescape")
    yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


def ahead(items: Iterable[Item], depth: int, idle: Callable[[], Any] | None = None) -> Generator[Item, None, None]:
    """The same items, made by another thread up to `depth` in advance. `idle` is called while none comes."""
    made: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    is_abandoned = threading.Event()

    def make() -> None:
        try:
            for item in items:
                made.put((item, None))
                if is_abandoned.is_set():
                    return
            made.put((None, StopIteration()))
        except BaseException as error:
            made.put((None, error))

    # A daemon, since it may be waiting on a pipe when the program ends.
    maker = threading.Thread(target=make, daemon=True)
    maker.start()
    try:
        while True:
            try:
                item, error = made.get(timeout=0.1)
            except queue.Empty:
                if idle is not None:
                    idle()
                continue
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            yield item
    finally:
        is_abandoned.set()
        with suppress(queue.Empty):
            made.get_nowait()
        maker.join(0.5)
