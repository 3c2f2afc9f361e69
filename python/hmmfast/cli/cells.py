"""What the text of a cell means: a number as people write it, a missing value, or a word."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING_LABELS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"])
"""What programs write for a missing label. `Na` and `Nan` are labels."""
_MISSING_NUMBERS = frozenset(
    [
        *map(str.lower, MISSING_LABELS),
        "-nan",
        "#na",
        "n.a.",
        "none",
        "nil",
        "missing",
        "\\n",
        "-",
        "--",
        ".",
        "?",
        "\u2013",
    ]
)
MISSING = frozenset(
    {"NaN", *(spelt(word) for word in _MISSING_NUMBERS for spelt in (str.lower, str.upper, str.title))} - {"Na", "Nan"}
)
"""What is missing unless it is known to be a label. In a column of numbers, any other letter case is too."""

_NUMERIC = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,'\u2019 ]*(?:e[-+\u2212]?\d+)?|inf(?:inity)?)", re.I)
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2,4}|\d{4}\.\d\d?\.\d\d?")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, other in (".,", ",.")
}
_MEASURE_OR_DATE = re.compile(r"[^\w#]*\d[\d.,]*\D*|\W*\d+(?:[-./: ]\w+){2}.*|\d+:\d\d")


def as_label(cell: str) -> str:
    """Labels are exact, but for what cannot be seen: how an accent is composed, and whether a space may break."""
    return cell if cell.isascii() else re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", cell))


def is_missing(cell: str) -> bool:
    return cell in MISSING


def is_numeric(cell: str) -> bool:
    """Under some choice of the decimal mark."""
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell)
    return _NUMERIC.fullmatch(text) is not None and _DATE.fullmatch(text) is None


def is_word(cell: str) -> bool:
    return not (is_numeric(cell) or is_missing(cell))


def could_be_labels(cells: Iterable[str]) -> bool:
    """A column with numbers, dates or measures such as "12 kg" in it is more often a mistake than a set of labels."""
    return not any(is_numeric(cell) or _MEASURE_OR_DATE.fullmatch(cell) for cell in cells)


def number(cell: str, decimal: str) -> float | None:
    """NaN for a missing value, and None for anything else that is not a number."""
    if cell.lower() in _MISSING_NUMBERS:
        return math.nan
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    other = "," if decimal == "." else "."
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(f"[{other} '\u2019]", "", text)
    if other in text or "_" in text:
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def whole_number(cell: str) -> float | None:
    """As `number`, where no decimals are expected, so that a mark before three digits groups thousands."""
    return number(cell, "," if _GROUPED[","].fullmatch(cell) else ".")
