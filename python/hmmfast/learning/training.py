"""Training data for a model that does not exist yet: its family, its alphabet and its columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._checks import Floats, Integers, one_of, whole_number
from hmmfast._failures import check_observations
from hmmfast._frames import categories_of
from hmmfast._lags import with_lags
from hmmfast._sequences import Sequences, as_array, gather, is_batch, is_missing
from hmmfast.emissions.alphabet import Alphabet, Label
from hmmfast.emissions.base import Emission
from hmmfast.learning.families import LARGEST_VALUE
from hmmfast.learning.families.named import FAMILY_NAMES, Options, example_of, name_of
from hmmfast.model import HMM

MAX_SYMBOLS = 1 << 20
_LONGEST_WORD = 24  # letters, on average

Symbols = str | Iterable[Label] | None


def labels_in(y: Any, known: Alphabet | None = None) -> list[Label] | None:
    """The distinct letters or labels in order of first appearance, or None if y holds plain numbers.

    The labels that are `known` so far may settle whether a list of strings holds words, or sequences of letters.
    """
    if isinstance(y, str | bytes):
        text = y if isinstance(y, str) else y.decode("latin-1")
        return [text[index] for index in sorted(map(text.index, set(text)))]
    if is_batch(y, splits_text=known is None or known.is_letters):
        found = [labels for item in y if (labels := labels_in(item, known)) is not None]
        letters = list(dict.fromkeys(label for labels in found for label in labels))
        if isinstance(y[0], str | bytes) and not set(letters) <= set(known.labels if known else ()):
            _check_not_words(y)
        return letters if found else None
    values = as_array(y, "y")
    is_categorical = categories_of(y) is not None
    if values.dtype.kind not in "USO" and not is_categorical:
        return None
    entries = (values.astype(str) if values.dtype.kind == "S" else values).ravel().tolist()
    labels = [label for label in dict.fromkeys(entries) if not is_missing(label)]
    return labels if is_categorical or any(isinstance(label, str) for label in labels) else None


def _check_not_words(strings: Sequence[Any]) -> None:
    """A list of strings is taken for sequences of letters only if they are too long and too varied to be labels."""
    if all(isinstance(item, str | bytes) for item in strings):
        n_distinct, is_long = len(set(strings)), sum(map(len, strings)) > _LONGEST_WORD * len(strings)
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
    values, found, first = data.values.reshape(-1), list(known), 0
    n_known = len(found)
    while first < len(values):
        # Most symbols come early, and the rest of the data need only be compared with them.
        block = values[first : first + min(max(first, 1024), 1 << 20)]
        rows = np.flatnonzero(~np.isin(block, found) & (block == block))
        rows = np.sort(rows[np.unique(block[rows], return_index=True)[1]])
        for row, value in zip(rows.tolist(), block[rows].tolist(), strict=True):
            if not float(value).is_integer():
                raise ValueError(
                    f"y has symbol {value} at {data.place_of(first + row)}, which is not a whole number; if such "
                    "numbers are labels, give them as symbols="
                )
            found.append(int(value))
        if len(found) > MAX_SYMBOLS:
            raise ValueError(f"y has more than {MAX_SYMBOLS:,} different symbols, which is the limit")
        first += len(block)
    return found[n_known:]


def as_symbols(labels: list[Label]) -> str | list[Label]:
    """Sorted, and as one string if they are letters."""
    ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return "".join(map(str, ordered)) if Alphabet(ordered).is_letters else ordered


def count_symbols(codes: NDArray[Any]) -> int:
    """One more than the largest code."""
    largest = np.fmax.reduce(codes, axis=None, initial=0) if codes.dtype.kind != "b" else 1
    return whole_number("the largest symbol", int(largest), 0, MAX_SYMBOLS) + 1


def check_family(family: str, symbols: Symbols) -> str:
    try:
        family = one_of("family", family.lower().replace("-", "_") if isinstance(family, str) else family, FAMILY_NAMES)
    except ValueError as error:
        raise ValueError(f"{error}; for any other, fit from a start model, such as one with a Distribution") from None
    if symbols is not None and family != "categorical":
        raise ValueError(f"symbols is for the categorical family, but family is {family!r}")
    return family


def contradicts(family: str | None, model: HMM) -> bool:
    """Whether a family is named that is not the model's own."""
    return str(family).lower() not in ("none", name_of(model.emission))


def read_codes(y: Any, lengths: ArrayLike | None, symbols: Symbols) -> tuple[Sequences, int]:
    """Symbols as numbers, and how many there are."""
    if symbols is None:
        data = gather(y, lengths, 1)
        return data, count_symbols(data.values)
    alphabet = Alphabet(symbols)
    return gather(y, lengths, 1, alphabet.encode, alphabet.is_letters), len(alphabet.labels)


def read_training(
    y: Any, lengths: ArrayLike | None, family: str | None, symbols: Symbols, options: Options
) -> tuple[Sequences, Emission]:
    """The checked data, and an emission of the form that it calls for."""
    if symbols is not None:
        symbols = symbols if isinstance(symbols, str) else Alphabet(symbols).labels
    elif (family is None or str(family).lower() == "categorical") and (labels := labels_in(y)):
        occurring = set(labels)
        symbols = [label for label in categories_of(y) or () if label in occurring] or as_symbols(labels)
    family = check_family(("gaussian" if symbols is None else "categorical") if family is None else family, symbols)
    options = options.checked(family)
    if family == "categorical" and symbols is None:
        data = gather(y, lengths, 1)
        numbers = sorted(numbers_in(data)) or [0]
        n_symbols = len(numbers)
        if numbers != list(range(n_symbols)):
            symbols, data = numbers, data._replace(values=Alphabet(numbers).encode(data.values, "y"))
    elif family == "categorical":
        data, n_symbols = read_codes(y, lengths, symbols)
    else:
        data, n_symbols = with_lags(gather(y, lengths, 1 if options.order else None), options.order or 0), 0
    example = example_of(family, data.values.shape[1:], options, n_symbols, symbols)
    check_observations(example, data)
    return data, example


def check_magnitude(data: Sequences) -> None:
    """For the values of a family that is to be fitted."""
    values = data.values
    if values.size == 0 or values.dtype != np.float64:
        return
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_VALUE:
        place = tuple(np.argwhere(np.abs(values) > LARGEST_VALUE)[0])
        where = data.place_of(int(place[0]))
        raise ValueError(f"y has {values[place]} at {where}, but a fit takes values up to {LARGEST_VALUE}")


def count_observed(values: NDArray[Any], needs_all: bool = False) -> int:
    """The steps that are not wholly missing; or, with `needs_all`, that are whole."""
    if values.dtype.kind != "f":
        return len(values)
    rows, chunk, test = values[:, None] if values.ndim == 1 else values, 1 << 18, np.any if needs_all else np.all
    return len(rows) - sum(int(test(np.isnan(rows[t : t + chunk]), axis=1).sum()) for t in range(0, len(rows), chunk))


def excerpt_rows(total: int, limit: int, n_stretches: int = 64) -> Integers:
    firsts = np.linspace(0, total - limit // n_stretches, n_stretches).astype(np.int64)
    return (firsts[:, None] + np.arange(limit // n_stretches)).ravel()


def excerpt(data: Sequences, limit: int) -> Sequences:
    """At most about `limit` steps: all of the data, or stretches spread evenly over it."""
    return data if len(data.values) <= limit else _stretches(data, excerpt_rows(len(data.values), limit))


def varied_excerpt(data: Sequences, limit: int) -> Sequences:
    """The same, and where that shows one value of a column that has more, stretches around its least and greatest."""
    part = excerpt(data, limit)
    if part is data:
        return data
    values, shown = data.values.reshape(len(data.values), -1), as_sample(part)
    rows, around = [excerpt_rows(len(values), limit)], np.arange(-limit // 128, limit // 128)
    for index in np.flatnonzero(~(np.fmin.reduce(shown) < np.fmax.reduce(shown))):
        column = values[:, index]
        least, greatest = np.fmin.reduce(column), np.fmax.reduce(column)
        if least < greatest and not np.isnan(shown[:, index]).all():
            rows += [(np.argmax(column == value) + around).clip(0, len(column) - 1) for value in (least, greatest)]
    return _stretches(data, np.unique(np.concatenate(rows))) if len(rows) > 1 else part


def _stretches(data: Sequences, rows: Integers) -> Sequences:
    """Each run of these rows, within one sequence, as a sequence."""
    sequence = np.searchsorted(data.bounds, rows, side="right")
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(sequence) != 0)) + 1
    return Sequences(data.values[rows], np.concatenate([[0], breaks, [len(rows)]]))


def as_sample(data: Sequences) -> Floats:
    return np.asarray(data.values, np.float64).reshape(len(data.values), -1)
