"""The rows of a vector autoregression that has no other inputs beside it."""

import numpy as np

from hmmfast._data.inputs import Columns, Observed
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats


class LagRows(Columns):
    """`size` series at each lag from 0 to `depth`. One sequence is copied once, and not once for each lag."""

    def __init__(self, size: int, depth: int) -> None:
        super().__init__(Observed(column, lag) for lag in range(depth + 1) for column in range(size))
        self._size = size

    def attach(self, data: Sequences, before: Floats | None = None) -> Sequences:
        length = len(data.values)
        if data.offsets is not None or length == 0:
            return super().attach(data, before)
        # With time reversed, each row is one run of this array, and overlaps the next.
        backward = np.empty((length + self.depth, self._size))
        backward[:length] = data.values.reshape(length, self._size)[::-1]
        backward[length:] = np.nan if before is None or len(before) == 0 else before.reshape(-1, self._size)[:-1]
        rows = np.lib.stride_tricks.sliding_window_view(backward.ravel(), self.n_recent)[:: self._size][::-1]
        return data._replace(values=rows, inputs=())
