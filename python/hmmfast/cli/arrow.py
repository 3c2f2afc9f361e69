"""Between NumPy, Arrow and text. Arrow's own conversions import pandas, which doubles the start-up."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmmfast._util.checks import Floats
from hmmfast.cli.batches import Arrow


def whole(column: "pa.ChunkedArray[Any]") -> Arrow:
    chunks: list[Any] = column.chunks
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def to_numpy(array: Arrow, dtype: type) -> NDArray[Any]:
    """The entries of an array that stores `dtype`. Those that are null hold anything."""
    data: Any = array.buffers()[1]
    return np.frombuffer(data or b"", dtype, array.offset + len(array))[array.offset :]


def is_valid(array: Arrow) -> NDArray[np.bool_]:
    """Whether each entry is other than null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    bitmap: Any = array.buffers()[0]
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def to_floats(array: Arrow) -> Floats:
    """Of numbers of any type, with NaN for null."""
    values = to_numpy(array if array.type == pa.float64() else array.cast(pa.float64(), safe=False), np.float64)
    return np.where(is_valid(array), values, np.nan) if array.null_count else values


def to_arrow(values: NDArray[Any]) -> Arrow:
    buffers: Any = [None, pa.py_buffer(np.ascontiguousarray(values).data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind)


def parsed(array: Arrow, has_points: bool) -> Arrow | None:
    """Text as integers or, if a point is known to mark decimals, as floats. None if Arrow cannot read it so."""
    kinds: list[pa.DataType] = [pa.int64(), pa.float64()] if has_points else [pa.int64()]
    for kind in kinds if array.type == pa.string() else ():
        with suppress(pa.ArrowInvalid):
            array[:50].cast(kind)  # a cast that fails goes on to the last entry
            return array.cast(kind)
    return None


def plain(array: Arrow) -> Arrow:
    """As numbers, times or strings, which all of Arrow's functions take. Any other type becomes its text."""
    kind = array.type
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if is_number(kind) or kind == pa.string() or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return array
    if isinstance(array, pa.ExtensionArray) and pa.types.is_integer(array.storage.type):
        return array.storage
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array([None if entry is None else str(entry) for entry in array.to_pylist()], pa.string())


def texts(array: Arrow) -> list[str]:
    """Trimmed, and empty for null."""
    return [text.strip() if text else "" for text in array.cast(pa.string()).to_pylist()]


def distinct(array: Arrow) -> tuple[list[str], NDArray[np.int32]]:
    """The different entries as trimmed text, in order of appearance, and which of them each entry is."""
    encoded = array.dictionary_encode(null_encoding="encode")
    return texts(encoded.dictionary), to_numpy(encoded.indices, np.int32)
