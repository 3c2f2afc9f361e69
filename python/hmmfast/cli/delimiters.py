"""What parts the cells of a text table, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from hmmfast.cli.blocks import LONGEST_ROW
from hmmfast.cli.cells import is_missing, is_numeric, is_word, number
from hmmfast.cli.columns import Request
from hmmfast.cli.report import InputError, shown

USUAL = "\t;|,"
ONE_COLUMN = "\x1f"
"""The delimiter of a table that has none."""

_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?")
_ENOUGH_CELLS = 100  # of a row, to judge it by


class Record(NamedTuple):
    row: int
    """From 1."""
    cells: list[str]

    @property
    def is_remark(self) -> bool:
        """Whether it begins as a comment does. It may be data all the same."""
        return self.cells[0] == "#" or self.cells[0].startswith(("# ", "##", "```"))


def records(lines: Iterable[str], delimiter: str) -> list[Record]:
    """Of the lines that are not empty, with trimmed cells. They may differ in width, which Arrow does not allow."""
    csv.field_size_limit(4 * LONGEST_ROW)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [Record(reader.line_num, cells) for written in reader if any(cells := [*map(str.strip, written)])]


def usual_width(sample: list[Record]) -> int:
    """The commonest number of cells in the later rows, which are past any title."""
    later = sample[len(sample) // 2 :]
    widths = [len(record.cells) for record in later]
    if len(set(widths)) > 1:
        widths = [len(record.cells) for record in later if not record.is_remark] or widths
    return Counter(widths).most_common(1)[0][0] if widths else 1


def delimiter_of(lines: list[str], request: Request) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I):
        return declared[1]
    filled = [line for line in lines if line.strip()]
    later = filled[len(filled) // 2 :][-20:]
    if all(line.strip() in request.symbols for line in later):
        return ONE_COLUMN
    candidates = [delimiter for delimiter in USUAL + " " if _could_part(delimiter, filled, later, request)]
    if any(delimiter == "\t" or f"{delimiter} " in later[-1] for delimiter in candidates if delimiter != " "):
        candidates = [delimiter for delimiter in candidates if delimiter != " "]
    if len(candidates) <= 1:
        return candidates[0] if candidates else ONE_COLUMN
    merits = {delimiter: _merit(records(filled, delimiter), delimiter) for delimiter in candidates}
    best, second, *_ = sorted(candidates, key=merits.__getitem__, reverse=True)
    if merits[best] == merits[second] and best != "\t":
        raise InputError(f"{best!r} or {second!r} could part the cells of {shown(later[-1].strip())}: give --delimiter")
    return best


class _Merit(NamedTuple):
    n_even_rows: int
    """The longest run of rows with the usual width. Under the true delimiter it takes in the header."""
    is_not_space: bool
    n_numbers: int
    """In the last such row."""
    is_fully_split: bool
    """Whether no word in that row holds another delimiter."""


def _merit(sample: list[Record], delimiter: str) -> _Merit:
    width = usual_width(sample)
    runs = [list(run) for n_cells, run in groupby(sample, lambda record: len(record.cells)) if n_cells == width]
    longest = max(runs, key=len)
    cells = longest[-1].cells[:_ENOUGH_CELLS]
    words = [cell for cell in cells if number(cell, ".") is None and number(cell, ",") is None]
    is_fully_split = not any(other in word for other in USUAL for word in words)
    return _Merit(len(longest), delimiter != " ", len(cells) - len(words), is_fully_split)


def _could_part(delimiter: str, filled: list[str], later: list[str], request: Request) -> bool:
    if delimiter not in "".join(later) or 2 * sum(delimiter in line.strip(" \n") for line in later) < len(later):
        return False
    sample = records(later, delimiter)
    if usual_width(sample) == 1:
        return False
    if delimiter == ",":
        return not _has_decimal_commas(filled, request)
    is_headed_by_one_word = delimiter not in filled[0].strip(" \n") and is_word(filled[0].strip())
    # Under a single name, lines that repeat are labels, such as 0|1 or "stage 2". Rows under a title would differ.
    if is_headed_by_one_word and delimiter != "\t" and 2 * len(set(filled)) <= len(filled) and filled[1] in filled[2:]:
        return False
    if delimiter != " ":
        return True
    # Spaces also part the words of a label, and the thousands of a number.
    if is_headed_by_one_word and len(filled) > 1 and any(map(is_numeric, filled[1].split())):
        return False
    return any(is_numeric(cell) for record in sample for cell in record.cells)


def _has_decimal_commas(lines: list[str], request: Request) -> bool:
    """Whether the commas in these lines are within numbers, not between them."""
    if request.decimal == "." or any("." in line for line in lines[len(lines) // 2 :]):
        return False
    rows = [line.split() for line in lines]
    is_data = [all(_DECIMAL_COMMA.fullmatch(cell) or is_missing(cell) for cell in row) for row in rows]
    first = is_data.index(True) if any(is_data) else len(rows)
    if 10 * sum(is_data) < 9 * (len(rows) - first) or first > len(rows) // 2:
        return False
    if first > 0:
        return "," not in lines[first - 1]
    if request.decimal or not all(line.count(",") == 1 for line in lines):
        return True
    if request.columns or request.n_columns == 2:
        return False
    raise InputError(
        f"{lines[0].strip()!r} could be one number with a decimal comma or two numbers: give --decimal comma, or "
        "--column with a column's number",
        "row 1",
    )
