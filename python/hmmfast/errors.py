"""The one exception that hmmfast adds, and the place in the data that any error carries."""

import re
from typing import NamedTuple, TypeVar

Error = TypeVar("Error", bound=Exception)


class ImpossibleSequenceError(ValueError):
    """The data has probability zero: no path explains sequence number `sequence` up to and including `index`."""

    def __init__(self, sequence: int, index: int, cause: str | None = None) -> None:
        super().__init__(*((sequence, index) if cause is None else (sequence, index, cause)))
        self._cause = cause
        self.sequence = sequence
        self.index = index

    def __str__(self) -> str:
        if self._cause is not None:
            return f"sequence {self.sequence} is impossible from index {self.index}: {self._cause}"
        return (
            f"y is impossible under this model from index {self.index} of sequence {self.sequence}: "
            "no state that can be reached there can emit that observation"
        )


class Place(NamedTuple):
    """Of one observation. `sequence` is None if there is only one, or if the message names it as y[s]."""

    row: int
    sequence: int | None = None

    def __str__(self) -> str:
        return f"index {self.row}" + ("" if self.sequence is None else f" of sequence {self.sequence}")


def at(place: Place, error: Error) -> Error:
    """An error whose message has `str(place)` in it, with that place as data."""
    vars(error)["place"] = place
    return error


def in_item(item: int, error: Error) -> Error:
    """An error whose message calls a sequence y[item], with that number as data."""
    vars(error)["item"] = item
    return error


def renumbered_error(error: Exception, first_sequence: int, first_row: int) -> Exception:
    """The same error, for data that turns out to be a part of more, which begins at this sequence or this row."""
    if isinstance(error, ImpossibleSequenceError):
        return ImpossibleSequenceError(first_sequence + error.sequence, first_row + error.index, *error.args[2:])
    message = str(error)
    place = vars(error).get("place")
    item = vars(error).get("item")
    if place is not None:
        moved = Place(first_row + place.row, None if place.sequence is None else first_sequence + place.sequence)
        message = message.replace(f"at {place}", f"at {moved}", 1)
        # An input's error also has its row among all the sequences, which no part knows of the earlier ones.
        message = message.replace(f"{moved} (row {place.row})", f"{moved} (row {moved.row})", 1)
        message = re.sub(rf"in row \d+, (at {moved})", r"\1", message) if first_sequence else message
        place = moved
    if item is not None:
        message = message.replace(f"y[{item}]", f"y[{first_sequence + item}]")
        item = first_sequence + item
    result = TypeError(message) if isinstance(error, TypeError) else ValueError(message)
    vars(result).update(place=place, item=item)
    return result
