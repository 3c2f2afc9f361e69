"""Decoding across a long run of missing observations, such as a genome's millions of Ns.

Between equally sticky states nothing in such a run settles the path, so a decoder would hold all of it. But once a
missing step leaves the decoder as it found it, each further one only repeats a state, and can be counted instead.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast.model import HMM
from hmmfast.streams.decoder import Decoder

PROBE_STEPS = 1 << 12


class GapDecoder:
    """Gives the states that `Decoder` would, in parts."""

    def __init__(self, model: HMM) -> None:
        self._decoder, self._n_given = Decoder(model), 0
        self._repeats: deque[tuple[int, int]] = deque()
        """A step that the decoder saw, and how many more times its state comes."""
        self.n_skipped = 0
        """The steps that the decoder has not seen."""

    def update(self, values: NDArray[Any]) -> Iterator[NDArray[np.int32]]:
        is_gap = len(values) > 2 * PROBE_STEPS and np.isnan(values[[0, -1]]).all() and np.isnan(values).all()
        if not is_gap:
            yield from self._restored(self._decoder.update(values))
            return
        yield from self._restored(self._decoder.update(values[: PROBE_STEPS - 1]))
        before = self._decoder._fields()["state"]
        yield from self._restored(self._decoder.update(values[:1]))
        if _only_repeats(before, self._decoder._fields()["state"]):
            # One step more, so that the repeated state has a pointer of this kind on either side.
            self._repeats.append((self._decoder.n_seen, len(values) - PROBE_STEPS - 2))
            self.n_skipped += len(values) - PROBE_STEPS - 2
            values = values[: PROBE_STEPS + 2]
        yield from self._restored(self._decoder.update(values[PROBE_STEPS:]))

    def finish(self) -> Iterator[NDArray[np.int32]]:
        yield from self._restored(self._decoder.finish())

    def _restored(self, states: NDArray[np.int32]) -> Iterator[NDArray[np.int32]]:
        while self._repeats and self._repeats[0][0] < self._n_given + len(states):
            step, count = self._repeats.popleft()
            head, states = np.split(states, [step - self._n_given])
            self._n_given = step
            yield head
            yield np.broadcast_to(states[0], count)
        self._n_given += len(states)
        yield states


def _only_repeats(before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Whether every later missing step will have the last one's back-pointers, and those lead to fixed points."""
    if len(after["pointers"]) == 0 or not all(np.array_equal(before[key], after[key]) for key in ("scores", "order")):
        return False
    pointers = after["pointers"][-1]
    sources = pointers[after["order"]]
    return bool((pointers[sources] == sources).all())
