"""CSV, TSV, BED and bare lists, parsed by Arrow a block at a time.

A block that Arrow refuses is tidied and given to it again, with its numbers left as text if it cannot read them.
"""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hmmcore.base.text import BLANK, EMPTY_CELLS, count, row_kinds
from hmmfast._util.checks import Integers
from hmmfast._util.info import info
from hmmfast.cli import cells
from hmmfast.cli.arrow import to_arrow, to_floats, whole
from hmmfast.cli.batches import Arrow, Rows
from hmmfast.cli.blocks import LONGEST_ROW, Block, blocks_of, one_to_a_line
from hmmfast.cli.columns import Request, choose
from hmmfast.cli.delimiters import ONE_COLUMN
from hmmfast.cli.layout import layout_of
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import InputError, shown
from hmmfast.cli.sources import ahead

_LEAST_SAMPLE = 20  # lines to wait for on a slow pipe
_NO_MARK = "\x1e"  # as the decimal mark, it makes Arrow refuse every number that has one
_NULLS = sorted(cells.MISSING)
_REMARKS = b"#", b"```", b"track ", b"browser "
_QUOTED = rb'"(?:[^"]++|"")*+"'
_WORD = re.compile(_QUOTED + rb"[^ \t]*|[^ \t]+")
_SUMMARY = re.compile(rb"(?:^|[,;\t|\"])\s*((?:grand )?totals?|sum|mean|average):?\s*(?:$|[,;\t|\" ])", re.I)

Cells = dict[int, Arrow]


class _Attempt(NamedTuple):
    block: Block
    mark: str | None
    """The decimal mark with which it was made."""
    columns: Cells | None


class Table:
    """Made from the start of the text; `rows` then reads all of it."""

    def __init__(self, chunks: Iterator[bytes], request: Request, is_bed: bool, note: Callable[[str], None]) -> None:
        head = b""
        for chunk in chunks:
            head += chunk
            n_lines = count(head, ord("\n"))
            if n_lines > _LEAST_SAMPLE or len(head) > (LONGEST_ROW if n_lines else 1 << 20):
                break
        layout = layout_of(head, request, is_bed)
        self._chunks: Iterator[bytes] = chain([head[layout.data_offset :]], chunks)
        self._first_line = 1 + head.count(b"\n", 0, layout.data_offset)
        if layout.is_list:
            self._chunks = one_to_a_line(self._chunks, layout.delimiter.encode())
            layout = layout._replace(delimiter=ONE_COLUMN)
        if layout.doubt is not None:
            note(layout.doubt)
        self._layout = layout
        self._delimiter = layout.delimiter.encode()
        self._empty_rows = request.empty_rows
        self._note = note
        self._may_be_labels = request.may_be_labels
        self._has_known_states = request.known_states is not None
        self._has_noted_gaps = False
        preview = layout.preview
        if request.as_text:
            preview = preview._replace(aside=[*preview.aside, *layout.without(request.symbols)])
        self.choice = choose(preview, request)
        observed = self.choice.observed
        if request.as_text is not None:
            self.as_text = request.as_text
        elif request.is_categorical:
            self.as_text = layout.holds_words(observed[0], head)
        else:
            self.as_text = layout.holds_labels(observed[0])
        # Programs write BED, so a point in it is a decimal point, as it is between commas.
        self.notation = Notation(request.decimal, "," if layout.is_bed else layout.delimiter)
        self.notation.weigh(record.cells[column] for record in layout.sample for column in observed)

    def rows(self) -> Iterator[Rows]:
        blocks = blocks_of(self._chunks, self._delimiter, self._first_line)
        block = None
        with closing(self._attempts(blocks)) as attempts:
            for block, mark, columns in attempts:
                if self._layout.is_bed and (at := block.text.find(b"\r")) >= 0:  # no cell of BED has several lines
                    raise InputError("a quotation mark is left open", block.place(block.text.count(b"\n", 0, at)))
                if columns is not None and self._can_stand(block, mark, columns):
                    yield self._without_empty_rows(block, block.text, columns, [])
                else:
                    yield self._parse_tidied(block)
        if block is not None and self._layout.width > 1 and not self.as_text:
            *earlier, last = block.text[-4096:].splitlines()
            summary = _SUMMARY.search(last)
            if summary and not any(summary[1] in line for line in earlier):
                message = f"{summary[1].decode()!r} marks a summary, not a step: delete it"
                raise InputError(message, block.place(block.n_rows - 1))

    def _attempts(self, blocks: Iterator[Block]) -> Generator[_Attempt, None, None]:
        # Most small files are one block, and should not pay for threads.
        yield from map(self._attempt, islice(blocks, 1))
        for second in islice(blocks, 1):
            from concurrent.futures import ThreadPoolExecutor

            workers = min(info().workers, 8)
            with ThreadPoolExecutor(workers) as pool:
                jobs = (pool.submit(self._attempt, block) for block in chain([second], blocks))
                with closing(ahead(jobs, workers)) as started:
                    yield from (job.result() for job in started)

    def _attempt(self, block: Block) -> _Attempt:
        mark = self.notation.mark
        layout = self._layout
        # Arrow would take these rows, and misread them.
        may_have_comments = layout.is_bed or layout.delimiter == " " or layout.width == 1
        has_comments = may_have_comments and any(sign in block.text for sign in (b"#", b"`"))
        if layout.has_spaced_quotes or (has_comments and re.search(rb"(?m)^(#(?!N/A)|`)", block.text)):
            return _Attempt(block, mark, None)
        return _Attempt(block, mark, self._parse_typed(block.text, block.n_rows, mark))

    def _can_stand(self, block: Block, mark: str | None, columns: Cells) -> bool:
        """Whether the numbers were read with the marks' meaning in the rest of the file."""
        if mark is not None and mark != self.notation.mark:
            return False
        numbers = (columns[column] for column in self.choice.observed if columns[column].type == pa.float64())
        return self.notation.is_certain or all(self.notation.accepts(to_floats(n), block.text) for n in numbers)

    def _parse(self, text: bytes, block_size: int, **conversion: Any) -> Cells:
        titles = self.choice.titles
        has_breaks = b"\r" in text  # Arrow takes a further pass to allow for them
        source: Any = pa.BufferReader(text.replace(b"\r", b"\n") if has_breaks else text)
        names = [str(column) for column in range(self._layout.width)]
        table = csv.read_csv(
            source,
            csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            csv.ParseOptions(delimiter=self._layout.delimiter, newlines_in_values=has_breaks, ignore_empty_lines=False),
            csv.ConvertOptions(include_columns=list(map(str, titles)), **conversion),
        )
        return {column: whole(table[str(column)]) for column in titles}

    def _parse_typed(self, text: bytes, n_rows: int, mark: str | None) -> Cells | None:
        """None if Arrow refuses the text, or finds other rows in it."""
        choice = self.choice
        types: dict[int, pa.DataType] = dict.fromkeys(choice.coordinates, pa.int64())
        types |= dict.fromkeys(choice.observed, pa.float64())
        labels = [choice.observed[position] for position in ([0] if self.as_text else self._may_be_labels)]
        labels += choice.observed[-1:] * self._has_known_states
        dates = [column for column in choice.observed[choice.n_observed :] if self._layout.is_text[column]]
        types |= {column: pa.string() for column in (*labels, *dates, *choice.by, choice.time) if column is not None}
        named = {str(column): kind for column, kind in types.items()}
        try:
            columns = self._parse(text, 1 << 19, column_types=named, null_values=_NULLS, decimal_point=mark or _NO_MARK)
        except pa.ArrowInvalid:
            return None
        return columns if len(columns[choice.observed[0]]) == n_rows else None

    def _parse_tidied(self, block: Block) -> Rows:
        rows = block.text.split(b"\n")[:-1]
        comments = []
        for index, row in enumerate(rows):
            if row.startswith(_REMARKS) and self._layout.is_comment(row.decode(errors="replace"), self.as_text):
                comments.append(index)
                row = b""
            tidy = self._tidy(row)
            if tidy is None:
                n_cells = self._count_cells(row)
                n_columns = len(self._layout.is_text)
                message = f"{shown(row.decode(errors='replace'))} has {n_cells} cell(s), but the table has"
                raise InputError(f"{message} {n_columns} columns", block.place(index))
            rows[index] = tidy
        text = b"\n".join([*rows, b""])
        mark = self.notation.mark
        columns = self._parse_typed(text, block.n_rows, mark)
        if columns is None or not self._can_stand(block, mark, columns):
            as_strings = dict.fromkeys(map(str, self.choice.titles), pa.string())
            columns = self._parse(text, len(text) + 1, column_types=as_strings, check_utf8=False)
            for column, array in columns.items():
                _require_utf8(array, block, self.choice.titles[column])
        return self._without_empty_rows(block, text, columns, comments)

    def _tidy(self, row: bytes) -> bytes | None:
        """With the table's number of cells, and no spaces before a quoted one. None if it has too few or too many."""
        delimiter = self._delimiter
        width = self._layout.width
        if not row.strip(b' \t"' + delimiter):
            if width == 1:
                return row.strip()
            return delimiter * (width - 1) if delimiter != b" " and delimiter in row else b""
        if delimiter == b" ":
            row = b" ".join(_WORD.findall(row) if b'"' in row else row.split())
        elif b' "' in row:
            row = self._quoted_cell.sub(rb"\1", row)
        n_cells = self._count_cells(row)
        if n_cells < len(self._layout.is_text):
            return None
        if n_cells <= width:
            return row + delimiter * (width - n_cells)
        row, *surplus = row.rsplit(delimiter, n_cells - width)
        return None if any(cell.strip() not in (b"", b'""') for cell in surplus) else row

    @cached_property
    def _quoted_cell(self) -> re.Pattern[bytes]:
        return re.compile(rb"(?<![^%b]) *(%b)" % (re.escape(self._delimiter), _QUOTED))

    def _count_cells(self, row: bytes) -> int:
        return 1 + (self._quoted_cell.sub(b"", row) if b'"' in row else row).count(self._delimiter)

    def _without_empty_rows(self, block: Block, text: bytes, columns: Cells, comments: list[int]) -> Rows:
        """Those that are missing observations stay."""
        first = columns[self.choice.observed[0]]
        if first.type == pa.float64() and first.null_count == 0:
            return self.choice.rows(columns, block.place)
        kinds = row_kinds(text, ord(self._delimiter))
        is_kept = np.ones(block.n_rows, bool)
        is_kept[comments] = False
        # In a single column, "" is a value that was written as missing.
        for kind in (BLANK, EMPTY_CELLS) if self._layout.width > 1 else (BLANK,):
            empty = np.flatnonzero((kinds == kind) & is_kept)
            if len(empty) and not self._are_gaps(kind, block, empty[0]):
                is_kept[empty] = False
        if self._layout.opens_with_dashes and block.first_line == self._first_line:
            if self._has_keys:
                is_kept[0] = False
            else:
                self._note(f"{block.place(0)} counts as a missing observation (delete it if it is a row of units)")
        if is_kept.all():
            return self.choice.rows(columns, block.place)
        kept: Integers = np.flatnonzero(is_kept)
        columns = {column: array.take(to_arrow(kept)) for column, array in columns.items()}
        return self.choice.rows(columns, lambda row: block.place(kept[row]))

    @cached_property
    def _has_keys(self) -> bool:
        """Whether some column says which step a row is, so that a row without it is no step at all."""
        preview = self._layout.preview
        others = set(range(len(preview.is_text))) - set(self.choice.observed)
        named = {*self.choice.titles, *preview.aside}
        return any(column in named or preview.is_text[column] or preview.is_axis(column) for column in others)

    def _are_gaps(self, kind: int, block: Block, row: int) -> bool:
        """Whether empty rows of one kind, such as this one, are missing observations."""
        if self._empty_rows is not None:
            return self._empty_rows == "gap"
        if self._layout.width > 1 and (self._has_keys or kind == BLANK):
            return False
        if not self._has_noted_gaps:
            example = block.place(row)
            self._note(f"empty rows, such as {example}, count as missing observations (--empty-rows skip drops them)")
            self._has_noted_gaps = True
        return True


def _require_utf8(array: Arrow, block: Block, title: str) -> None:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        written = [cell or b"" for cell in array.view(pa.binary()).to_pylist()]
        row = next(row for row, cell in enumerate(written) if cell.decode(errors="ignore").encode() != cell)
        raise InputError(
            f"{shown(written[row].decode(errors='replace'))} is not UTF-8: give the file's --encoding, such as cp1252",
            f"{block.place(row)}, column {title}",
        ) from None
