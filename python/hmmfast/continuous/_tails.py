"""The unsettled end of a stream, in standard form. A tail is never changed: `extended` returns another."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from hmmcore.continuous import brackets, knots
from hmmfast._util.checks import Floats, real_number, require, whole_number
from hmmfast.continuous._solvers import not_solved
from hmmfast.storage import stored_array

if TYPE_CHECKING:
    from hmmcore.continuous.brackets import Tail
    from hmmcore.continuous.costs import Chain


class Target(NamedTuple):
    chain: "Chain"
    tolerance: float
    bound: float
    """On the size of every observation; infinite if there is none."""


class Queue(NamedTuple):
    """Rows that join at the end and leave at the front, in amortised constant time.

    A longer queue shares this one's buffer, and writes only beyond its end.
    """

    buffer: Floats
    start: int
    end: int

    @classmethod
    def of(cls, rows: Floats, room: int = 0) -> Self:
        buffer = np.empty((2 * len(rows) + room + 16, *rows.shape[1:]))
        buffer[: len(rows)] = rows
        return cls(buffer, 0, len(rows))

    @property
    def rows(self) -> Floats:
        return self.buffer[self.start : self.end]

    def lengthened(self, count: int) -> "Queue":
        buffer, start, end = self if self.end + count <= len(self.buffer) else Queue.of(self.rows, count)
        return Queue(buffer, start, end + count)

    def without(self, count: int) -> "Queue":
        rest = Queue(self.buffer, self.start + count, self.end)
        return rest if len(self.buffer) < 8 * (rest.end - rest.start) + 1024 else Queue.of(rest.rows)


class ExactTail(NamedTuple):
    """Laplace steps: the derivative of the cheapest cost, and the interval into which each state clips the next."""

    curve: Floats = np.empty(0)
    intervals: Queue = Queue(np.empty((0, 2)), 0, 0)

    @property
    def pending(self) -> int:
        return self.intervals.end - self.intervals.start

    def extended(self, target: Target, y: Floats) -> tuple["ExactTail", Floats]:
        intervals = self.intervals.lengthened(len(y))
        curve, states = knots.settle(target.chain, self.curve, y, intervals.rows)
        return ExactTail(curve, intervals.without(len(states))), states

    def concluded(self, target: Target) -> Floats:
        return knots.conclude(target.chain, self.curve, self.intervals.rows)

    def fields(self) -> dict[str, Any]:
        return {"curve": self.curve, "intervals": self.intervals.rows.copy()}

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        curve = stored_array("curve", fields["curve"], (-1,))
        intervals = stored_array("intervals", fields["intervals"], (-1, 2))
        if np.isnan(intervals).any() or np.isnan(curve).any() or not knots.is_saved_curve(curve):
            raise ValueError("curve and intervals are not those of a decoder")
        return cls(curve, Queue.of(intervals))


class BracketedTail(NamedTuple):
    """Any other model: the observations since the last state that is known to rounding."""

    progress: "Tail" = {"anchored": False, "anchor_low": 0, "anchor_high": 0, "n_settled": 0, "due": 0}  # noqa: RUF012
    observations: Queue = Queue(np.empty(0), 0, 0)

    @property
    def pending(self) -> int:
        return self.observations.end - self.observations.start - self.progress["n_settled"]

    def extended(self, target: Target, y: Floats) -> tuple["BracketedTail", Floats]:
        observations = self.observations.lengthened(len(y))
        observations.rows[-len(y) :] = y
        progress, n_dropped, states = brackets.settle(target.chain, self.progress, observations.rows, *target[1:])
        return BracketedTail(progress, observations.without(n_dropped)), states

    def concluded(self, target: Target) -> Floats:
        states = brackets.conclude(target.chain, self.progress, self.observations.rows)
        if states is None:
            raise not_solved("the pending observations")
        return states

    def fields(self) -> dict[str, Any]:
        return {**self.progress, "observations": self.observations.rows.copy()}

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        observations = stored_array("observations", fields["observations"], (-1,))
        require(~np.isinf(observations), "observations", observations, "finite or missing")
        n_settled = whole_number("n_settled", fields["n_settled"], 0, len(observations))
        progress: Tail = {
            "anchored": bool(fields["anchored"]),
            "anchor_low": real_number("anchor_low", fields["anchor_low"]),
            "anchor_high": real_number("anchor_high", fields["anchor_high"]),
            "n_settled": n_settled,
            "due": whole_number("due", fields["due"], len(observations), 2 * len(observations) + 4),
        }
        return cls(progress, Queue.of(observations))
