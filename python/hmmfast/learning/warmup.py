"""How a recursive estimator finds its own start: batch fits on a buffer, until the data has shown every state."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats, Integers
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission
from hmmfast.learning.em import Climb
from hmmfast.learning.families import family_of
from hmmfast.learning.search import Search, improves, race
from hmmfast.model import HMM, model_of

FIRST_FIT = 16
_LONGEST = 1 << 17


class Buffer(NamedTuple):
    """The observations so far. Later buffers only append, so they can share the array."""

    storage: Floats
    length: int
    starts: Integers

    @property
    def values(self) -> Floats:
        return self.storage[: self.length]

    def extended(self, values: NDArray[Any], starts: Integers) -> "Buffer":
        storage, end = self.storage, self.length + len(values)
        if end > len(storage):
            storage = np.empty((2 * end, *storage.shape[1:]))
            storage[: self.length] = self.values
        storage[self.length : end] = values.reshape(-1, *storage.shape[1:])
        return Buffer(storage, end, np.append(self.starts, starts + self.length) if len(starts) else self.starts)

    def sequences(self) -> Sequences:
        later = self.starts[self.starts > 0]
        return Sequences(self.values, np.concatenate([[0], later, [self.length]]) if len(later) else None)


class Plan:
    """The lengths of the buffer at which to fit."""

    def __init__(self, n_states: int, memory: float) -> None:
        self.shortest = min(max(8192, 1 << math.ceil(math.log2(400 * n_states**2))), 1 << 15)
        self.longest = _LONGEST
        if memory < math.inf:
            # Older data has drifted, and would blur the states.
            self.shortest = self.longest = int(min(max(4 * memory, 256 * n_states), self.shortest))

    def next_fit(self, length: int) -> int:
        target = FIRST_FIT
        while target <= length:
            target = min(8 * target, self.shortest) if target < self.shortest else 2 * target
        return self.shortest if self.shortest / 2 < target < self.shortest and length >= FIRST_FIT else target


class Refit(NamedTuple):
    model: HMM
    visits: Floats
    is_final: bool


def refit(buffer: Buffer, example: Emission, n_states: int, plan: Plan, current: HMM | None, workers: int) -> Refit:
    """Quick until the buffer is long enough to end the warm-up, and thorough from then on."""
    n, data = n_states, buffer.sequences()
    family = family_of(example, buffer.values.reshape(buffer.length, -1))
    search = Search(family, data, np.random.default_rng(buffer.length), workers, lambda: None)
    is_final = buffer.length >= plan.shortest
    if is_final:
        best = _thorough(search, n, current if buffer.length > plan.shortest else None)
        is_final = buffer.length >= plan.longest or _needs_every_state(search, best)
        best.run(len(best.history) + (60 if is_final else 0), 0.01 * n, 1)
    else:
        best = search.climb(search.quantile_start(n)).run(4 if buffer.length < 1000 else 8, 1, 1)
    raw = best.next_raw
    order = np.lexsort(family.sort_keys(raw[n:-1])[::-1])
    raw = np.vstack([raw[order], raw[n:]])[:, order]
    visits = np.append(best.occupancy[order] + 8, best.occupancy[n] + n)
    # A switch that has not been seen yet must stay possible.
    raw[:n] = (raw[:n] * visits[:n, None] + 0.1) / (visits[:n, None] + 0.1 * n)
    raw[-1] = (raw[-1] * best.occupancy[n] + 1) / visits[n]
    return Refit(model_of(raw, family.emission(raw[n:-1]), data.offsets is None), visits, is_final)


def _thorough(search: Search, n: int, current: HMM | None) -> Climb:
    tolerance = 0.2 * n
    starts = search.starts(n, 2) if current is None else [np.vstack([current._raw()[:-1], np.full(n, 1 / n)])]
    best = race([search.climb(raw) for raw in starts], 1, 4, 8, tolerance)[0]
    for _ in range(n + 2 if n > 1 else 0):
        challenger = search.regrouped(best, None, 5, tolerance).run(8, tolerance, 1)
        if not improves(challenger, best, 0):
            break
        best, has_jumped = challenger, improves(challenger, best, 5 * n)
        if not has_jumped:
            break
    return best


def _needs_every_state(search: Search, best: Climb) -> bool:
    """Whether merging the two closest states costs more than BIC allows: if not, a state may be yet to come."""
    n = best.problem.n_states
    if n == 1:
        return True
    penalty = (n + search.family.size / 2) * math.log(len(search.data.values))
    fewer = search.climb(search.merged(best, n - 1)).run(2, 0)
    if fewer.log_likelihood > best.log_likelihood - 5 * penalty:
        fewer.run(12, 0.2 * n, 1)
    return best.defect() is None and fewer.log_likelihood < best.log_likelihood - penalty
