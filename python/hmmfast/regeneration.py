"""When the Viterbi path settles: the paper's barriers and regeneration times, and the lag that a decoder sees."""

from typing import Any, NamedTuple

import numpy as np

from hmmcore.emissions.patches import Patches
from hmmcore.streams.decoder import Decoding
from hmmfast._inference.gaps.bridge import Bridge, patched
from hmmfast._inference.gaps.decoding import decoding_table
from hmmfast._util.checks import Floats, Integers, batches, worker_count
from hmmfast.model import HMM, checked_model
from hmmfast.transitions.constant import constant_matrix


class Settling(NamedTuple):
    thresholds: Floats
    """(N, N): y is a barrier for i when log b_i(y) - log b_k(y) exceeds entry [i, k] for every other k."""
    barriers: Integers
    """(T,): the state to which each observation pins the path, or -1. The first step is never pinned."""
    lags: Integers
    """For each step that has settled, how many more observations it waited for. The rest are still pending."""

    @property
    def barrier_times(self) -> Integers:
        return np.flatnonzero(self.barriers >= 0)

    def regeneration_times(self, state: int, hidden: Any = None, hidden_state: int | None = None) -> Integers:
        """The times of the barriers for `state`, between which the path can be decoded piece by piece.

        The paper's times, whose cycles are independent, also need the true chain to be in one given state: for
        simulated data pass its `hidden` states, and `hidden_state` if that is not `state` itself.
        """
        is_renewal = self.barriers == state
        if hidden is not None:
            if np.shape(hidden) != self.barriers.shape:
                raise ValueError(f"hidden has shape {np.shape(hidden)}, but the path has shape {self.barriers.shape}")
            is_renewal &= np.asarray(hidden) == (state if hidden_state is None else hidden_state)
        return np.flatnonzero(is_renewal)

    @property
    def lag_distribution(self) -> Floats:
        """Entry k is the share of the settled steps that waited for k more observations."""
        return np.bincount(self.lags) / max(len(self.lags), 1)

    def __repr__(self) -> str:
        lags = f"mean lag {self.lags.mean():.3g}, longest {self.lags.max()}" if len(self.lags) else "none settled"
        pending = len(self.barriers) - len(self.lags)
        return f"Settling({len(self.barriers)} steps, {len(self.barrier_times)} barriers, {lags}, {pending} pending)"


def _thresholds(transition: Floats) -> Floats:
    # A ratio 0 / 0 is NaN, and is passed over: no path takes that step through either state.
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(transition)
        into = np.array([np.fmax.reduce(logs - column[:, None], axis=0) for column in logs.T])
        out_of = np.array([np.fmax.reduce(logs - row, axis=1) for row in logs])
        return np.nan_to_num(into + out_of, nan=-np.inf, posinf=np.inf, neginf=-np.inf)


def settling(model: HMM, y: Any, *, inputs: Any = None, workers: int | None = None) -> Settling:
    """The barriers in one sequence, and how long each state of its Viterbi path takes to become final.

    The transition matrix must be constant. `inputs` is for the emission and the initial law.
    """
    thresholds = _thresholds(constant_matrix(checked_model(model).core.transition, "settling"))
    if model.core.family.n_earlier_states:
        raise ValueError(
            "settling needs each state to have a density of its own, but under Hamilton's model a density depends on "
            "the earlier states too: hmmfast.Decoder shows when its path settles"
        )
    data = model.core.reader.sequences(y, inputs=inputs)
    if data.offsets is not None:
        raise ValueError("settling takes one sequence, but y is a list of sequences")
    path = model.core.viterbi(data, worker_count(workers)).states

    kernel = model.core.kernel
    values = data.values
    if model.core.has_gaps(data):
        gap_steps, table, _ = decoding_table(Bridge.of(model.core, data), len(values))
        kernel, values = patched(model.core, values, gap_steps, Patches(table))

    # Only the path's own state can be pinned.
    emitted = values[:, : kernel.n_columns] if model.core.form.has_inputs else values
    barriers = np.empty(len(path), np.int64)
    for rows in batches(len(path), model.n_states):
        states = path[rows]
        logs = kernel.log_densities(emitted[rows])
        steps = np.arange(len(states))
        beats = (logs[steps, states, None] - logs > thresholds[states]) | (logs == -np.inf)
        beats[steps, states] = True
        barriers[rows] = np.where(beats.all(axis=1), states, -1)
    barriers[:1] = -1

    counts = np.empty(len(path), np.int64)
    Decoding(model.core.chain, kernel).advanced(values, 1, counts)
    lags = np.arange(counts.max(initial=0))
    for rows in batches(len(lags)):
        lags[rows] = np.searchsorted(counts, lags[rows], side="right") - lags[rows]
    return Settling(thresholds, barriers, lags)
