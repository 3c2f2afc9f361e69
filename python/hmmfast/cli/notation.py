"""Whether a table's points and commas mark decimals or thousands. A mark keeps one meaning to the end of the file."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.cli import cells
from hmmfast.cli.batches import Place
from hmmfast.cli.report import InputError, shown

_EITHER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_ENOUGH_VOTES = 3


class Notation:
    """Gathers the evidence as the rows are read. `delimiter` is the table's, and `decimal` the user's word."""

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        self.mark = decimal
        """The decimal mark, or None while no number has had a mark."""
        self.is_certain = decimal is not None
        self._decimal = decimal
        self._delimiter = delimiter
        self._has_whole_numbers = False
        self._doubtful: dict[str, str] = {}
        """For each mark, the first number that it lets be read both ways, such as 1,120."""

    def afresh(self) -> "Notation":
        """For another column of the same table, which has its own evidence."""
        return Notation(self._decimal, self._delimiter)

    def weigh(self, written: Iterable[str]) -> bool:
        """Take these cells into account. Returns whether all cells so far have one reading."""
        if self.is_certain:
            return True
        votes = Counter[str]()
        for cell in filter(cells.is_numeric, written):
            last = max(cell.rfind("."), cell.rfind(","))
            if last < 0:
                self._has_whole_numbers = True
            elif _EITHER.fullmatch(cell) and (cell[last], self._delimiter) != (".", ","):
                self._doubtful.setdefault(cell[last], cell)
            elif cell.count(cell[last]) == 1:
                votes[cell[last]] += 1
            else:
                votes["," if cell[last] == "." else "."] += 1
            if votes.total() == _ENOUGH_VOTES:
                break
        if votes:
            mark = votes.most_common(1)[0][0]
        elif self._doubtful:
            # Three decimals throughout is a fixed format. Among whole numbers, the mark may well group thousands.
            mark, *others = self._doubtful
            if others or self._has_whole_numbers or (mark == "," and self._delimiter != ";"):
                return False
        else:
            return True
        if self.mark not in (None, mark):
            return False
        self.mark = mark
        self.is_certain = bool(votes)
        return True

    def accepts(self, values: Floats, text: bytes) -> bool:
        """Whether numbers that were parsed from `text` with the present mark can stand without being weighed."""
        if self.is_certain:
            return True
        sizes = np.abs(values[~np.isnan(values)])
        if self.mark is None:
            self._has_whole_numbers |= len(sizes) > 0
            return True
        is_like_the_rest = (sizes >= 1) & (sizes < 1000) & (sizes.round(3) == sizes)
        n_whole = np.count_nonzero(sizes.round() == sizes)
        return bool(is_like_the_rest.all() and n_whole <= text.count(f"{self.mark}000".encode()))

    def numbers(self, written: list[str], place: Place, is_input: bool = False) -> Floats:
        """With NaN for a missing value. Raises if a cell is no number, or if it could be two."""
        if not self.weigh(written):
            doubtful = next(iter(self._doubtful.values()))
            raise InputError(
                f"in {doubtful!r} the {doubtful[-4]!r} could mark decimals or thousands: name the decimal mark with "
                "--decimal point or --decimal comma",
                place(written.index(doubtful)) if doubtful in written else "",
            )
        mark = self.mark or "."
        values = [cells.number(cell, mark) for cell in written]
        if None in values:
            index = values.index(None)
            hint = ""
            if cells.is_numeric(written[index]):
                hint = f" with {mark!r} as the decimal mark (see --decimal)"
            elif is_input:
                hint = " or a date, as an input must be (code labels as columns of 0 and 1)"
            elif index < 30 and not re.search(r"\d", written[index]):
                hint = " (if this row is the header, give its number as --header; for labels, --family categorical)"
            raise InputError(f"{shown(written[index])} is not a number{hint}", place(index))
        return np.array(values, np.float64)
