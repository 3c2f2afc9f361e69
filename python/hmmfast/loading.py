"""Reading the files that `storage` writes. Loading builds only hmmfast's own classes, and runs no code."""

import importlib
import os
from typing import Any

import numpy as np

from hmmfast.emissions.lookup import BY_CLASS_NAME
from hmmfast.storage import FORMAT_VERSION, Storable, restored

# Beside the families. A module is imported only if a file needs it.
_MODULES = {
    "HMM": "model",
    "Linear": "linear",
    "Rates": "transitions.rates",
    "Filter": "streams.filter",
    "FixedLagSmoother": "streams.smoother",
    "Decoder": "streams.decoder",
    "Trellis": "trellis",
    "TrellisFilter": "streams.filter",
    "TrellisDecoder": "streams.decoder",
    "RecursiveEstimator": "learning.recursive",
    "Gain": "learning.gradient",
    "Domain": "learning.gradient",
    "continuous.Decoder": "continuous.decoder",
    "continuous.LinearModel": "continuous.linear",
    "continuous.Normal": "continuous.noise",
    "continuous.Laplace": "continuous.noise",
    "continuous.Huber": "continuous.noise",
    "continuous.PowerExponential": "continuous.noise",
    "continuous.LightTailedNormal": "continuous.noise",
}
SAVED_TYPES = (*BY_CLASS_NAME, *_MODULES)


def _saved_type(name: str) -> type[Storable]:
    if name in BY_CLASS_NAME:
        return BY_CLASS_NAME[name]
    return getattr(importlib.import_module(f"hmmfast.{_MODULES[name]}"), name.removeprefix("continuous."))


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
    return restored(_saved_type(name), fields)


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
