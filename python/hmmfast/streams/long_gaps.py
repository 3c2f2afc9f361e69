"""Decoding across a long run of missing observations, such as a genome's millions of Ns.

Between equally sticky states nothing in such a run settles the path, so a decoder would hold all of it. But once a
missing step leaves the decoder as it found it, each further one only repeats a state, and can be counted instead.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.streams.decoder import Decoding
from hmmfast._util.checks import whole_number
from hmmfast.storage import stored_array

PROBE_STEPS = 1 << 12
"""How much of a gap is decoded before the rest may be counted."""

States = NDArray[np.int32]


class Repeats(NamedTuple):
    """The steps that a decoding has been spared. Steps here are numbered as it has seen them."""

    n_skipped: int = 0
    """In all."""
    pending: tuple[tuple[int, int], ...] = ()
    """Each step that is not settled yet and stands for more, with how many more."""

    @property
    def n_pending(self) -> int:
        return sum(count for _, count in self.pending)

    def added(self, step: int, count: int) -> "Repeats":
        return Repeats(self.n_skipped + count, (*self.pending, (step, count)))

    def filled_in(self, states: States, first: int) -> tuple[list[States], "Repeats"]:
        """The states from step `first` on, in parts with the repeats among them; and the repeats that are left."""
        parts = []
        n_done = 0
        for step, count in self.pending:
            if step >= first + len(states):
                break
            head, states = np.split(states, [step - first])
            parts += [head, np.broadcast_to(states[0], count)]
            first = step
            n_done = n_done + 1
        return [*parts, states], Repeats(self.n_skipped, self.pending[n_done:])

    def fields(self) -> dict[str, Any]:
        return {"n_skipped": self.n_skipped, "repeats": np.array(self.pending, np.int64)} if self.n_skipped else {}

    @classmethod
    def restored(cls, fields: dict[str, Any], n_seen: int, n_pending: int) -> "Repeats":
        """From a checkpoint, and checked against its decoding's counts."""
        steps, counts = stored_array("repeats", fields.get("repeats", ()), (-1, 2), np.int64).T
        are_pending = (np.diff(steps, prepend=n_seen - n_pending - 1, append=n_seen) > 0).all()
        if not (are_pending and (counts > 0).all()):
            raise ValueError("repeats does not match the pending steps")
        n_skipped = whole_number("n_skipped", fields.get("n_skipped", 0), sum(counts.tolist()))
        return cls(n_skipped, tuple(zip(steps.tolist(), counts.tolist(), strict=True)))


def long_gaps(values: NDArray[Any]) -> list[tuple[int, int]]:
    """The first and the end row of each run of wholly missing rows that is long enough to be worth counting."""
    if len(values) <= 2 * PROBE_STEPS or values.dtype.kind != "f":
        return []
    rows = values.reshape(len(values), -1)
    is_probed_missing = np.isnan(rows[::PROBE_STEPS]).all(axis=1)
    if not (is_probed_missing[1:] & is_probed_missing[:-1]).any():
        return []
    edges = np.flatnonzero(np.diff(np.isnan(rows).all(axis=1), prepend=False, append=False)).reshape(-1, 2)
    return [(first, end) for first, end in edges[edges[:, 1] - edges[:, 0] > 2 * PROBE_STEPS].tolist()]


def only_repeats(before: Decoding, after: Decoding) -> bool:
    """Whether, after this missing step, every later one will settle nothing and leave each survivor where it is."""
    return after.pending >= PROBE_STEPS and after.only_repeats(before)
