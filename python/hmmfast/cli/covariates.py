"""A model's inputs. From the reader to the model, they travel as the last columns of the values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.inputs import Input, Key, Source, keys_of, unusable_rows
from hmmfast._util.checks import LARGEST_VALUE
from hmmfast.cli.batches import Batch
from hmmfast.cli.report import InputError, shown

Cell = Callable[[int, int], str]
"""From a row and a column of some values to their place in the input."""

_BACKWARDS = "the time is earlier than the one before it in its sequence: give --sort, or part the sequences with --by"


def keys_to_read(sources: Iterable[Source]) -> list[Key]:
    """Every position up to the last that the model takes, and then its names."""
    keys = keys_of(sources)
    n_positions = max((key + 1 for key in keys if isinstance(key, int)), default=0)
    return [*range(n_positions), *(key for key in keys if isinstance(key, str))]


def split(values: NDArray[Any], keys: Sequence[Key]) -> tuple[NDArray[Any], Any]:
    """Views of the observations and of the inputs, as the library takes them."""
    if not keys:
        return values, None
    values = values.reshape(len(values), -1)
    y, inputs = values[:, : -len(keys)], values[:, -len(keys) :]
    has_names = isinstance(keys[-1], str)
    return y[:, 0] if y.shape[1] == 1 else y, dict(zip(keys, inputs.T, strict=True)) if has_names else inputs


class InputCheck:
    """Refuses what the model would refuse later, while the place in the file is still known."""

    def __init__(self, sources: Iterable[Source], keys: Sequence[Key], n_observed: int) -> None:
        from hmmfast.cli.order import Latest

        self._sources = [source for source in sources if isinstance(source, Input) and source.lag == 0]
        self._keys = list(keys)
        self._n_observed = n_observed
        self._latest = Latest()
        self._last_sequence = -1

    def in_order(self, values: NDArray[Any], sequences: NDArray[np.int32], cell: Cell) -> None:
        """Further rows, with the number of each one's sequence. Those are numbered as they first appear."""
        highest = np.maximum.accumulate(np.concatenate([[self._last_sequence], sequences]))
        self._last_sequence = highest[-1]
        starts = np.flatnonzero(np.diff(highest))
        for source in self._sources:
            column, entries = self._require(source, values, starts, cell)
            if source.is_time and (row := self._latest.first_step_back(sequences, entries)) is not None:
                raise InputError(_BACKWARDS, cell(row, column))

    def in_any_order(self, values: NDArray[Any], cell: Cell) -> None:
        """What can be told before it is known which rows begin a sequence."""
        for source in self._sources:
            if source.needed not in ("at starts", "after starts"):
                self._require(source, values, np.empty(0, np.int64), cell)

    def of_batches(self, batches: Iterable[Batch], titles: Sequence[str]) -> Iterator[Batch]:
        """For steps that have been sorted or made anew, and so have no row in the file."""
        for batch in batches:

            def cell(row: int, column: int, batch: Batch = batch) -> str:
                (sequence,), (index,) = batch.locate(np.array([row]))
                return f"index {index} of sequence {shown(batch.names[sequence])}, column {titles[column]}"

            first = self._last_sequence + (batch.start == 0)
            numbers = np.arange(first, first + len(batch.names), dtype=np.int32)
            self.in_order(batch.values, numbers.repeat(batch.lengths), cell)
            yield batch

    def _require(
        self, source: Input, values: NDArray[Any], starts: NDArray[np.int64], cell: Cell
    ) -> tuple[int, NDArray[Any]]:
        """Returns the source's column, and its entries."""
        values = values.reshape(len(values), -1)
        column = self._n_observed + self._keys.index(source.key)
        entries = values[:, column].astype(np.float64, copy=False)
        for row in unusable_rows(source, entries, values, starts)[:1].tolist():
            fault = "the input is missing, but this step needs it"
            if not np.isnan(entries[row]):
                fault = f"the input is {entries[row]}, but its size must be under {LARGEST_VALUE}"
            raise InputError(fault, cell(row, column))
        return column, entries
