"""A hidden Markov model, and inference under it."""

from collections.abc import Iterable
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.frames import Names
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.residuals import pseudo_residuals
from hmmfast._util.checks import (
    Floats,
    Seed,
    check_size,
    distributions,
    random_generator,
    real_array,
    whole_number,
    worker_count,
)
from hmmfast._util.table import emission_part, initial_part, transition_part
from hmmfast.emissions.base import Emission
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.adapter import family_of
from hmmfast.results import FilterResult, Sample, SmoothResult, TangentResult, ViterbiResult, total_of
from hmmfast.storage import Immutable, replaced, restored
from hmmfast.transitions.constant import ConstantTransition
from hmmfast.transitions.stationary import check_recurrent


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
    core: Core
    """How the rest of the library reaches the model. It is not public API."""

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
        chain = ConstantTransition(transition)
        n = chain.n_states
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(means, variances), not {emission!r:.80}")
        if emission.n_states not in (n, None):
            raise ValueError(f"emission has {emission.n_states} states, but transition has {n}")
        law = chain.stationary_law() if initial is None else distributions("initial", initial, 1)
        if len(law) != n:
            raise ValueError(f"initial has {len(law)} states, but transition has {n}")
        self._adopt(Core(chain, family_of(emission).bound(n), law, initial is None, columns), emission)

    def _adopt(self, core: Core, emission: Emission) -> None:
        self._set(core=core, emission=emission, initial=core.initial, n_states=core.n_states, columns=core.reader.names)

    @property
    def transition(self) -> Floats:
        """As an array, which a model with a sparse matrix makes only when it is asked for."""
        return self.core.transition.table()

    def _fields(self) -> dict[str, Any]:
        transition = self.core.transition.stored()
        initial = None if self.core.is_stationary else self.initial
        return {"transition": transition, "emission": self.emission, "initial": initial, "columns": self.columns}

    def with_columns(self, names: Iterable[str] | None) -> Self:
        """The same model with these names for its columns, or with none."""
        return replaced(self, columns=names)

    @property
    def parameters(self) -> Floats:
        """The non-zero off-diagonal transitions, row by row, and then the emission's parameters."""
        return self.core.parameters.theta.copy()

    @property
    def parameter_names(self) -> list[str]:
        return self.core.parameters.names()

    def with_parameters(self, theta: ArrayLike) -> "HMM":
        """The model of the same structure whose `parameters` are `theta`."""
        parameters = self.core.parameters
        if np.shape(theta) != parameters.theta.shape:
            raise ValueError(f"theta has shape {np.shape(theta)}, but the model has {len(parameters.theta)} parameters")
        if len(parameters.theta) == 0:
            return self
        return with_table(self, parameters.table_at(real_array("theta", theta, 1)))

    def _given(self, y: Any, lengths: ArrayLike | None, transitions: ArrayLike | None) -> tuple[Core, Sequences]:
        """The model and the data of one call."""
        data = self.core.reader.sequences(y, lengths)
        return self.core if transitions is None else self.core.under(transitions, len(data.values), data), data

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
        core, data = self._given(y, lengths, transitions)
        log_probs = core.log_likelihoods(data, worker_count(workers))
        return np.atleast_1d(log_probs) if per_sequence else total_of(log_probs)

    def filter(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> FilterResult:
        """The law of each state given the observations so far."""
        core, data = self._given(y, lengths, transitions)
        return core.filter(data, worker_count(workers))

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
        core, data = self._given(y, lengths, transitions)
        if lag is None or whole_number("lag", lag, 0) >= len(data.values):
            return core.smooth(data, worker_count(workers))
        return core.smooth_at_lag(data, lag, worker_count(workers))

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
        core, data = self._given(y, lengths, transitions)
        return core.sample_paths(data, whole_number("n", n, 0), random_generator(rng), worker_count(workers))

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
        core, data = self._given(y, lengths, transitions)
        states = None if out is None else _checked_path(out, data.values, self.n_states)
        return core.viterbi(data, worker_count(workers), states)

    def tangent(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> TangentResult:
        """The predictive filter, its derivative in `parameters`, and each observation's score. O(T N^2 r)."""
        core, data = self._given(y, lengths, transitions)
        return core.tangent(data, worker_count(workers))

    def gradient(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Floats:
        """d log P(y) / d `parameters`, in O(T N^2) time and without storing the filter."""
        core, data = self._given(y, lengths, transitions)
        return core.gradient(core.expect(data, worker_count(workers)))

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
        return pseudo_residuals(*self._given(y, lengths, transitions), worker_count(workers))

    def sample(
        self, n: int, rng: Seed = None, *, transitions: ArrayLike | None = None, workers: int | None = None
    ) -> Sample:
        """One sequence of `n` steps, drawn on one thread. `rng` is a seed or a NumPy generator."""
        generator = random_generator(rng)
        n = whole_number("n", n, 0)
        worker_count(workers)
        check_size("the sample", (n, self.core.reader.n_columns))
        return (self.core if transitions is None else self.core.under(transitions, n)).sample(n, generator)


def model_of(table: Floats, like: Family, is_stationary: bool, columns: Names | None = None) -> HMM:
    """The model with this parameter table, whose emission has the form of `like`."""
    emission = like.with_table(emission_part(table)).as_emission()
    initial = None if is_stationary else initial_part(table)
    fields = {"transition": transition_part(table), "emission": emission, "initial": initial, "columns": columns}
    return restored(HMM, fields)


def with_table(model: HMM, table: Floats, is_stationary: bool | None = None) -> HMM:
    """The same model with another parameter table, which may be flat."""
    is_stationary = model.core.is_stationary if is_stationary is None else is_stationary
    return model_of(table.reshape(-1, model.n_states), model.core.family, is_stationary, model.columns)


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
