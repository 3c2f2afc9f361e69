"""Errors that name the argument, for calls to hmmcore.api from Python.

Cython converts typed arguments before a function's body runs, and its errors do not say which one it refused.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class _Array(NamedTuple):
    """What an argument must be."""

    dtype: str
    shape: str
    is_result: bool = False
    is_c_ordered: bool = False


_ARRAYS = {
    "log_densities": _Array("float64", "(T, N)"),
    "transition": _Array("float64", "(N, N)"),
    "initial": _Array("float64", "(N,)"),
    "filtered": _Array("float64", "(T, N)", is_result=True, is_c_ordered=True),
    "posterior": _Array("float64", "(T, N)", is_result=True, is_c_ordered=True),
    "counts": _Array("float64", "(N, N)", is_result=True),
    "states": _Array("int32", "(T,)", is_result=True),
}


def _check_array(name: str, value: object) -> None:
    need = _ARRAYS[name]
    cure = f"give np.asarray({name}, np.{need.dtype})"
    if need.is_result:
        cure = f"give np.empty({need.shape}, np.{need.dtype}), which the call fills"
    elif hasattr(value, "toarray"):
        cure = f"give {name}.toarray()"
    try:
        array = value if isinstance(value, np.ndarray) else np.asarray(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}; {cure}") from None
    if array.dtype != need.dtype:
        raise ValueError(f"{name} holds {array.dtype}, but it must hold {need.dtype}; {cure}") from None
    if array.ndim != (1 if need.shape.endswith(",)") else 2):
        raise ValueError(f"{name} has shape {array.shape}, but it must be {need.shape}") from None
    if need.is_result and not array.flags.writeable:
        raise ValueError(f"{name} is read-only; {cure}") from None
    if need.is_c_ordered and not array.flags.c_contiguous:
        raise ValueError(f"{name} is not contiguous in C order; {cure}") from None


def _check_workers(workers: object) -> None:
    need = "a number of threads, or 0 for the default"
    try:
        count = operator.index(workers)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"workers is {workers!r}, but it must be {need}") from None
    if abs(count) >= 2**31:
        raise ValueError(f"workers is {count}, but it must be {need}") from None


def with_named_errors(function: Callable[..., float], *results: str) -> Callable[..., float]:
    """`function`, whose arguments are looked at only once it has failed. `results` names those that it fills."""
    names = ("log_densities", "transition", "initial", *results, "lengths", "workers")

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> float:
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError, BufferError, OverflowError):
            given = dict(zip(names, arguments, strict=False)) | keywords
            for name in names:
                if name in _ARRAYS and given.get(name) is not None:
                    _check_array(name, given[name])
            _check_workers(given.get("workers", 0))
            raise

    return call
