"""The unsettled end of a stream under a LogConcaveModel.

The future acts on the past only through the newest observed state. If no observations within the bound can take that
state out of some range, and each state moves one way with the next, then every later estimate lies between the two
paths that have it pinned to the ends of the range.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, real_number, whole_number
from hmmfast.continuous._certificate import EPSILON
from hmmfast.continuous._tails import Queue
from hmmfast.continuous.log_concave import Ends, LogConcaveModel
from hmmfast.storage import stored_array

_SIDES = np.array([-1.0, 1.0])  # the range's low end, and its high end
_SAMPLES = 65
_MOST_WIDENINGS = 200
_LEAST_STRIDE = 8
_ANCHOR_SHARE = 1 / 1024  # of the tolerance, which an anchor's own doubt may use up


def _across(low: float, high: float) -> Floats:
    return np.linspace(low, high, _SAMPLES)


class Enclosure:
    """A range that holds every state, and the model and the tolerance that go with it.

    It holds them if, at each of its ends, the cost's slope pushes a state back inside whatever its observation is, and
    wherever in the range its neighbours are. Like the model's other assumptions, that is checked on sample points.
    """

    def __init__(self, model: LogConcaveModel, tolerance: float, bound: float) -> None:
        self.model = model
        self.tolerance = tolerance
        sizes = np.concatenate([_across(0, bound), np.floor(_across(0, bound)), bound * np.geomspace(1e-12, 1, 25)])
        self._observations = np.unique([-sizes, sizes])
        with np.errstate(all="ignore"):
            self.centre = self._finite_state()
            self.range = self._widened(np.array([self.centre, self.centre]))
            self.alternates = self._alternates()
            self._needed = self._needed_pushes(self.range)

    def _observation_pushes(self, state: float, side: float, y: Floats) -> Floats:
        """The slope of the observation's cost, outward on this side. NaN if the model rules the pair out."""
        cost, slope, _ = self.model._terms("observation_cost", np.full(len(y), state), y)
        return np.where(np.isfinite(cost), side * slope, np.nan)

    def _finite_state(self) -> float:
        """A state at which the costs are finite. The observations that are impossible there are dropped."""
        for state in (0.0, 1.0, 0.5, -1.0):
            is_possible = ~np.isnan(self._observation_pushes(state, 1, self._observations))
            step_cost = self.model._terms("transition_cost", np.array([state]), np.array([state]))[0]
            if is_possible.mean() > 0.25 and np.isfinite(step_cost).all():
                self._observations = self._observations[is_possible]
                return state
        raise ValueError("model has costs that are not finite at 0, 1, 1/2 or -1: shift the state so that they are")

    def _needed_pushes(self, ends: Floats) -> Floats:
        """For each end, the outward slope that an observation's cost needs there. Infinite if a gap could not be held.

        NaN if the model rules that end out.
        """
        neighbours = _across(*ends)
        needed = np.empty(2)
        for index, (end, side) in enumerate(zip(ends, _SIDES, strict=True)):
            here = np.full(_SAMPLES, end)
            entering = (side * self.model._terms("transition_cost", neighbours, here)[2]).min()
            leaving = (side * self.model._terms("transition_cost", here, neighbours)[1]).min()
            holds_a_gap = not entering + leaving < -64 * EPSILON * (abs(entering) + abs(leaving))
            # A state that ends the sequence has no step leaving it.
            needed[index] = -np.minimum(entering, entering + leaving) if holds_a_gap else np.inf
        return needed

    def _widened(self, ends: Floats) -> Floats:
        """Each end that fails doubles its distance, or goes halfway to the nearest point that the model rules out."""
        strides = np.ones(2)
        walls = _SIDES * np.inf
        allowed = ends.copy()
        for _ in range(_MOST_WIDENINGS):
            pushes = [
                self._observation_pushes(end, side, self._observations).min()
                for end, side in zip(ends, _SIDES, strict=True)
            ]
            margins = pushes - self._needed_pushes(ends)
            if (margins >= 0).all() and ends[0] < ends[1]:
                return ends
            is_ruled_out = np.isnan(pushes)
            walls = np.where(is_ruled_out, ends, walls)
            allowed = np.where(is_ruled_out, allowed, ends)
            fails = ~(margins >= 0) | (ends[0] == ends[1])
            moves = np.minimum(strides, np.abs(walls - allowed) / 2)
            ends = np.where(fails, allowed + _SIDES * moves, ends)
            strides = np.where(fails, 2 * strides, strides)
        raise ValueError(
            "model lets observations within observation_bound, or gaps, pull a state arbitrarily far, so that none "
            "could ever settle. Make observation_cost strongly convex and transition_cost stable, or use viterbi"
        )

    def _alternates(self) -> bool:
        """Whether a state falls as the next one rises. Raises if that depends on where they are."""
        u, v = (grid.ravel() for grid in np.meshgrid(_across(*self.range), _across(*self.range)))
        _, d_u, d_v, _, d_uv, d_vv = self.model._terms("transition_cost", u, v)
        if (d_uv > 0).any() and (d_uv < 0).any():
            raise ValueError(
                "model has a transition_cost whose d_uv changes sign, so the highest and lowest futures do not bracket "
                "the others: use viterbi"
            )
        # Gaps at the very end pull on nothing if the cost depends on one combination of u and v. Otherwise the step
        # into the last gap must hold the range by itself.
        is_residual = np.isclose(d_u * d_vv, d_v * d_uv, rtol=1e-6, atol=0) | ~np.isfinite(d_u * d_vv)
        if not is_residual.all() and (self._needed_pushes(self.range) > 0).any():
            raise ValueError("model has a transition_cost under which a final gap could pull a state far: use viterbi")
        return bool((d_uv > 0).any())

    def check(self, data: Sequences) -> None:
        """The range was found from sample observations, so each real one is checked against it."""
        observed = np.flatnonzero(~np.isnan(data.values))
        for end, side, needed in zip(self.range, _SIDES, self._needed, strict=True):
            with np.errstate(all="ignore"):
                is_held = self._observation_pushes(end, side, data.values[observed]) >= needed
            if not is_held.all():
                row = int(observed[is_held.argmin()])
                raise ValueError(
                    f"y has {data.values[row]} at {data.place_of(row)}, which the model rules out, or which could take "
                    f"a state past {end:g}, beyond what was certified. None of this chunk was taken"
                )


class PinnedTail(NamedTuple):
    """The observations since the anchor, which is a settled state that is known to a small share of the tolerance."""

    observations: Queue = Queue(np.empty(0), 0, 0)
    anchor: tuple[float, float] | None = None
    """Its least and its greatest value. None while the tail is the whole sequence."""
    n_settled: int = 0
    """Of the tail's own states."""
    due: int = _LEAST_STRIDE
    """The tail's length at the next attempt, which therefore does not depend on the chunks."""

    @property
    def pending(self) -> int:
        return len(self.observations.rows) - self.n_settled

    def extended(self, enclosure: Enclosure, y: Floats) -> tuple["PinnedTail", Floats]:
        observations = self.observations.lengthened(len(y))
        observations.rows[-len(y) :] = y
        tail = self._replace(observations=observations)
        settled = [np.empty(0)]
        while tail.due <= len(tail.observations.rows):
            tail, states = tail._attempted(enclosure)
            tail = tail._replace(due=tail.due + max(_LEAST_STRIDE, tail.due))
            settled.append(states)
        return tail, np.concatenate(settled)

    def _solved(self, enclosure: Enclosure, y: Floats, ends: Ends, n_paths: int) -> Floats:
        """(n_paths, T): the best path under each of the `ends`."""
        data = Sequences(np.tile(y, n_paths), len(y) * np.arange(n_paths + 1))
        start = enclosure.centre if self.anchor is None else self.anchor[0]
        with np.errstate(all="ignore"):
            return enclosure.model._path_between(data, start, ends).reshape(n_paths, len(y))

    def _attempted(self, enclosure: Enclosure) -> tuple["PinnedTail", Floats]:
        """Settle what the first `due` observations allow."""
        observed = np.flatnonzero(~np.isnan(self.observations.rows[: self.due]))
        if len(observed) < 2 or observed[-1] <= self.n_settled:
            return self, np.empty(0)
        n = int(observed[-1])
        before = None if self.anchor is None else np.array(self.anchor)
        if before is not None and enclosure.alternates and n % 2 == 0:
            before = before[::-1]  # so that both ends move every state the same way
        paths = self._solved(enclosure, self.observations.rows[:n], Ends(before, enclosure.range), 2)
        low = paths.min(axis=0)
        high = paths.max(axis=0)
        if not enclosure.range[0] <= low[-1] <= high[-1] <= enclosure.range[1]:
            return self, np.empty(0)  # a prior from outside the range has yet to be forgotten

        middle = low + (high - low) / 2
        doubt = high - low - 16 * EPSILON * np.abs(middle)
        in_doubt = np.flatnonzero(doubt[self.n_settled :] > enclosure.tolerance)
        end = self.n_settled + int(in_doubt[0]) if len(in_doubt) else n
        states = middle[self.n_settled : end]
        anchors = np.flatnonzero(doubt[:end] <= _ANCHOR_SHARE * enclosure.tolerance)
        if len(anchors) == 0:
            return self._replace(n_settled=end), states
        last = int(anchors[-1])
        anchor = float(low[last]), float(high[last])
        return PinnedTail(self.observations.without(last + 1), anchor, end - last - 1, self.due - last - 1), states

    def concluded(self, enclosure: Enclosure) -> Floats:
        y = self.observations.rows
        if self.anchor is None:
            return enclosure.model.viterbi(y).states[self.n_settled :]
        before = np.array([math.fsum(self.anchor) / 2])
        return self._solved(enclosure, y, Ends(before, None), 1)[0, self.n_settled :]

    def fields(self) -> dict[str, Any]:
        return self._asdict() | {"observations": self.observations.rows.copy()}

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        observations = stored_array("observations", fields["observations"], (-1,))
        anchor = fields["anchor"]
        return cls(
            Queue.of(observations),
            None if anchor is None else (real_number("anchor", anchor[0]), real_number("anchor", anchor[1])),
            whole_number("n_settled", fields["n_settled"], 0, len(observations)),
            whole_number("due", fields["due"], len(observations) + 1),
        )
