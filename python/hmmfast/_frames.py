"""pandas and Polars data, recognised without importing either, and columns picked by name."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Names = tuple[str, ...]


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_polars(value: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.Series | polars.DataFrame)


def _is_frame(value: Any) -> bool:
    return (is_pandas(value) or is_polars(value)) and len(value.shape) == 2


def _is_row(y: Any, names: Names) -> bool:
    """As `frame.iloc[t]` gives it: a pandas Series with the columns for its index."""
    is_labelled = is_pandas(y) and y.ndim == 1 and y.index.nlevels == 1 and y.index.dtype.kind in "OU"
    return is_labelled and all(name in y.index for name in names)


def _starts_batch(y: Any) -> bool:
    return isinstance(y, list | tuple) and len(y) > 0 and len(getattr(y[0], "shape", ())) > 0


def polars_array(y: Any) -> NDArray[Any]:
    """Nulls become NaN among numbers, and None among labels."""
    if len(y.shape) == 2:
        # A column at a time, since Polars would make numbers of the dates in a mixed frame.
        columns = [polars_array(column) for column in y.get_columns()]
        if any(column.dtype.kind not in "biuf" for column in columns):
            columns = [np.fromiter(column.to_list(), object, len(y)) for column in y.get_columns()]
        return np.column_stack(columns) if len(columns) > 1 else columns[0][:, None] if columns else np.empty((0, 0))
    polars = sys.modules["polars"]
    is_foreign = y.dtype.is_decimal() or str(y.dtype).endswith("128") or y.dtype == polars.Null
    return (y.cast(polars.Float64) if is_foreign or (y.dtype == polars.Boolean and y.has_nulls()) else y).to_numpy()


def checked_names(columns: Iterable[str] | None, n_columns: int) -> Names | None:
    if columns is None:
        return None
    if isinstance(columns, bytes | set | frozenset) or not isinstance(columns, Iterable):
        raise TypeError(f"columns must be a list of names, not {type(columns).__name__}")
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    seen = set()
    for index, name in enumerate(names):
        if not isinstance(name, str):
            raise TypeError(f"columns[{index}] is {name!r}, but a name must be a string")
        if name in seen:
            raise ValueError(f"columns[{index}] is {name!r}, which comes twice")
        seen.add(name)
    if len(names) != n_columns:
        raise ValueError(f"columns has {len(names)} name(s), but the emission takes {n_columns} column(s)")
    return tuple(map(str, names))


def names_in(y: Any) -> Names | None:
    """The columns of a frame, or of the first frame in a list, if they are distinct strings."""
    frame = next(filter(_is_frame, y), None) if _starts_batch(y) else y
    if not _is_frame(frame):
        return None
    names = tuple(frame.columns)  # type: ignore[union-attr]
    return names if all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names) else None


def picked(y: Any, names: Names | None, argument: str = "y") -> Any:
    """Frames, alone or in a list, cut down to the named columns in their order. Anything else is left as it is."""
    if names is None or type(y) is np.ndarray:
        return y
    if _starts_batch(y):
        return [
            item if type(item) is np.ndarray else picked(item, names, f"{argument}[{s}]") for s, item in enumerate(y)
        ]
    if _is_row(y, names):
        y = y.to_frame().T.infer_objects()
    if not _is_frame(y):
        return y
    present = list(y.columns)
    if tuple(present) == names:
        return y
    for name in names:
        if name not in present:
            shown = ", ".join(map(repr, present[:12])) + ", ..." * (len(present) > 12)
            raise ValueError(f"{argument} has no column {name!r}, which the model needs; its columns are {shown}")
        if present.count(name) > 1:
            raise ValueError(f"{argument} has {present.count(name)} columns named {name!r}")
    # By position, since Polars reads some names as patterns.
    positions = [present.index(name) for name in names]
    return y.iloc[:, positions] if is_pandas(y) else type(y)([y.to_series(position) for position in positions])


def categories_of(y: Any) -> Any:
    return None
