"""FASTA records as the numbers of their symbols."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.text import SKIPPED, count, translate
from hmmfast.cli.batches import Batch
from hmmfast.cli.report import InputError, listed

BASES = "ACGT"
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_AMBIGUOUS_BASES = "NRYSWKMBDHVX"
_AMBIGUOUS_ACIDS = "XBZJUO*"
_GAPS = "-."
_MISSING = SKIPPED - 2
_INVALID = SKIPPED - 1
_LONGEST_TITLE = 1 << 24


def alphabet_of(head: bytes) -> str:
    """Bases, unless the first residues hold too many letters that no base has."""
    lines = head[: 1 << 16].upper().splitlines()
    letters = b"".join(line.strip() for line in lines if not line.startswith(b">"))
    return AMINO_ACIDS if 20 * sum(map(letters.count, b"EFILPQ")) > len(letters) else BASES


def _table(symbols: Sequence[Any]) -> bytes:
    if not all(isinstance(symbol, str) and len(symbol) == 1 and symbol.isascii() for symbol in symbols):
        raise InputError(f"it is FASTA, but the model's symbols are not letters: {listed(symbols)}")
    codes = {symbol: code for code, symbol in enumerate(symbols)}
    upper = {symbol.upper(): code for symbol, code in codes.items()}
    is_nucleic = set(upper) <= set(BASES + "U" + _AMBIGUOUS_BASES + _GAPS)
    meanings = dict.fromkeys((_AMBIGUOUS_BASES if is_nucleic else _AMBIGUOUS_ACIDS) + _GAPS, _MISSING)
    if is_nucleic:
        meanings |= {twin: upper[base] for base, twin in ("TU", "UT") if base in upper}
    meanings |= upper
    meanings |= {letter.lower(): code for letter, code in meanings.items()} | dict.fromkeys(" \t\r\n", SKIPPED) | codes
    return bytes(meanings.get(chr(byte), _INVALID) for byte in range(256))


class _Reader:
    def __init__(self, symbols: Sequence[Any]) -> None:
        self._symbols = symbols
        self._table = _table(symbols)
        self._name = ""
        self._length = 0
        self._row = 1
        self._column = 0
        """Bytes of the current line that earlier chunks held."""
        self._unfinished = b""
        """A title whose line has not ended yet."""

    def read(self, chunk: bytes) -> Batch | None:
        text = self._unfinished + chunk if self._unfinished else chunk
        self._unfinished = b""
        parts: list[NDArray[np.uint8]] = []
        names = []
        spans = []
        start = 0
        position = 0
        while position < len(text):
            title = text.find(b">", position)
            end = len(text) if title < 0 else title
            codes = translate(memoryview(text)[position:end], self._table)
            if len(codes):
                spans.append((position, end))
                start = start if parts else self._length
                names.append(self._name or "0")
                parts.append(codes)
                self._length += len(codes)
            if title < 0:
                break
            if (text[title - 1] != ord("\n") if title else self._column) and (self._name or parts):
                raise self._invalid(text, title)
            position = text.find(b"\n", title) + 1
            if position == 0:
                text, self._unfinished = text[:title], text[title:]
                if len(self._unfinished) > _LONGEST_TITLE:
                    raise InputError(f"a title is longer than the limit of {_LONGEST_TITLE >> 20} MB")
                break
            words = text[title + 1 : position].decode(errors="backslashreplace").split(maxsplit=1)
            self._name = words[0] if words else "unnamed"
            self._length = 0
        batch = None
        if parts:
            codes = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if (worst := codes.max()) == _INVALID:
                found = (text[first:end].translate(self._table).find(_INVALID) for first, end in spans)
                raise self._invalid(text, next(span[0] + at for span, at in zip(spans, found, strict=True) if at >= 0))
            values = _with_gaps(codes) if worst == _MISSING else codes
            batch = Batch(values, names, np.cumsum([0, *map(len, parts)]), start)
        self._row, self._column = self._place(text, len(text))
        return batch

    def _place(self, text: bytes, position: int) -> tuple[int, int]:
        n_lines = count(memoryview(text)[:position], ord("\n"))
        return self._row + n_lines, position - text.rfind(b"\n", 0, position) - 1 + (0 if n_lines else self._column)

    def _invalid(self, text: bytes, position: int) -> InputError:
        row, column = self._place(text, position)
        letter = text[position : position + 4].decode(errors="replace")[0]
        return InputError(
            f"{letter!r} is neither an ambiguity code nor one of the symbols {''.join(self._symbols)}",
            f"row {row}, column {column + 1}",
        )


def _with_gaps(codes: NDArray[np.uint8]) -> NDArray[np.float32]:
    values = codes.astype(np.float32)
    values[codes == _MISSING] = np.nan
    return values


def read_fasta(chunks: Iterable[bytes], symbols: Sequence[Any]) -> Iterator[Batch]:
    """Each record is a sequence, named by the first word of its title. Ambiguity codes are missing observations."""
    return (batch for batch in map(_Reader(symbols).read, chunks) if batch is not None)
