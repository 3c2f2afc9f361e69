"""How a text table is laid out, from its first lines: the delimiter, the header, and where the data starts."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hmmfast.cli.cells import is_missing, is_numeric, is_word
from hmmfast.cli.columns import Request, plain
from hmmfast.cli.report import InputError, shown

SAMPLE_LINES = 100
NO_DELIMITER = "\x1f"  # for a table of one column

_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?")
_MISTYPED = re.compile(r"[-+(]?\.?\d|#\w+.*[!?]$")  # a number with a slip in it, or a spreadsheet's error
_COMMENT = ("# ", "```")


class Record(NamedTuple):
    row: int
    """The line on which it starts, from 1."""
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    width: int
    names: list[str] | None
    n_skipped: int
    """The lines above the data."""
    sample: list[Record]
    is_text: list[bool]
    is_list: bool = False
    """Whether the values run along the lines, as one series."""
    doubt: str | None = None
    """A reading of the first rows that the user should be told of."""


def records(lines: Iterable[str], delimiter: str, first_row: int = 1) -> Iterator[Record]:
    """With trimmed cells. A blank line has none."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, row = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), first_row
    try:
        for cells in reader:
            yield Record(row, [cell.strip() for cell in cells])
            row = first_row + reader.line_num
    except csv.Error as error:
        raise InputError(f"{error}; is a quotation mark left open?", f"row {row}") from None


def is_comment(cells: list[str]) -> bool:
    return bool(cells) and (cells[0] == "#" or cells[0].startswith(_COMMENT))


def _filled(lines: list[str], delimiter: str) -> list[Record]:
    return [record for record in records(lines, delimiter) if any(record.cells)]


def _usual_width(sample: list[Record]) -> int:
    """The commonest number of cells in the later rows, which are past any title."""
    later = [len(record.cells) for record in sample[len(sample) // 2 :] if not is_comment(record.cells)] or [1]
    return Counter(later).most_common(1)[0][0]


def _delimiter(lines: list[str], request: Request) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I):
        return declared[1]
    filled = [line for line in lines if line.strip()]
    later = filled[len(filled) // 2 :][-20:]
    # Commas and spaces also occur within cells, so they come last.
    for delimiter in "\t;|, ":
        if 2 * sum(delimiter in line.strip(" \r\n") for line in later) < len(later):
            continue
        sample = _filled(later, delimiter)
        if max((len(record.cells) for record in sample), default=1) == 1:
            continue
        if delimiter == "," and _has_decimal_commas(filled, request):
            continue
        if delimiter == " " and not _is_spaced(filled, sample):
            continue
        return delimiter
    return NO_DELIMITER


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


def _is_spaced(lines: list[str], sample: list[Record]) -> bool:
    """Whether spaces part cells, rather than the words of a label or the thousands of a number."""
    if not any(is_numeric(cell) for record in sample for cell in record.cells):
        return False
    is_headed_by_one_word = len(lines[0].split()) == 1 and is_word(lines[0].strip())
    return not (is_headed_by_one_word and len(lines) > 1 and any(map(is_numeric, lines[1].split())))


def _text_columns(sample: list[Record], width: int) -> list[bool]:
    """Those in which words outnumber numbers."""
    rows = [record.cells for record in sample[len(sample) // 2 :] if len(record.cells) == width]
    rows = rows[:: len(rows) // 9 + 1]
    return [
        sum(-1 if is_numeric(row[column]) else not is_missing(row[column]) for row in rows) > 0
        for column in range(width)
    ]


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _header_of_words(sample: list[Record], width: int, symbols: Sequence[str]) -> Record | None:
    """In a table with no numbers, the header is known by not coming again."""
    full = [record for record in sample if len(record.cells) == width and all(record.cells)]
    counts = Counter((column, _shape(cell)) for record in full for column, cell in enumerate(record.cells))
    header = None
    for record in full:
        comes_again = any(counts[column, _shape(cell)] > 1 for column, cell in enumerate(record.cells))
        if comes_again or any(cell.casefold() in symbols or is_missing(cell) for cell in record.cells):
            break
        if header is None or record.row > header.row + 1 or " " in header.cells[0]:
            header = record
    if header is None or symbols or width > 1:
        return header
    first, last = header.cells[0], full[-1].cells[0]
    return None if len(first) == 1 == len(last) and first.isupper() == last.isupper() else header


def _header(sample: list[Record], width: int, is_text: list[bool], request: Request) -> tuple[Record | None, int]:
    """The row of names, if there is one, and the number of lines above the data."""
    if request.header is not None:
        header = next((record for record in sample if record.row == request.header), None)
        if header is None and request.header:
            raise InputError(
                f"--header is {request.header}, but that row is empty or not among the first {SAMPLE_LINES}"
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
    header = above[-1]
    if len(above) > 1 and above[-2].row + 1 == header.row:
        # Under a row of bare names, a row of words is a bad value or a row of units, and will be reported as such.
        upper = above[-2].cells
        if len(set(upper)) == width and all(re.fullmatch(r"\w[\w.-]*", cell) and is_word(cell) for cell in upper):
            header = above[-2]
    is_title = len(header.cells) < width - 1 or (width > 1 and sum(map(bool, header.cells)) == 1 and header.cells[0])
    return None if is_title and not is_comment(header.cells) else header, header.row


def _preamble(sample: list[Record], width: int, numeric: list[int]) -> list[Record]:
    """The rows down to the last one of words before the numbers begin."""
    later = [record.cells for record in sample[len(sample) // 2 :] if len(record.cells) == width][:10]
    shapes = {column: {_shape(cells[column]) for cells in later} for column in range(width) if column not in numeric}

    def has_labels_of_data(cells: list[str]) -> bool:
        return all(_shape(cells[column]) in shapes[column] for column in shapes)

    def is_heading(cells: list[str]) -> bool:
        if len(cells) != width or is_comment(cells):
            return is_comment(cells) or (any(map(is_word, cells)) and (len(cells) < width or not is_numeric(cells[-1])))
        if width > 1 and cells == ["", *map(str, range(width - 1))]:  # as pandas names its columns
            return True
        words = [cells[column] for column in numeric if is_word(cells[column])]
        if all(_MISTYPED.match(word) for word in words) or any(is_numeric(cells[column]) for column in numeric):
            return False
        return not (shapes and len(sample) > 2 and has_labels_of_data(cells))

    end, has_details = 0, False
    for position, (row, cells) in enumerate(sample[: SAMPLE_LINES // 2]):
        if is_heading(cells):
            # The details of an export can hold numbers too. An empty row parts them from a full header.
            if not has_details or (row > sample[position - 1].row + 1 and len(cells) == width):
                end, has_details = position + 1, False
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
    if is_comment(names):  # as NumPy writes a header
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
    first = next((position for position, record in enumerate(sample) if not any(map(is_word, record.cells))), None)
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
        above = [record for record in sample if record.row == header.row - 1 and not is_comment(record.cells)]
        if above:
            return f"row {header.row}, {shown(header.cells[0])}, is read as the header, and what is above it as a title"
    return None


def layout_of(lines: list[str], request: Request) -> Layout:
    """`lines` keep their ends."""
    if not any(line.strip() for line in lines):
        raise InputError("it holds no data")
    if re.match(r"\s*\[\s*[-+.\d]", lines[0]) and lines[0].count("[") == 1 and not re.search(r"\].*\S", lines[0]):
        lines = [line.replace("[", "").replace("]", "") for line in lines]  # as Python prints a list
    delimiter = request.delimiter or _delimiter(lines, request)
    sample = _filled(lines, delimiter)
    if not sample:
        raise InputError("it holds no data")
    width = _usual_width(sample)
    is_text = _text_columns(sample, width)
    if not request.columns and (request.n_columns or 1) == 1 and (row := _list_start(sample, delimiter, width)):
        return Layout(delimiter, 1, None, row - 1, [], [False], is_list=True)
    header, n_skipped = _header(sample, width, is_text, request)
    if n_skipped == 0 and request.header is None:
        n_skipped = next(position for position, line in enumerate(lines) if line.strip())
    body = [record for record in sample if record.row > n_skipped and len(record.cells) == width]
    if sample[-1].row <= n_skipped and len(lines) < SAMPLE_LINES:
        raise InputError("it holds no data below the header")
    names = None if header is None else _names(header, width, body)
    if header is not None:
        n_skipped += sum(cell.count("\n") for cell in header.cells)
    # A separator at the end of each row makes a column with no name and no values.
    while len(is_text) > 1 and not (names and names[len(is_text) - 1]):
        if any(record.cells[len(is_text) - 1] for record in body) or (names is None and len(is_text) < width):
            break
        is_text.pop()
    doubt = None if request.header is not None else _doubt(sample, header, request)
    return Layout(delimiter, width, names and names[: len(is_text)], n_skipped, body, is_text, doubt=doubt)
