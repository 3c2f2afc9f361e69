"""Recursive estimation across gaps. The estimator's state gains a `Past` under each of the names in PASTS."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.patches import Patches
from hmmcore.fitting.online import Online
from hmmcore.gaps.gradient import Differentiated
from hmmcore.gaps.moving import MovingPatches
from hmmfast._data.past import NO_PAST, Past, has_gaps
from hmmfast._inference.gaps.bridge import Bridge, marked, numbers_of, restored_past
from hmmfast._inference.gaps.expectations import gap_counts
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats, Integers

State = dict[str, Any]

PASTS = "past", "past_of_waiting"
"""Of the next observation; and, for stepwise EM, of the first that waits to be smoothed, if that lacks a lag."""


class Outputs(NamedTuple):
    """Where an update puts what it gives for each step."""

    filtered: Floats
    log_scores: Floats

    @classmethod
    def empty(cls, length: int, n_states: int) -> Self:
        return cls(np.empty((length, n_states)), np.empty(length))

    def at(self, rows: slice) -> Self:
        return type(self)(self.filtered[rows], self.log_scores[rows])


def update(
    kernel: Online,
    n_lags: int,
    values: NDArray[Any],
    starts: Integers,
    state: State,
    outputs: Outputs,
    n_ahead: int = 0,
) -> tuple[State, Floats]:
    """As hmmcore.fitting.online.Online.update, for any emission."""
    if n_lags == 0:
        return kernel.update(values, starts, state, *outputs, None, n_ahead)
    past, past_of_waiting = state.get("past", NO_PAST), state.get("past_of_waiting", NO_PAST)
    is_blockwise = "waiting" in state
    if not (has_gaps(values, n_lags, past) or (is_blockwise and has_gaps(state["waiting"], n_lags, past_of_waiting))):
        after, log_likelihoods = kernel.update(values, starts, state, *outputs)
        past, rows = (NO_PAST, values[starts[-1] :]) if len(starts) else (past, values)
        after["past"] = past.followed_by(rows, n_lags)
        return after, log_likelihoods

    bridge = Bridge(numbers_of(state["raw"], n_lags), values[:, 0], starts, past)
    counter = _BlockCounter(past_of_waiting) if is_blockwise else None
    gaps = MovingPatches(bridge.filter, counter)
    after, log_likelihoods = kernel.update(values, starts, state, *outputs, gaps)
    if log_likelihoods.min() > -np.inf:
        after["past"] = bridge.after(gaps.finish())
    if counter is not None and counter.past.mixture is not None:
        after["past_of_waiting"] = counter.past
    return after, log_likelihoods


class _BlockCounter:
    """The E-step at the gap steps of each block that stepwise EM smooths, given what the block starts from."""

    def __init__(self, past: Past) -> None:
        self.past = past

    def mark(self, rows: Floats, table: Floats, entry: Floats | None) -> Patches | None:
        """`entry` is the first row's predicted law, as mantissas and exponents; or None if it begins a sequence."""
        n_lags = rows.shape[1] - 1
        self._opens = entry is None
        past = NO_PAST if entry is None else self.past
        self.past = NO_PAST
        if not has_gaps(rows, n_lags, past):
            return None
        numbers = numbers_of(table, n_lags)
        if entry is not None and past.mixture is None:
            past = Past.ending_with(rows[0, :0:-1], n_lags)
            with np.errstate(divide="ignore"):
                numbers[-1] = np.log(entry[0]) + np.log(2) * entry[1]
        bridge = Bridge(numbers, rows[:, 0].copy(), np.empty(0, np.int64), past)
        self._table = table
        self._forward = Differentiated(bridge.filter())
        if np.isnan(rows[-1, :-1]).any():
            self.past = bridge.after(self._forward.stop)
        self._weights = np.zeros(self._forward.log_densities.shape)
        rows[:] = marked(rows, bridge.steps)
        return Patches(self._forward.log_densities, self._weights)

    def count(self, statistics: Floats) -> None:
        n = self._table.shape[1]
        counts = gap_counts(self._forward, self._table, self._weights).counts
        counts[n] *= self._opens
        if np.isfinite(counts).all():
            statistics += counts
            np.maximum(statistics[: n + 1], 0, out=statistics[: n + 1])


def saved(state: State) -> State:
    return state | {name: state[name].fields() for name in PASTS if name in state}


def restored_pasts(stored: State, recent: Floats, model: ModelParts) -> State:
    """Format version 1 has none, so the next observation's lags, `recent`, stand in."""
    stored = {"past": {"recent": recent}} | stored
    return {name: restored_past(stored[name], model) for name in PASTS if name in stored and len(recent)}
