"""What the kernels may be given. Anything else is the host's to answer, or to refuse in its own words."""

from typing import Any

import numpy as np

from hmmcore.base.types import Floats, Integers
from hmmcore.compat.bounds import are_within
from hmmfast.accel._patches import require

WORKERS = 0  # as many as the work repays
_READABLE = frozenset(map(np.dtype, "bhilqBHILQfd"))


def is_table(values: Any) -> bool:
    return type(values) is np.ndarray and values.ndim == 2 and values.size > 0 and values.dtype in _READABLE


def is_finite_table(values: Any) -> bool:
    """The kernels would take NaN for a missing value."""
    return is_table(values) and (values.dtype.kind != "f" or bool(np.isfinite(values).all()))


def finite(values: Any, shape: tuple[int, ...], least: float = -np.inf) -> Floats:
    """A parameter of the given shape, with no entry under `least`."""
    require(isinstance(values, np.ndarray) and values.shape == shape and values.size and values.dtype in _READABLE)
    values = np.asarray(values, np.float64)
    require(are_within(values.ravel(), least))
    return values


def log_table(values: Any) -> Floats:
    """Logarithms, of which any may be -inf."""
    require(is_table(values) and values.max() < np.inf)
    return np.asarray(values, np.float64)


def offsets_of(lengths: Any, total: int) -> Integers | None:
    if lengths is None:
        return None
    require(isinstance(lengths, list | tuple | np.ndarray))
    lengths = np.asarray(lengths)
    require(lengths.ndim == 1 and lengths.size and lengths.dtype.kind in "iu")
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:], dtype=np.int64)
    require(offsets[-1] == total and lengths.min() > 0 and lengths.max() <= total)
    return offsets if len(lengths) > 1 else None


def total_of(log_probs: float | Floats) -> float:
    """Impossible data, and values that a family cannot take, are the host's."""
    total = log_probs if isinstance(log_probs, float) else float(log_probs.sum())
    require(-np.inf < total < np.inf)
    return total
