"""Finding the alphabet of data for which there is no model yet."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.alphabet import Alphabet
from hmmfast._data.frames import Label, categories_of
from hmmfast._data.sequences import Sequences, as_array, gather, is_batch, is_missing
from hmmfast._util.checks import whole_number

MAX_SYMBOLS = 1 << 20


_LONGEST_WORD = 24  # letters, on average


Symbols = str | Iterable[Label] | None


class Scan(NamedTuple):
    y: Any
    """The same observations, with each sequence turned into an array, so that this need not be done again."""
    labels: list[Label] | None
    """The distinct letters or labels in order of first appearance, or None for plain numbers."""


def scan(y: Any, known: Alphabet | None = None) -> Scan:
    """The labels that are `known` so far may settle whether a list of strings holds words, or sequences of letters."""
    if isinstance(y, str | bytes):
        text = y if isinstance(y, str) else y.decode("latin-1")
        return Scan(y, [text[index] for index in sorted(map(text.index, set(text)))])
    if is_batch(y, splits_text=known is None or known.is_letters):
        scans = [scan(item, known) for item in y]
        found = [labels for _, labels in scans if labels is not None]
        letters = list(dict.fromkeys(label for labels in found for label in labels))
        if isinstance(y[0], str | bytes) and not set(letters) <= set(known.labels if known else ()):
            _check_not_words(y)
        return Scan([item for item, _ in scans], letters if found else None)
    values = as_array(y, "y")
    is_categorical = categories_of(y) is not None
    if values.dtype.kind in "biuf" and values.ndim in (1, 2) and not is_categorical:
        return Scan(values, None)
    if values.dtype.kind not in "USO" and not is_categorical:
        return Scan(y, None)  # which will be refused, with a cure that depends on its type
    entries = (values.astype(str) if values.dtype.kind == "S" else values).ravel().tolist()
    labels = [label for label in dict.fromkeys(entries) if not is_missing(label)]
    are_labels = is_categorical or any(isinstance(label, str) for label in labels)
    return Scan(values if are_labels and values.shape[1:] in ((), (1,)) else y, labels if are_labels else None)


def _check_not_words(strings: Sequence[Any]) -> None:
    """A list of strings is taken for sequences of letters only if they are too long and too varied to be labels."""
    if all(isinstance(item, str | bytes) for item in strings):
        n_distinct = len(set(strings))
        is_long = sum(map(len, strings)) > _LONGEST_WORD * len(strings)
        has_spaces = any(" " in item for item in strings if isinstance(item, str))
        is_varied = n_distinct == 1 or 4 * n_distinct > len(strings)
        if is_long and is_varied and (not has_spaces or min(map(len, strings)) > 4 * _LONGEST_WORD):
            return
    raise ValueError(
        f"y is a list of strings, such as {strings[0]!r:.40}, which could be one sequence of labels or many sequences "
        "of letters: for labels pass np.array(y), or give the labels or the letters as symbols="
    )


def numbers_in(data: Sequences, known: Iterable[Label] = ()) -> list[Label]:
    """The whole numbers that occur and are not `known`, in order of first appearance."""
    values = data.values.reshape(-1)
    found = np.array(list(known), np.int64)
    first = 0
    n_known = len(found)
    while first < len(values):
        # Most symbols come early, and the rest of the data need only be compared with them.
        block = values[first : first + min(max(first, 1024), 1 << 18)]
        rows = np.flatnonzero(~np.isin(block, found) & (block == block))
        rows = np.sort(rows[np.unique(block[rows], return_index=True)[1]])
        with np.errstate(invalid="ignore"):
            whole = block[rows].astype(np.int64)
        if (is_changed := whole != block[rows]).any():
            row = int(rows[is_changed.argmax()])
            raise ValueError(
                f"y has symbol {block[row]} at {data.place_of(first + row)}, which is not a whole number of 64 bits; "
                "if such numbers are labels, give them as symbols="
            )
        found = np.append(found, whole)
        if len(found) > MAX_SYMBOLS:
            raise ValueError(f"y has more than {MAX_SYMBOLS:,} different symbols, which is the limit")
        first += len(block)
    return found[n_known:].tolist()


def as_symbols(labels: list[Label]) -> str | list[Label]:
    """Sorted, and as one string if they are letters."""
    ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return "".join(map(str, ordered)) if Alphabet(ordered).is_letters else ordered


def count_symbols(codes: NDArray[Any]) -> int:
    """One more than the largest code."""
    largest = np.fmax.reduce(codes, axis=None, initial=0) if codes.dtype.kind != "b" else 1
    return whole_number("the largest symbol", int(largest), 0, MAX_SYMBOLS) + 1


def read_codes(y: Any, lengths: ArrayLike | None, symbols: Symbols) -> tuple[Sequences, int]:
    """Symbols as numbers, and how many there are."""
    if symbols is None:
        data = gather(y, lengths, 1)
        return data, count_symbols(data.values)
    alphabet = Alphabet(symbols)
    return gather(y, lengths, 1, alphabet.encode, alphabet.is_letters), len(alphabet.labels)
