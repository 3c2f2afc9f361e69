"""Models made of the user's own functions."""

import os
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from hmmfast._util.checks import Floats, frozen
from hmmfast.storage import Immutable

Function = Callable[..., Any]


class FunctionModel(Immutable):
    _holds_code = True

    def _set_functions(self, **functions: object) -> None:
        for name, function in functions.items():
            if not callable(function) and not ("initial" in name and function is None):
                raise TypeError(f"{name} must be a function of arrays, not {function!r:.80}")
        self._set(**functions)

    def _fields(self) -> dict[str, Any]:
        return dict(vars(self))

    def _call(self, name: str, *arguments: Floats) -> Any:
        """Overflow is judged by the values that come back, so it need not warn."""
        try:
            with np.errstate(all="ignore"):
                return getattr(self, name)(*(frozen(argument.view()) for argument in arguments))
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError):
                raise
            raise type(error)(
                f"{name} failed: {error}. It must take {len(arguments)} read-only NumPy array(s), so write it with "
                "NumPy's functions, and with np.where in place of `if`"
            ) from error

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} is made of functions, so it cannot be saved; pickle it instead")


def returned_array(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must return real numbers, not {type(value).__name__} of {array.dtype}")
    try:
        return np.broadcast_to(array.astype(np.float64, copy=False), shape)
    except ValueError:
        raise ValueError(f"{name} returned shape {array.shape} for arguments of shape {shape}") from None


def describe_call(name: str, arguments: tuple[Floats, ...], where: Any) -> str:
    """The call that gave the first entry for which `where` is true."""
    index = np.unravel_index(where.argmax(), where.shape)
    return f"{name}({', '.join(f'{np.broadcast_to(argument, where.shape)[index]:.10g}' for argument in arguments)})"
