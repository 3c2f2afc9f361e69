"""A table's cells as the numbers that a model takes: observations, checked against their families, and then inputs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.symbols import as_symbols
from hmmfast._util.arrays import Mask, consecutive
from hmmfast._util.checks import Floats
from hmmfast.cli.batches import Column, Place, Rows
from hmmfast.cli.cells import is_word
from hmmfast.cli.notation import Notation
from hmmfast.cli.readers import Reader
from hmmfast.cli.report import InputError, listed, shown
from hmmfast.cli.symbols import MOST_SYMBOLS, UNKNOWN, Symbols
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.model import HMM

Alphabets = dict[int, Symbols]
"""By the position of their column among the observations."""


class Share(NamedTuple):
    """The columns of one family."""

    family: Family | type[Family]
    """Only its class, while it has yet to be fitted."""
    columns: slice

    @property
    def is_categorical(self) -> bool:
        return self.family is Categorical or isinstance(self.family, Categorical)

    def is_invalid(self, values: Floats) -> Mask:
        family = self.family
        return family.is_invalid(values) if isinstance(family, Family) else family.is_outside_support(values)

    def allowed(self, symbols: Symbols | None) -> str:
        if symbols is not None and symbols.grows:
            return f"among the first {MOST_SYMBOLS:,} different labels, which is the limit"
        if symbols is not None:
            return f"one of the model's symbols: {listed(symbols.labels)}"
        if isinstance(self.family, Categorical):
            return f"one of the model's symbols, 0 to {self.family.n_symbols - 1}"
        return self.family.support


def shares_of(model: HMM) -> list[Share]:
    parts = [part for part, _ in model.core.family.parts()]
    widths = [model.core.reader.n_columns] if len(parts) == 1 else [part.width(model.n_states) for part in parts]
    return list(map(Share, parts, consecutive(widths)))


def alphabets_of(model: HMM) -> Alphabets:
    return {
        columns.start: Symbols(family.symbols, skips_unknown=family.unknown == "missing")
        for family, columns in shares_of(model)
        if isinstance(family, Categorical) and family.symbols is not None
    }


def has_words(column: Column) -> bool:
    from hmmfast.cli.arrow import distinct

    return not isinstance(column, np.ndarray) and any(map(is_word, distinct(column)[0]))


def fixed_alphabet(column: Column, is_text: bool, notation: Notation, place: Place) -> Symbols:
    """Of the labels or the whole numbers in these cells, and no others."""
    labels: list[Any]
    if is_text:
        found = Symbols(grows=True)
        found.encode(column)
        labels = found.labels
    else:
        numbers = np.unique(_as_numbers({0: column}, notation, [place], 1)[0].astype(np.float64))
        labels = [int(number) for number in numbers.tolist() if number.is_integer()]
    if not labels:
        raise InputError("its first rows have no symbols, from which to take the alphabet", place(0))
    return Symbols(as_symbols(labels))


def places_of(rows: Rows, reader: Reader) -> list[Place]:
    return [reader.choice.in_column(column, rows.place) for column in reader.choice.observed]


def with_dates_in_days(table: Iterable[Rows], reader: Reader) -> Iterator[Rows]:
    """Of the inputs."""
    from hmmfast.cli.arrow import is_number
    from hmmfast.cli.days import Calendar

    calendars = {position: Calendar() for position in range(reader.choice.n_observed, len(reader.choice.observed))}
    for rows in table:
        columns = list(rows.observed)
        for position, calendar in calendars.items():
            column = columns[position]
            if not (isinstance(column, np.ndarray) or is_number(column.type)):
                days = calendar.days(column, places_of(rows, reader)[position])
                columns[position] = column if days is None else days
        yield rows._replace(observed=columns)


def values_of(rows: Rows, reader: Reader, shares: Sequence[Share], alphabets: Alphabets) -> NDArray[Any]:
    """(T,) or (T, D), with the number of a symbol in place of each label."""
    places = places_of(rows, reader)
    cells = dict(enumerate(rows.observed))
    labelled = [position for position, symbols in alphabets.items() if symbols.are_text or reader.as_text]
    numeric = {position: column for position, column in cells.items() if position not in labelled}
    cells |= _as_numbers(numeric, reader.notation, places, reader.choice.n_observed)
    columns = [alphabets[at].encode(column) if at in alphabets else np.asarray(column) for at, column in cells.items()]
    values = columns[0] if len(columns) == 1 else np.column_stack(columns)
    for share in shares:
        own = values.reshape(len(values), -1)[:, share.columns]
        symbols = alphabets.get(share.columns.start)
        is_invalid = share.is_invalid(own.astype(np.float64, copy=False)) if symbols is None else own == UNKNOWN
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0].tolist()
            position = share.columns.start + column
            cell = cells[position][row]
            value = shown(cell.item() if isinstance(cell, np.generic) else cell.as_py()).removesuffix(".0")
            raise InputError(f"{value} is not {share.allowed(symbols)}", places[position](row))
    return values


def _as_numbers(
    columns: dict[int, Column], notation: Notation, places: list[Place], n_observed: int
) -> dict[int, NDArray[Any]]:
    arrays = {position: column for position, column in columns.items() if isinstance(column, np.ndarray)}
    if len(arrays) == len(columns):
        return arrays
    from hmmfast.cli.arrow import distinct, is_number, parsed, texts, to_floats

    written = {}
    for position, column in columns.items():
        if isinstance(column, np.ndarray):
            continue
        # An input that is also --time comes as text, and has too many different cells to read one by one.
        if position >= n_observed:
            notation.weigh(texts(column[:50]) if column.type == "string" else ())
            column = parsed(column, notation.is_certain and notation.mark == ".") or column
        if is_number(column.type):
            arrays[position] = to_floats(column)
        else:
            written[position] = distinct(column)
    # One column may show what the marks mean in another.
    notation.weigh(cell for cells, _ in written.values() for cell in cells)

    def converted(position: int) -> Floats:
        cells, which = written[position]
        is_input = position >= n_observed
        return notation.numbers(cells, lambda code: places[position](int(np.argmax(which == code))), is_input)[which]

    return arrays | {position: converted(position) for position in written}
