"""Which of a table's columns hold the observations, the sequences' names, the labels and the coordinates."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.cli.batches import Arrow, Place, Rows
from hmmfast.cli.cells import could_be_labels, is_word
from hmmfast.cli.report import InputError, listed

_AXIS_NAME = re.compile(r"(.*[\W_])?(t|time|timestamp|date|year|index|step|row|pos|position|frame)([\W_].*)?", re.I)
_CHROMOSOME = re.compile(r"#*(chr|chrom|chromosome|seqnames?|seqid|contig|scaffold)")
_STRETCH = "(chr|chrom|loc|bin|win|window|region|interval|seg|segment)?"
_START = re.compile(_STRETCH + "(start|begin|from)(pos|position|bp)?")
_END = re.compile(_STRETCH + "(end|stop|to)(pos|position|bp)?")
_POSITION = re.compile(r"pos|position|bp|coord|coordinate|maploc")


@dataclass
class Request:
    """What the options and the model ask of each input."""

    columns: Sequence[str] = ()
    inputs: Sequence[str] = ()
    """The columns on which the model depends."""
    known_states: str | None = None
    """It is read as the last of the inputs."""
    by: Sequence[str] = ()
    time: str | None = None
    start: str | None = None
    end: str | None = None
    bin: int | None = None
    row_width: int = 200
    """In ChromHMM's files, which do not state it."""
    sort: bool = False
    keep_order: bool = False
    result_format: str | None = None
    """Of the decoded results, if the command writes any."""
    has_model: bool = False
    """Whether the model exists, and is not to be fitted."""
    known_columns: Sequence[str] = ()
    """The model's names for its columns, which hold only for a table that has names."""
    takes_all: bool = False
    """Whether the family is one of several columns, and so needs no telling which."""
    n_columns: int | None = None
    symbols: Collection[str] = ()
    """The model's, which tell a first row of data from a header."""
    as_text: bool | None = False
    """Whether the observations are labels; None lets the column decide."""
    is_categorical: bool = False
    """Whether --family says so, and any word is then a label, even among numbers."""
    is_binary: bool = False
    """Whether the family is Bernoulli."""
    may_be_labels: Collection[int] = ()
    """Among the columns of several families, the positions of the categorical ones."""
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    empty_rows: str | None = None
    encoding: str | None = None

    @property
    def wants_labels(self) -> bool:
        return self.as_text is True or (self.as_text is None and self.is_categorical)

    def takes_as_labels(self, sample: list[str]) -> bool:
        """Of a column that is stored as text, which may spell numbers."""
        if self.as_text is not None:
            return self.as_text
        return could_be_labels(sample) or (self.is_categorical and any(map(is_word, sample)))

    @property
    def names(self) -> list[str]:
        names = (*(self.columns or self.known_columns), *self.inputs, *self.by, self.time, self.start, self.end)
        return [name for name in (*names, self.known_states) if name is not None]


class Preview(NamedTuple):
    """A table's columns, as far as its first rows show them."""

    names: list[str] | None
    is_text: list[bool]
    first_values: Callable[[int], Floats]
    aside: Collection[int] = ()
    """Those that are observed only if they are named, such as a saved index."""
    is_bed: bool = False
    """Whether the first three are a chromosome, a start and an end."""

    def named_like(self, pattern: re.Pattern[str]) -> int | None:
        return next((column for column, name in enumerate(self.names or ()) if pattern.fullmatch(plain(name))), None)

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names and self.names[column] else str(column + 1)

    def is_axis(self, column: int) -> bool:
        """Whether it counts the rows or tells their time: by its name, or by moving in even steps."""
        steps = self._steps(column)
        return self.tells_time(column) or (
            len(steps) >= 4 and bool((abs(steps - steps[0]) < abs(steps[0]) / 100).all())
        )

    def tells_time(self, column: int) -> bool:
        if self.is_text[column] or not (self.names and _AXIS_NAME.fullmatch(self.names[column])):
            return False
        return len(steps := self._steps(column)) > 0 and bool((steps > 0).all())

    def is_named_as_time(self, column: int) -> bool:
        """And so holds no positions, unless the table has chromosomes."""
        name = self.names[column] if self.names else ""
        return bool(_AXIS_NAME.fullmatch(name)) and "pos" not in name.lower() and self.named_like(_CHROMOSOME) is None

    def could_be_positions(self, column: int) -> bool:
        """Whether it holds rising whole numbers that neither count the rows nor tell their time."""
        if self.is_text[column] or column in self.aside or self.is_named_as_time(column):
            return False
        values = self.first_values(column)
        steps = self._steps(column)
        if len(steps) == 0 or (steps % 1).any() or (np.nanmin(values) <= 1 and steps.max() <= 1):
            return False
        return bool((steps > 0).mean() >= 0.8)

    def _steps(self, column: int) -> Floats:
        values = self.first_values(column)
        return np.diff(values[np.isfinite(values)])


class Choice(NamedTuple):
    observed: list[int]
    """The observations, and then the model's inputs."""
    by: list[int]
    time: int | None
    coordinates: list[int]
    """Nothing, the start, or the start and the end."""
    names: list[str] | None
    """Of the observed columns."""
    titles: dict[int, str]
    """Of each chosen column, for messages."""
    has_lists: bool = False
    """Whether a row holds a whole sequence."""
    input_names: Sequence[str | None] = ()
    """One for each input, with None where the table has none."""

    @property
    def n_observed(self) -> int:
        return len(self.observed) - len(self.input_names)

    def rows(self, columns: Mapping[int, Arrow], place: Place) -> Rows:
        """From each chosen column's entries."""
        return Rows(
            observed=[columns[column] for column in self.observed],
            keys=[columns[column] for column in self.by],
            labels=None if self.time is None else columns[self.time],
            coordinates=[columns[column] for column in self.coordinates],
            place=place,
        )

    def in_column(self, column: int, place: Place) -> Place:
        return lambda row: f"{place(row)}, column {self.titles[column]}"


def plain(name: str) -> str:
    """Without case, spacing, the punctuation that joins words, or the apostrophes that deepTools puts around them."""
    return re.sub(r"[\s_.']+", "", unicodedata.normalize("NFKC", name).casefold())


def _find(wanted: str, preview: Preview) -> int | None:
    for form in (str, plain):
        matches = [column for column, name in enumerate(preview.names or ()) if form(name) == form(wanted)]
        if len(matches) > 1:
            numbers = listed(column + 1 for column in matches)
            raise InputError(f"columns {numbers} are all named {wanted!r}: give the number of the one you mean")
        if matches:
            return matches[0]
    return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= len(preview.is_text) else None


def _require(wanted: str, preview: Preview, hint: str = "") -> int:
    column = _find(wanted, preview)
    if column is not None:
        return column
    if preview.names is None:
        raise InputError(f"there is no header to name {wanted!r}{hint}: give a number from 1 to {len(preview.is_text)}")
    raise InputError(f"there is no column {wanted!r}{hint}; the columns are {listed(preview.names)}")


def _unnamed(preview: Preview, request: Request, taken: set[int | None]) -> list[int]:
    """The observations when nothing names them, provided that there is only one way to read the table."""
    free = [column for column in range(len(preview.is_text)) if column not in taken and column not in preview.aside]
    count = request.n_columns or 1
    if len(free) == count and not any(map(preview.tells_time, free)):
        return free
    candidates = [column for column in free if preview.is_text[column] or not preview.is_axis(column)]
    fitting = [column for column in candidates if preview.is_text[column] == bool(request.as_text)]
    if request.as_text is None and not fitting:
        fitting = candidates
    if len(fitting) == count or (fitting and request.takes_all and request.n_columns is None):
        return fitting
    titles = ", ".join(map(preview.title, free[:12])) + ", ..." * (len(free) > 12)
    if len(free) < count:
        raise InputError(f"the model takes {count} column(s), but there are only {len(free)} to read")
    wanted = "column holds" if count == 1 else f"{count} columns hold"
    cause = " (none has plain numbers)" if candidates and not fitting and request.as_text is False else ""
    raise InputError(f"say with --column which {wanted} the observations{cause}; the columns are {titles}")


def _genomic(preview: Preview, request: Request) -> tuple[int | None, list[int]]:
    """The column of chromosomes, and those of coordinates. They are named, or known by the format or their names."""
    chromosome = preview.named_like(_CHROMOSOME)
    if chromosome is None and preview.is_bed:
        chromosome = 0
    if request.start is not None:
        return chromosome, [_require(name, preview) for name in (request.start, request.end) if name is not None]
    if chromosome is not None:
        found = [preview.named_like(_START), preview.named_like(_END)]
        coordinates = [column for column in found if column is not None and not preview.is_text[column]]
        if len(coordinates) == 2:
            return chromosome, coordinates
    return (0, [1, 2]) if preview.is_bed else (None, [])


def _refuse_lost_coordinates(preview: Preview, time: int | None, taken: set[int]) -> None:
    """For BED from a table in which no coordinates were found."""
    unused = (column for column in range(len(preview.is_text)) if column not in taken)
    rising = next(filter(preview.could_be_positions, unused), None)
    if time is not None and preview.is_named_as_time(time):
        time = None
    for column in (preview.named_like(_START), preview.named_like(_POSITION), time, rising):
        if column is not None and not preview.is_text[column]:
            raise InputError(
                f"BED would hold row numbers in place of column {preview.title(column)}: name the coordinates with "
                "--start and --end, or write CSV"
            )


def choose(preview: Preview, request: Request) -> Choice:
    by = [_require(name, preview) for name in request.by]
    hint = ", which the model takes as an input" + " (--input names another)" * request.has_model
    inputs = [_require(name, preview, hint) for name in request.inputs]
    inputs += [] if request.known_states is None else [_require(request.known_states, preview)]
    time = None if request.time is None else _require(request.time, preview)
    chromosome, coordinates = _genomic(preview, request)
    if chromosome is not None and chromosome not in by:
        by.append(chromosome)
    if request.bin is not None and not coordinates:
        raise InputError("--bin needs coordinates: name their columns with --start and --end")
    if request.sort and time is None and not coordinates:
        raise InputError("--sort needs --time or --start, to name the column that gives the order")
    if request.n_columns == 0:
        observed = []
    elif request.columns:
        parts = [[name] if _find(name, preview) is not None else name.split(",") for name in request.columns]
        observed = [_require(name.strip(), preview) for part in parts for name in part]
    elif request.known_columns and preview.names is not None:
        hint = ", which the model reads (--column names another)"
        observed = [_require(name, preview, hint) for name in request.known_columns]
    else:
        observed = _unnamed(preview, request, {*by, time, *coordinates, *inputs})
    if len(observed) != (request.n_columns or len(observed)):
        raise InputError(f"the model takes {request.n_columns} column(s), but --column names {len(observed)}")
    if len(set(observed)) < len(observed):
        raise InputError("--column names the same column twice")
    if request.result_format == "bed" and not coordinates:
        _refuse_lost_coordinates(preview, time, {*observed, *inputs, *by})
    names = None if preview.names is None else [preview.names[column] for column in observed]
    chosen = (*observed, *inputs, *by, time, *coordinates)
    titles = {column: preview.title(column) for column in chosen if column is not None}
    if names and not (all(names) and len(set(names)) == len(names)):
        names = None
    given = preview.names or []
    input_names = [
        given[column] if given and given[column] and given.count(given[column]) == 1 else None for column in inputs
    ]
    return Choice(observed + inputs, by, time, coordinates, names, titles, input_names=input_names)
