"""CSV, TSV and bare lists, a block of lines at a time.

Arrow parses each block. One that it refuses is read again cell by cell, which takes the rarer spellings of numbers,
and otherwise finds the row and column at fault.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hmmcore.text import count
from hmmfast._checks import Floats
from hmmfast._info import info
from hmmfast.cli import cells
from hmmfast.cli.arrow import to_arrow, to_numpy, whole
from hmmfast.cli.batches import Rows
from hmmfast.cli.columns import Choice, Preview, Request, choose
from hmmfast.cli.layout import NO_DELIMITER, SAMPLE_LINES, Layout, Record, is_comment, layout_of, records
from hmmfast.cli.report import InputError, shown
from hmmfast.cli.sources import ahead, with_line_feeds

LONGEST_LINE = 1 << 24
_SAMPLE_BYTES = 1 << 20
_LEAST_SAMPLE = 20  # lines to wait for on a slow pipe
_NULLS = sorted({form(word) for word in cells.MISSING for form in (str.lower, str.upper, str.title)} | {"NaN"})
_SUMMARY = re.compile(rb"(?:^|[,;\t|\"])\s*((?:grand )?totals?|sum|mean|average):?\s*(?:$|[,;\t|\" ])", re.I)


def _text_lines(block: bytes) -> io.StringIO:
    # Bytes that are not UTF-8 matter only if they are in a cell that is used.
    return io.StringIO(block.decode(errors="replace"), newline=None)


def _one_to_a_line(chunks: Iterable[bytes], delimiter: bytes) -> Iterator[bytes]:
    """A list's values. Between two delimiters other than spaces, nothing is a missing value."""
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        text = rest + chunk
        end = max(text.rfind(delimiter), text.rfind(b"\n")) + 1
        if len(rest := text[end:]) > LONGEST_LINE:
            raise InputError(f"a value is longer than the limit of {LONGEST_LINE >> 20} MB")
        lines = [line.strip(b" \r[]") for line in text[:end].split(b"\n")]
        parts = [line.split() if delimiter == b" " else line.removesuffix(delimiter).split(delimiter) for line in lines]
        yield b"".join(
            (value or b"NA") + b"\n" for line, part in zip(lines, parts, strict=True) if line for value in part
        )


def _blocks(chunks: Iterable[bytes], padding: bytes) -> Iterator[bytes]:
    """Whole rows. Empty rows are held back until data follows them, so that those at the end are dropped."""
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if end and b'"' in chunk:
            end = _outside_quotes(rest, chunk, end)
        while end and not chunk[(start := chunk.rfind(b"\n", 0, end - 1) + 1) : end].strip(padding):
            end = start
        if end:
            yield b"".join([rest, memoryview(chunk)[:end]])
        rest = chunk[end:] if end else rest + chunk
        if len(rest) > LONGEST_LINE:
            raise InputError(f"a row, or a run of empty rows, is longer than the limit of {LONGEST_LINE >> 20} MB")
    if kept := len(rest.rstrip(padding)):
        yield rest[:kept] + rest[kept:].partition(b"\n")[0] + b"\n"


def _outside_quotes(before: bytes, chunk: bytes, end: int) -> int:
    """The last line end up to `end` that is not within a quoted cell. A stray quotation mark is passed over."""
    n_quotes, cut = before.count(b'"') + count(chunk, ord('"')) - chunk.count(b'"', end), end
    while n_quotes % 2 and cut > max(end - (1 << 16), 0):
        start = chunk.rfind(b"\n", 0, cut - 1) + 1
        n_quotes, cut = n_quotes - chunk.count(b'"', start, cut), start
    return end if n_quotes % 2 and cut else cut


class Table:
    """Made from the start of the text; `rows` then reads all of it."""

    choice: Choice
    _has_noted = False

    def __init__(self, chunks: Iterator[bytes], request: Request, note: Callable[[str], None]) -> None:
        head = b""
        for chunk in chunks:
            head += chunk
            if len(head) >= _SAMPLE_BYTES or count(head, ord("\n")) > _LEAST_SAMPLE:
                break
        chunks = with_line_feeds(head, chunks)
        head = next(chunks)
        if head.count(b"\0", 0, 1024) > 8 or head.startswith((b"PK\x03\x04", b"BZh9", b"\x28\xb5\x2f\xfd")):
            raise InputError("it is not text, FASTA, Parquet, .npy or gzip (save a workbook as CSV first)")
        lines = list(islice(io.BytesIO(head[:_SAMPLE_BYTES]), SAMPLE_LINES))
        if len(lines) >= _LEAST_SAMPLE and not lines[-1].endswith(b"\n"):
            lines.pop()
        layout = layout_of([line.decode(errors="replace").rstrip("\r\n") + "\n" for line in lines], request)
        n_skipped, list_delimiter = layout.n_skipped, layout.delimiter.encode() if layout.is_list else None
        if layout.is_list:
            layout = Layout(NO_DELIMITER, 1, None, 0, [], [False])
        self._layout, self._request, self._note = layout, request, note
        self._preview = Preview(layout.names, layout.is_text, self._first_values)
        self.choice = choose(self._preview, request)
        if self._opens_with_dashes():
            self._layout = layout._replace(n_skipped=(n_skipped := n_skipped + 1))
        self._chunks: Iterator[bytes] = chain([head[sum(map(len, lines[:n_skipped])) :]], chunks)
        if list_delimiter is not None:
            self._chunks = _one_to_a_line(self._chunks, list_delimiter)
        if layout.doubt is not None:
            note(layout.doubt)
        self.as_text = self._holds_labels() if request.as_text is None else request.as_text
        self._decimal = request.decimal or (None if self.as_text else self._decimal_in(layout.sample))

    def _opens_with_dashes(self) -> bool:
        """A row of units for columns that have none looks like missing values, but lacks the key that a step has."""
        layout = self._layout
        if layout.names is None or not layout.sample or layout.sample[0].row != layout.n_skipped + 1:
            return False
        return not "".join(layout.sample[0].cells).strip("-\u2013") and self._has_keys

    def _first_values(self, column: int) -> Floats:
        values = []
        for _, row in self._layout.sample[:50]:
            try:
                values.append(float(row[column].replace(",", ".")))
            except ValueError:
                values.append(np.nan)
        return np.array(values)

    def _holds_labels(self) -> bool:
        """Text with digits, such as "12 kg" or a date, is more often a mistake, unless it repeats as labels do."""
        column = self.choice.observed[0]
        if not self._layout.is_text[column]:
            return False
        sample = [record.cells[column] for record in self._layout.sample]
        return not any(re.match(r"\W*\d", cell) for cell in sample) and 2 * len(set(sample)) <= len(sample)

    def _decimal_in(self, sample: list[Record]) -> str | None:
        titles, observed = self.choice.titles, self.choice.observed
        found = ((row, titles[column], texts[column]) for row, texts in sample if texts for column in observed)
        return cells.decimal_mark(found, self._layout.delimiter)

    @cached_property
    def _has_keys(self) -> bool:
        """Whether some column says which step a row is, so that a row without it is no step at all."""
        others = set(range(len(self._layout.is_text))) - set(self.choice.observed)
        return any(c in self.choice.titles or self._layout.is_text[c] or self._preview.is_axis(c) for c in others)

    def _is_gap(self, has_delimiters: bool, row: int) -> bool:
        """Whether an empty row is a missing observation."""
        if self._request.empty_rows is not None:
            return self._request.empty_rows == "gap"
        if self._layout.width > 1 and (self._has_keys or not has_delimiters):
            return False
        if not self._has_noted:
            self._has_noted = True
            self._note(f"empty rows, such as row {row}, count as missing observations (--empty-rows skip drops them)")
        return True

    def rows(self) -> Iterator[Rows]:
        numbered = self._numbered()
        # Most small files are one block, and should not pay for threads.
        for first in islice(numbered, 1):
            yield self._parse(*first)
        for second in islice(numbered, 1):
            from concurrent.futures import ThreadPoolExecutor

            yield self._parse(*second)
            workers = min(info().workers, 8)
            with ThreadPoolExecutor(workers) as pool:
                jobs = (pool.submit(self._parse, *block) for block in numbered)
                with closing(ahead(jobs, workers)) as parsed:
                    yield from (job.result() for job in parsed)

    def _numbered(self) -> Iterator[tuple[bytes, range]]:
        row, block = self._layout.n_skipped + 1, b""
        for block in _blocks(self._chunks, b" \t\r\n\x1a" + self._layout.delimiter.encode()):
            lines = range(row, row + count(block, ord("\n")))
            yield block, lines
            row = lines.stop
        *earlier, last = block[-4096:].splitlines() or [b""]
        summary = _SUMMARY.search(last) if self._layout.width > 1 and not self.as_text else None
        if summary and not any(summary[1] in line for line in earlier):
            raise InputError(f"{summary[1].decode()!r} marks a summary, not a step: delete it", f"row {row - 1}")

    def _parse(self, block: bytes, lines: range) -> Rows:
        try:
            rows = self._by_arrow(block, lines)
        except pa.ArrowInvalid:
            rows = None
        return rows or self._by_cell(block, lines)

    @cached_property
    def _options(self) -> dict[str, Any]:
        choice, layout = self.choice, self._layout
        types = {str(column): pa.string() for column in choice.titles}
        if not self.as_text:
            types |= {str(column): pa.float64() for column in choice.observed}  # type: ignore[misc]
        names = [str(column) for column in range(layout.width)]
        return {
            "read_options": csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 19),
            "parse_options": csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
            "convert_options": csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=_NULLS, decimal_point=self._decimal or "."
            ),
        }

    def _by_arrow(self, block: bytes, lines: range) -> Rows | None:
        """None unless each line is one row, and plainly either data or empty."""
        choice, width = self.choice, self._layout.width
        if {choice.by, choice.time} & set(choice.observed) or (b"#" in block and b"\n# " in b"\n" + block):
            return None
        source: Any = pa.BufferReader(block)
        table = csv.read_csv(source, **self._options)
        if table.num_rows != len(lines):
            return None
        columns = {column: whole(table[str(column)]) for column in choice.titles}
        numbers: Any = lines
        if self.as_text or columns[choice.observed[0]].null_count:
            if b'"' in block and width > 1 and (block.startswith(b'""') or b'\n""' in block):
                return None
            text = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(text == ord("\n"))
            lengths = np.diff(ends, prepend=-1) - 1 - (text[ends - 1] == ord("\r"))
            is_kept = lengths >= width
            for has_delimiters in (False, True):
                empty = np.flatnonzero((lengths < width) & ((lengths > 0) == has_delimiters))
                is_kept[empty] = len(empty) and self._is_gap(has_delimiters, lines[empty[0]])
            if not is_kept.all():
                kept = np.flatnonzero(is_kept)
                columns, numbers = {c: array.take(to_arrow(kept)) for c, array in columns.items()}, kept + lines.start
        observed = [columns[column] if self.as_text else to_numpy(columns[column]) for column in choice.observed]
        keys, labels = (None if column is None else columns[column] for column in (choice.by, choice.time))
        return Rows(observed, keys, labels, numbers)

    def _by_cell(self, block: bytes, lines: range) -> Rows:
        choice, width, n_used = self.choice, self._layout.width, len(self._layout.is_text)
        kept = []
        for row, texts in records(_text_lines(block), self._layout.delimiter, lines.start):
            if is_comment(texts):
                continue
            if not any(texts):
                if not self._is_gap(len(texts) > 1, row):
                    continue
                texts = [""] * width
            elif len(texts) < n_used or any(texts[width:]):
                raise InputError(
                    f"{shown(self._layout.delimiter.join(texts))} has {len(texts)} cell(s), but the table has "
                    f"{n_used} columns",
                    f"row {row}",
                )
            elif texts[-1].count("\n") > 1 and row + texts[-1].count("\n") + 1 >= lines.stop and block.count(b'"') % 2:
                raise InputError("a quotation mark is left open", f"row {row}")
            kept.append(Record(row, texts))
        numbers = np.array([record.row for record in kept], np.int64)

        def text_of(column: int) -> Any:
            texts = [record.cells[column] for record in kept]
            if "\ufffd" in "".join(texts):
                row, text = next((row, text) for row, text in zip(numbers, texts, strict=True) if "\ufffd" in text)
                place = f"row {row}, column {choice.titles[column]}"
                raise InputError(f"{shown(text)} is not UTF-8: give the file's --encoding, such as cp1252", place)
            return pa.array(texts, pa.string())

        def numbers_of(column: int) -> Floats:
            return cells.numbers([record.cells[column] for record in kept], decimal, numbers, choice.titles[column])

        decimal = self._decimal or (None if self.as_text else self._decimal_in(kept)) or "."
        keys, labels = (None if column is None else text_of(column) for column in (choice.by, choice.time))
        return Rows(list(map(text_of if self.as_text else numbers_of, choice.observed)), keys, labels, numbers)
