"""What the text of a cell means: a number as people write it, a missing value, or a word."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.cli.report import InputError, shown

MISSING_LABELS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "<na>"])
MISSING = MISSING_LABELS | {"-nan", "#na", "n.a.", "none", "nil", "missing", "\\n", "-", "--", ".", "?", "\u2013"}

_NUMERIC = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,'\u2019\xa0\u202f ]*(?:e[-+\u2212]?\d+)?|inf(?:inity)?)", re.I)
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2,4}|\d{4}\.\d\d?\.\d\d?")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, other in (".,", ",.")
}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_numeric(cell: str) -> bool:
    """Under some choice of the decimal mark."""
    return _NUMERIC.fullmatch(cell) is not None and _DATE.fullmatch(cell) is None


def is_word(cell: str) -> bool:
    return not (is_numeric(cell) or is_missing(cell))


def number(cell: str, decimal: str) -> float:
    """NaN for a missing value. Raises ValueError for anything else that is not a number."""
    if is_missing(cell):
        return math.nan
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    other = "," if decimal == "." else "."
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(f"[{other} '\u2019]", "", text)
    if other in text or "_" in text:
        raise ValueError(cell)
    return float(text.replace(",", "."))


def numbers(cells: Sequence[str], decimal: str, rows: range | Integers, column: str) -> Floats:
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = number(cell, decimal)
        except ValueError:
            hint = f" with {decimal!r} as the decimal mark (see --decimal)" if is_numeric(cell) else ""
            if not any(map(str.isdigit, cell)) and rows[index] <= 30:
                hint = f" (if this row is the header, give --header {rows[index]})"
            raise InputError(f"{shown(cell)} is not a number{hint}", f"row {rows[index]}, column {column}") from None
    return values


def decimal_mark(cells: Iterable[tuple[int, str, str]], delimiter: str) -> str | None:
    """From (row, column, cell) triples; None if no number has a mark. Raises if 1,234 could be read both ways."""
    doubtful, has_whole_numbers, votes = None, False, {".": 0, ",": 0}
    for row, column, cell in cells:
        if not is_numeric(cell):
            continue
        last = max(cell.rfind("."), cell.rfind(","))
        if last < 0:
            has_whole_numbers = True
        elif _EITHER.fullmatch(cell):
            doubtful = doubtful or (row, column, cell)
        else:
            mark = cell[last] if cell.count(cell[last]) == 1 else ",."[cell[last] == ","]
            votes[mark] += 1
            if votes[mark] == 3:
                break
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    if doubtful is None:
        return None
    row, column, cell = doubtful
    mark = cell[-4]
    # Three decimals throughout is a fixed format. Among whole numbers, the mark may well group thousands.
    if (mark, delimiter) == (".", ",") or (not has_whole_numbers and (mark == "." or delimiter == ";")):
        return mark
    raise InputError(
        f"in {cell!r} the {mark!r} could mark decimals or thousands: name the decimal mark with "
        "--decimal point or --decimal comma",
        f"row {row}, column {column}",
    )
