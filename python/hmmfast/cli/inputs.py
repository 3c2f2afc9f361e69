"""Inputs of any format, as checked batches of named sequences."""

import errno
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from hmmfast._data.inputs import Input, Key, Source
from hmmfast._util.arrays import consecutive
from hmmfast.cli import chromhmm, fasta, folders
from hmmfast.cli.batches import Batch, Rows, stretch
from hmmfast.cli.columns import Choice, Request
from hmmfast.cli.covariates import InputCheck, keys_to_read
from hmmfast.cli.form import Form
from hmmfast.cli.known_states import KnownStates
from hmmfast.cli.names import Namer
from hmmfast.cli.readers import Fasta, Reader, open_input
from hmmfast.cli.report import Count, InputError, display_name, is_out_of_memory, listed
from hmmfast.cli.sources import ahead, is_pipe
from hmmfast.cli.symbols import Symbols
from hmmfast.cli.values import (
    Alphabets,
    Share,
    alphabets_of,
    fixed_alphabet,
    has_words,
    places_of,
    shares_of,
    values_of,
    with_dates_in_days,
)
from hmmfast.emissions.bernoulli import Bernoulli
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.lookup import named_family
from hmmfast.model import HMM

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Inputs:
    """Reads for a given model, or for one that is to be fitted, whose form the first input then settles."""

    def __init__(self, paths: Sequence[str], request: Request, wanted: HMM | Form) -> None:
        self.paths = folders.expanded(paths, bool(request.by))
        self.request = request
        self.family: str | None = None
        """Of the model that is to be fitted, unless its columns have several."""
        self.symbols: Alphabets = {}
        self.keys: Sequence[Key] = ()
        """Of the model's inputs, which follow the observations in a batch's values."""
        self.known_states = None if request.known_states is None else KnownStates()
        self.count: Count = lambda _: None
        self.follows_pipes = False
        self.fixes_symbols = False
        """Whether the first rows that are read give each alphabet for good."""
        self.column_names: Sequence[str] = ()
        """As the last table spelled them."""
        self.single_sequences: set[str] = set()
        """The inputs that have been opened, and whose form allows only one sequence."""
        self._namer = Namer(request.result_format, len(self.paths) > 1)
        self._has_coordinates: bool | None = None
        self._wanted = wanted
        if isinstance(wanted, HMM):
            self.read_for(wanted)
        else:
            self._read_to_fit(wanted)
        cells = {path: chromhmm.cell_of(path, request) for path in self.paths if len(self.paths) > 1}
        has_several_cells = len(set(cells.values()) - {None}) > 1
        self._cells = {path: cell or "." for path, cell in cells.items() if has_several_cells}

    def read_for(self, model: HMM) -> None:
        """With `request.n_columns` at 0, only its inputs."""
        request = self.request
        reader = model.core.reader
        self._wanted = model
        self.keys = keys_to_read(reader.sources)
        if self.known_states is not None:
            self.known_states.match(model)
        request.has_model = True
        if not request.inputs and all(isinstance(key, str) for key in self.keys):
            request.inputs = list(map(str, self.keys))
        if len(request.inputs) != len(self.keys):
            known = f"the inputs {listed(self.keys)}" if request.inputs and self.keys else f"{len(self.keys)} input(s)"
            cure = "name a column for each, in order, with --input" if self.keys else "leave out --input"
            raise ValueError(f"the model takes {known}: {cure}")
        for source in reader.sources:
            if isinstance(source, Input) and source.is_time and request.time is None and request.bin is None:
                request.time = request.inputs[self.keys.index(source.key)]
        if request.n_columns == 0:
            return
        request.n_columns = reader.n_columns
        request.known_columns = model.columns or ()
        request.is_binary = isinstance(model.emission, Bernoulli)
        self.symbols = alphabets_of(model)
        labelled = [position for position, symbols in self.symbols.items() if symbols.are_text]
        request.as_text = reader.n_columns == 1 and bool(labelled)
        request.may_be_labels = labelled
        if reader.n_columns == 1 and self.symbols:
            request.symbols = set(map(str, self.symbols[0].labels))

    def _read_to_fit(self, form: Form) -> None:
        request = self.request
        family = self.family = form.family
        request.columns = form.columns or request.columns
        request.inputs = form.inputs
        request.as_text = None if family in (None, "categorical") and not form.families else False
        request.is_categorical = family == "categorical"
        request.is_binary = family == "bernoulli"
        request.takes_all = family in ("multivariate_gaussian", "multinomial")
        if form.families:
            request.may_be_labels = [share.columns.start for share in self._shares(0) if share.is_categorical]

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
                    yield batch._replace(cell=self._cells[path]) if self._cells else batch
        except Exception as error:
            raise _blamed(error) from None
        if has_coordinates is None:
            raise InputError("it holds no data")
        self._has_coordinates = has_coordinates

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """An input that fails within this has no say in the form of the model."""
        form = (replace(self.request), self.family)
        known = {position: (symbols, len(symbols.labels)) for position, symbols in self.symbols.items()}
        try:
            yield
        except InputError:
            self.request, self.family = form
            self.symbols = {position: Symbols(own.labels[:n], own.grows) for position, (own, n) in known.items()}
            raise

    def _fasta(self, path: str, text: Fasta, stack: ExitStack) -> Iterator[Batch]:
        request = self.request
        wanted = self._wanted
        head = text.head
        if request.columns or request.by or request.time or request.start or request.bin or request.sort:
            raise InputError("it is FASTA, which has no columns for --column, --by, --time, --start, --bin or --sort")
        if request.inputs or request.known_states:
            raise InputError("it is FASTA, which has no columns for the model's inputs or for --known-states")
        if isinstance(wanted, Form) and self.family in (None, "categorical"):
            self.symbols.setdefault(0, Symbols(fasta.alphabet_of(head)))
            self.family = "categorical"
            request.as_text = True
            request.n_columns = 1
        emission = wanted.emission if isinstance(wanted, HMM) else None
        is_of_bases = isinstance(emission, Categorical) and emission.n_symbols == len(fasta.BASES)
        if not (self.symbols or is_of_bases) or request.n_columns != 1:
            raise InputError("it is FASTA, which needs a categorical model whose symbols are its letters")
        symbols = self.symbols[0].labels if self.symbols else fasta.BASES
        batches = fasta.read_fasta(chain([head], text.rest), symbols)
        if len(head) > 1 << 20:
            batches = stack.enter_context(closing(ahead(batches, 1)))
        return self._namer.chromosomes(batches, display_name(path), self._cells.get(path))

    def _table(self, path: str, reader: Reader) -> Iterable[Batch]:
        choice = reader.choice
        if self.known_states is not None and not choice.input_names:
            raise InputError("it has no columns for --known-states")
        if reader.as_text and (self.request.as_text is False or choice.n_observed > 1):
            raise InputError("it holds text, which only a categorical model with symbols reads, from one column")
        is_first = self.request.n_columns is None
        if is_first and isinstance(self._wanted, Form):
            self._take_form(reader, self._wanted)
        shares = self._shares(choice.n_observed)
        table = self._with_values(reader, shares, is_first)
        has_keys = bool(choice.by) or choice.has_lists
        if not has_keys:
            self.single_sequences.add(path)
        batches: Iterable[Batch]
        if has_keys or choice.coordinates or choice.time is not None or self.keys:
            from hmmfast.cli import tables

            check = InputCheck(self._sources(choice), self.keys, choice.n_observed) if self.keys else None
            may_not_end = self.follows_pipes and is_pipe(path)
            arrangement = tables.Arrangement(reader, self.request, check)
            batches = arrangement.batches(table, may_not_end, tables.summaries(shares, len(choice.observed)))
        else:
            batches = _one_sequence(values for _, values in table)
        if choice.coordinates and has_keys and len(choice.by) <= 1:
            batches = self._namer.chromosomes(batches, display_name(path), self._cells.get(path))
        else:
            batches = self._namer.others(batches, display_name(path), has_keys)
        self.column_names = choice.names or ()
        return batches

    def _take_form(self, reader: Reader, form: Form) -> None:
        """Later inputs must have the columns of the first."""
        request = self.request
        choice = reader.choice
        request.n_columns = choice.n_observed
        request.known_columns = choice.names or ()
        request.as_text = reader.as_text
        if not form.families:
            usual = "bernoulli" if isinstance(reader, chromhmm.Marks) else "gaussian"
            self.family = "categorical" if reader.as_text else self.family or usual
        names = [name for name in choice.input_names[: len(request.inputs)] if name is not None]
        self.keys = names if len(names) == len(request.inputs) else range(len(request.inputs))

    def _shares(self, n_observed: int) -> list[Share]:
        wanted = self._wanted
        if isinstance(wanted, HMM):
            return shares_of(wanted) if n_observed else []
        if not wanted.families:
            return [Share(named_family(self.family), slice(0, n_observed))]
        columns = consecutive([len(own) for own, _ in wanted.families])
        return [Share(named_family(name), own) for (_, name), own in zip(wanted.families, columns, strict=True)]

    def _sources(self, choice: Choice) -> Sequence[Source]:
        if isinstance(self._wanted, Form):
            return self._wanted.sources(self.family, self.request.known_columns, self.keys, choice.n_observed)
        sources = self._wanted.core.reader.sources
        if choice.n_observed:
            return sources
        # In a sample, every step will have its observations.
        inputs = (source for source in sources if isinstance(source, Input))
        return [source._replace(needed="always") if isinstance(source.needed, tuple) else source for source in inputs]

    def _with_values(self, reader: Reader, shares: list[Share], is_first: bool) -> Iterator[tuple[Rows, NDArray[Any]]]:
        table: Iterable[Rows] = (rows for rows in reader.rows() if len(rows.observed[0]))
        if self.known_states is not None:
            table = map(partial(_with_known_states, self.known_states, reader), table)
        for rows in with_dates_in_days(table, reader) if self.keys else table:
            if is_first:
                self._open_alphabets(rows, reader, shares)
                is_first = False
            yield rows, values_of(rows, reader, shares, self.symbols)

    def _open_alphabets(self, rows: Rows, reader: Reader, shares: list[Share]) -> None:
        """The first rows show which of the categorical columns hold words."""
        for position in (share.columns.start for share in shares if share.is_categorical):
            column = rows.observed[position]
            is_text = reader.as_text or (position in self.request.may_be_labels and has_words(column))
            if self.fixes_symbols:
                place = places_of(rows, reader)[position]
                self.symbols[position] = fixed_alphabet(column, is_text, reader.notation, place)
            elif is_text:
                self.symbols[position] = Symbols(grows=True)


def _with_known_states(known: KnownStates, reader: Reader, rows: Rows) -> Rows:
    return rows._replace(observed=[*rows.observed[:-1], known.encode(rows.observed[-1], places_of(rows, reader)[-1])])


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
