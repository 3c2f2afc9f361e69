"""What RecursiveEstimator asks of a method."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.fitting.online import Online
from hmmcore.transitions.chain import Chain
from hmmfast._inference.gaps import online
from hmmfast._inference.gaps.online import Outputs
from hmmfast._util.checks import Floats, Integers, whole_number
from hmmfast.model import HMM, with_table
from hmmfast.storage import stored_array
from hmmfast.streams.base import stored_filter_state

State = dict[str, Any]

_SINCE_VERSION_2 = ("floors", "spread", "tails")  # an older checkpoint starts these afresh
_N_KEPT = 4096
_NOTHING, _CONTINUES, _OPENS = range(3)  # what a held row does


class Seen(NamedTuple):
    """The shape of the data so far."""

    n_steps: int
    n_missing: Integers
    """For each column."""
    last_rows: Floats | None = None
    """Of a model that has inputs, to stand for all of them in a simulation."""

    def with_rows(self, rows: NDArray[Any], has_inputs: bool) -> "Seen":
        missing = np.isnan(rows.reshape(len(rows), -1)).sum(axis=0) if rows.dtype.kind == "f" else 0
        kept = None
        if has_inputs:
            kept = np.vstack([rows[:0] if self.last_rows is None else self.last_rows, rows[-_N_KEPT:]])[-_N_KEPT:]
        return Seen(self.n_steps + len(rows), self.n_missing + missing, kept)


class Method:
    """Fixed settings and a start. All that changes is in a state of arrays and counts, which no call modifies."""

    name: str
    start: HMM
    first_state: State
    visits: Floats | None = None
    """What the start is worth, where it comes from data."""
    _kernel: Online

    def _opened(self, state: State) -> State:
        """A first state, from the kernel's. Where the chain has inputs, it has room for a row that is held back."""
        core = self.start.core
        return state | {"held": np.zeros(core.row_width), "holding": np.zeros(2)} if core.n_ahead else state

    def _take(
        self, state: State, values: NDArray[Any], starts: Integers, outputs: Outputs, n_ahead: int
    ) -> tuple[State, Floats]:
        return online.update(self._kernel, self.start.core.n_lags, values, starts, state, outputs, n_ahead)

    def _peek(self, state: State, row: Floats, opens: bool, outputs: Outputs) -> float:
        return self._kernel.peek(row, opens, state, *outputs)

    def holding(self, state: State, row: Floats, opens: bool, outputs: Outputs) -> tuple[State, float]:
        """The state that waits to learn from this (1, D) row until the next comes; and its log-likelihood."""
        log_likelihood = self._peek(state, row, opens, outputs)
        holding = np.array([_OPENS if opens else _CONTINUES, log_likelihood])
        return state | {"held": row[0].copy(), "holding": holding}, log_likelihood

    def advance(self, state: State, values: NDArray[Any], starts: Integers, outputs: Outputs) -> tuple[State, Floats]:
        """As hmmcore.fitting.online.Online.update. A chain with inputs holds its last row back."""
        if not self.start.core.n_ahead:
            return self._take(state, values, starts, outputs, 0)
        held_does, reported = state["holding"]
        parts = np.zeros(len(starts) + 1)
        if held_does != _NOTHING:
            rows = np.stack([state["held"], values[0]])
            begun = np.zeros(int(held_does == _OPENS), np.int64)
            state, gains = self._take(state, rows, begun, Outputs.empty(2, self.start.n_states), 1)
            parts[0] = gains.sum() - reported
        last = len(values) - 1
        state, gains = self._take(state, values, starts[starts < last], outputs, 1)
        parts[: len(gains)] += gains
        if parts.min() > -np.inf:
            state, gain = self.holding(state, values[last:], last in starts[-1:], outputs.at(slice(last, None)))
            parts[-1] += gain
        return state, parts

    def estimate(self, state: State) -> HMM:
        return with_table(self.start, state["raw"])

    def standard_errors(self, state: State, seen: Seen) -> Floats:
        """Of the table; or of theta, for a ParametricHMM."""
        raise ValueError("method='gradient' has no standard errors, since its gain is not matched to the information")

    def restored(self, stored: State) -> State:
        """A checkpoint's state, checked against the form of a first one."""
        state: State = {}
        stored = {name: self.first_state[name] for name in _SINCE_VERSION_2 if name in self.first_state} | stored
        for name, example in self.first_state.items():
            if isinstance(example, np.ndarray):
                state[name] = stored_array(name, stored[name], example.shape)
                is_valid = state[name] < np.inf if name == "floors" else np.isfinite(state[name])
                if name not in ("filter", "entry", "waiting", "repeats", "held", "inputs") and not is_valid.all():
                    raise ValueError(f"{name} is not finite")
            else:
                state[name] = whole_number(name, stored[name], 0)
        # Under durations, the weight in a vector changes with the estimate.
        is_plain = self.estimate(state).core.stays is None
        state["filter"] = stored_filter_state(state["filter"], self.filter_chain(), is_normalised=is_plain)
        return state

    def filter_chain(self) -> Chain:
        """The start's, with vectors of the form that the estimator's have."""
        core = self.start.core
        return (core.stays and core.form.mutable_chain(core.table(), core.is_stationary)) or core.chain
