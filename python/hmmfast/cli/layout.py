"""How a text table is laid out, from its first lines: the header, where the data starts, and whether it is BED."""

import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import numpy as np

from hmmcore.base.text import one_line_per_row
from hmmfast._util.checks import Floats
from hmmfast.cli.cells import could_be_labels, is_missing, is_numeric, is_word, whole_number
from hmmfast.cli.columns import Preview, Request, plain
from hmmfast.cli.delimiters import USUAL, Record, delimiter_of, records, usual_width
from hmmfast.cli.report import InputError, shown

SAMPLE_ROWS = 100

_MISTYPED = re.compile(r"[-+(]?\.?\d|#\w+.*[!?]$")  # a number with a slip in it, or a spreadsheet's error
_BROWSER_LINE = re.compile(r"track\s.*\w=|browser (position|hide|pack|dense|squish|full) ")


class Layout(NamedTuple):
    delimiter: str
    width: int
    is_text: list[bool]
    """For each column, except an empty one that a separator at the end of each row makes."""
    data_offset: int
    """The bytes above the data."""
    sample: list[Record]
    names: list[str] | None = None
    is_list: bool = False
    """Whether the values run along the lines, as one series."""
    is_bed: bool = False
    has_spaced_quotes: bool = False
    """Whether a space may come between a delimiter and a quoted cell."""
    opens_with_dashes: bool = False
    """Whether the row below the header has only dashes, as a row of units has for columns without any."""
    doubt: str | None = None
    """A reading of the first rows that the user should be told of."""

    @property
    def preview(self) -> Preview:
        # pandas and R write their index as a first column with no name, which pandas reads back as "Unnamed: 0".
        has_index = self.names is not None and len(self.names) > 1 and self.names[0] in ("", "Unnamed: 0")
        return Preview(self.names, self.is_text, self._first_values, [0] if has_index else [], self.is_bed)

    def _first_values(self, column: int) -> Floats:
        values = []
        for record in self.sample[:50]:
            try:
                values.append(float(record.cells[column].replace(",", ".")))
            except ValueError:
                values.append(np.nan)
        return np.array(values)

    def holds_labels(self, column: int) -> bool:
        cells = [record.cells[column] for record in self.sample]
        return self.is_text[column] and could_be_labels(cells) and 2 * len(set(cells)) <= len(cells)

    def holds_words(self, column: int, head: bytes) -> bool:
        """Anywhere in the start of the text: labels may begin with a long run of numbers, or of none."""
        if self.is_text[column] or self.is_list:
            return self.is_text[column]
        lines = one_line_per_row(head[self.data_offset :], self.delimiter.encode()).split(b"\n")[:-1]
        found = records((line.decode(errors="replace").replace("\r", " ") for line in set(lines)), self.delimiter)
        cells = {record.cells[column] for record in found if len(record.cells) == self.width and not record.is_remark}
        return any(map(is_word, cells))

    def without(self, symbols: Collection[str]) -> list[int]:
        """The columns in which no symbol is seen, if there are others in which one is."""
        columns = range(len(self.is_text))
        lacking = [column for column in columns if not any(record.cells[column] in symbols for record in self.sample)]
        return lacking if len(lacking) < len(columns) else []

    def is_comment(self, line: str, has_labels: bool) -> bool:
        """Of a line among the data that begins as a comment does. It is one only if it cannot be a row."""
        if not line.startswith(("#", "```")):
            return self.is_bed and _BROWSER_LINE.match(line) is not None
        if self.is_bed or (line.startswith("```") and self.delimiter not in line):
            return True
        if self.delimiter == " " and line.startswith("# ") and not self.is_text[0]:
            return True
        cells = records([line.lstrip("#").replace("\r", " ") + self.delimiter + "end"], self.delimiter)[0].cells[:-1]
        if any(map(is_numeric, cells)):
            return False
        if self.width == 1:
            return not has_labels and line.startswith(("# ", "##"))
        return len(cells) < len(self.is_text)


def _text_columns(sample: list[Record], width: int, wants_labels: bool) -> list[bool]:
    """Those in which words outnumber numbers. Labels may be mostly numbers, or signs such as - that often mean none."""
    later = [record.cells for record in sample[len(sample) // 2 :] if len(record.cells) == width]
    rows = later[:: len(later) // 9 + 1]

    def is_text(column: int) -> bool:
        balance = sum(-1 if is_numeric(row[column]) else not is_missing(row[column]) for row in rows)
        if balance > 0 or (balance < 0 and not wants_labels):
            return balance > 0
        counts = Counter(record.cells[column] for record in sample if len(record.cells) == width)
        has_repeated_word = any(n > 1 and is_word(cell) for cell, n in counts.items())
        return has_repeated_word and (wants_labels or not any(map(is_numeric, counts)))

    return list(map(is_text, range(width)))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _header_of_words(sample: list[Record], width: int, symbols: Collection[str]) -> Record | None:
    """In a table with no numbers, the header is known by not coming again."""
    full = [record for record in sample if len(record.cells) == width and all(record.cells)]
    counts = Counter((column, _shape(cell)) for record in full for column, cell in enumerate(record.cells))
    header = None
    for record in full:
        comes_again = any(counts[column, _shape(cell)] > 1 for column, cell in enumerate(record.cells))
        if comes_again or any(cell in symbols or is_missing(cell) for cell in record.cells):
            break
        if header is None or record.row > header.row + 1 or " " in header.cells[0]:
            header = record
    if header is None or symbols or width > 1:
        return header
    first = header.cells[0]
    last = full[-1].cells[0]
    return None if len(first) == 1 == len(last) and first.isupper() == last.isupper() else header


def _header(sample: list[Record], width: int, is_text: list[bool], request: Request) -> tuple[Record | None, int]:
    """The row of names, if there is one, and the number of lines above the data."""
    if request.header is not None:
        header = next((record for record in sample if record.row == request.header), None)
        if header is None and request.header:
            raise InputError(
                f"--header is {request.header}, but that row is empty or not among the first {SAMPLE_ROWS}"
            )
        return header, request.header
    if wanted := {plain(name) for name in request.names if not name.isdecimal()}:
        for record in sample:
            if len(record.cells) >= width - 1 and wanted <= {plain(cell.lstrip("#")) for cell in record.cells}:
                return record, record.row
    numeric = [column for column in range(width) if not is_text[column]]
    if not numeric:
        header = _header_of_words(sample, width, request.symbols)
        return header, header.row if header else 0
    above = _preamble(sample, width, numeric)
    if not above:
        return None, 0
    n_skipped = above[-1].row
    while above[-1].is_remark and any(len(record.cells) == width > 1 and not record.is_remark for record in above):
        above = above[:-1]
    header = above[-1]
    if len(above) > 1 and above[-2].row + 1 == header.row:
        # Under a row of bare names, a row of words is a bad value or a row of units, and will be reported as such.
        upper = above[-2].cells
        if len(set(upper)) == width and all(re.fullmatch(r"\w[\w.-]*", cell) and is_word(cell) for cell in upper):
            header = above[-2]
            n_skipped = header.row
    is_title = len(header.cells) < width - 1 or (width > 1 and sum(map(bool, header.cells)) == 1 and header.cells[0])
    return None if is_title and not header.is_remark else header, n_skipped


def _preamble(sample: list[Record], width: int, numeric: list[int]) -> list[Record]:
    """The rows down to the last one of words before the numbers begin."""
    later = [record.cells for record in sample[len(sample) // 2 :] if len(record.cells) == width][:10]
    shapes = {column: {_shape(cells[column]) for cells in later} for column in range(width) if column not in numeric}

    def has_labels_of_data(cells: list[str]) -> bool:
        return all(_shape(cells[column]) in shapes[column] for column in shapes)

    def is_heading(cells: list[str]) -> bool:
        if len(cells) != width:
            return any(map(is_word, cells)) and (len(cells) < width or not is_numeric(cells[-1]))
        if width > 1 and cells == ["", *map(str, range(width - 1))]:  # as pandas names its columns
            return True
        words = [cells[column] for column in numeric if is_word(cells[column])]
        if all(_MISTYPED.match(word) for word in words) or any(is_numeric(cells[column]) for column in numeric):
            return False
        return not (shapes and len(sample) > 2 and has_labels_of_data(cells))

    end = 0
    has_details = False
    for position, record in enumerate(sample[: SAMPLE_ROWS // 2]):
        row, cells = record
        if record.is_remark and len(cells) == width and not any(is_word(cells[column]) for column in numeric):
            continue  # data, unless a header follows
        is_set_off = position + 1 < len(sample) and sample[position + 1].row > row + 1
        is_title = is_set_off and len(cells) == width > 1 and is_word(cells[0]) and not any(cells[1:])
        if record.is_remark or is_heading(cells) or (is_title and not has_labels_of_data(cells)):
            # The details of an export can hold numbers too. An empty row parts them from a full header.
            if not has_details or (row > sample[position - 1].row + 1 and len(cells) == width):
                end = position + 1
                has_details = False
        elif len(cells) == width and any(is_numeric(cells[column]) for column in numeric):
            if has_labels_of_data(cells) and not any(is_word(cells[column]) for column in numeric):
                break
            has_details = True
    if end == 0 and any(is_word(cell) for column, cell in enumerate(sample[0].cells) if column in numeric):
        raise InputError(
            f"{', '.join(sample[0].cells)!r:.80} could be the header or data: give --header {sample[0].row}, or "
            "--header 0 if there is none",
            f"row {sample[0].row}",
        )
    return sample[:end]


def _names(header: Record, width: int, body: list[Record]) -> list[str] | None:
    names = list(header.cells)
    if header.is_remark:  # as NumPy writes a header
        names = names[1:] if names[0] == "#" and len(names) > width else [names[0].lstrip("# ") or "#", *names[1:]]
        if len(names) != width or names[0].startswith("`"):
            return None
    if len(names) == width - 1 and any(record.cells[-1] for record in body):  # R leaves its row names unnamed
        names.insert(0, "")
    if any(names[width:]):
        raise InputError(f"the header has {len(names)} cells, but the rows have {width}", f"row {header.row}")
    return (names + [""] * width)[:width]


def _list_start(sample: list[Record], delimiter: str, width: int) -> int | None:
    """The row at which values begin to run along the lines, if that is what they do."""
    has_words = (any(map(is_word, record.cells[:1000])) for record in sample)
    first = next((position for position, is_wordy in enumerate(has_words) if not is_wordy), None)
    if first is None:
        return None
    rows = [record.cells for record in sample[first:]]
    if len(rows) == 1:
        is_list = width > 1 and (first == 0 or len(sample[first - 1].cells) != width)
    elif delimiter == " ":
        n_uneven = sum(len(cells) != width for cells in rows)
        is_list = first == 0 and n_uneven > (0 if width > 4 else len(rows) // 10)
    else:
        is_list = first == 0 and width > 2 and len(rows[-1]) < width and all(not cells[-1] for cells in rows[:-1])
    return sample[first].row if is_list else None


def _doubt(sample: list[Record], header: Record | None, request: Request) -> str | None:
    first, *rest = sample
    if header is None:
        is_numbering = first.cells == [str(column) for column in range(len(first.cells))]
        if is_numbering and rest and all("." in cell or not cell for record in rest for cell in record.cells):
            return (
                f"row {first.row} is read as data (if it is a header, as pandas writes one, give --header {first.row})"
            )
    elif len(header.cells) == 1 and not request.names:
        above = [record for record in sample if record.row == header.row - 1 and not record.is_remark]
        if above:
            return f"row {header.row}, {shown(header.cells[0])}, is read as the header, and what is above it as a title"
    return None


def _is_dashes(record: Record) -> bool:
    return not "".join(record.cells).strip("-\u2013")


def _looks_like_bed(body: list[Record]) -> bool:
    """Whether a table without names holds intervals that lie on chromosomes or follow one another."""
    starts, ends = (np.array([whole_number(record.cells[k]) for record in body], np.float64) for k in (1, 2))
    if not body or not ((starts >= 0) & (starts <= ends) & (starts.round() == starts) & (ends.round() == ends)).all():
        return False
    n_following = np.count_nonzero((starts[1:] >= ends[:-1]) & (starts[1:] < ends[1:]))
    return body[0].cells[0].lower().startswith("chr") or bool(10 * n_following >= 8 * len(body))


def layout_of(head: bytes, request: Request, is_bed: bool) -> Layout:
    """From the start of the text. `is_bed` says that the file's name is that of BED or bedGraph."""
    rows = list(islice(io.BytesIO(one_line_per_row(head, (request.delimiter or USUAL).encode())), SAMPLE_ROWS))
    if len(rows) > 3 and not rows[-1].endswith(b"\n") and (len(rows) > 20 or len(head) > 1 << 20):
        rows.pop()  # the rest of it has not been read yet
    text = b"".join(rows).replace(b"\r", b" ").decode(errors="replace")
    lines = list(io.StringIO(text))
    if ("track" in text or "browser" in text) and any(map(_BROWSER_LINE.match, lines)):
        lines = ["\n" if _BROWSER_LINE.match(line) else line for line in lines]
        is_bed = True
    if not any(line.strip() for line in lines):
        raise InputError("it holds no data")
    if re.match(r"\s*\[\s*[-+.\d]", lines[0]) and lines[0].count("[") == 1 and not re.search(r"\].*\S", lines[0]):
        lines = [line.replace("[", "").replace("]", "") for line in lines]  # as Python prints a list
    delimiter = request.delimiter or delimiter_of(lines, request)
    sample = records(lines, delimiter)
    if not sample:
        raise InputError("it holds no data")
    width = usual_width(sample)
    may_be_list = not (is_bed or request.columns or request.inputs) and request.n_columns in (None, 1)
    if may_be_list and (row := _list_start(sample, delimiter, width)):
        return Layout(delimiter, 1, [False], sum(map(len, rows[: row - 1])), [], is_list=True)
    is_text = _text_columns(sample, width, request.wants_labels)
    is_text[0] |= is_bed and width >= 3  # chromosomes such as X come among those with numbers
    header, n_skipped = _header(sample, width, is_text, request)
    if n_skipped == 0 and request.header is None:
        n_skipped = next(position for position, line in enumerate(lines) if line.strip())
    if sample[-1].row <= n_skipped and len(lines) < SAMPLE_ROWS:
        raise InputError("it holds no data below the header")
    body = [record for record in sample if record.row > n_skipped and len(record.cells) == width]
    names = None if header is None else _names(header, width, body)
    # A separator at the end of each row makes a column with no name and no values.
    while len(is_text) > 1 and not (names and names[len(is_text) - 1]):
        if any(record.cells[len(is_text) - 1] for record in body) or (names is None and len(is_text) < width):
            break
        is_text.pop()
    if len(is_text) < 3 or is_text[1] or is_text[2]:
        is_bed = False
    elif names is None and len(is_text) > 3 and not is_bed:
        is_bed = _looks_like_bed(body)
    if is_bed:  # where a point stands for a field that is not used
        is_text = [text or all(record.cells[column] == "." for record in body) for column, text in enumerate(is_text)]
    is_below_header = bool(names and body) and body[0].row == n_skipped + 1
    return Layout(
        delimiter=delimiter,
        width=width,
        is_text=is_text,
        data_offset=sum(map(len, rows[:n_skipped])),
        sample=body,
        names=names and names[: len(is_text)],
        is_bed=is_bed,
        has_spaced_quotes=f'{delimiter} "' in delimiter.join(["", *lines]),
        opens_with_dashes=is_below_header and _is_dashes(body[0]) and not any(map(_is_dashes, body[1:])),
        doubt=None if request.header is not None else _doubt(sample, header, request),
    )
