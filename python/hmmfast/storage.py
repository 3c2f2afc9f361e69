"""Models and checkpoints as versioned JSON. Loading builds only the classes listed here, and runs no code."""

import importlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import IO, Any, Self

import numpy as np

FORMAT_VERSION = 2
"""Each class's `_restore` also takes the fields of earlier versions, since pickles carry no version."""

# By their names in the package.
SAVED_TYPES = (
    "HMM",
    "Categorical",
    "Gaussian",
    "Poisson",
    "Precomputed",
    "Autoregressive",
    "Distribution",
    "GaussianMixture",
    "Independent",
    "Multinomial",
    "MultivariateGaussian",
    "Filter",
    "FixedLagSmoother",
    "Decoder",
    "RecursiveEstimator",
    "Gain",
    "Domain",
    "continuous.Decoder",
    "continuous.LinearModel",
    "continuous.Normal",
    "continuous.Laplace",
    "continuous.Huber",
    "continuous.PowerExponential",
    "continuous.LightTailedNormal",
)


def _saved_type(name: str) -> Any:
    return attrgetter(name)(importlib.import_module("hmmfast"))


class Storable:
    """Pickles and saves through the same fields: plain values, arrays, and other storable objects."""

    __slots__ = ()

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
        def short(value: object) -> str:
            if not isinstance(value, np.ndarray):
                return repr(value)
            return " ".join(np.array2string(value, precision=4, threshold=64, edgeitems=2, separator=", ").split())

        arguments = (f"{name}={short(value)}" for name, value in self._fields().items() if value is not None)
        return f"{type(self).__name__}({', '.join(arguments)})"


def stored_array(name: str, value: Any, shape: tuple[int, ...], dtype: type = np.float64) -> Any:
    """A checkpoint's array, checked to have the shape that its model implies. One dimension may be -1."""
    array: Any = np.array(value, dtype=dtype)
    try:
        return array.reshape(shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}") from None


def _encode(value: Any) -> Any:
    if isinstance(value, Storable):
        name = "continuous." * type(value).__module__.startswith("hmmfast.continuous.") + type(value).__name__
        if name not in SAVED_TYPES or type(value) is not _saved_type(name):
            raise TypeError(f"{name} is not one of hmmfast's own classes, so it cannot be saved; pickle it instead")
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
    return value


def _sparse_matrix(values: Any, columns: Any, starts: Any) -> Any:
    """SciPy's own check passes over `starts` that end at zero, and its routines then read out of bounds."""
    from scipy.sparse import csr_array

    if any(indices.ndim != 1 or indices.dtype.kind != "i" for indices in (columns, starts)):
        raise ValueError("the columns and starts of a sparse matrix must be lists of whole numbers")
    if starts[0] != 0 or starts[-1] != len(columns) or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"the starts of a sparse matrix must rise from 0 to its {len(columns)} entries")
    return csr_array((values, columns, starts), 2 * (len(starts) - 1,))


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _decode(entry) for key, entry in value.items() if key != "type"}
    name = value.get("type")
    if name is None:
        return fields
    if name == "float":
        return float(fields["value"])
    if name == "sparse":
        return _sparse_matrix(*(np.array(fields[key]) for key in ("values", "columns", "starts")))
    if name not in SAVED_TYPES:
        raise ValueError(f"{name!r} is not a type that this release knows")
    return _saved_type(name)._restore(fields)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model or a stream that `save` wrote."""
    import json

    with open(os.fspath(path), "rb") as file:
        content = file.read()
    try:
        document = json.loads(content, parse_float=lambda text: float(text))  # a Python call lets Ctrl-C through
        if not isinstance(document, dict) or document.pop("format", None) != "hmmfast":
            raise ValueError("it was not written by hmmfast")
        version = document.pop("version", None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format version is {version!r}, and this release reads 1 to {FORMAT_VERSION}")
        if not isinstance(loaded := _decode(document), Storable):
            raise ValueError("it holds no model or stream")
        return loaded
    except KeyError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: the field {error} is missing") from None
    except (ValueError, TypeError, ArithmeticError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
