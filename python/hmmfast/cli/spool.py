"""Data put aside for later: in memory while it is small, and then in a temporary file."""

import mmap
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

MEMORY_BYTES = 1 << 25

Item = TypeVar("Item")


@contextmanager
def _naming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} (TMPDIR names another folder)", tempfile.gettempdir()) from None


class Spool(Generic[Item]):
    """A list. Its file has no name, and holds only what this process pickled."""

    def __init__(self, memory_bytes: int | None = None) -> None:
        self._memory_bytes = min(memory_bytes or MEMORY_BYTES, MEMORY_BYTES)
        self._held: list[Item] = []
        self._offsets: list[int] = []
        self._size = 0
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()

    def __len__(self) -> int:
        return len(self._held) + len(self._offsets)

    def append(self, item: Item, size: int) -> None:
        self._size += size
        if self._size <= self._memory_bytes:
            self._held.append(item)
            return
        with _naming_the_folder():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._offsets.append(self._file.seek(0, 2))
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()

    def __getitem__(self, index: int) -> Item:
        if index < len(self._held) or self._file is None:
            return self._held[index]
        self._file.seek(self._offsets[index - len(self._held)])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))


class Shelf:
    """An array that grows by rows, for the calls that need all of their data at once."""

    def __init__(self, dtype: type) -> None:
        self._dtype: np.dtype[Any] = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._row_shape: tuple[int, ...] = ()
        self.length = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _size(self, n_rows: int) -> int:
        return n_rows * int(np.prod(self._row_shape)) * self._dtype.itemsize

    def append(self, rows: NDArray[Any]) -> None:
        """After row `length`, which may be set back to forget rows."""
        self._row_shape = rows.shape[1:]
        with _naming_the_folder():
            self._file.seek(self._size(self.length))
            self._file.write(np.ascontiguousarray(rows, self._dtype).data)
            self._file.flush()
        self.length += len(rows)

    def read(self, first: int, count: int) -> NDArray[Any]:
        self._file.seek(self._size(first))
        return np.frombuffer(self._file.read(self._size(count)), self._dtype).reshape(count, *self._row_shape)

    @contextmanager
    def mapped(self) -> Iterator[NDArray[Any]]:
        """The whole array, in the file itself. Its pages are handed back as they are used, so few stay resident."""
        with _naming_the_folder():
            pages = mmap.mmap(self._file.fileno(), self._size(self.length))
        is_done = threading.Event()

        def release() -> None:
            while not is_done.wait(0.01):
                pages.madvise(mmap.MADV_DONTNEED)

        releaser = threading.Thread(target=release, daemon=True)
        if len(pages) > MEMORY_BYTES and hasattr(pages, "madvise"):
            releaser.start()
        try:
            yield np.frombuffer(pages, self._dtype).reshape(self.length, *self._row_shape)
        finally:
            is_done.set()
