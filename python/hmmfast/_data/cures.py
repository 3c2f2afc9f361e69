"""Errors for observations that cannot be read. Each works out what the caller meant, and says how to pass that."""

import datetime
import os
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.frames import column_names, listed
from hmmfast.errors import Place, at

_MIXED_FAMILIES = "use a model whose emission is Independent(Gaussian(...), Categorical(probs, symbols=[...]))"
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def many_sequences(name: str) -> str:
    return f"give many sequences as a list of NumPy arrays, as in [np.asarray(sequence) for sequence in {name}]"


def ragged(name: str) -> ValueError:
    return ValueError(f"{name} has rows of different lengths; {many_sequences(name)}")


def nested(name: str) -> ValueError:
    return ValueError(
        f"{name} has whole sequences among its entries; {many_sequences(name)}, or if they are the rows of one "
        f"sequence, give np.stack({name})"
    )


def records(name: str) -> TypeError:
    return TypeError(f"{name} holds dictionaries; give them as a frame, such as pandas.DataFrame({name})")


def not_an_array(y: object, name: str) -> TypeError:
    """For an object that NumPy takes as one entry."""
    cure = "give an array, a list, a series or a frame"
    if isinstance(y, Mapping):
        cure = f"give columns as a frame, such as pandas.DataFrame({name}), or sequences as list({name}.values())"
    elif isinstance(y, Set):
        cure = "a set has no order, so give a list"
    elif isinstance(y, Iterator) or type(y).__name__ == "dict_values":
        cure = f"give list({name})"
    elif isinstance(y, str | bytes | os.PathLike):
        cure = "if it names a file, read that first, as with numpy.loadtxt or pandas.read_csv"
    elif hasattr(y, "toarray"):
        cure = f"give {name}.toarray()"
    elif hasattr(y, "observations"):
        cure = f"give {name}.observations"
    elif hasattr(y, "states"):
        cure = f"its path is {name}.states"
    elif hasattr(y, "posterior"):
        cure = f"its probabilities are {name}.posterior, and its likeliest states {name}.posterior.argmax(axis=1)"
    elif hasattr(type(y), "ngroups"):
        cure = f"give [group for _, group in {name}]"
    return TypeError(f"{name} must be an array of numbers, not {type(y).__name__}; {cure}")


def _column(y: object, position: int) -> str:
    names = column_names(y)
    return f"column {position if names is None or position >= len(names) else repr(names[position])}"


def _is_numeral(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def not_a_number(y: object, name: str, array: NDArray[Any], index: tuple[int, ...]) -> TypeError | ValueError:
    """`array` is `y` as NumPy holds it, and `index` its first entry that is neither a number nor missing."""
    value = array[index]
    if isinstance(value, list | tuple | np.ndarray):
        return nested(name)
    has_columns = array.ndim == 2 and array.shape[1] > 1
    place = Place(index[0])
    where = f"{place} of {_column(y, index[1])}" if has_columns else place
    cure = ""
    if array.dtype.names:
        cure = f"; give its fields as a frame, such as pandas.DataFrame({name})"
    elif hasattr(value, "as_py"):
        cure = "; give an Arrow scalar's as_py()"
    elif isinstance(value, _TIMES):
        cure = "; leave out the times, which are not observations, or turn them into numbers"
    elif isinstance(value, complex | np.complexfloating):
        cure = f"; give np.abs({name}), or the real and imaginary parts as two columns"
    elif isinstance(value, str | bytes) and _is_numeral(value):
        cure = f"; convert such text, as with np.asarray({name}, float)"
    elif isinstance(value, str | bytes) and has_columns:
        cure = f"; leave that column out, or {_MIXED_FAMILIES}"
    elif isinstance(value, str | bytes):
        cure = "; number such labels, and put NaN for a missing value"
    shown = value.item() if isinstance(value, np.str_ | np.bytes_) else value
    return at(place, TypeError(f"{name} must hold numbers, but has {shown!r:.80} at {where}{cure}"))


def several_label_columns(y: object, name: str, array: NDArray[Any]) -> ValueError:
    """For (T, D) entries that are not all numbers, where one column of labels is wanted."""
    has_text = [any(isinstance(value, str | bytes) for value in column) for column in array.T]
    if any(has_text) and not all(has_text):
        return ValueError(
            f"{name} mixes text, in {_column(y, has_text.index(True))}, with other values, in "
            f"{_column(y, has_text.index(False))}; select only the numeric columns or only one column of labels, or "
            f"{_MIXED_FAMILIES}"
        )
    cure = "select one, or use a model whose emission is Independent, with a Categorical for each"
    if column_names(y) is None:
        cure += f". If each row is a sequence, {many_sequences(name)}"
    return ValueError(f"{name} has {array.shape[1]} columns, but a Categorical takes one: {cure}")


def wrong_shape(y: object, name: str, shape: tuple[int, ...], n_columns: int | None) -> ValueError:
    """`n_columns` is what the model takes, or None for any number."""
    if len(shape) not in (1, 2):
        cure = f"give one observation as [{name}]" if not shape else many_sequences(name)
        return ValueError(f"{name} has shape {shape}, but it must be (T,) or (T, D); {cure}")
    names = column_names(y)
    if names is not None:
        cure = f"select the model's own from {listed(names)}"
    elif len(shape) == 1:
        cure = f"give an array of shape (T, {n_columns}), with a row for each step"
    elif shape[0] == n_columns:
        cure = f"time must run down the rows, so give np.transpose({name})"
    elif n_columns == 1:
        cure = f"select one, or if each row is a sequence, {many_sequences(name)}"
    else:
        cure = "give the columns that the model was made for"
    return ValueError(f"{name} has shape {shape}, but the model takes {n_columns} column(s); {cure}")
