"""A few lines and a table, as text or for a notebook."""

import math
from html import escape
from typing import NamedTuple

_MOST_ROWS_SHOWN = 60


class Report(NamedTuple):
    notes: list[str]
    heading: list[str]
    rows: list[list[str]]
    """The first cell names a row. A column that has no heading holds remarks."""

    def _is_text(self) -> list[bool]:
        return [index == 0 or not title for index, title in enumerate(self.heading)]

    def text(self) -> str:
        table = [self.heading, *self.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        forms = [f"{'<' if is_text else '>'}{width}" for is_text, width in zip(self._is_text(), widths, strict=True)]
        lines = ["   ".join(map(format, row, forms)).rstrip() for row in table]
        return "\n".join([*self.notes, "", *lines] if self.notes else lines)

    def html(self) -> str:
        sides = ["left" if is_text else "right" for is_text in self._is_text()]

        def line(row: list[str], tag: str) -> str:
            cells = zip(sides, map(escape, row), strict=True)
            return "<tr>" + "".join(f'<{tag} style="text-align: {at}">{cell}</{tag}>' for at, cell in cells) + "</tr>"

        body = "".join(line(row, "td") for row in self.rows[:_MOST_ROWS_SHOWN])
        notes = "<br>".join(escape(note).replace("   ", " &emsp; ") for note in self.notes)
        n_left = len(self.rows) - _MOST_ROWS_SHOWN
        rest = f"<p>and {n_left:,} more rows</p>" if n_left > 0 else ""
        table = f"<table><thead>{line(self.heading, 'th')}</thead><tbody>{body}</tbody></table>"
        return f"<div><p>{notes}</p>{table}{rest}</div>"


def rounded(value: float, error: float) -> str:
    """To four digits, or to as many more as a small error calls for."""
    n_more = math.log10(abs(value) / error) - 1 if 0 < error < abs(value) < math.inf else 0
    return f"{value:.{min(4 + max(int(n_more), 0), 17)}g}"
