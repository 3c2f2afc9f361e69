"""A hidden Markov model, and inference under it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, tangent_results, viterbi
from hmmcore.base.types import LogProbs
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.transitions import markov
from hmmcore.transitions.chain import Chain
from hmmfast import _markov, _residuals, _sampling
from hmmfast._checks import (
    MAX_STATES,
    Floats,
    Integers,
    Seed,
    check_size,
    distributions,
    frozen,
    random_generator,
    real_array,
    whole_number,
    worker_count,
)
from hmmfast._failures import check_observations, explain, has_failed
from hmmfast._frames import Names, checked_names, picked
from hmmfast._gaps.bridge import Bridge
from hmmfast._gaps.past import has_gaps
from hmmfast._gaps.recursions import ACROSS_GAPS
from hmmfast._gaps.smoothing import smoother_of
from hmmfast._lags import with_lags
from hmmfast._parameters import Parameters, probability_rows
from hmmfast._sequences import Sequences, gather
from hmmfast._transitions import is_sparse, sparse_transition, step_transitions
from hmmfast.emissions.base import Emission, ratio
from hmmfast.results import FilterResult, Sample, SmoothResult, TangentResult, ViterbiResult, total_of
from hmmfast.storage import Immutable


class Expectations(NamedTuple):
    """The E-step's results, as `hmmcore.smoother.expect` describes them."""

    log_likelihood: float
    transition_gradient: Floats
    first_states: Floats
    statistics: Floats

    def visits(self, model: "HMM") -> Floats:
        """The expected visits to each state, then the number of sequences."""
        arrivals = (self.transition_gradient * model.transition).sum(axis=0)
        return np.append(arrivals + self.first_states, self.first_states.sum())


class HMM(Immutable):
    """A hidden Markov model. Immutable, and safe to share between threads.

    Parameters
    ----------
    transition : (N, N) array or SciPy sparse matrix
        `transition[i, j]` is the probability that state j follows state i.
    emission : Emission
    initial : (N,), optional
        The law of the first state. By default it is the stationary law, and so moves with the parameters.
    columns : list of str, optional
        With them, a pandas or Polars frame has its columns picked by name. Arrays are always read by position.

    Notes
    -----
    Each call takes observations `y` of shape (T,) or (T, D), in which NaN is missing. Many sequences are either
    concatenated, with `lengths`, or a list of arrays or strings. `transitions`, of shape (T, N, N), replaces the
    model's matrix step by step: entry t leads into step t. `workers` caps the threads, and never changes a bit of the
    result. Data of probability zero raises ImpossibleSequenceError, except in `log_likelihood`.
    """

    emission: Emission
    initial: Floats
    n_states: int
    columns: Names | None
    _is_stationary: bool
    _chain: Chain
    _kernel: Kernel
    _sparse: Any = None
    _steps: Floats | None = None

    def __init__(
        self,
        transition: ArrayLike,
        emission: Emission,
        initial: ArrayLike | None = None,
        *,
        columns: Iterable[str] | None = None,
    ) -> None:
        self._build(transition, emission, initial, columns)
        if initial is None and not self.initial.all():
            check_recurrent(self.transition, "give the law of the first state as initial=")

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        """A saved model keeps a stationary start that leaves states unreachable."""
        if cls.__init__ is not HMM.__init__:
            return cls(**fields)
        self = cls.__new__(cls)
        self._build(**fields)
        return self

    def _build(
        self,
        transition: ArrayLike,
        emission: Emission,
        initial: ArrayLike | None = None,
        columns: Iterable[str] | None = None,
    ) -> None:
        if is_sparse(transition):
            rows = sparse_transition(transition)
            self._set(_sparse=rows)
        else:
            if getattr(transition, "shape", ())[:1] > (MAX_STATES,):
                raise ValueError(f"transition has {np.shape(transition)[0]} states, but the limit is {MAX_STATES}")
            rows = distributions("transition", transition, 2)
            self._set(transition=rows)
        n = rows.shape[0]
        if rows.shape != (n, n):
            raise ValueError(f"transition has shape {rows.shape}, but it must be square")
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(means, variances), not {emission!r:.80}")
        if emission.n_states not in (n, None):
            raise ValueError(f"emission has {emission.n_states} states, but transition has {n}")
        if initial is None and n > MAX_STATES:
            raise ValueError(f"transition has {n} states; above {MAX_STATES}, give the first state's law as initial=")
        if initial is None:
            law = frozen(_markov.stationary_law(rows if self._sparse is None else rows.toarray()))
        else:
            law = distributions("initial", initial, 1)
        if len(law) != n:
            raise ValueError(f"initial has {len(law)} states, but transition has {n}")
        self._set(emission=emission, initial=law, n_states=n, _is_stationary=initial is None)
        self._set(_chain=Chain(rows, law), _kernel=emission._kernel(n))
        self._set(columns=checked_names(columns, self._n_columns))

    @property
    def _n_columns(self) -> int:
        """In the user's data. The kernel's rows may have lags beside them."""
        return self._kernel.n_columns - self.emission._n_lags

    @cached_property
    def transition(self) -> Floats:
        """As an array, which a model with a sparse matrix makes only when it is asked for."""
        if self._sparse.shape[0] > MAX_STATES:
            raise ValueError(
                f"this needs transition as an array, for which the limit is {MAX_STATES} states, "
                f"but the model has {self._sparse.shape[0]}"
            )
        return frozen(self._sparse.toarray())

    def _fields(self) -> dict[str, Any]:
        initial = None if self._is_stationary else self.initial
        transition = self.transition if self._sparse is None else self._sparse
        return {"transition": transition, "emission": self.emission, "initial": initial, "columns": self.columns}

    def with_columns(self, names: Iterable[str] | None) -> Self:
        """The same model with these names for its columns, or with none."""
        return self._restore(self._fields() | {"columns": names})

    def _raw(self) -> Floats:
        """The table that estimators work on: N rows of Q, the emission's raw numbers, and the initial law."""
        return np.vstack([self.transition, self.emission._raw().reshape(-1, self.n_states), self.initial])

    @cached_property
    def _parameters(self) -> Parameters:
        n = self.n_states
        groups = [probability_rows("transition", self.transition, np.arange(n * n).reshape(n, n), np.arange(n))]
        groups += [group.shifted(n * n) for group in self.emission._groups()]
        return Parameters(groups, self._raw().ravel())

    @property
    def parameters(self) -> Floats:
        """The non-zero off-diagonal transitions, row by row, and then the emission's parameters."""
        return self._parameters.theta.copy()

    @property
    def parameter_names(self) -> list[str]:
        return self._parameters.names()

    def with_parameters(self, theta: ArrayLike) -> "HMM":
        """The model of the same structure whose `parameters` are `theta`."""
        expected = self._parameters.theta.shape
        if np.shape(theta) != expected:
            raise ValueError(f"theta has shape {np.shape(theta)}, but the model has {expected[0]} parameters")
        return self._with_raw(self._parameters.raw_at(real_array("theta", theta, 1))) if expected[0] else self

    def _with_raw(self, raw: Floats, stationary: bool | None = None) -> "HMM":
        stationary = self._is_stationary if stationary is None else stationary
        return model_of(raw.reshape(-1, self.n_states), self.emission, stationary, self.columns)

    def _read(self, y: Any, lengths: ArrayLike | None) -> Sequences:
        if self.columns is not None:
            y = picked(y, self.columns)
        return gather(y, lengths, self._n_columns, self.emission._encode, self.emission._splits_text)

    def _gather(self, y: Any, lengths: ArrayLike | None) -> Sequences:
        return with_lags(self._read(y, lengths), self.emission._n_lags)

    def _under(self, transitions: ArrayLike | None, length: int, data: Sequences | None = None) -> Self:
        """This model, for one call, with a matrix for each step in place of its own."""
        if transitions is None:
            return self
        twin, steps = object.__new__(type(self)), step_transitions(transitions, self.n_states, length, data)
        twin._set(**self.__dict__ | {"_steps": steps, "_chain": Chain.varying(steps, self.initial)})
        return twin

    def _given(self, y: Any, lengths: ArrayLike | None, transitions: ArrayLike | None) -> tuple[Self, Sequences]:
        data = self._gather(y, lengths)
        return self if transitions is None else self._under(transitions, len(data.values), data), data

    def _has_gaps(self, data: Sequences) -> bool:
        """Whether some step lacks a lag, or will. Without lags, a missing value needs no special care."""
        return has_gaps(data.values, self.emission._n_lags)

    def _solve(self, recursion: Any, data: Sequences, workers: int | None, *results: Any) -> Any:
        """One of hmmcore's recursions over whole sequences, which gives -inf if it fails."""
        if self._has_gaps(data):
            return ACROSS_GAPS[recursion](self, data, worker_count(workers), *results)
        return self.emission._run(recursion, self._chain, self._kernel, data, worker_count(workers), *results)

    def _run(self, recursion: Any, data: Sequences, workers: int | None, *results: Any) -> Any:
        log_probs = self._solve(recursion, data, workers, *results)
        if has_failed(log_probs):
            raise explain(self, data, log_probs)
        return log_probs

    @overload
    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[False] = ...,
        transitions: ArrayLike | None = ...,
        workers: int | None = ...,
    ) -> float: ...

    @overload
    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[True],
        transitions: ArrayLike | None = ...,
        workers: int | None = ...,
    ) -> Floats: ...

    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        per_sequence: bool = False,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> float | Floats:
        """log P(y), which is -inf for impossible data: in total, or as an array with one for each sequence."""
        model, data = self._given(y, lengths, transitions)
        log_probs = model._log_likelihoods(data, workers)
        return np.atleast_1d(log_probs) if per_sequence else total_of(log_probs)

    def _log_likelihoods(self, data: Sequences, workers: int | None) -> LogProbs:
        log_probs = self._solve(filtering.forward, data, workers)
        if has_failed(log_probs):
            check_observations(self.emission, data)
        return log_probs

    def filter(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> FilterResult:
        """The law of each state given the observations so far."""
        model, data = self._given(y, lengths, transitions)
        shape = len(data.values), self.n_states
        rows = np.empty(shape), np.empty(shape)
        return FilterResult(data, model._run(filtering.forward, data, workers, *rows), *rows)

    def _wide_filter(self, data: Sequences, workers: int | None) -> tuple[LogProbs, Floats]:
        """The four results of hmmcore.filter.forward: filtered and predicted laws, then their exponents."""
        laws = np.empty((4, len(data.values), self.n_states))
        return self._run(filtering.forward, data, workers, *laws), laws

    def _smooth(self, data: Sequences, workers: int | None) -> SmoothResult:
        posterior = np.empty((len(data.values), self.n_states))
        return SmoothResult(data, self._run(smoother.smooth, data, workers, posterior), posterior)

    def _smooth_at_lag(
        self, values: NDArray[Any], predicted: Floats, lag: int, workers: int | None, time: int = 0
    ) -> Floats:
        """For as many steps as `predicted`, which is mantissas and then exponents, has rows."""
        posterior = np.empty((len(values), self.n_states))
        chain = self._chain.later(time)
        kernel, values = self.emission._readable(self._kernel, Sequences(values))
        smoother.smooth_at_lag(chain, kernel, values, predicted, lag, worker_count(workers), posterior)
        return posterior[: len(predicted)]

    def smooth(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        lag: int | None = None,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> SmoothResult:
        """The law of each state given its whole sequence, or given only the `lag` observations after its own."""
        model, data = self._given(y, lengths, transitions)
        if lag is None or whole_number("lag", lag, 0) >= len(data.values):
            return model._smooth(data, workers)
        posterior = np.empty((len(data.values), self.n_states))
        log_probs, laws = model._wide_filter(data, workers)
        for rows in data.slices():
            predicted = np.hstack([*laws[1::2, rows]])
            posterior[rows] = model._smooth_at_lag(data.values[rows], predicted, lag, workers, rows.start)
        if model._has_gaps(data):
            smoother_of(Bridge.of(model, data), laws).smooth_at_lag(lag, posterior)
        return SmoothResult(data, log_probs, posterior)

    def sample_paths(
        self,
        y: Any,
        n: int = 1,
        rng: Seed = None,
        *,
        lengths: ArrayLike | None = None,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> NDArray[np.int32]:
        """(n, T): independent paths from the posterior."""
        model, data = self._given(y, lengths, transitions)
        return _sampling.sample_paths(model, data, whole_number("n", n, 0), random_generator(rng), workers)

    def viterbi(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        out: NDArray[Any] | None = None,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> ViterbiResult:
        """The most probable path; of equally probable ones, the lexicographically smallest.

        `out` receives the path in place of a new int32 array. It may be any integer array of shape (T,) that can
        hold the states, such as an int8 memory map.
        """
        model, data = self._given(y, lengths, transitions)
        return model._viterbi(data, out, workers)

    def _viterbi(self, data: Sequences, out: NDArray[Any] | None, workers: int | None) -> ViterbiResult:
        states = np.empty(len(data.values), np.int32) if out is None else _checked_path(out, data.values, self.n_states)
        return ViterbiResult(data, self._run(viterbi.viterbi, data, workers, states), states)

    def _stationary_sensitivity(self) -> Floats:
        return _markov.stationary_sensitivity(self.transition, self.initial)

    def _jacobian(self) -> tuple[Integers, Integers, Floats, Floats]:
        """d raw / d parameters as rows, columns and values; then d log initial / d parameters, (N, r)."""
        rows, columns, values = self._parameters.jacobian()
        n = self.n_states
        check_size("the derivative of the filter", (n, len(self._parameters.theta)))
        start = np.zeros((n, len(self._parameters.theta)))
        if self._is_stationary:
            moves = rows < n * n
            source, target = np.divmod(rows[moves], n)
            np.add.at(start, (target, columns[moves]), self.initial[source] * values[moves])
            start = self._stationary_sensitivity().T @ start
        in_use = slice(0 if self._steps is None else np.searchsorted(rows, n * n), None)
        return rows[in_use], columns[in_use], values[in_use], start

    def tangent(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> TangentResult:
        """The predictive filter, its derivative in `parameters`, and each observation's score. O(T N^2 r)."""
        model, data = self._given(y, lengths, transitions)
        length, n, r = len(data.values), self.n_states, len(self._parameters.theta)
        check_size("the derivative (gradient needs no such array)", (length, n, r))
        arrays = np.empty((length, n)), np.empty((length, n, r)), np.empty((length, r))
        return TangentResult(
            data, model._run(tangent_results.tangent, data, workers, model._jacobian(), *arrays), *arrays
        )

    def _expect(self, data: Sequences, workers: int | None) -> Expectations:
        log_probs, *counts = self._solve(smoother.expect, data, workers)
        if has_failed(log_probs):
            raise explain(self, data, log_probs)
        return Expectations(total_of(log_probs), *counts)

    def _raw_gradient(self, expected: Expectations) -> Floats:
        transition, initial = expected.transition_gradient, ratio(expected.first_states, self.initial)
        if self._is_stationary:
            transition = transition + np.outer(self.initial, self._stationary_sensitivity() @ expected.first_states)
            initial = np.zeros(self.n_states)
        return np.vstack([transition, self.emission._raw_gradient(expected.statistics), initial])

    def gradient(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Floats:
        """d log P(y) / d `parameters`, in O(T N^2) time and without storing the filter."""
        model, data = self._given(y, lengths, transitions)
        return self._parameters.pull_back(self._raw_gradient(model._expect(data, workers)).ravel())

    def pseudo_residuals(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Floats:
        """Each observation's quantile in its one-step forecast, as a normal deviate. NaN where y is missing.

        Under a right model they are independent and standard normal. Counts and symbols take the middle of their step.
        """
        return _residuals.pseudo_residuals(*self._given(y, lengths, transitions), workers)

    def sample(
        self, n: int, rng: Seed = None, *, transitions: ArrayLike | None = None, workers: int | None = None
    ) -> Sample:
        """One sequence of `n` steps, drawn on one thread. `rng` is a seed or a NumPy generator."""
        generator, n = random_generator(rng), whole_number("n", n, 0)
        worker_count(workers)
        check_size("the sample", (n, self._n_columns))
        return _sampling.sample(self._under(transitions, n), n, generator)


def model_of(raw: Floats, emission: Emission, stationary: bool, columns: Names | None = None) -> HMM:
    """From a raw table, and an emission of the same form."""
    n = raw.shape[1]
    fields = {"transition": raw[:n], "emission": emission._with_raw(raw[n:-1]), "columns": columns}
    return HMM._restore(fields | {"initial": None if stationary else raw[-1]})


def check_recurrent(transition: Floats, cure: str) -> None:
    """A chain that starts from its stationary law never visits a state that it can leave for good."""
    is_transient = markov.distances(transition, int(_markov.stationary_law(transition).argmax())) < 0
    if is_transient.any():
        raise ValueError(
            f"transition can leave state {is_transient.argmax()} for good, so under a stationary start that state "
            f"would never occur; {cure}"
        )


def checked_model(model: object) -> HMM:
    if not isinstance(model, HMM):
        raise TypeError(f"model must be an HMM, not {type(model).__name__}")
    return model


def _checked_path(out: NDArray[Any], observations: NDArray[Any], n_states: int) -> NDArray[Any]:
    if not isinstance(out, np.ndarray) or out.dtype.kind not in "iu" or not out.dtype.isnative:
        raise TypeError(
            f"out must be a NumPy array of native integers, not {getattr(out, 'dtype', type(out).__name__)}"
        )
    if out.shape != (len(observations),):
        raise ValueError(f"out has shape {out.shape}, but the path has shape ({len(observations)},)")
    if np.iinfo(out.dtype).max < n_states - 1:
        raise ValueError(f"out is {out.dtype}, which cannot hold {n_states} states")
    if not (out.flags.writeable and out.flags.aligned):
        raise ValueError("out must be writable and aligned")
    if np.may_share_memory(out, observations) and np.shares_memory(out, observations):
        raise ValueError("out overlaps y, which it would overwrite before it is read")
    return out
