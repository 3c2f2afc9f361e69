"""Checks on the arguments of a trellis. Each error names the argument, the index and the value."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.levels import extremes

A_LOG_WEIGHT = "a log-weight: finite, or -inf to forbid"
TOWERING = 1e9  # times the least log-weight in size, or times one


def require(is_valid: NDArray[np.bool_], name: str, values: NDArray[Any], need: str) -> None:
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), is_valid.shape)
        raise ValueError(f"{name}{[int(i) for i in index]} is {values[index]}, but it must be {need}")


def numbers(name: str, value: Any, kinds: str = "biuf") -> NDArray[Any]:
    """An array whose type is of one of these kinds, without a copy where one can be avoided."""
    if type(value) is not np.ndarray:
        if hasattr(value, "tocsr"):
            raise TypeError(f"{name} is a sparse matrix, which cannot hold a log-weight of 0: use Trellis.from_arcs")
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError(f"{name} has masked entries: fill them in, as with {name}.filled(-np.inf)")
        try:
            value = np.asarray(value)
        except ValueError:
            raise ValueError(f"{name} has rows of different lengths") from None
    if value.dtype.kind not in kinds and value.size:
        raise TypeError(f"{name} must hold {'real' if 'f' in kinds else 'whole'} numbers, not {value.dtype}")
    return value


def shaped(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but it must be {shape}")
    return array


def check_none_towers(name: str, weights: NDArray[Any]) -> None:
    """Weights are measured from their largest, which must leave the others some digits."""
    top = float(weights.max())
    if top > TOWERING * max(float(np.abs(weights).min()), 1):
        raise ValueError(
            f"{name} has a log-weight of {top:g}, beside which its smaller ones would lose their digits: "
            "to force a choice, forbid the others with -inf"
        )


def log_weights(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A private, read-only copy."""
    weights = shaped(name, numbers(name, value, "iuf"), shape).astype(np.float64, order="C")
    if not extremes(weights)[1] <= TOWERING:
        require(weights < np.inf, name, weights, A_LOG_WEIGHT)
        check_none_towers(name, weights)
    weights.setflags(write=False)
    return weights


def indices(name: str, value: ArrayLike, end: int, what: str) -> Integers:
    """A private, read-only copy of a 1-D array of whole numbers from 0 to `end` - 1."""
    given = numbers(name, value, "iu")
    if given.ndim != 1:
        raise ValueError(f"{name} has shape {given.shape}, but it must be 1-D")
    require((given >= 0) & (given < end), name, given, f"{what} from 0 to {end - 1}")
    copy = given.astype(np.int64)
    copy.flags.writeable = False
    return copy


def whole(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.80}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}, but it must be from {least} to {most:,}")
    return number


def count_of_paths(n: int, n_sequences: int) -> int:
    if n_sequences != 1:
        raise ValueError(f"best_paths takes one sequence, but there are {n_sequences}: call it for each")
    return whole("n", n, 1, 2**62)


def states_or_unknown(labels: NDArray[Any], n_states: int) -> NDArray[np.int32]:
    """From the entries of `known_states`, with -1 where the state is not known."""
    labels = labels.astype(np.float64)
    is_unknown = (labels == -1) | (labels != labels)
    is_state = (labels >= 0) & (labels < n_states) & (labels == np.floor(labels))
    require(is_unknown | is_state, "known_states", labels, f"a state from 0 to {n_states - 1}, or -1 or NaN")
    return np.where(is_unknown, np.int32(-1), labels).astype(np.int32)
