"""Checks on arguments. Each error names the argument, the index and the value."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Floats as Floats
from hmmcore.base.types import Integers as Integers

# Quoted, since numpy.random is slow to import.
Seed: TypeAlias = "int | np.random.Generator | None"
OnImpossible: TypeAlias = Literal["raise", "skip"]

MAX_STATES = 16_384  # for whatever holds an (N, N) matrix
MAX_SPARSE_STATES = 65_536
MAX_LEARNED_STATES = 1024  # from a number of states: the search doubles it
MAX_DENSE_PARAMETERS = 8192  # for whatever holds an (r, r) matrix
MAX_INPUTS = 256  # of one Linear, whose design has a row for each pair of them
MAX_HISTORIES = 4096  # of Hamilton's model
MAX_ENTRIES = 2**35
LARGEST_VALUE = 1e140  # of an input, or of an observation that is to be fitted: sums of squares must stay finite

# An entry typed to two decimals is off by less than 0.005; no row of them is forgiven more than this in all.
_ROUNDING_OF_ENTRY = 0.005
_ROUNDING_OF_ROW = 0.025
# A matrix is taken to be transposed if its rows are off by this many times more than its columns are; unless they are
# off by so small a share of their lesser entries that it makes no difference.
_TRANSPOSED_RATIO = 4
_HARMLESS_SHARE = 1e-4
_USE_A_TRELLIS = ". To decode with weights as they are, give their logarithms to hmmfast.Trellis"


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def _subscript(index: tuple[np.intp, ...]) -> str:
    return "".join(f"[{i}]" for i in index)


def require(valid: ArrayLike, name: str, values: NDArray[Any], need: str) -> None:
    """Raise for the first entry of `values` that is not `valid`."""
    valid = np.asarray(valid)
    if not valid.all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(f"{name}{_subscript(index)} is {values[index]}, but it must be {need}")


def regular_array(name: str, value: ArrayLike) -> NDArray[Any]:
    """np.asarray, with an error that names the argument."""
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None


def real_array(name: str, value: ArrayLike, *dimensions: int) -> Floats:
    """A private, read-only, finite and non-empty float64 copy with one of the given numbers of dimensions."""
    given = regular_array(name, value)
    check_size(name, given.shape)
    if given.dtype.kind not in "biuf" and not all(isinstance(entry, numbers.Real) for entry in given.flat):
        entry = next(entry for entry in given.flat if not isinstance(entry, numbers.Real))
        entry = entry.item() if isinstance(entry, np.generic) else entry
        raise TypeError(f"{name} must hold real numbers, in an array or a list, not {entry!r:.80}")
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
    need = "a probability, which cannot be negative"
    if array.max() <= 0:
        need += f"; for logarithms, give np.exp({name})"
    require(array >= 0, name, array, need)
    with np.errstate(over="ignore"):
        sums = array.sum(axis=-1)
    divisors = normalisers(name, sums, array)
    return array if divisors is None else frozen(array / divisors[..., None])


def _check_not_transposed(name: str, sums: Floats, matrices: Any) -> None:
    """For one matrix, dense or sparse, or a stack of them, whose rows have these sums."""
    with np.errstate(over="ignore"):
        column_error = np.abs(matrices.sum(axis=matrices.ndim - 2) - 1).max()
    row_errors = np.abs(sums - 1)
    if not column_error < min(row_errors.max() / _TRANSPOSED_RATIO, _ROUNDING_OF_ROW):
        return
    largest = matrices.max(axis=1).toarray().ravel() if hasattr(matrices, "tocsr") else matrices.max(axis=-1)
    if (row_errors > _HARMLESS_SHARE * (sums - largest) + 1e-12).any():
        index = np.unravel_index(row_errors.argmax(), sums.shape)
        transposed = f"np.transpose({name})" if matrices.ndim == 2 else f"np.swapaxes({name}, 1, 2)"
        raise ValueError(
            f"{name}{_subscript(index)} (row {index[-1]}) sums to {sums[index]:.12g}, while each column sums to 1. "
            f"Each row must be one state's probabilities, so give {transposed}; or, if it is the right way round, "
            "divide each row by its sum"
        )


def normalisers(name: str, sums: Floats, laws: Any) -> Floats | None:
    """What to divide the rows of `laws`, which have these sums, by; or None if there is no need.

    `laws` is a vector, a matrix (dense or sparse) or a stack of matrices.
    """
    n_entries = laws.shape[-1]
    error = np.abs(sums - 1)
    # A row that is normalised already keeps its bits, so that saving and loading is exact.
    inexact = error > 2 * n_entries * np.finfo(np.float64).eps
    if not inexact.any():
        return None
    if laws.ndim > 1:
        _check_not_transposed(name, sums, laws)
    wrong = error > min(_ROUNDING_OF_ENTRY * n_entries, _ROUNDING_OF_ROW) - 1e-12
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f"{name}{_subscript(index)} (row {index[-1]})" if index else name
        raise ValueError(
            f"{where} sums to {sums[index]:.6g}, but probabilities must sum to 1; divide counts or weights by their sum"
            + (_USE_A_TRELLIS if name in ("transition", "transitions") else "")
        )
    return np.where(inexact, sums, 1)


def whole_number(name: str, value: object, minimum: int, maximum: int = 2**62) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        cure = f"; give {int(value)}" if isinstance(value, float) and value.is_integer() else ""
        raise TypeError(f"{name} must be a whole number, not {value!r:.80}{cure}")
    if value < minimum:
        raise ValueError(f"{name} is {value}, but it must be at least {minimum}")
    if value > maximum:
        raise ValueError(f"{name} is {value}, but it must be at most {maximum}")
    return int(value)


def real_number(name: str, value: object, above: float = -np.inf) -> float:
    """A finite number greater than `above`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r:.80}")
    if not above < float(value) < np.inf:
        need = "finite" if above == -np.inf else f"finite and greater than {above:g}"
        raise ValueError(f"{name} is {value}, but it must be {need}")
    return float(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, choices))}")
    return value


def skips_impossible(on_impossible: object) -> bool:
    return one_of("on_impossible", on_impossible, ("raise", "skip")) == "skip"


def worker_count(workers: int | None) -> int:
    """`workers` as the kernels take it, with 0 for the default."""
    if workers is None:
        return 0
    if isinstance(workers, int) and workers < 1:
        raise ValueError(f"workers is {workers}, but it must be at least 1, or None to use every core")
    return min(whole_number("workers", workers, 1), 1 << 16)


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
