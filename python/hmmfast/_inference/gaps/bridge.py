"""The mixture filter on one series, and the kernels that read its log-densities."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.autoregressive import Autoregressive
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.patches import Marking, Patches
from hmmcore.gaps.carried import Stop
from hmmcore.gaps.mixture import Gaps, MixtureFilter
from hmmfast._data.past import NO_PAST, Past, has_gaps, kept_length
from hmmfast._data.sequences import Sequences
from hmmfast._inference.known import labelled
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.table import initial_part, transition_part
from hmmfast.storage import stored_array

_MOST_BRANCHES = 27
_PAGE_ENTRIES = 1 << 20


def depth_for(n_states: int) -> int:
    """How many states a component remembers: three of two, two of three, and otherwise one."""
    return next((depth for depth in (3, 2) if n_states ** (depth + 1) <= _MOST_BRANCHES), 1)


def numbers_of(table: Floats, n_lags: int) -> Floats:
    """A model's numbers as the mixture filter takes them, from its table."""
    n = table.shape[1]
    # A lead-in starts from every state, so one that can never occur must lead nowhere.
    occurs = newly_reached = initial_part(table) > 0
    while newly_reached.any() and not occurs.all():
        newly_reached = transition_part(table)[newly_reached].any(axis=0) & ~occurs
        occurs = occurs | newly_reached
    with np.errstate(divide="ignore"):
        return np.vstack(
            [np.log(transition_part(table) * occurs[:, None]), table[n : n + n_lags + 2], np.log(initial_part(table))]
        )


@dataclass(frozen=True)
class Bridge:
    """A model across the gaps of one series: whole sequences, or the chunk of a stream that follows `past`."""

    numbers: Floats
    """See `numbers_of`."""
    series: Floats
    starts: Integers
    """The rows at which a sequence begins."""
    past: Past = NO_PAST
    transitions: Floats | None = None
    """In place of the model's own: a matrix for each row of `extended`."""
    known_states: NDArray[np.int32] | None = None
    """For each row of `extended`, or -1."""

    @classmethod
    def of(cls, model: ModelParts, data: Sequences, past: Past = NO_PAST) -> "Bridge":
        """For rows with their lags."""
        starts = np.empty(0, np.int64) if data.offsets is None else data.starts
        numbers = numbers_of(model.table(), model.n_lags)
        return cls(numbers, data.values[:, 0], starts, past, model.transition.steps, model.known_states)

    @property
    def n_states(self) -> int:
        return self.numbers.shape[1]

    @property
    def n_lags(self) -> int:
        return len(self.numbers) - self.n_states - 3

    @cached_property
    def extended(self) -> Floats:
        """The past's values, and then the series."""
        return np.concatenate([self.past.values, self.series]) if len(self.past.values) else self.series

    @cached_property
    def _gaps(self) -> Gaps:
        first = 0 if self.past.mixture is None else self.past.mixture.n_lags
        return Gaps(self.extended, self.starts + len(self.past.values), self.n_lags, first)

    @cached_property
    def steps(self) -> Integers:
        """The gap steps, as rows of the series."""
        return self._gaps.steps - len(self.past.values)

    def filter(self, depth: int | None = None) -> MixtureFilter:
        depth = depth or depth_for(self.n_states)
        return MixtureFilter(self._gaps, self.numbers, depth, self.past.mixture, self.transitions, self.known_states)

    def after(self, stop: Stop) -> Past:
        """For the next chunk, given how a pass of the filter ended."""
        if stop is None:
            first = len(self.past.values) + self.starts[-1] if len(self.starts) else 0
            return Past.ending_with(self.extended[first:], self.n_lags)
        mixture, row = stop
        return Past(self.extended[row - mixture.n_lags :].copy(), mixture)

    def log_densities(self) -> tuple[Floats, Past]:
        """(G, N), for the gap steps; and the past of the next chunk."""
        log_densities, stop = self.filter().log_densities()
        return log_densities, self.after(stop)

    def step_transitions(self) -> Floats:
        """(T, N, N): the matrix that leads into each row of the series."""
        if self.transitions is not None:
            return self.transitions[len(self.past.values) :]
        n = self.n_states
        return np.broadcast_to(np.exp(self.numbers[:n]), (len(self.series), n, n))

    def part(self, first: int, end: int, past: Past) -> "Bridge":
        """Some rows of the series, given the past at the first."""
        if first == 0 and end >= len(self.series) and past is self.past:
            return self
        starts = self.starts[self.starts.searchsorted(first) : self.starts.searchsorted(end)] - first
        rows = slice(len(self.past.values) + first - len(past.values), len(self.past.values) + end)
        transitions = None if self.transitions is None else self.transitions[rows]
        known_states = None if self.known_states is None else self.known_states[rows]
        return Bridge(self.numbers, self.series[first:end], starts, past, transitions, known_states)

    def tail(self) -> "Bridge":
        """As few of the last rows of one sequence as leave the same past."""
        length = kept_length(self.n_lags)
        edges = np.concatenate([[-1], np.flatnonzero(np.isnan(self.series)), [len(self.series)]])
        ends = edges[1:][np.diff(edges) > length]
        return self.part(ends[-1] - length, len(self.series), NO_PAST) if len(ends) else self

    def pages(self, end: int) -> Iterator[tuple[int, int]]:
        """The rows up to `end`, cut so that a number for each branch of each gap step takes little memory."""
        size = max(_PAGE_ENTRIES // self.n_states ** (depth_for(self.n_states) + 1), 16)
        cuts = self.steps[size::size]
        return pairwise([0, *cuts[cuts < end].tolist(), end])


def restored_past(fields: dict[str, Any], model: ModelParts) -> Past:
    """From a checkpoint, and checked against the model."""
    if not model.n_lags and (len(fields.get("recent", ())) or (model.n_ahead and fields.get("n_seen"))):
        return Past(stored_array("recent", fields["recent"], (model.row_width,))[::-1].copy())
    past = Past.restored(fields, model.n_lags)
    if past.mixture is not None:
        Bridge.of(model, Sequences(np.empty((0, 1))), past).log_densities()
    return past


def private_kernel(model: ModelParts, patches: Patches | None = None) -> Autoregressive:
    kernel = cast(Autoregressive, model.new_kernel())
    kernel.patches = patches
    return kernel


def patched(model: ModelParts, rows: Floats, steps: Integers, patches: Patches) -> tuple[Kernel, NDArray[Any]]:
    """A kernel and its observations, which give the gap steps their log-densities."""
    numbers = np.arange(len(rows), dtype=np.int32 if len(rows) < 2**31 else np.int64)
    return labelled(model, Marking(private_kernel(model, patches), rows, steps), numbers)


def marked(rows: Floats, steps: Integers) -> Floats:
    """A copy of the rows in which the gap steps point to their patches, for a kernel that reads rows themselves."""
    rows = np.array(rows, np.float64, order="C")
    rows[steps, 0] = np.nan
    rows[steps, 1] = np.arange(len(steps))
    return rows


def readable(model: ModelParts, data: Sequences, past: Past = NO_PAST) -> tuple[Kernel, NDArray[Any], Past]:
    """For any emission: a kernel and its observations, and the past of the next chunk."""
    n_lags = model.n_lags
    if not has_gaps(data.values, n_lags, past):
        return *model.densities.readable(data), past.followed_by(data.values, n_lags)
    bridge = Bridge.of(model, data, past)
    log_densities, after = bridge.log_densities()
    return *patched(model, data.values, bridge.steps, Patches(log_densities)), after


def in_plain_transitions(derivatives: Floats, transition: Floats) -> Floats:
    """From derivatives in log Q to those in Q. They are zero where Q is."""
    return np.divide(derivatives, transition, out=np.zeros(derivatives.shape), where=transition > 0)


def slope_patches(bridge: Bridge) -> Patches:
    log_densities, slopes = bridge.filter().slopes()
    n = bridge.n_states
    transition = np.exp(bridge.numbers[:n]).ravel()
    slopes[:, :, : n * n] = in_plain_transitions(slopes[:, :, : n * n], transition)
    return Patches(log_densities, slopes=slopes)
