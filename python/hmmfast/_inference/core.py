"""The one interface through which `HMM`, streams, learning, the command line and Dask reach a model.

Its methods take data that `reader` has read, and a number of workers as the kernels do, with 0 for the default.
"""

import copy
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, tangent_results, viterbi
from hmmcore.base.types import LogProbs
from hmmcore.transitions import markov
from hmmfast._data.frames import checked_names
from hmmfast._data.past import Past
from hmmfast._data.sequences import Sequences
from hmmfast._inference.failures import explain, has_failed
from hmmfast._inference.gaps.bridge import Bridge, readable
from hmmfast._inference.gaps.recursions import ACROSS_GAPS
from hmmfast._inference.gaps.smoothing import smoother_of
from hmmfast._inference.parts import Expectations, ModelParts
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats, batches, check_size
from hmmfast.emissions.densities import Densities, Recursion, check_observations
from hmmfast.emissions.family import Family
from hmmfast.results import FilterResult, Sample, SmoothResult, TangentResult, ViterbiResult, total_of
from hmmfast.transitions.base import Transition
from hmmfast.transitions.per_step import PerStepTransition


class Core(ModelParts):
    def __init__(
        self,
        transition: Transition,
        family: Family,
        initial: Floats,
        is_stationary: bool,
        columns: Iterable[str] | None = None,
        densities: Densities | None = None,
    ) -> None:
        super().__init__(transition, family, initial, is_stationary, densities)
        self.reader = family.reader(self.kernel.n_columns)
        if columns is not None:
            self.reader = self.reader._replace(names=checked_names(columns, self.reader.n_columns))

    def under(self, transitions: ArrayLike, length: int, data: Sequences | None = None) -> Self:
        """This model, for one call, with a matrix for each step in place of its own."""
        twin = copy.copy(self)
        twin.transition = PerStepTransition(self.transition, transitions, length, data)
        twin.chain = twin.transition.kernel(self.initial)
        return twin

    def _attempt(self, recursion: Recursion, data: Sequences, workers: int, *results: Any) -> Any:
        """What the recursion returns, which has -inf for each sequence on which it fails."""
        if self.n_lags and self.has_gaps(data):
            return ACROSS_GAPS[recursion](self, data, workers, *results)
        return self.densities.run(recursion, self.chain, data, workers, *results)

    def _run(self, recursion: Recursion, data: Sequences, workers: int, *results: Any) -> LogProbs:
        """Each sequence's log-probability. A failure raises its cause."""
        log_probs = self._attempt(recursion, data, workers, *results)
        if has_failed(log_probs):
            raise explain(self, data, log_probs)
        return log_probs

    def log_likelihoods(self, data: Sequences, workers: int) -> LogProbs:
        """For each sequence. Impossible data gives -inf, and only an invalid observation raises."""
        log_probs = self._attempt(filtering.forward, data, workers)
        if has_failed(log_probs):
            check_observations(self.family, data)
        return log_probs

    def filter(self, data: Sequences, workers: int) -> FilterResult:
        shape = len(data.values), self.n_states
        laws = np.empty(shape), np.empty(shape)
        return FilterResult(data, self._run(filtering.forward, data, workers, *laws), *laws)

    def wide_filter(self, data: Sequences, workers: int) -> tuple[LogProbs, WideLaws]:
        laws = WideLaws.empty(len(data.values), self.n_states)
        return self._run(filtering.forward, data, workers, *laws), laws

    def resume_filter(
        self, data: Sequences, state: Floats, past: Past, n_before: int, *results: Floats
    ) -> tuple[Floats, Past, float]:
        """A stream's filter state and past after one more chunk, which has its inputs; and its log-likelihood."""
        kernel, values, next_past = readable(self, data, past)
        after, log_likelihood = filtering.resume(self.chain, kernel, values, state, *results)
        if log_likelihood == -np.inf:
            raise explain(self, data, log_likelihood, state, n_before, past)
        return after, next_past, log_likelihood

    def smooth(self, data: Sequences, workers: int, out: Floats | None = None) -> SmoothResult:
        posterior = np.empty((len(data.values), self.n_states)) if out is None else out
        return SmoothResult(data, self._run(smoother.smooth, data, workers, posterior), posterior)

    def smooth_at_lag(self, data: Sequences, lag: int, workers: int) -> SmoothResult:
        posterior = np.empty((len(data.values), self.n_states))
        log_probs, laws = self.wide_filter(data, workers)
        for rows in data.slices():
            predicted = laws.predicted_rows(rows)
            posterior[rows] = self.smooth_window(data.values[rows], predicted, lag, workers, rows.start)
        if self.has_gaps(data):
            smoother_of(Bridge.of(self, data), laws).smooth_at_lag(lag, posterior)
        return SmoothResult(data, log_probs, posterior)

    def smooth_window(self, values: NDArray[Any], predicted: Floats, lag: int, workers: int, time: int = 0) -> Floats:
        """Fixed-lag laws of the first steps, whose `predicted` laws are given as mantissas and then exponents."""
        posterior = np.empty((len(values), self.n_states))
        kernel, values = self.densities.readable(Sequences(values))
        smoother.smooth_at_lag(self.chain.later(time), kernel, values, predicted, lag, workers, posterior)
        return posterior[: len(predicted)]

    def viterbi(self, data: Sequences, workers: int, out: NDArray[Any] | None = None) -> ViterbiResult:
        states = np.empty(len(data.values), np.int32) if out is None else out
        return ViterbiResult(data, self._run(viterbi.viterbi, data, workers, states), states)

    def tangent(self, data: Sequences, workers: int) -> TangentResult:
        length = len(data.values)
        n = self.n_states
        r = len(self.parameters.theta)
        check_size("the derivative (gradient needs no such array)", (length, n, r))
        arrays = np.empty((length, n)), np.empty((length, n, r)), np.empty((length, r))
        return TangentResult(data, self._run(tangent_results.tangent, data, workers, self.jacobian(), *arrays), *arrays)

    def expect(self, data: Sequences, workers: int) -> Expectations:
        """The E-step, by forward-backward."""
        self.transition.table()  # which refuses a chain too large for its (N, N) counts, before they are made
        log_probs, *counts = self._attempt(smoother.expect, data, workers)
        if has_failed(log_probs):
            raise explain(self, data, log_probs)
        return Expectations(total_of(log_probs), *counts)

    def sample(self, length: int, rng: "np.random.Generator") -> Sample:
        states = self.transition.walk(self.initial, length, rng)
        # In parts, so that Ctrl-C is heard; but a series with lags must not start afresh.
        cuts = [slice(length)] if length == 0 or self.n_lags else batches(length, self.reader.n_columns)
        parts = [self.family.sample(states[rows], rng) for rows in cuts]
        return Sample(parts[0] if len(parts) == 1 else np.concatenate(parts), states)

    def sample_paths(self, data: Sequences, count: int, rng: "np.random.Generator", workers: int) -> NDArray[np.int32]:
        """(count, T), by filtering forward and sampling backward."""
        length = len(data.values)
        check_size("the paths", (count, length))
        paths = np.empty((count, length), np.int32)
        laws = self.wide_filter(data, workers)[1]
        if self.has_gaps(data):
            across_gaps = smoother_of(Bridge.of(self, data), laws)
            for path in paths:
                path[:] = across_gaps.walk_back(rng.random(length))
            return paths
        matrices = self.transition.matrices(length)
        opens = np.zeros(length, np.uint8)
        opens[data.starts] = True
        for path in paths:
            path[:] = markov.walk_back(matrices, laws.filtered, laws.filtered_exponents, opens, rng.random(length))
        return paths
