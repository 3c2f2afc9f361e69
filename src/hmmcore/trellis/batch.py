"""Scores in each form that a caller may give them: one sequence, or many that are concatenated, padded or listed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Integers
from hmmcore.trellis.checks import A_LOG_WEIGHT, TOWERING, check_none_towers, indices, numbers, require, shaped

Values = NDArray[Any] | list[NDArray[Any]]

_READABLE = np.dtype(np.float32), np.dtype(np.float64)


class Batch(NamedTuple):
    values: Values
    """As `Scores` reads them."""
    offsets: Integers | None
    """Where each sequence starts among the concatenated steps, then their number. None for a single sequence."""
    n_columns: int

    @property
    def bounds(self) -> Integers:
        return np.array([0, len(self.values)], np.int64) if self.offsets is None else self.offsets

    @property
    def is_padded(self) -> bool:
        return not isinstance(self.values, list) and self.values.ndim == 3

    def sequence(self, number: int) -> NDArray[Any]:
        """(T, V), without any padding."""
        first, end = self.bounds[number : number + 2]
        if isinstance(self.values, list) or self.is_padded:
            return self.values[number][: end - first]
        return self.values[first:end]

    def beside(self, name: str, value: Any, tail: tuple[int, ...]) -> Values:
        """Another argument with an entry of shape `tail` for each step: in the form of the scores, or concatenated."""
        lengths = np.diff(self.bounds)
        if self.offsets is not None and not self.is_padded and is_list(value, len(tail) + 1):
            if len(value) != len(lengths):
                raise ValueError(f"{name} has {len(value)} sequences, but scores has {len(lengths)}")
            return [
                shaped(f"{name}[{s}]", numbers(f"{name}[{s}]", part), (length, *tail))
                for s, (part, length) in enumerate(zip(value, lengths.tolist(), strict=True))
            ]
        array = numbers(name, value)
        is_padded = self.is_padded and array.ndim != len(tail) + 1
        return shaped(name, array, (*np.shape(self.values)[:2], *tail) if is_padded else (int(lengths.sum()), *tail))

    def joined(self, values: Values) -> NDArray[Any]:
        """A number for each step, in any form that `beside` gives, as one array without padding."""
        if isinstance(values, list):
            return np.concatenate(values)
        return values if values.ndim == 1 else values[np.arange(values.shape[1]) < np.diff(self.bounds)[:, None]]

    def check_sequence(self, number: int, columns: NDArray[Any] | None, takes_missing: bool) -> None:
        """Raise if these columns, or any for None, hold what is no log-weight. The kernels only give -inf for that."""
        rows = self.sequence(number)
        used = np.arange(self.n_columns) if columns is None else np.unique(columns)
        picked = rows[:, used]
        is_valid = picked < np.inf
        if takes_missing:
            is_valid |= np.isnan(picked).all(axis=1, keepdims=True)
        if not is_valid.all():
            step, column = np.unravel_index(is_valid.argmin(), is_valid.shape)
            place = f"index {step}" + ("" if self.offsets is None else f" of sequence {number}")
            raise ValueError(
                f"scores has {picked[step, column]} in column {used[column]} at {place}, but it must be {A_LOG_WEIGHT}"
                + (" (a whole row of NaN is missing)" if takes_missing else "")
            )


def is_list(value: Any, n_dimensions: int) -> bool:
    """Whether it is a list of sequences that have this many dimensions."""
    try:
        return isinstance(value, list | tuple) and len(value) > 0 and np.ndim(value[0]) == n_dimensions
    except ValueError:  # a ragged item, which is refused by name later
        return True


def readable(values: Values) -> Values:
    """As floats that `Scores` can read, which are the caller's own if they will do."""
    if isinstance(values, list):
        dtype = np.float32 if all(part.dtype == np.float32 for part in values) else np.float64
        return [np.require(part, dtype, ("C", "A")) for part in values]
    if values.dtype in _READABLE and values.flags.aligned:
        return values
    return values.astype(np.float32 if values.dtype == np.float16 else np.float64)


def offsets_of(lengths: ArrayLike) -> Integers:
    offsets = np.zeros(np.size(lengths) + 1, np.int64)
    offsets[1:] = np.cumsum(lengths)
    return offsets


def batch_of(scores: Any, lengths: ArrayLike | None) -> Batch:
    if type(scores) is not np.ndarray and is_list(scores, 2) and (lengths is None or isinstance(scores[0], np.ndarray)):
        return _listed(scores, lengths)
    values = numbers("scores", scores)
    if values.ndim not in (2, 3):
        raise ValueError(f"scores has shape {values.shape}, but it must be (T, V), or (B, T, V) for a padded batch")
    if values.ndim == 2 and lengths is None:
        return Batch(readable(values), None, values.shape[1])
    longest = values.shape[-2]
    counts = np.full(len(values), longest) if lengths is None else indices("lengths", lengths, longest + 1, "a length")
    if values.ndim == 3:
        shaped("lengths", counts, values.shape[:1])
    elif counts.sum() != longest:
        raise ValueError(f"lengths sum to {counts.sum()}, but scores has {longest} rows")
    return Batch(readable(values), offsets_of(counts), values.shape[-1])


def _listed(scores: Any, lengths: ArrayLike | None) -> Batch:
    if lengths is not None:
        raise ValueError("lengths goes with padded or concatenated scores, but these are a list: leave lengths out")
    parts = [numbers(f"scores[{s}]", part) for s, part in enumerate(scores)]
    n_columns = parts[0].shape[1]
    for s, part in enumerate(parts):
        if part.shape[1:] != (n_columns,):
            raise ValueError(f"scores[{s}] has shape {part.shape}, but it must be (T, {n_columns}), as scores[0] is")
    return Batch(readable(parts), offsets_of([len(part) for part in parts]), n_columns)


def largest_of_steps(batch: Batch, rows: Values) -> NDArray[np.float64]:
    """For each concatenated step, the largest of its row of `transitions`; or zero, if it has none that is used."""
    tops = batch.joined([part.max(axis=1) for part in rows] if isinstance(rows, list) else rows.max(axis=-1))
    tops = tops.astype(np.float64)
    bounds = batch.bounds
    tops[bounds[bounds < len(tops)]] = 0
    require(tops < np.inf, "the largest of transitions", tops, A_LOG_WEIGHT)
    for time in np.flatnonzero(tops > TOWERING).tolist():
        sequence = int(bounds.searchsorted(time, "right")) - 1
        check_none_towers(
            f"transitions[{time}]", batch._replace(values=rows).sequence(sequence)[time - bounds[sequence]]
        )
    tops[tops == -np.inf] = 0
    return tops
