"""How emissions that are written in Python reach the kernels: as a table, made a page at a time.

The table has a row for each observation. A compiled part keeps its columns of the data there, and any other part has
its N log-densities, followed by their slopes if those are wanted.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.callbacks import Direct, Paged
from hmmcore.emissions.independent import Independent
from hmmcore.emissions.tabulated import Tabulated
from hmmfast._checks import Floats, Integers, check_size
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission
from hmmfast.emissions.differences import fill_slopes
from hmmfast.emissions.named import Named

Result = TypeVar("Result")
Place = Callable[[int], str]

_PAGE_ENTRIES = 1 << 17
_CACHED_PAGES = 16  # no more than Paged keeps
_WINDOW = 1 << 16  # hmmcore.batch takes this many sequences at a time, longest first


def page_size(n_states: int) -> int:
    """Long enough to hide a call of Python, and short enough for NumPy's temporaries to stay in cache."""
    return min(max(_PAGE_ENTRIES // n_states, 1024), 1 << 15)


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


def part_table(part: Emission, values: NDArray[Any], n_states: int, n_slopes: int, place: Place) -> Floats:
    """(N (1 + n_slopes), T), for a page of one part's columns."""
    rows, present = observed(values)
    if len(rows) == 0:
        return np.zeros((n_states * (1 + n_slopes), len(values)))
    table = _checked(part, rows, n_states, lambda row: place(row if present is None else int(present[row])))
    if n_slopes:
        densities, table = table, np.empty((1 + n_slopes, n_states, len(rows)))
        table[0] = densities
        fill_slopes(part, rows, table[1:])
        table = table.reshape(-1, len(rows))
    if present is None:
        return table
    spread = np.zeros((len(table), len(values)))
    for source, target in zip(table, spread, strict=True):
        target[present] = source
    return spread


class Table:
    """`kernel` reads it, and `kernels` are the parts of that."""

    def __init__(self, emission: Emission, n_states: int, has_slopes: bool = False) -> None:
        self.parts, self.n_states = emission._parts(), n_states
        self.kernels: list[Kernel] = []
        for part, _ in self.parts:
            if part._is_compiled:
                self.kernels.append(part._kernel(n_states))
            elif part._is_own and type(part).log_density is Emission.log_density:
                raise TypeError(f"{type(part).__name__} must define log_density(y), which gives a (T, N) array")
            else:
                named = Named(part, n_states)
                units = named.rough_units(named.raw)
                self.kernels.append(Tabulated(named.raw, named.lower[:, 0] >= 0, units, has_slopes))
        self.kernel = self.kernels[0] if len(self.kernels) == 1 else Independent(self.kernels, False)

    def page(self, values: NDArray[Any], place: Place) -> Floats:
        values, n = values.reshape(len(values), -1), self.n_states
        blocks = [
            values[:, columns].T
            if part._is_compiled
            else part_table(part, values[:, columns], n, kernel.n_columns // n - 1, place)
            for (part, columns), kernel in zip(self.parts, self.kernels, strict=True)
        ]
        return np.require(blocks[0] if len(blocks) == 1 else np.vstack(blocks), np.float64, "A").T

    def pages(self, data: Sequences) -> Iterator[tuple[slice, Floats]]:
        size = page_size(self.n_states)
        for first in range(0, len(data.values), size):
            rows = slice(first, first + size)
            yield rows, self.page(data.values[rows], lambda row: data.place_of(rows.start + row))  # noqa: B023

    def whole(self, data: Sequences) -> Floats:
        shape = len(data.values), self.kernel.n_columns
        check_size("the log-densities", shape)
        table = np.empty(shape, order="F")
        for rows, page in self.pages(data):
            table[rows] = page
        return table

    def run(self, recursion: Callable[[Kernel, NDArray[Any]], Result], data: Sequences) -> Result:
        """`recursion(kernel, observations)`, which must use one worker, with no more than a few pages in memory."""
        size = page_size(self.n_states)
        order = _Order(data, size)

        def tabulate(first: int, end: int) -> Floats:
            rows = order.rows(first, min(end, len(data.values)))
            return self.page(data.values[rows], lambda row: data.place_of(int(np.r_[rows][row])))

        kernel = Paged(self.kernel, tabulate, size)
        result = recursion(kernel, order.numbers)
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


def direct_kernel(emission: Emission, n_states: int) -> Kernel:
    """For the callers that hand a kernel the observations themselves."""
    tables = Table(emission, n_states), Table(emission, n_states, has_slopes=True)
    return Direct(
        tables[0].kernel,
        tables[1].kernel,
        lambda values, has_slopes: tables[has_slopes].page(values, str),
        tables[0].parts[-1][1].stop,
    )
