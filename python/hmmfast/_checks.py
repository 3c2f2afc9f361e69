"""Checks on arguments. Each error names the argument, the index and the value."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore._types import Floats as Floats
from hmmcore._types import Integers as Integers

# Quoted, since numpy.random is slow to import.
Seed: TypeAlias = "int | np.random.Generator | None"

MAX_STATES = 16_384  # for whatever holds an (N, N) matrix
MAX_SPARSE_STATES = 65_536
MAX_LEARNED_STATES = 1024  # from a number of states: the search doubles it
MAX_DENSE_PARAMETERS = 8192  # for whatever holds an (r, r) matrix
MAX_ENTRIES = 2**35

# An entry typed to two decimals is off by less than 0.005; no row of them is forgiven more than this in all.
_ROUNDING_OF_ENTRY = 0.005
_ROUNDING_OF_ROW = 0.025


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def require(valid: ArrayLike, name: str, values: NDArray[Any], need: str) -> None:
    """Raise for the first entry of `values` that is not `valid`."""
    valid = np.asarray(valid)
    if not valid.all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(f"{name}{''.join(f'[{i}]' for i in index)} is {values[index]}, but it must be {need}")


def real_array(name: str, value: ArrayLike, *dimensions: int) -> Floats:
    """A private, read-only, finite and non-empty float64 copy with one of the given numbers of dimensions."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    check_size(name, given.shape)
    if given.dtype.kind not in "biuf" and not all(isinstance(entry, numbers.Real) for entry in given.flat):
        raise TypeError(f"{name} must hold real numbers, not {type(value).__name__} of {given.dtype}")
    if given.ndim not in dimensions:
        raise ValueError(f"{name} has shape {given.shape}, but it must be {' or '.join(f'{n}-D' for n in dimensions)}")
    if given.size == 0:
        raise ValueError(f"{name} is empty")
    array = np.array(given, dtype=np.float64, order="C")
    require(np.isfinite(array), name, array, "finite")
    return frozen(array)


def distributions(name: str, value: ArrayLike, dimensions: int) -> Floats:
    """A probability vector, or a matrix with one in each row. Rows typed to a few digits are normalised."""
    array = real_array(name, value, dimensions)
    require(array >= 0, name, array, "a probability, which cannot be negative")
    with np.errstate(over="ignore"):
        sums = array.sum(axis=-1)
    divisors = normalisers(name, sums, array.shape[-1])
    return array if divisors is None else frozen(array / divisors[..., None])


def normalisers(name: str, sums: Floats, n_entries: int) -> Floats | None:
    """What to divide rows with these sums by, or None if there is no need."""
    error = np.abs(sums - 1)
    # A row that is normalised already keeps its bits, so that saving and loading is exact.
    inexact = error > 2 * n_entries * np.finfo(np.float64).eps
    if not inexact.any():
        return None
    wrong = error > min(_ROUNDING_OF_ENTRY * n_entries, _ROUNDING_OF_ROW) - 1e-12
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f"{name}{''.join(f'[{i}]' for i in index)} (row {index[-1]})" if index else name
        raise ValueError(f"{where} sums to {sums[index]:.6g}, but probabilities must sum to 1")
    return np.where(inexact, sums, 1)


def whole_number(name: str, value: object, minimum: int, maximum: int = 2**62) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} is {value}, but it must be at least {minimum}")
    if value > maximum:
        raise ValueError(f"{name} is {value}, but it must be at most {maximum}")
    return int(value)


def real_number(name: str, value: object, above: float = -np.inf) -> float:
    """A finite number greater than `above`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not above < float(value) < np.inf:
        need = "finite" if above == -np.inf else f"finite and greater than {above:g}"
        raise ValueError(f"{name} is {value}, but it must be {need}")
    return float(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, choices))}")
    return value


def worker_count(workers: int | None) -> int:
    """`workers` as the kernels take it, with 0 for the default."""
    return 0 if workers is None else min(whole_number("workers", workers, 1), 1 << 16)


def random_generator(rng: Seed) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng is {rng!r}, but it must be a seed of at least 0 or a NumPy generator") from None


def check_size(what: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ENTRIES:
        raise ValueError(f"{what} would have shape {shape}, which is over the limit of {MAX_ENTRIES:,} entries")


def batches(n_rows: int, row_size: int = 1) -> Iterator[slice]:
    """Rows of about a million entries at a time. NumPy lets Ctrl-C through only between calls."""
    step = max(1, (1 << 20) // max(row_size, 1))
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))


def check_dense(what: str, n_parameters: int) -> None:
    if n_parameters > MAX_DENSE_PARAMETERS:
        raise ValueError(
            f"{what} takes at most {MAX_DENSE_PARAMETERS:,} parameters, but the model has {n_parameters:,}"
        )
