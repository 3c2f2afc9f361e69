"""The most probable path across gaps, offline and as a stream.

The plain Viterbi recursion would choose the state at a missing step by its neighbours alone. So that step's row of
log-densities, which is otherwise empty, gets the *hindsight* of the next few values.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import viterbi
from hmmcore.base.types import LogProbs
from hmmcore.best_paths import best_paths
from hmmcore.emissions.autoregressive import Autoregressive
from hmmcore.emissions.patches import Patches
from hmmcore.gaps.backward import BackwardPass
from hmmcore.gaps.carried import Trail
from hmmcore.streams.decoder import Decoding
from hmmfast._data.past import NO_PAST, Past, has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import Bridge, marked, patched, private_kernel, restored_past
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats, Integers, whole_number
from hmmfast.storage import stored_array

REACH = 3
"""How many steps hindsight looks ahead."""
_PROPOSED_FOR_EACH = 4
_ALWAYS_PROPOSED = 32


def decoding_table(bridge: Bridge, end: int, reach: int = REACH) -> tuple[Integers, Floats, Past]:
    """The gap steps before row `end`, their log-densities with hindsight, and the past at that row."""
    past = bridge.past
    tables = []
    for first, cut in bridge.pages(end):
        page = bridge.part(first, cut, past)
        table, trail, stop = page.filter().trail()
        past = page.after(stop)
        steps = page.steps
        ahead = bridge.part(cut, cut + reach, past)
        if len(ahead.series):
            pairs: Any = zip(trail, ahead.filter().trail()[1], strict=True)
            trail = Trail(*map(np.concatenate, pairs))
            steps = np.append(steps, ahead.steps + (cut - first))
        rows = slice(first, cut + reach)
        backward = BackwardPass(steps, trail, bridge.step_transitions()[rows])
        tables.append(table + backward.hindsight(bridge.series[rows], reach)[: len(table)])
    return bridge.steps[bridge.steps < end], np.concatenate(tables), past


def decode(model: ModelParts, data: Sequences, workers: int, states: NDArray[Any]) -> LogProbs:
    """As hmmcore.viterbi.viterbi. Each log-probability is the exact one of the path that is found."""
    bridge = Bridge.of(model, data)
    steps, table, _ = decoding_table(bridge, len(data.values))
    log_probs = viterbi.viterbi(
        model.chain, *patched(model, data.values, steps, Patches(table)), data.offsets, workers, states
    )
    if np.min(log_probs) == -np.inf:
        return log_probs
    changes = _corrections(bridge, steps, table, states)
    sequences = data.bounds.searchsorted(steps, "right") - 1
    totals = np.bincount(sequences, changes, len(data.bounds) - 1).astype(np.float64)
    return log_probs + (float(totals[0]) if data.offsets is None else totals)


def _corrections(bridge: Bridge, steps: Integers, table: Floats, states: NDArray[Any]) -> Floats:
    """By how much each gap step's exact log-density on a path exceeds the table's."""
    # With every state known, the mixture has one component, and is Kalman's filter.
    exact = replace(bridge, known_states=states.astype(np.int32, copy=False)).filter(depth=1).log_densities()[0]
    on_path = np.arange(len(steps)), states[steps]
    return exact[on_path] - table[on_path]


def ranked_paths(model: ModelParts, data: Sequences, count: int) -> tuple[NDArray[np.int32], Floats]:
    """As hmmcore.best_paths. The table proposes more than are wanted, and their exact log-probabilities decide."""
    bridge = Bridge.of(model, data)
    steps, table, _ = decoding_table(bridge, len(data.values))
    n_proposed = min(_PROPOSED_FOR_EACH * count + _ALWAYS_PROPOSED, 2**62)
    paths, log_probs = best_paths(model.chain, *patched(model, data.values, steps, Patches(table)), n_proposed)
    log_probs += [_corrections(bridge, steps, table, path).sum() for path in paths]
    order = np.argsort(-log_probs, kind="stable")[:count]
    return paths[order], log_probs[order]


@dataclass(frozen=True)
class LaggedDecoding:
    """hmmcore's Decoding for an autoregression. Moments share a kernel, so are for one thread at a time."""

    model: ModelParts
    kernel: Autoregressive
    decoding: Decoding
    max_lag: int | None
    reach: int | None
    """Of hindsight. Under a `max_lag` it is None until the first gap, and the decoding's own lag is then less by it."""
    past: Past
    """Of the held values."""
    held: Floats
    """The latest values, from the first missing one that is still within reach of those to come."""

    @classmethod
    def opened(cls, model: ModelParts, max_lag: int | None) -> "LaggedDecoding":
        kernel = private_kernel(model)
        reach = REACH if max_lag is None else None
        return cls(model, kernel, Decoding(model.chain, kernel, max_lag), max_lag, reach, NO_PAST, np.empty(0))

    @property
    def n_seen(self) -> int:
        return self.decoding.n_seen + len(self.held)

    @property
    def n_forced(self) -> int:
        return self.decoding.n_forced

    @property
    def pending(self) -> int:
        return self.decoding.pending + len(self.held)

    def fields(self) -> dict[str, Any]:
        return {"state": self.decoding.state(), "held": self.held, "reach": self.reach} | self.past.fields()

    def restored(self, fields: dict[str, Any]) -> "LaggedDecoding":
        """Format version 1 holds nothing back."""
        moment = replace(self, decoding=self.decoding.restored(**fields["state"]))
        if self.max_lag is not None and fields.get("reach") is not None:
            moment = moment._with_reach(whole_number("reach", fields["reach"], 0, min(REACH, self.max_lag)))
        held = stored_array("held", fields.get("held", ()), (-1,))
        if len(held) > (moment.reach or 0) or np.isinf(held).any():
            raise ValueError("held has more values than hindsight waits for, or one that is infinite")
        return replace(moment, past=restored_past(fields, self.model), held=held)

    def _with_reach(self, reach: int) -> "LaggedDecoding":
        assert self.max_lag is not None
        decoding = Decoding(self.model.chain, self.kernel, self.max_lag - reach)
        return replace(self, decoding=decoding.restored(**self.decoding.state()), reach=reach)

    def advanced(self, values: NDArray[Any], workers: int) -> "tuple[LaggedDecoding, NDArray[np.int32]] | None":
        """As Decoding.advanced, for values without their lags."""
        values = values.reshape(-1)
        if self.reach is None and (missing := np.isnan(values)).any():
            return self._across_first_gap(values, int(missing.argmax()), workers)
        series = np.concatenate([self.held, values]) if len(self.held) else values
        waiting = np.flatnonzero(np.isnan(series[::-1][: self.reach or 0]))
        advanced = self._taken(series, len(series) - (waiting[-1] + 1 if len(waiting) else 0), workers)
        # An observation that cannot be is refused when it comes, even if it is held.
        if advanced is None or (len(waiting) and advanced[0]._flushed() is None):
            return None
        return advanced

    def _across_first_gap(
        self, values: NDArray[Any], gap: int, workers: int
    ) -> "tuple[LaggedDecoding, NDArray[np.int32]] | None":
        """Hindsight is used only if `max_lag` has room to spare for it."""
        assert self.max_lag is not None
        if (before := self._taken(values[:gap], gap, workers)) is None:
            return None
        has_room = before[0].pending + 4 * REACH <= self.max_lag
        after = before[0]._with_reach(REACH if has_room else 0).advanced(values[gap:], workers)
        return None if after is None else (after[0], np.concatenate([before[1], after[1]]))

    def _taken(self, series: NDArray[Any], end: int, workers: int) -> "tuple[LaggedDecoding, NDArray[np.int32]] | None":
        """Decode the values that follow the past up to `end`, and hold the rest."""
        n_lags = self.model.n_lags
        data = self.model.family.inputs.attach(Sequences(series), self.past.values)
        rows = data.values[:end]
        self.kernel.patches = None
        if has_gaps(data.values, n_lags, self.past):
            steps, table, past = decoding_table(Bridge.of(self.model, data, self.past), end, self.reach or 0)
            rows = marked(rows, steps)
            self.kernel.patches = Patches(table)
        else:
            past = self.past.followed_by(rows, n_lags)
        advanced = self.decoding.advanced(rows, workers)
        self.kernel.patches = None
        if advanced is None:
            return None
        held = data.values[end:, 0].copy()
        return LaggedDecoding(self.model, self.kernel, advanced[0], self.max_lag, self.reach, past, held), advanced[1]

    def _flushed(self) -> "tuple[LaggedDecoding, NDArray[np.int32]] | None":
        return self._taken(self.held, len(self.held), 1)

    def provisional(self) -> NDArray[np.int32]:
        flushed = self._flushed() if len(self.held) else None
        if flushed is None:
            return self.decoding.provisional()
        return np.concatenate([flushed[1], flushed[0].decoding.provisional()])
