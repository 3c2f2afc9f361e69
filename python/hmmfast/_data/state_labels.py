"""States that the user knows at some steps, by number or by name."""

from collections.abc import Iterable, Sized
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.trellis.checks import states_or_unknown
from hmmfast._data.alphabet import Alphabet
from hmmfast._data.frames import Label, categories_of, column_names, holds_sequences, listed, picked
from hmmfast._data.sequences import Sequences, as_array, gather, is_missing
from hmmfast._data.symbols import as_symbols

StateNames = tuple[Label, ...]

_UNKNOWN = "", -1


def checked_state_names(names: Iterable[Label] | None, n_states: int) -> StateNames | None:
    if names is None:
        return None
    try:
        labels = Alphabet(names).labels
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("symbols", "state_names")) from None
    if len(labels) != n_states:
        raise ValueError(f"state_names has {len(labels)} names, but the model has {n_states} states")
    if any(label in _UNKNOWN for label in labels):
        raise ValueError('state_names cannot have "" or -1, which stand for a state that is not known')
    return labels


def _entries(sequence: Any, name: str) -> NDArray[Any]:
    values = np.array(list(sequence), "U1") if isinstance(sequence, str) else as_array(sequence, name)
    return values.astype(str) if values.dtype.kind == "S" else values


def _spells_out(known_states: Any, y: Any) -> bool:
    """Whether a list has a list or a string for each sequence, and not a label for each step."""
    if not (isinstance(known_states, list | tuple) and known_states):
        return False
    if not isinstance(known_states[0], str):
        return isinstance(known_states[0], list | tuple)
    if not (isinstance(y, list | tuple) and len(y) == len(known_states)):
        return False
    return all(
        isinstance(own, str) and isinstance(item, Sized) and len(own) == len(item) != 1
        for own, item in zip(known_states, y, strict=True)
    )


def _without_column(y: Any, name: str) -> tuple[Any, Any] | None:
    """A frame, or a list of them, parted into the other columns and that one."""
    frames = list(y) if holds_sequences(y) else [y]
    if not all(name in (column_names(frame) or ()) for frame in frames):
        return None
    others = [picked(frame, tuple(str(own) for own in column_names(frame) or () if own != name)) for frame in frames]
    own = [picked(frame, (name,)) for frame in frames]
    return (others, own) if holds_sequences(y) else (others[0], own[0])


class KnownStates(NamedTuple):
    """As they were given."""

    given: Sequences
    labels: list[Label]
    """Those that occur, in sorted or declared order."""

    @classmethod
    def read(cls, known_states: Any, y: Any) -> tuple[Self, Any]:
        """And `y`, less its column of them if `known_states` names one."""
        if isinstance(known_states, str) and (parted := _without_column(y, known_states)):
            y, known_states = parted
        elif isinstance(known_states, str) and (names := column_names(y)) is not None and len(known_states) != len(y):
            raise ValueError(f"known_states is {known_states!r:.40}, but y has only the columns {listed(names)}")
        if _spells_out(known_states, y):
            known_states = [_entries(own, "known_states") for own in known_states]
        given = gather(known_states, encode=_entries, name="known_states")
        if given.values.shape[1:] not in ((), (1,)):
            raise ValueError(f"known_states has shape {given.values.shape}, but it must have one state for each step")
        values = given.values.reshape(-1)
        found = (np.unique(values) if values.dtype.kind in "biuf" else values).tolist()
        present = dict.fromkeys(_as_label(own) for own in dict.fromkeys(found) if not _is_unknown(own))
        declared = [label for label in categories_of(known_states) or () if label in present]
        labels = declared if len(declared) == len(present) else list(as_symbols(list(present)))
        return cls(given._replace(values=values), labels), y

    @property
    def _are_numbers(self) -> bool:
        return not any(isinstance(label, str) for label in self.labels)

    def names_for(self, n_states: int | None) -> StateNames | None:
        """Of a new model's states. None if the labels are just their numbers, or are meant to be."""
        count = len(self.labels) if n_states is None else n_states
        could_be_names = n_states is None or (len(self.labels) == count and 0 not in self.labels)
        if self._are_numbers and (set(self.labels) <= set(range(count)) or not could_be_names):
            return None
        if len(self.labels) > count:
            raise ValueError(f"known_states has {len(self.labels)} labels, {listed(self.labels)}, for {count} states")
        spare = (name for number in range(2 * count) if (name := f"other {number + 1}") not in self.labels)
        return (*self.labels, *(next(spare) for _ in range(count - len(self.labels))))

    def numbered(self, names: StateNames | None, n_states: int) -> Sequences:
        """With a state or -1 for each step. Where the names are words, numbers stand for the states themselves."""
        values = self.given.values
        is_by_number = self._are_numbers and all(isinstance(name, str) for name in names or ())
        if is_by_number and values.dtype.kind in "biuf":
            return self.given._replace(values=states_or_unknown(values, n_states))
        if names is None and not is_by_number:
            raise ValueError(
                f"known_states has the labels {listed(self.labels)}, but the model's states have no names: make it "
                "with state_names=, or give the states' numbers"
            )
        names = tuple(range(n_states)) if is_by_number or names is None else names
        if strangers := [label for label in self.labels if label not in names]:
            raise ValueError(f"known_states has {strangers[0]!r}, but the model's states are {listed(names)}")
        codes = Alphabet(names, skips_unknown=True).encode(values, "known_states")
        return self.given._replace(values=states_or_unknown(codes, n_states))


def _is_unknown(label: object) -> bool:
    return is_missing(label) or label in _UNKNOWN


def _as_label(value: object) -> Label:
    """A column of whole numbers that has gaps comes as floats. What cannot be saved goes by its text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, Label) else str(value)


def lined_up_with(known: Sequences, data: Sequences) -> NDArray[np.int32]:
    """Numbered states, in the order of the data's rows."""
    if len(known.values) != len(data.values):
        raise ValueError(f"known_states has shape {known.values.shape}, but y has {len(data.values)} observations")
    if known.offsets is not None and data.order is None and not np.array_equal(known.offsets, data.bounds):
        raise ValueError("known_states is a list whose sequences do not have the lengths of those of y")
    return data.arranged(known.values)
