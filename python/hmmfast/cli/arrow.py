"""Between NumPy and Arrow by their buffers. Arrow's own conversions import pandas, which doubles the start-up."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def whole(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def to_numpy(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Of an array whose type is `dtype`. Only floats may have nulls, which become NaN."""
    validity, data = array.buffers()
    values: NDArray[Any] = np.frombuffer(data, dtype, array.offset + len(array))[array.offset :]
    if array.null_count == 0:
        return values
    is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[array.offset :][: len(array)]
    return np.where(is_valid.view(bool), values, np.nan)


def to_arrow(values: NDArray[Any]) -> Any:
    buffers: Any = [None, pa.py_buffer(np.ascontiguousarray(values).data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def texts(array: Any) -> list[str]:
    return [text or "" for text in array.cast(pa.string()).to_pylist()]


def distinct(array: Any) -> tuple[list[str], NDArray[np.int32]]:
    """The different entries as trimmed text, in order of appearance, and which of them each entry is."""
    encoded = array.dictionary_encode(null_encoding="encode")
    return [text.strip() for text in texts(encoded.dictionary)], to_numpy(encoded.indices, np.int32)
