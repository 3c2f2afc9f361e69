"""Inputs of any format, as checked batches of named sequences."""

import errno
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Floats
from hmmfast.cli import fasta, folders
from hmmfast.cli.batches import Batch, Column, Place, Rows, stretch
from hmmfast.cli.columns import Choice, Request
from hmmfast.cli.names import Namer
from hmmfast.cli.notation import Notation
from hmmfast.cli.readers import Fasta, Reader, open_input
from hmmfast.cli.report import Count, InputError, display_name, is_out_of_memory, listed, shown
from hmmfast.cli.sources import ahead, is_pipe
from hmmfast.cli.symbols import MOST_SYMBOLS, UNKNOWN, Symbols
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.emissions.lookup import named_family

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Inputs:
    """Reads for a given emission, or for one that is to be fitted, whose form the first input then settles."""

    def __init__(self, paths: Sequence[str], request: Request, emission: Family | None, family: str | None) -> None:
        self.paths = folders.expanded(paths, bool(request.by))
        self.request = request
        self.family = family
        self.symbols: Symbols | None = None
        self.count: Count = lambda _: None
        self.follows_pipes = False
        self.column_names: Sequence[str] = ()
        """As the last table spelled them."""
        self.single_sequences: set[str] = set()
        """The inputs that have been opened, and whose form allows only one sequence."""
        self._emission = emission
        self._namer = Namer(request.result_format, len(self.paths) > 1)
        self._has_coordinates: bool | None = None
        if emission is None:
            request.as_text = None if family in (None, "categorical") else False
            request.is_categorical = family == "categorical"
            request.takes_all = family in ("multivariate_gaussian", "multinomial")
        elif isinstance(emission, Categorical) and emission.symbols is not None:
            self.symbols = Symbols(emission.symbols)
            request.symbols = set(map(str, emission.symbols))
            request.as_text = any(isinstance(symbol, str) for symbol in emission.symbols)

    def files(self) -> list[str]:
        """With each part of a data set."""
        return [file for path in self.paths for file in (folders.parts_of(path) if os.path.isdir(path) else [path])]

    @property
    def size(self) -> int | None:
        """In bytes, if it is known."""
        return (
            None if any(map(is_pipe, self.paths)) else sum(map(os.path.getsize, filter(os.path.isfile, self.files())))
        )

    def batches(self, path: str) -> Iterator[Batch]:
        """Any fault of the input's is an InputError."""
        has_coordinates = None
        try:
            with ExitStack() as stack:
                opened = open_input(path, self.request, self.count, stack)
                for batch in (
                    self._fasta(path, opened, stack) if isinstance(opened, Fasta) else self._table(path, opened)
                ):
                    has_coordinates = batch.spans is not None
                    if self.request.result_format and self._has_coordinates not in (None, has_coordinates):
                        raise InputError("some of the inputs have coordinates and others do not: decode them apart")
                    yield batch
        except Exception as error:
            raise _blamed(error) from None
        if has_coordinates is None:
            raise InputError("it holds no data")
        self._has_coordinates = has_coordinates

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """An input that fails within this has no say in the form of the model."""
        form = (replace(self.request), self.family, self.symbols)
        n_symbols = len(self.symbols.labels) if self.symbols else 0
        try:
            yield
        except InputError:
            self.request, self.family, self.symbols = form
            if self.symbols is not None:
                self.symbols = Symbols(self.symbols.labels[:n_symbols], self.symbols.grows)
            raise

    def _fasta(self, path: str, text: Fasta, stack: ExitStack) -> Iterator[Batch]:
        request = self.request
        emission = self._emission
        head = text.head
        if request.columns or request.by or request.time or request.start or request.bin or request.sort:
            raise InputError("it is FASTA, which has no columns for --column, --by, --time, --start, --bin or --sort")
        if emission is None and self.family in (None, "categorical"):
            self.symbols = self.symbols or Symbols(fasta.alphabet_of(head))
            self.family = "categorical"
            request.as_text = True
            request.n_columns = 1
        is_of_bases = isinstance(emission, Categorical) and emission.probs.shape[1] == len(fasta.BASES)
        if self.symbols is None and not is_of_bases:
            raise InputError("it is FASTA, which needs a categorical model whose symbols are its letters")
        symbols = fasta.BASES if self.symbols is None else self.symbols.labels
        batches = fasta.read_fasta(chain([head], text.rest), symbols)
        if len(head) > 1 << 20:
            batches = stack.enter_context(closing(ahead(batches, 1)))
        return self._namer.chromosomes(batches, display_name(path))

    def _table(self, path: str, reader: Reader) -> Iterator[Batch]:
        choice = reader.choice
        if reader.as_text and (self.request.as_text is False or len(choice.observed) > 1):
            raise InputError("it holds text, which only a categorical model with symbols reads, from one column")
        if reader.as_text and self.symbols is None:
            self.symbols = Symbols(grows=True)
        table = ((rows, self._values(rows, reader)) for rows in reader.rows() if len(rows.observed[0]))
        has_keys = bool(choice.by) or choice.has_lists
        if not has_keys:
            self.single_sequences.add(path)
        batches: Iterable[Batch]
        if has_keys or choice.coordinates or choice.time is not None:
            from hmmfast.cli import intervals, tables

            summary = intervals.rounded_mean if self._kind.is_discrete else intervals.mean
            if self.symbols is not None or self.family == "categorical" or isinstance(self._emission, Categorical):
                summary = intervals.widest
            may_not_end = self.follows_pipes and is_pipe(path)
            batches = tables.Arrangement(reader, self.request).batches(table, may_not_end, summary)
        else:
            batches = _one_sequence(values for _, values in table)
        if choice.coordinates and has_keys and len(choice.by) <= 1:
            batches = self._namer.chromosomes(batches, display_name(path))
        else:
            batches = self._namer.others(batches, display_name(path), has_keys)
        for batch in batches:
            self._settle(choice, reader.as_text)
            yield batch

    def _settle(self, choice: Choice, as_text: bool) -> None:
        """Later inputs must have the columns of the first."""
        self.column_names = choice.names or ()
        if self._emission is None and self.request.n_columns is None:
            self.request.n_columns = len(choice.observed)
            self.request.known_columns = choice.names or ()
            self.request.as_text = as_text
            self.family = "categorical" if as_text else self.family or "gaussian"

    def _values(self, rows: Rows, reader: Reader) -> NDArray[Any]:
        """The observations, checked against what the model can take."""
        places = [reader.choice.in_column(column, rows.place) for column in reader.choice.observed]
        columns = rows.observed if reader.as_text else _as_numbers(rows.observed, reader.notation, places)
        if self.symbols is not None:
            values = self.symbols.encode(columns[0])
            is_invalid = values == UNKNOWN
        else:
            values = np.asarray(columns[0]) if len(columns) == 1 else np.column_stack(columns)
            is_invalid = self._is_invalid(values.reshape(len(values), -1).astype(np.float64, copy=False))
        if not is_invalid.any():
            return values
        row, column = np.argwhere(is_invalid.reshape(len(values), -1))[0].tolist()
        cell = columns[column][row]
        value = cell.item() if isinstance(cell, np.generic) else cell.as_py()
        raise InputError(f"{shown(value).removesuffix('.0')} is not {self._allowed()}", places[column](row))

    @property
    def _kind(self) -> type[Family]:
        return named_family(self.family or "gaussian") if self._emission is None else type(self._emission)

    def _is_invalid(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        if self._emission is not None:
            return self._emission.is_invalid(values)
        return self._kind.is_outside_support(values)

    def _allowed(self) -> str:
        if self.symbols is not None:
            if self.symbols.grows:
                return f"among the first {MOST_SYMBOLS:,} different labels, which is the limit"
            return f"one of the model's symbols: {listed(self.symbols.labels)}"
        if isinstance(self._emission, Categorical):
            return f"one of the model's symbols, 0 to {self._emission.probs.shape[1] - 1}"
        return self._kind.support


def _as_numbers(columns: list[Column], notation: Notation, places: list[Place]) -> list[Column]:
    if all(isinstance(column, np.ndarray) for column in columns):
        return columns
    from hmmfast.cli.arrow import distinct, is_number, to_floats

    written = {
        position: distinct(column)
        for position, column in enumerate(columns)
        if not (isinstance(column, np.ndarray) or is_number(column.type))
    }
    # One column may show what the marks mean in another.
    notation.weigh(cell for cells, _ in written.values() for cell in cells)

    def converted(position: int, column: Column) -> Floats:
        if position not in written:
            return column if isinstance(column, np.ndarray) else to_floats(column)
        cells, which = written[position]
        return notation.numbers(cells, lambda code: places[position](int(np.argmax(which == code))))[which]

    return [converted(position, column) for position, column in enumerate(columns)]


def _one_sequence(parts: Iterable[NDArray[Any]]) -> Iterator[Batch]:
    start = 0
    for values in parts:
        yield stretch(values, "0", start)
        start += len(values)


def _blamed(error: Exception) -> Exception:
    """An InputError if the input is at fault, or else the error itself."""
    if is_out_of_memory(error):
        return MemoryError()
    if isinstance(error, OSError) and error.errno not in _OUT_OF_ROOM:
        return InputError(error.strerror or f"it is damaged ({error})")
    if isinstance(error, EOFError | zlib.error):
        return InputError(f"it is damaged or cut short ({error})")
    if isinstance(error, UnicodeError):
        return InputError(f"it is not in the encoding that was given ({error})")
    if isinstance(error, getattr(sys.modules.get("pyarrow"), "ArrowException", ())):
        return InputError(f"it cannot be read ({error})")
    return error
