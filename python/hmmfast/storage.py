"""Models and checkpoints as pickles, and as files of versioned JSON that `loading` reads."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Self, TypeVar

import numpy as np

FORMAT_VERSION = 2
"""Each class's `_restore` also takes the fields of earlier versions, since pickles carry no version."""


class Storable:
    """Pickles and saves through the same fields: plain values, arrays, and other storable objects."""

    __slots__ = ()
    _holds_code = False
    """Whether a field is a function, which a pickle can name and a file cannot."""

    def _fields(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        """Check and rebuild. An array may come back as nested lists."""
        return cls(**fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._restore, (self._fields(),)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `hmmfast.load` reads back exactly. If that fails, any earlier file is left whole."""
        content = dumps(self)
        with atomic_file(path) as file:
            file.write(content)


Kind = TypeVar("Kind", bound=Storable)


def dumps(value: Storable, **notes: Any) -> bytes:
    """The content of its file. `notes` are further fields, for a class whose `_restore` passes over them."""
    import json

    document = {"format": "hmmfast", "version": FORMAT_VERSION, **_encode(value), **notes}
    # Piece by piece, since json.dumps would keep Ctrl-C waiting on a large model.
    return "".join(json.JSONEncoder(allow_nan=False).iterencode(document)).encode() + b"\n"


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
        with open(path, "wb") as device:
            yield device
        return
    target = os.path.realpath(path)
    partial = f"{target}.{os.urandom(4).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            os.chmod(partial, os.stat(target).st_mode)
        os.replace(partial, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, partial):
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.exists(partial):
            os.remove(partial)


class Immutable(Storable):
    """Attributes are set once, through `_set`. Cached properties still work."""

    def _set(self, **attributes: Any) -> None:
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: make a new one to change {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __repr__(self) -> str:
        return described(self, self._fields())


def fields_of(value: Storable) -> dict[str, Any]:
    return value._fields()


def restored(kind: type[Kind], fields: dict[str, Any]) -> Kind:
    return kind._restore(fields)


def replaced(value: Kind, **changes: Any) -> Kind:
    """A copy with some of its fields changed."""
    return value._restore(value._fields() | changes)


def described(value: object, fields: dict[str, Any]) -> str:
    """As a call of its class, with long arrays cut short."""

    def short(field: object) -> str:
        if not isinstance(field, np.ndarray):
            return repr(field)
        return " ".join(np.array2string(field, precision=4, threshold=64, edgeitems=2, separator=", ").split())

    arguments = (f"{name}={short(field)}" for name, field in fields.items() if field is not None)
    return f"{type(value).__name__}({', '.join(arguments)})"


def stored_array(name: str, value: Any, shape: tuple[int, ...], dtype: type = np.float64) -> Any:
    """A checkpoint's array, checked to have the shape that its model implies. One dimension may be -1."""
    array: Any = np.array(value, dtype=dtype)
    try:
        return array.reshape(shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}") from None


def _encode(value: Any) -> Any:
    module = type(value).__module__
    if isinstance(value, Storable) and module.startswith("hmmfast.") and not value._holds_code:
        name = ("continuous." if module.startswith("hmmfast.continuous.") else "") + type(value).__name__
        return {"type": name, **_encode(value._fields())}
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.size > 1 << 20:
        return [_encode(row) for row in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind != "f" or np.isfinite(value).all() else _encode(value.tolist())
    if hasattr(value, "tocsr"):
        return {"type": "sparse", **_encode({"values": value.data, "columns": value.indices, "starts": value.indptr})}
    if isinstance(value, dict):
        return {key: _encode(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    name = type(value).__name__
    raise TypeError(f"{name} is not one of hmmfast's own classes, so it cannot be saved; pickle it instead")
