"""The one way from whatever a user passes to the rows that a model's kernels read."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from hmmfast._data.frames import Names, picked
from hmmfast._data.inputs import Inputs
from hmmfast._data.sequences import Encoder, Sequences, as_chunk, concatenate, gather, map_items


class Reader(NamedTuple):
    n_columns: int
    """In the user's data. A kernel's rows have the inputs beside them."""
    encode: Encoder
    """From one sequence's observations or labels to numbers."""
    splits_text: bool
    """Whether a string is a sequence of symbols."""
    inputs: Inputs
    names: Names | None = None
    """By which a frame's columns are picked."""

    def observations(self, y: Any, lengths: ArrayLike | None = None) -> Sequences:
        """One sequence or many, without their inputs."""
        if self.names is not None:
            y = picked(y, self.names)
        return gather(y, lengths, self.n_columns, self.encode, self.splits_text)

    def sequences(self, y: Any, lengths: ArrayLike | None = None) -> Sequences:
        """Whole sequences, with their inputs."""
        return self.inputs.attach(self.observations(y, lengths))

    def chunk(self, y: Any, lengths: ArrayLike | None = None) -> Sequences:
        """What a stream takes, which may be one bare observation. Its inputs wait, since they depend on the past."""
        return self.observations(as_chunk(y, self.n_columns, self.splits_text), lengths)

    def batch(self, items: Iterable[Any]) -> Sequences:
        """Items that are each known to be a sequence, with their inputs."""
        items = map_items(lambda item, name: picked(item, self.names, name), items)
        return self.inputs.attach(concatenate(items, self.encode, self.n_columns))
