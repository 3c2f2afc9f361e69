"""The one interface through which `HMM`, streams, learning, the command line and Dask reach a model.

Its methods take data that `reader` has read, and a number of workers as the kernels do, with 0 for the default.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, tangent_results, viterbi
from hmmcore.base.types import LogProbs
from hmmcore.streams import filter_pieces
from hmmcore.transitions import markov
from hmmfast._data.frames import checked_names
from hmmfast._data.past import Past
from hmmfast._data.sequences import Sequences
from hmmfast._inference.chunks import resumed, resumed_after_held
from hmmfast._inference.failures import explain, has_failed
from hmmfast._inference.gaps.bridge import Bridge, readable
from hmmfast._inference.gaps.recursions import ACROSS_GAPS
from hmmfast._inference.gaps.smoothing import smoother_of
from hmmfast._inference.known import first_contradiction, labelled, run_labelled
from hmmfast._inference.parts import Expectations, ModelParts, reader_of
from hmmfast._inference.stay_slopes import slopes_of
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats, batches, check_size
from hmmfast.emissions.densities import Densities, Recursion, check_observations
from hmmfast.emissions.family import Family
from hmmfast.linear import Logits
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
        opening: Logits | None = None,
    ) -> None:
        super().__init__(transition, family, initial, is_stationary, densities, opening)
        self.reader = reader_of(family, self.kernel.n_columns, self.form, is_stationary)
        if columns is not None:
            self.reader = self.reader._replace(names=checked_names(columns, self.reader.n_columns))

    def under(self, transitions: ArrayLike, length: int, workers: int, data: Sequences | None = None) -> Self:
        """This model, for one call, with a matrix for each step in place of its own."""
        if self.form.has_inputs:
            raise ValueError("transitions= is for a chain without inputs, but this one has a Linear or Rates")
        if self.stays is not None:
            raise ValueError("transitions= cannot be combined with durations or min_duration")
        twin = copy.copy(self)
        twin.transition = PerStepTransition(self.transition, transitions, length, workers, data)
        twin.chain = self.running_on(twin.transition.kernel(self.initial))
        return twin

    def knowing(self, known_states: NDArray[np.int32] | None) -> Self:
        """This model, for one call, with every other state ruled out wherever these are not -1."""
        twin = copy.copy(self)
        twin.known_states = known_states
        return twin

    def failure(self, data: Sequences, log_probs: LogProbs) -> ValueError:
        """The error for a call that has given these."""
        if self.known_states is None:
            return explain(self, data, log_probs)
        sequence = int(np.argmin(log_probs))
        if np.atleast_1d((plain := self.knowing(None)).log_likelihoods(data, 0))[sequence] == -np.inf:
            return explain(plain, data, log_probs)
        return first_contradiction(
            self.known_states, data, sequence, lambda k: self.knowing(k).log_likelihoods(data, 0)
        )

    def _attempt(self, recursion: Recursion, data: Sequences, workers: int, *results: Any) -> Any:
        """What the recursion returns, which has -inf for each sequence on which it fails."""
        if self.n_lags and self.has_gaps(data):
            return ACROSS_GAPS[recursion](self, data, workers, *results)
        if self.known_states is not None:
            return run_labelled(self, recursion, data, workers, *results)
        return self.densities.run(recursion, self.chain, data, workers, *results)

    def _run(self, recursion: Recursion, data: Sequences, workers: int, *results: Any) -> LogProbs:
        """Each sequence's log-probability. A failure raises its cause."""
        log_probs = self._attempt(recursion, data, workers, *results)
        if has_failed(log_probs):
            raise self.failure(data, log_probs)
        return log_probs

    def log_likelihoods(self, data: Sequences, workers: int) -> LogProbs:
        """For each sequence. Impossible data gives -inf, and only an invalid observation raises."""
        log_probs = self._attempt(filtering.forward, data, workers)
        if has_failed(log_probs):
            check_observations(self.family, data)
        return log_probs

    def filter(self, data: Sequences, workers: int) -> FilterResult:
        shape = len(data.values), self.n_states
        arrays = np.empty(shape), np.empty(shape), np.empty(shape[0])
        return FilterResult(data, self._run(filtering.forward, data, workers, *arrays), *arrays)

    def is_mixing(self, data: Sequences) -> bool:
        """Whether the filter's laws lose nothing that matters in plain numbers, and are all that a step passes on."""
        return self.chain.is_mixing and not self.family.n_earlier_states and not self.has_gaps(data)

    def wide_filter(self, data: Sequences, workers: int) -> tuple[LogProbs, WideLaws]:
        laws = WideLaws.empty(len(data.values), self.chain.n_states)
        return self._run(filtering.forward, data, workers, *laws), laws

    def past_after(self, data: Sequences, past: Past) -> Past:
        """What a stream keeps after a chunk that has its inputs, unless the model is a lone autoregression."""
        return Past(data.values[-1].copy()) if self.reader.inputs.n_recent and len(data.values) else past

    def caught_up(self, state: Floats, past: Past, n_seen: int) -> Floats:
        """A stream's state with any row that it holds back. Its law is then not the next state's."""
        return resumed(self, past.values[None], state, n_seen == 1, 0)[0] if self.n_ahead and n_seen else state

    def resume_filter(
        self, data: Sequences, state: Floats, past: Past, n_before: int, *results: Floats, workers: int = 1
    ) -> tuple[Floats, Past, float]:
        """A stream's filter state and past after one more chunk, which has its inputs; and its log-likelihood."""
        if self.n_ahead:
            after, log_likelihood = resumed_after_held(self, past.values, data.values, state, n_before, *results)
        else:
            kernel, values, next_past = readable(self, data, past)
            after, log_likelihood = filter_pieces.resume(self.chain, kernel, values, state, workers, *results)
        if not self.n_lags:
            next_past = self.past_after(data, past)
        if log_likelihood == -np.inf:
            raise explain(self, data, log_likelihood, state, n_before, past)
        return after, next_past, log_likelihood

    def smooth(self, data: Sequences, workers: int, out: Floats | None = None) -> SmoothResult:
        posterior = np.empty((len(data.values), self.n_states)) if out is None else out
        return SmoothResult(data, self._run(smoother.smooth, data, workers, posterior), posterior)

    def smooth_at_lag(self, data: Sequences, lag: int, workers: int) -> SmoothResult:
        posterior = np.empty((len(data.values), self.n_states))
        if self.stays is not None:
            from hmmcore.stays.lagged import smooth_at_lag

            return SmoothResult(data, self._run(smooth_at_lag, data, workers, lag, posterior), posterior)
        if self.is_mixing(data):
            from hmmcore.fixed_lag import smooth_mixing_at_lag

            predicted = np.empty(posterior.shape)
            log_probs = self._run(filtering.forward, data, workers, posterior, predicted)
            emitted = labelled(self, *self.densities.readable(data))
            smooth_mixing_at_lag(self.chain, *emitted, data.offsets, predicted, lag, workers, posterior)
            return SmoothResult(data, log_probs, posterior)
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
        kernel, values = labelled(self, *self.densities.readable(Sequences(values)), time)
        smoother.smooth_at_lag(self.chain.later(time), kernel, values, predicted, lag, workers, posterior)
        return posterior[: len(predicted)]

    def viterbi(self, data: Sequences, workers: int, out: NDArray[Any] | None = None) -> ViterbiResult:
        states = np.empty(len(data.values), np.int32) if out is None else out
        if not self.family.n_earlier_states:
            return ViterbiResult(data, self._run(viterbi.viterbi, data, workers, states), states)
        histories = np.empty(len(states), np.uint16)
        log_probs = self._run(viterbi.viterbi, data, workers, histories)
        return ViterbiResult(data, log_probs, np.remainder(histories, self.n_states, out=states, casting="unsafe"))

    def tangent(self, data: Sequences, workers: int, basis: Floats | None = None) -> TangentResult:
        """Under durations, it may be along other moves of the table than the parameters'."""
        length = len(data.values)
        n = self.chain.n_states
        r = len(self.parameters.theta) if basis is None else basis.shape[1]
        check_size("the derivative (gradient needs no such array)", (length, n, r))
        arrays = np.empty((length, n)), np.empty((length, n, r)), np.empty((length, r))
        if self.stays is not None:
            from hmmcore.stays.tangent import tangent

            slopes = slopes_of(self, self.parameters.matrix if basis is None else basis)
            return TangentResult(data, self._run(tangent, data, workers, *slopes, *arrays), *arrays)
        log_probs = self._run(tangent_results.tangent, data, workers, self.jacobian(), *arrays)
        return TangentResult(data, log_probs, self.by_state(arrays[0]), self.by_state(arrays[1]), arrays[2])

    def expect(self, data: Sequences, workers: int) -> Expectations:
        """The E-step, by forward-backward."""
        self.transition.table()  # which refuses a chain too large for its (N, N) counts, before they are made
        log_probs, *counts = self._attempt(smoother.expect, data, workers)
        if has_failed(log_probs):
            raise self.failure(data, log_probs)
        return Expectations(total_of(log_probs), *counts)

    def sample(self, unobserved: Sequences, rng: "np.random.Generator") -> Sample:
        """One sequence, with the length and the inputs that `Reader.unobserved` has read."""
        length = len(unobserved.values)
        rows = self.reader.inputs.attach(unobserved).values if unobserved.inputs else np.empty((length, 0))
        states = self._walk(rows, rng)
        # In parts, so that Ctrl-C is heard; but a series with lags must not start afresh.
        is_whole = length == 0 or self.family.n_conditioned
        parts = [
            self.family.sample_given(states[cut], rng, rows[cut, : self.kernel.n_columns])
            for cut in ([slice(length)] if is_whole else batches(length, self.reader.n_columns))
        ]
        return Sample(parts[0] if len(parts) == 1 else np.concatenate(parts), states)

    def _walk(self, rows: Floats, rng: "np.random.Generator") -> NDArray[np.int32]:
        """A random path, with a step for each of the kernels' rows."""
        initial = self.initial
        if self.stays is not None:
            return self.stays.walk_stays(initial, self.is_stationary, len(rows), rng)
        if self.has_opening and len(rows):
            initial = self.by_state(self.forecast(filtering.start_state(self.chain), rows[:1], True))[0]
        return self.transition.walk(initial, self.form.transition_inputs(rows), rng)

    def forecast(self, state: Floats, rows: Floats, opens: bool) -> Floats:
        """The laws of `chain` at these rows, which are not observed. `state` is the filter's at the first."""
        unseen = np.broadcast_to(np.nan, (len(rows), self.row_width))
        if self.n_ahead:
            unseen = np.hstack([unseen[:, : self.kernel.n_columns], rows[:, self.kernel.n_columns :]])
        filtered, predicted = np.empty((2, len(rows), self.chain.n_states))
        filtering.resume(self.chain, self.kernel, unseen, state, filtered, predicted, afresh=opens)
        return predicted

    def sample_paths(self, data: Sequences, count: int, rng: "np.random.Generator", workers: int) -> NDArray[np.int32]:
        """(count, T), by filtering forward and sampling backward."""
        length = len(data.values)
        check_size("the paths", (count, length))
        paths = np.empty((count, length), np.int32)
        if self.stays is not None:
            from hmmcore.stays.draws import sample_paths

            for some in batches(max(count, 1), 1 + length // 16):
                self._run(sample_paths, data, workers, rng.random((len(paths[some]), 2 * length)), paths[some])
            return paths
        if self.is_mixing(data):
            filtered, exponents = np.empty((length, self.n_states)), None
            self._run(filtering.forward, data, workers, filtered, np.empty(filtered.shape))
        else:
            filtered, _, exponents, _ = laws = self.wide_filter(data, workers)[1]
        if self.has_gaps(data):
            across_gaps = smoother_of(Bridge.of(self, data), laws)
            for path in paths:
                path[:] = across_gaps.walk_back(rng.random(length))
            return paths
        opens = np.zeros(length, np.uint8)
        opens[data.starts] = True
        onward = np.ones((count, self.chain.n_states))
        for rows, matrices in self._matrices_backward(data):
            own = filtered[rows], None if exponents is None else exponents[rows]
            for path, weights in zip(paths, onward, strict=True):
                path[rows] = markov.walk_back(matrices, *own, opens[rows], rng.random(len(matrices)), weights)
        return self.present_states(paths)

    def _matrices_backward(self, data: Sequences) -> Iterator[tuple[slice, Floats]]:
        """Parts of the data from its end, with the matrices of `chain` into their rows, up to a factor for a column."""
        length = len(data.values)
        if self.family.n_earlier_states:
            # All the moves into a history are the same move between states.
            histories = np.arange(self.chain.n_states)
            can_follow = histories[:, None] % (len(histories) // self.n_states) == histories // self.n_states
            yield slice(0, length), np.broadcast_to(can_follow * 1.0, (length, *can_follow.shape))
            return
        inputs = self.form.transition_inputs(data.values.reshape(length, self.row_width))
        for rows in reversed(list(batches(length, self.n_states**2))) if inputs.size else [slice(0, length)]:
            yield rows, self.transition.matrices(inputs[rows], rows)
