"""How emissions that are written in Python reach the kernels: as rows of log-densities, made a page at a time.

A page has a row for each observation. A compiled part keeps its columns of the data there, and any other part has
its N log-densities, followed by their slopes if those are wanted.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.arrays import SideBySide
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.callbacks import Paged
from hmmcore.emissions.independent import Independent
from hmmcore.emissions.tabulated import Tabulated
from hmmcore.transitions.chain import Chain
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers, check_size
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.errors import Place, at

PlaceOf = Callable[[int], Place]
"""From a row of a page to its place in the data."""

_PAGE_ENTRIES = 1 << 17
_CACHED_PAGES = 16  # no more than Paged keeps
_WINDOW = 1 << 16  # hmmcore.engine.batch takes this many sequences at a time, longest first


def page_size(n_states: int) -> int:
    """Long enough to hide a call of Python, and short enough for NumPy's temporaries to stay in cache."""
    # An odd number of cache lines, so that the states' rows do not compete for the same sets.
    return min(max(_PAGE_ENTRIES // n_states, min(8 * _PAGE_ENTRIES // n_states, 1024), 64), 1 << 15) // 16 * 16 + 8


def observed(values: NDArray[Any]) -> tuple[Floats, Integers | None]:
    """From (T, D), the rows that are not wholly missing, as `log_density` takes them; and which, if not all."""
    present = None
    if values.dtype.kind == "f" and np.isnan(values.min(initial=0)):
        present = np.flatnonzero(~np.isnan(values).all(axis=1))
        values = values[present]
    return np.asarray(values[:, 0] if values.shape[1] == 1 else values, np.float64), present


def _checked(part: Formula, values: Floats, n_states: int, place: PlaceOf) -> Floats:
    densities = part.log_densities(values, n_states)
    if not densities.max() < np.inf:
        row, state = np.argwhere(~(densities < np.inf).T)[0].tolist()
        hint = "; a row that is only partly missing keeps its NaN" if np.isnan(values[row]).any() else ""
        message = (
            f"{part.title()} gave {densities[state, row]} in state {state} for y = {values[row]} at {place(row)}, "
            f"but a log-density must be finite or -inf{hint}"
        )
        raise at(place(row), ValueError(message))
    return densities


class DensityPages:
    """Makes the pages that `kernel` reads. They have slopes if there is a `step` to take differences over."""

    def __init__(self, family: Family, n_states: int, step: float = 0) -> None:
        self.parts = family.parts()
        self.n_states = n_states
        self.n_columns = len(family.sources(n_states))
        self._step = step
        self.kernels: list[Kernel] = []
        for part, _ in self.parts:
            if isinstance(part, Formula):
                named = part.named_parameters()
                is_positive = named.lower[:, 0] >= 0
                units = named.rough_units(named.table)
                self.kernels.append(Tabulated(named.table, is_positive, units, step > 0))
            else:
                self.kernels.append(part.kernel(n_states))
        self.kernel = self.kernels[0] if len(self.kernels) == 1 else Independent(self.kernels, False)

    def _share(self, part: Formula, values: NDArray[Any], width: int, place: PlaceOf) -> Floats:
        """(width, T), from one part's columns of a page."""
        rows, present = observed(values)
        if len(rows) == 0:
            return np.zeros((width, len(values)))
        share = _checked(part, rows, self.n_states, lambda row: place(row if present is None else int(present[row])))
        if width > self.n_states:
            densities = share
            share = np.empty((width, len(rows)))
            share[: self.n_states] = densities
            part.fill_slopes(rows, self._step, share.reshape(-1, *densities.shape)[1:])
        if present is None:
            return share
        spread = np.zeros((width, len(values)))
        for source, target in zip(share, spread, strict=True):
            target[present] = source
        return spread

    def page(self, values: NDArray[Any], place: PlaceOf) -> Floats:
        values = values.reshape(len(values), -1)[:, : self.n_columns]
        shares = [
            self._share(part, values[:, own], kernel.n_columns, place)
            if isinstance(part, Formula)
            else values[:, own].T
            for (part, own), kernel in zip(self.parts, self.kernels, strict=True)
        ]
        return np.require(shares[0] if len(shares) == 1 else np.vstack(shares), np.float64, "A").T

    def _page_at(self, data: Sequences, rows: slice | Integers) -> Floats:
        # take() is the faster, but would copy the whole of an array that is not contiguous.
        is_taken = not isinstance(rows, slice) and data.values.flags.c_contiguous
        values = data.values.take(np.asarray(rows), axis=0) if is_taken else data.values[rows]
        return self.page(values, lambda row: data.place_of(int(np.r_[rows][row])))

    def _chain_inputs(self, data: Sequences) -> NDArray[Any]:
        return data.values[:, self.n_columns :] if data.values.ndim == 2 else np.empty((len(data.values), 0))

    def pages(self, data: Sequences) -> Iterator[tuple[slice, Floats]]:
        """With any inputs of the chain after them, as in `whole`."""
        inputs = self._chain_inputs(data)
        size = page_size(self.n_states)
        for first in range(0, len(data.values), size):
            page = self._page_at(data, rows := slice(first, first + size))
            yield rows, np.hstack([page, inputs[rows]]) if inputs.size else page

    def whole(self, data: Sequences) -> Floats:
        shape = len(data.values), self.kernel.n_columns + self._chain_inputs(data).shape[1]
        check_size("the log-densities", shape)
        entries = np.empty(shape, order="F")
        for rows, page in self.pages(data):
            entries[rows] = page
        return entries

    def log_densities(self, data: Sequences) -> Floats:
        """(T, N), of the whole family."""
        return self.kernel.log_densities(self.whole(data))

    def run(self, recursion: Any, chain: Chain, data: Sequences, *rest: Any) -> Any:
        """With a few pages in memory. One worker runs it, so the user's code stays on this thread."""
        size = page_size(self.n_states)
        order = _Order(data, size)
        kernel = Paged(self.kernel, lambda first, end: self._page_at(data, order.rows(first, end)), size)
        columns = [order.numbers, *self._chain_inputs(data).T]
        rows = SideBySide(columns, [0] * len(columns)) if len(columns) > 1 else order.numbers
        result = recursion(chain, kernel, rows, data.offsets, 1, *rest)
        if kernel.error is not None:
            raise kernel.error
        return result


class _Order:
    """Numbers the rows in the order that the kernels reach them, so that a page is used up before it is dropped."""

    def __init__(self, data: Sequences, page_size: int) -> None:
        total = len(data.values)
        self.numbers = np.arange(total, dtype=np.int32 if total < 2**31 else np.int64)
        self._shifts = None
        if data.offsets is not None and total > _CACHED_PAGES * page_size:
            lengths = np.diff(data.offsets)
            ranking = np.lexsort((-lengths, np.arange(len(lengths)) // _WINDOW))
            self._bounds = np.append(0, lengths[ranking].cumsum())
            self._shifts = data.offsets[ranking] - self._bounds[:-1]
            for first in range(0, total, page_size):
                end = min(first + page_size, total)
                self.numbers[self.rows(first, end)] = np.arange(first, end)

    def rows(self, first: int, end: int) -> slice | Integers:
        """Those of the data that have the numbers from `first` up to `end`."""
        end = min(end, len(self.numbers))
        if self._shifts is None:
            return slice(first, end)
        low = self._bounds.searchsorted(first, "right") - 1
        high = self._bounds.searchsorted(end)
        counts = np.diff(self._bounds[low : high + 1].clip(first, end))
        return np.arange(first, end) + np.repeat(self._shifts[low:high], counts)
