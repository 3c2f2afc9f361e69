"""Inputs of any format, as checked batches of named sequences."""

import errno
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hmmfast.cli import fasta
from hmmfast.cli.batches import Batch, Rows, stretch
from hmmfast.cli.columns import Choice, Request
from hmmfast.cli.report import InputError, listed, say, shown
from hmmfast.cli.sources import ahead, as_utf8, chunks_of, display_name, is_pipe, with_line_feeds
from hmmfast.cli.symbols import MOST_SYMBOLS, UNKNOWN, Symbols
from hmmfast.emissions.base import Emission
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.emissions.multinomial import Multinomial
from hmmfast.emissions.poisson import Poisson

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Reader(Protocol):
    choice: Choice
    as_text: Any

    def rows(self) -> Iterator[Rows]: ...


def expanded(paths: Sequence[str]) -> list[str]:
    """A folder stands for the files in it that are not hidden, in order of name."""
    files: list[str] = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        inside = sorted(entry.path for entry in os.scandir(path) if not (entry.is_dir() or entry.name.startswith(".")))
        if not inside:
            raise ValueError(f"the folder {display_name(path)} holds no files")
        files += inside
    return files


class Inputs:
    """Reads for a given emission, or for one that is to be fitted, whose form the first input then settles."""

    def __init__(self, paths: Sequence[str], request: Request, emission: Emission | None, family: str | None) -> None:
        self.paths, self.request, self.family = expanded(paths), request, family
        self.symbols: Symbols | None = None
        self.count: Callable[[int], Any] = lambda _: None
        self.follows_pipes = False
        self.column_names: Sequence[str] = ()
        """As the last table spelled them."""
        self._emission, self._record_names = emission, set[str]()
        if emission is None:
            request.as_text = None if family in (None, "categorical") else False
            request.takes_all = family in ("multivariate_gaussian", "multinomial")
        elif isinstance(emission, Categorical) and emission.symbols is not None:
            self.symbols = Symbols(emission.symbols)
            request.symbols = [str(symbol).casefold() for symbol in emission.symbols]
            request.as_text = any(isinstance(symbol, str) for symbol in emission.symbols)

    @property
    def size(self) -> int | None:
        """In bytes, if it is known."""
        return (
            None if any(map(is_pipe, self.paths)) else sum(os.path.getsize(p) for p in self.paths if os.path.isfile(p))
        )

    def batches(self, path: str) -> Iterator[Batch]:
        """Any fault of the input's is an InputError."""
        is_empty = True
        try:
            with ExitStack() as stack:
                for batch in self._read(path, stack):
                    is_empty = False
                    yield batch
        except OSError as error:
            if error.errno in _OUT_OF_ROOM:
                raise
            raise InputError(error.strerror or f"it is damaged ({error})") from None
        except (EOFError, zlib.error) as error:
            raise InputError(f"it is damaged or cut short ({error})") from None
        except UnicodeError as error:
            raise InputError(f"it is not in the encoding that was given ({error})") from None
        except Exception as error:
            if not isinstance(error, getattr(sys.modules.get("pyarrow"), "ArrowException", ())):
                raise
            raise InputError(f"it cannot be read ({error})") from None
        if is_empty:
            raise InputError("it holds no data")

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """An input that fails within this has no say in the form of the model."""
        form, n_symbols = (
            (replace(self.request), self.family, self.symbols),
            len(self.symbols.labels) if self.symbols else 0,
        )
        try:
            yield
        except InputError:
            self.request, self.family, self.symbols = form
            if self.symbols is not None:
                self.symbols = Symbols(self.symbols.labels[:n_symbols], self.symbols.grows)
            raise

    def _read(self, path: str, stack: ExitStack) -> Iterator[Batch]:
        if path == "-" and sys.stdin.isatty():
            say("reading standard input; Ctrl-D ends it")
        chunks = chunks_of(path, self.count)
        head = next(chunks, b"")
        reader: Reader
        if head.startswith((b"\x93NUMPY", b"PAR1")):
            if is_pipe(path) or not _starts_with(path, head[:4]):
                copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
                copy.writelines(chain([head], chunks))
                copy.flush()
                local = copy.name
            else:
                local = path
                chunks.close()
                self.count(-len(head))
            if head.startswith(b"PAR1"):
                from hmmfast.cli.parquet import Parquet

                reader = Parquet(local, self.request, self.count)
            else:
                from hmmfast.cli.npy import Array

                reader = Array(local, self.request, self.count)
            return self._table(path, reader, " (counting from 0)")
        text = as_utf8(head, chunks, self.request.encoding)
        head = next(text, b"")
        if fasta.is_fasta(head):
            return self._fasta(path, head, text, stack)
        from hmmfast.cli.delimited import Table

        table = Table(chain([head], text), self.request, lambda note: say(f"note: {display_name(path)}: {note}"))
        return self._table(path, table, "")

    def _fasta(self, path: str, head: bytes, rest: Iterator[bytes], stack: ExitStack) -> Iterator[Batch]:
        request, emission = self.request, self._emission
        if request.columns or request.by or request.time:
            raise InputError("it is FASTA, which has no columns for --column, --by or --time")
        if emission is None and self.family in (None, "categorical"):
            self.symbols = self.symbols or Symbols(fasta.alphabet_of(head))
            self.family, request.as_text, request.n_columns = "categorical", True, 1
        is_of_bases = isinstance(emission, Categorical) and emission.probs.shape[1] == len(fasta.BASES)
        if self.symbols is None and not is_of_bases:
            raise InputError("it is FASTA, which needs a categorical model whose symbols are its letters")
        chunks = with_line_feeds(head, rest)
        batches = fasta.read_fasta(chunks, fasta.BASES if self.symbols is None else self.symbols.labels)
        if len(head) > 1 << 20:
            batches = stack.enter_context(closing(ahead(batches, 1)))
        if len(self.paths) == 1:
            yield from batches
            return
        # A record keeps its own name, as BED needs, unless an earlier file has used it.
        taken, own = self._record_names, set[str]()
        for batch in batches:
            own.update(batch.names)
            yield batch._replace(names=[f"{display_name(path)}:{n}" if n in taken else n for n in batch.names])
        taken |= own

    def _table(self, path: str, reader: Reader, counting: str) -> Iterator[Batch]:
        choice, is_alone = reader.choice, len(self.paths) == 1
        if reader.as_text and (self.request.as_text is False or len(choice.observed) > 1):
            raise InputError("it holds text, which only a categorical model with symbols reads, from one column")
        if reader.as_text and self.symbols is None:
            self.symbols = Symbols(grows=True)
        table = ((rows, self._values(rows, choice, counting)) for rows in reader.rows() if len(rows.numbers))
        if choice.by is None:
            batches = _one_sequence(table, "0" if is_alone else display_name(path))
        else:
            from hmmfast.cli.grouping import Grouper

            grouper = Grouper(choice.titles[choice.by])
            batches = grouper.as_they_come(table) if self.follows_pipes and is_pipe(path) else grouper.gathered(table)
        for batch in batches:
            self._settle(choice, reader.as_text)
            if choice.by is not None and not is_alone:
                batch = batch._replace(names=[f"{display_name(path)}:{name}" for name in batch.names])
            yield batch

    def _settle(self, choice: Choice, as_text: bool) -> None:
        """Later inputs must have the columns of the first."""
        self.column_names = choice.names or ()
        if self._emission is None and self.request.n_columns is None:
            self.request.n_columns, self.request.known_columns = len(choice.observed), choice.names or ()
            self.request.as_text = as_text
            self.family = "categorical" if as_text else self.family or "gaussian"

    def _values(self, rows: Rows, choice: Choice, counting: str) -> NDArray[Any]:
        if self.symbols is not None:
            values = self.symbols.encode(rows.observed[0])
            is_invalid = values == UNKNOWN
        else:
            values = rows.observed[0] if len(rows.observed) == 1 else np.column_stack(rows.observed)
            is_invalid = self._is_invalid(values.reshape(len(values), -1).astype(np.float64, copy=False))
        if not is_invalid.any():
            return values
        row, column = np.argwhere(is_invalid.reshape(len(values), -1))[0].tolist()
        cell = rows.observed[column][row]
        value = cell.item() if isinstance(cell, np.generic) else cell.as_py()
        place = f"row {rows.numbers[row]}{counting}, column {choice.titles[choice.observed[column]]}"
        raise InputError(f"{shown(value).removesuffix('.0')} is not {self._allowed()}", place)

    def _is_invalid(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        counts = self.family in _COUNTED
        return (self._emission or (_COUNTS if counts else _REALS))._is_invalid(values)

    def _allowed(self) -> str:
        if self.symbols is not None:
            if self.symbols.grows:
                return f"among the first {MOST_SYMBOLS:,} different labels, which is the limit"
            return f"one of the model's symbols: {listed(self.symbols.labels)}"
        if isinstance(self._emission, Categorical):
            return f"one of the model's symbols, 0 to {self._emission.probs.shape[1] - 1}"
        if isinstance(self._emission, Poisson | Multinomial) or self.family in _COUNTED:
            return "a whole number of at least 0"
        return "a finite number that the model can take"


_COUNTED = "poisson", "multinomial", "categorical"
_COUNTS, _REALS = Poisson([1.0]), Gaussian([0.0], 1.0)


def _starts_with(path: str, magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _one_sequence(table: Iterator[tuple[Rows, NDArray[Any]]], name: str) -> Iterator[Batch]:
    start = 0
    for rows, values in table:
        yield stretch(values, name, start, rows.labels)
        start += len(values)
