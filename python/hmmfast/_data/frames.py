"""Frames and series of any library: their names, their nulls and their categories.

narwhals reads them, and pyarrow first takes in whatever only offers the Arrow interface. Neither is imported for an
array or a list. pandas is also known by itself, for its index, and because its columns may have any names or none.
"""

import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

Names = tuple[str, ...]
Label = str | int | float
"""What a model can save as a symbol."""

Column: TypeAlias = "nw.Series[Any]"
Table: TypeAlias = "nw.DataFrame[Any]"

_NEVER_FRAMES = (np.ndarray, list, tuple, float, int, str, bytes, np.generic, numbers.Number, range, type(None))
_MOST_LISTED = 12
# As Polars and Arrow name the types that their own conversions to NumPy get right, with NaN for a null.
_PLAIN_TYPES = frozenset({"Float64", "Float32", "Int64", "Int32", "double", "float", "int64", "int32"})


def listed(items: Sequence[object]) -> str:
    """The first few, for a message."""
    shown = ", ".join(map(repr, items[:_MOST_LISTED]))
    return shown if len(items) <= _MOST_LISTED else f"{shown}, ..."


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def _offers_arrow(value: object) -> bool:
    return hasattr(type(value), "__arrow_c_stream__") or hasattr(type(value), "__arrow_c_array__")


def _wrapped(value: Any) -> "Table | Column | nw.LazyFrame[Any] | None":
    """As narwhals holds it, if it knows the library. Nothing is read or computed."""
    if isinstance(value, _NEVER_FRAMES):
        return None
    import narwhals.stable.v2 as nw

    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(value, (pandas.Index, pandas.api.extensions.ExtensionArray)):
        value = pandas.Series(value, copy=False)
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, (nw.DataFrame, nw.Series, nw.LazyFrame)) else None


def _through_arrow(value: Any) -> Any:
    """A pyarrow table, or a chunked array if the data is not made of named fields."""
    try:
        import pyarrow as pa
    except ImportError:
        raise ImportError(f"{type(value).__name__} is read through pyarrow: pip install pyarrow") from None
    is_stream = hasattr(value, "__arrow_c_stream__")
    column = pa.chunked_array(value if is_stream else [pa.array(value)])
    if not pa.types.is_struct(column.type):
        return column
    return pa.table(column.flatten(), names=[field.name for field in column.type])


def _loaded(value: Any) -> "Table | Column | None":
    """A frame or a series in memory, or None for anything else. A lazy frame is computed, and a stream is used up."""
    if isinstance(value, _NEVER_FRAMES):
        return None
    import narwhals.stable.v2 as nw

    wrapped = _wrapped(value)
    if wrapped is None and _offers_arrow(value):
        wrapped = _wrapped(_through_arrow(value))
    return wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped


def is_sequence(item: object) -> bool:
    """Whether an entry of a list is a whole sequence: an array, a series or a frame, but not a list, which is a row."""
    if isinstance(item, _NEVER_FRAMES):
        return isinstance(item, np.ndarray) and item.ndim > 0
    return _offers_arrow(item) or getattr(item, "ndim", 0) > 0 or _wrapped(item) is not None


def is_sample(y: object) -> bool:
    """What a model's `sample` returns: a pair of arrays, of which only one is observations."""
    return isinstance(y, tuple) and hasattr(y, "observations")


def holds_sequences(y: Any) -> bool:
    """Whether it is many sequences: a list of them, or the array of objects that NumPy makes of ragged ones."""
    if isinstance(y, (list, tuple)):
        return len(y) > 0 and is_sequence(y[0]) and not is_sample(y)
    if isinstance(y, np.ndarray) and y.dtype.kind == "O" and y.ndim == 1 and len(y) > 0:
        return isinstance(y[0], (list, tuple)) or is_sequence(y[0])
    return False


def _columns_of(y: Any) -> "tuple[list[Column], bool] | None":
    """The columns of a frame, or a series as one; and whether it is a frame."""
    if is_pandas(y) and y.ndim == 2:
        import narwhals.stable.v2 as nw

        return [nw.from_native(column, series_only=True) for _, column in y.items()], True
    loaded = _loaded(y)
    if loaded is None:
        return None
    import narwhals.stable.v2 as nw

    if isinstance(loaded, nw.Series):
        return [loaded], False
    return [loaded.get_column(name) for name in loaded.columns], True


def _as_label(category: object) -> Label:
    category = category.item() if isinstance(category, np.generic) else category
    return category if isinstance(category, Label) else str(category)


def _declared_categories(column: Column) -> list[object] | None:
    import narwhals.stable.v2 as nw

    if column.dtype not in (nw.Categorical, nw.Enum):
        return None
    if column.dtype == nw.Categorical and column.implementation.is_polars():
        # It declares none: all such columns share one growing pool of strings, and sort as text.
        return sorted(column.drop_nulls().unique().to_list())
    if len(column) == 0 and column.implementation.is_pyarrow():
        return []  # it may have no chunk, and so no dictionary
    if column.implementation.is_pandas_like() and hasattr(column.to_native().dtype, "pyarrow_dtype"):
        column = nw.from_native(_through_arrow(column.to_arrow()), series_only=True)  # pandas gives it no `cat`
    return column.cat.get_categories().drop_nulls().to_list()


def categories_of(y: Any) -> list[Label] | None:
    """The declared categories, in their order, of a categorical series or one-column frame. Otherwise None.

    For a list of such sequences, they are those of each in turn. A category that cannot be saved, such as an interval
    or a date, is given as its `str`, which is also how `frame_array` reads it.
    """
    if holds_sequences(y):
        union: dict[Label, None] = {}
        for sequence in y:
            categories = categories_of(sequence)
            if categories is None:
                return None
            union.update(dict.fromkeys(categories))
        return list(union)
    found = None if _is_plain(y) else _columns_of(y)
    if found is None or len(found[0]) != 1:
        return None
    declared = _declared_categories(found[0][0])
    return None if declared is None else [_as_label(category) for category in declared]


def _present_values(column: Column) -> NDArray[Any]:
    """Of a column that has no nulls."""
    declared = _declared_categories(column) or []
    if all(isinstance(category, Label) for category in declared):
        return column.to_numpy()
    return np.array([_as_label(value) for value in column.to_list()], object)


def _column_array(column: Column) -> NDArray[Any]:
    """Nulls become NaN among numbers, and None among anything else."""
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    if dtype.is_numeric():
        is_foreign = isinstance(dtype, (nw.Decimal, nw.Int128, nw.UInt128))
        return (column.cast(nw.Float64) if is_foreign else column).to_numpy()
    if column.null_count() == 0:
        return _present_values(column)
    # Each library has its own idea of a null in NumPy, and Arrow's dictionaries give some category for it.
    is_present = ~column.is_null().to_numpy()
    if not is_present.any():
        return np.full(len(column), np.nan)
    present = _present_values(column.drop_nulls())
    shape = (len(column), *present.shape[1:])
    array = np.full(shape, np.nan) if present.dtype.kind in "biuf" else np.full(shape, None, object)
    array[is_present] = _as_objects(present) if array.dtype.kind == "O" else present
    return array


def _as_objects(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy would turn times in nanoseconds into plain integers, which a model would then accept."""
    return np.fromiter(array, object, len(array)) if array.dtype.kind in "mM" else array.astype(object, copy=False)


def _is_plain(y: Any) -> bool:
    """Whether it is in memory and holds only ordinary numbers. narwhals would take longer than a short call does."""
    if is_pandas(y):
        dtypes = y.dtypes.tolist() if y.ndim == 2 else [y.dtype]
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    library = type(y).__module__.partition(".")[0]
    if library not in ("polars", "pyarrow") or not hasattr(type(y), "__array__"):
        return False
    if library == "polars":
        dtypes = y.dtypes if len(y.shape) == 2 else [y.dtype]
    else:
        dtypes = y.schema.types if hasattr(y, "schema") else [y.type]
    return len(dtypes) > 0 and _PLAIN_TYPES.issuperset(map(str, dtypes))


def column_arrays(y: Any) -> list[NDArray[Any]] | None:
    """Each column of a frame, in a type of its own; or a series as one. None if `y` is neither."""
    found = _columns_of(y)
    return None if found is None else [_column_array(column) for column in found[0]]


def frame_array(y: Any) -> NDArray[Any] | None:
    """A series as (T,), or a frame as (T, D), of objects unless every column holds numbers. None if `y` is neither."""
    if _is_plain(y):
        array = np.asarray(y) if type(y).__module__.startswith("pyarrow") else y.to_numpy()
        return y.to_numpy(np.float64) if array.dtype.kind == "O" else array  # booleans beside numbers
    found = _columns_of(y)
    if found is None:
        return None
    columns, is_frame = found
    arrays = [_column_array(column) for column in columns]
    if not is_frame:
        return arrays[0]
    if len(arrays) == 1:
        return arrays[0][:, None] if arrays[0].ndim == 1 else arrays[0]
    if any(array.dtype.kind not in "biuf" for array in arrays):
        arrays = [_as_objects(array) for array in arrays]
    return np.column_stack(arrays) if arrays else np.empty((0, 0))


def column_names(y: Any) -> list[object] | None:
    """Those of a frame, whatever their type. None for anything else. A stream is left unread."""
    if is_pandas(y):
        return y.columns.tolist() if y.ndim == 2 else None
    wrapped = _wrapped(y)
    if wrapped is not None:
        return list(wrapped.collect_schema().names()) if hasattr(wrapped, "collect_schema") else None
    if not _offers_arrow(y):
        return None
    if hasattr(y, "read_next_batch"):
        return list(y.schema.names)
    return column_names(_through_arrow(y))


def series_name(y: Any) -> object:
    """None unless `y` is a series that has one."""
    wrapped = None if is_pandas(y) and y.ndim == 2 else _wrapped(y)
    return getattr(wrapped, "name", None)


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
    for sequence in y if holds_sequences(y) else [y]:
        if type(sequence) is not np.ndarray and (present := column_names(sequence)) is not None:
            names = tuple(name for name in present if isinstance(name, str))
            return names if 0 < len(set(names)) == len(present) else None
    return None


def _is_row(y: Any, names: Names) -> bool:
    """As `frame.iloc[t]` gives it: a pandas Series with the columns for its index."""
    is_labelled = y.ndim == 1 and y.index.nlevels == 1 and y.index.dtype.kind in "OU"
    return is_labelled and all(name in y.index for name in names)


def _has_only(y: Any, names: Names) -> bool:
    """For plain data of Arrow or Polars: whether it is a series, or has just these columns in this order."""
    present = y.column_names if hasattr(y, "column_names") else getattr(y, "columns", names)
    return tuple(present) == names


def _positions(names: Names, present: list[object], argument: str) -> list[int]:
    for name in names:
        if name not in present:
            raise ValueError(
                f"{argument} has no column {name!r}, which the model needs; its columns are {listed(present)}. Rename "
                "that column, or read by position with model.with_columns(None)"
            )
        if present.count(name) > 1:
            raise ValueError(f"{argument} has {present.count(name)} columns named {name!r}: drop all but one")
    return [present.index(name) for name in names]


def picked(y: Any, names: Names | None, argument: str = "y") -> Any:
    """Frames, alone or in a list, cut down to the named columns in their order. Anything else is left as it is.

    With or without names, the result is in memory, and so can be read more than once.
    """
    if holds_sequences(y):
        items = [
            item if type(item) is np.ndarray else picked(item, names, f"{argument}[{s}]") for s, item in enumerate(y)
        ]
        return np.fromiter(items, object, len(items)) if isinstance(y, np.ndarray) else items
    if is_pandas(y):
        if names is not None and _is_row(y, names):
            y = y.to_frame().T.infer_objects()
        if names is None or y.ndim == 1 or tuple(present := y.columns.tolist()) == names:
            return y
        return y.take(_positions(names, present, argument), axis=1)
    if isinstance(y, _NEVER_FRAMES) or (_is_plain(y) and (names is None or _has_only(y, names))):
        return y
    import narwhals.stable.v2 as nw

    loaded = _loaded(y)
    if loaded is None:
        return y
    if names is None or isinstance(loaded, nw.Series):
        return loaded
    # By position, since Polars reads some names as patterns.
    return loaded[:, _positions(names, list(loaded.columns), argument)]
