"""A table's text, cut into blocks of whole rows that can be parsed apart."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from hmmcore.base.text import count, one_line_per_row
from hmmfast.cli.report import InputError

LONGEST_ROW = 1 << 24
_TOO_LONG = f"is longer than the limit of {LONGEST_ROW >> 20} MB"


class Block(NamedTuple):
    text: bytes
    """A line feed ends each row, and a carriage return stands for a line break within a cell."""
    first_line: int
    n_rows: int

    def place(self, row: int) -> str:
        """Where a row of the block starts, as an editor counts lines."""
        n_breaks = sum(above.count(b"\r") for above in self.text.split(b"\n")[:row])
        return f"row {self.first_line + row + n_breaks}"


def blocks_of(chunks: Iterable[bytes], delimiter: bytes, first_line: int) -> Iterator[Block]:
    """Empty rows are held back until data follows them, so that those at the end are dropped."""
    padding = b" \t\n\x1a" + delimiter
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        # Cut before it is joined, so that a chunk is copied only once.
        cut = chunk.rfind(b"\n") + 1
        text = one_line_per_row(b"".join([rest, memoryview(chunk)[:cut]]), delimiter)
        end = text.rfind(b"\n") + 1
        if not text[text.rfind(b"\n", 0, max(end - 1, 0)) + 1 : end].strip(padding):
            filled = len(text[:end].rstrip(padding))
            end = text.find(b"\n", filled) + 1 if filled else 0
        rest = text[end:] + chunk[cut:]
        if end:
            block = Block(text[:end], first_line, count(text, ord("\n")) - rest.count(b"\n"))
            first_line += block.n_rows + (block.text.count(b"\r") if b"\r" in block.text else 0)
            yield block
        if len(rest) > LONGEST_ROW:
            break
    first_line += rest.count(b"\n")
    place = f"row {first_line}"
    if len(rest) > LONGEST_ROW:
        cause = "; is a quotation mark left open?" if b"\r" in rest else ""
        raise InputError(f"a row, or a run of empty rows, {_TOO_LONG}{cause}", place)
    if rest.strip(padding):
        raise InputError("a quotation mark is left open", place)


def one_to_a_line(chunks: Iterable[bytes], delimiter: bytes) -> Iterator[bytes]:
    """The values of a list that runs along its lines. Between two delimiters other than spaces, nothing is missing."""
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        text = rest + chunk
        end = max(text.rfind(delimiter), text.rfind(b"\n")) + 1
        rest = text[end:]
        if len(rest) > LONGEST_ROW:
            raise InputError(f"a value {_TOO_LONG}")
        lines = filter(None, (line.strip(b" []") for line in text[:end].split(b"\n")))
        parts = (line.split() if delimiter == b" " else line.removesuffix(delimiter).split(delimiter) for line in lines)
        yield b"".join((value or b"NA") + b"\n" for part in parts for value in part)
