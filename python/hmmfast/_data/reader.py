"""The one way from whatever a user passes to the rows that a model's kernels read."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.frames import Names, is_pandas, picked
from hmmfast._data.inputs import Inputs, Source
from hmmfast._data.roles import By, Given, as_input_chunk, as_row, inputs_alone, roles_in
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

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.inputs.sources(self.n_columns)

    def observations(self, y: Any, lengths: ArrayLike | None = None, inputs: Any = None, by: By = None) -> Sequences:
        """One sequence or many, whose inputs are not yet beside them."""
        if inputs is None and by is None and not self.inputs.keys:
            y = y if self.names is None else picked(y, self.names)
            return gather(y, lengths, self.n_columns, self.encode, self.splits_text)
        roles = roles_in(y, Given(lengths, inputs, by), self.sources, self.names)
        return roles.arranged(gather(roles.y, roles.lengths, self.n_columns, self.encode, self.splits_text))

    def sequences(self, y: Any, lengths: ArrayLike | None = None, inputs: Any = None, by: By = None) -> Sequences:
        """Whole sequences, with their inputs."""
        return self.inputs.attach(self.observations(y, lengths, inputs, by))

    def chunk(self, y: Any, lengths: ArrayLike | None = None, inputs: Any = None, by: By = None) -> Sequences:
        """What a stream takes, which may be one bare observation. Its inputs wait, since they depend on the past."""
        y = as_chunk(y, self.n_columns, self.splits_text)
        if self.inputs.keys:
            y, inputs = with_bare_inputs(y, inputs)
        return self.observations(y, lengths, inputs, by)

    def batch(self, items: Iterable[Any]) -> Sequences:
        """Items that are each known to be a sequence, with their inputs."""
        if self.inputs.keys:
            return self.sequences(list(items))
        items = map_items(lambda item, name: picked(item, self.names, name), items)
        return self.inputs.attach(concatenate(items, self.encode, self.n_columns))

    def unobserved(self, length: int, inputs: Any) -> Sequences:
        """Steps that have their inputs, not yet beside them, and no observations: for a sample or a forecast."""
        columns = inputs_alone(as_input_chunk(inputs, length), self.sources)
        for column in columns:
            if len(column) != length:
                raise ValueError(f"inputs has {len(column)} rows, but it needs one for each of the {length} steps")
        # Zeros for now, so that every input counts as needed.
        return Sequences(np.broadcast_to(0.0, (length, self.n_columns)), inputs=columns)


def with_bare_inputs(chunk: Any, inputs: Any) -> tuple[Any, Any]:
    """A stream's chunk and its inputs, either of which may be one row of a frame."""
    if is_pandas(chunk) and chunk.ndim == 1 and chunk.index.dtype.kind in "OU" and inputs is None:
        chunk = as_row(chunk)
    return chunk, as_input_chunk(inputs, len(chunk) if hasattr(chunk, "__len__") else 0)
