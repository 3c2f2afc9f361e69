"""How emissions that are written in Python reach the kernels: as a table, made a page at a time.

The table has a row for each observation. A compiled part keeps its columns of the data there, and any other part has
its N log-densities, followed by their slopes if those are wanted.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, viterbi
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.callbacks import Direct, Paged
from hmmcore.emissions.independent import Independent
from hmmcore.emissions.tabulated import Tabulated
from hmmcore.streams.decoder import Decoding
from hmmcore.transitions.chain import Chain
from hmmfast._checks import Floats, Integers, check_size
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission
from hmmfast.emissions.differences import SLOPE_STEP, fill_slopes
from hmmfast.emissions.named import Named

Place = Callable[[int], str]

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


def _checked(part: Emission, values: Floats, n_states: int, place: Place) -> Floats:
    densities = part._log_densities(values, n_states)
    if not densities.max() < np.inf:
        row, state = np.argwhere(~(densities < np.inf).T)[0].tolist()
        hint = "; a row that is only partly missing keeps its NaN" if np.isnan(values[row]).any() else ""
        raise ValueError(
            f"{part._title()} gave {densities[state, row]} in state {state} for y = {values[row]} at {place(row)}, "
            f"but a log-density must be finite or -inf{hint}"
        )
    return densities


class Table:
    """`kernel` reads it, and `kernels` are the parts of that. It has slopes if there is a `step` to take them over."""

    def __init__(self, emission: Emission, n_states: int, step: float = 0) -> None:
        self.parts, self.n_states, self._step = emission._parts(), n_states, step
        self.kernels: list[Kernel] = []
        for part, _ in self.parts:
            if part._is_compiled:
                self.kernels.append(part._kernel(n_states))
            elif part._is_own and type(part).log_density is Emission.log_density:
                raise TypeError(f"{type(part).__name__} must define log_density(y), which gives a (T, N) array")
            else:
                named = Named(part)
                self.kernels.append(
                    Tabulated(named.raw, named.lower[:, 0] >= 0, named.rough_units(named.raw), step > 0)
                )
        self.kernel = self.kernels[0] if len(self.kernels) == 1 else Independent(self.kernels, False)

    def _share(self, part: Emission, values: NDArray[Any], width: int, place: Place) -> Floats:
        """(width, T), from one part's columns of a page."""
        rows, present = observed(values)
        if len(rows) == 0:
            return np.zeros((width, len(values)))
        share = _checked(part, rows, self.n_states, lambda row: place(row if present is None else int(present[row])))
        if width > self.n_states:
            densities, share = share, np.empty((width, len(rows)))
            share[: self.n_states] = densities
            fill_slopes(part, rows, self._step, share.reshape(-1, *densities.shape)[1:])
        if present is None:
            return share
        spread = np.zeros((width, len(values)))
        for source, target in zip(share, spread, strict=True):
            target[present] = source
        return spread

    def page(self, values: NDArray[Any], place: Place) -> Floats:
        values = values.reshape(len(values), -1)
        shares = [
            values[:, own].T if part._is_compiled else self._share(part, values[:, own], kernel.n_columns, place)
            for (part, own), kernel in zip(self.parts, self.kernels, strict=True)
        ]
        return np.require(shares[0] if len(shares) == 1 else np.vstack(shares), np.float64, "A").T

    def _page_at(self, data: Sequences, rows: slice | Integers) -> Floats:
        # take() is the faster, but would copy the whole of an array that is not contiguous.
        is_taken = not isinstance(rows, slice) and data.values.flags.c_contiguous
        values = data.values.take(np.asarray(rows), axis=0) if is_taken else data.values[rows]
        return self.page(values, lambda row: data.place_of(int(np.r_[rows][row])))

    def pages(self, data: Sequences) -> Iterator[tuple[slice, Floats]]:
        size = page_size(self.n_states)
        for first in range(0, len(data.values), size):
            yield (rows := slice(first, first + size)), self._page_at(data, rows)

    def whole(self, data: Sequences) -> Floats:
        shape = len(data.values), self.kernel.n_columns
        check_size("the log-densities", shape)
        table = np.empty(shape, order="F")
        for rows, page in self.pages(data):
            table[rows] = page
        return table

    def run(self, recursion: Any, chain: Chain, data: Sequences, *rest: Any) -> Any:
        """With a few pages in memory. One worker runs it, so the user's code stays on this thread."""
        size = page_size(self.n_states)
        order = _Order(data, size)
        kernel = Paged(self.kernel, lambda first, end: self._page_at(data, order.rows(first, end)), size)
        result = recursion(chain, kernel, order.numbers, data.offsets, 1, *rest)
        if kernel.error is not None:
            raise kernel.error
        return result


class Interpreted(Direct):
    """The kernel that a model holds. It runs by itself, slowly, for a caller that does not go through its tables."""

    def __init__(self, emission: Emission, n_states: int) -> None:
        self.plain, self.with_slopes = tables = Table(emission, n_states), Table(emission, n_states, SLOPE_STEP)
        kernels = self.plain.kernel, self.with_slopes.kernel
        super().__init__(*kernels, lambda values, has_slopes: tables[has_slopes].page(values, str), emission._width())

    def run(self, recursion: Any, chain: Chain, data: Sequences, *rest: Any) -> Any:
        is_plain = recursion in (filtering.forward, smoother.smooth, viterbi.viterbi)
        return (self.plain if is_plain else self.with_slopes).run(recursion, chain, data, *rest)

    def readable(self, data: Sequences) -> tuple[Kernel, Floats]:
        return self.plain.kernel, self.plain.whole(data)

    def decode(self, decoding: Decoding, data: Sequences, workers: int) -> tuple[Decoding, NDArray[np.int32]] | None:
        settled = [np.empty(0, np.int32)]
        for _, page in self.plain.pages(data):
            if (advanced := decoding.advanced(page, workers)) is None:
                return None
            decoding = advanced[0]
            settled.append(advanced[1])
        return decoding, np.concatenate(settled)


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
        low, high = self._bounds.searchsorted(first, "right") - 1, self._bounds.searchsorted(end)
        counts = np.diff(self._bounds[low : high + 1].clip(first, end))
        return np.arange(first, end) + np.repeat(self._shifts[low:high], counts)


def log_densities(emission: Emission, y: Any) -> Floats:
    """(T, N), of a built-in family."""
    from hmmfast._failures import check_observations
    from hmmfast.model import HMM

    n = emission.n_states or 0
    data = HMM(np.eye(n), emission, np.full(n, 1 / n))._gather(y, None)
    check_observations(emission, data)
    table = Table(emission, n)
    return table.kernel.log_densities(data.values if emission._is_compiled else table.whole(data))
