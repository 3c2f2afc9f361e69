"""A hidden Markov model, and inference under it."""

from collections.abc import Iterable
from typing import Any, Literal, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.arrays import SideBySide
from hmmfast._data.frames import Label, Names
from hmmfast._data.inputs import materialised
from hmmfast._data.roles import By, Given, transition_rows
from hmmfast._data.sequences import Sequences
from hmmfast._data.state_labels import KnownStates, StateNames, checked_state_names, lined_up_with
from hmmfast._inference.best_paths import best_paths
from hmmfast._inference.core import Core
from hmmfast._inference.naming import labels_of, parameter_report
from hmmfast._inference.residuals import pseudo_residuals
from hmmfast._inference.skipping import path_of, result_of
from hmmfast._util.checks import (
    Floats,
    Integers,
    OnImpossible,
    Seed,
    check_size,
    distributions,
    random_generator,
    real_array,
    whole_number,
    worker_count,
)
from hmmfast._util.table import initial_part, transition_part
from hmmfast.emissions.base import Emission
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.adapter import family_of
from hmmfast.linear import Linear
from hmmfast.results import (
    BestPaths,
    FilterResult,
    Sample,
    SmoothResult,
    TangentResult,
    ViterbiResult,
    lined_up,
    total_of,
)
from hmmfast.storage import Immutable, replaced, restored
from hmmfast.transitions.driven import DrivenTransition
from hmmfast.transitions.form import CONSTANT_CHAIN, ChainForm, opening_of, transition_of
from hmmfast.transitions.logit import LogitTransition
from hmmfast.transitions.rates import Rates
from hmmfast.transitions.stationary import check_recurrent
from hmmfast.transitions.stays import StayTransition, check_combination, check_window, with_stays


class HMM(Immutable):
    """A hidden Markov model. Immutable, and safe to share between threads.

    Parameters
    ----------
    transition : (N, N) array or SciPy sparse matrix, Linear or Rates
        `transition[i, j]` is the probability that state j follows state i.
    emission : Emission
    initial : (N,) or Linear, optional
        The law of the first state. By default it is the stationary law, and so moves with the parameters. Where the
        matrix depends on inputs, it is that of the matrix at the sequence's own first row.
    min_duration : int or (N,), optional
        The fewest steps that a stay lasts, unless an end of the sequence cuts it short.
    durations : NegativeBinomial, Poisson or Categorical, optional
        The law of a stay's further steps, from 0. The diagonal of `transition` must then be zero. By default that law
        is geometric, by the diagonal. With `initial`, the first stay begins at the first step; without it, the chain
        is in equilibrium over states and ages.
    state_names : list of str or numbers, optional
        `known_states` may use them, and segments, frames and plots show them. Arrays always have the states' numbers.
    columns : list of str, optional
        With them, a pandas or Polars frame has its columns picked by name. Arrays are always read by position.

    Notes
    -----
    Each call takes observations `y` of shape (T,) or (T, D), in which NaN is missing. Many sequences are either
    concatenated, with `lengths`; or a list of arrays or strings; or a frame with the columns that part it named in
    `by`. Inputs are named columns of that frame, or are in `inputs`, of shape (T, K): row t leads into step t.
    `transitions`, of shape (T, N, N), replaces a constant matrix step by step in the same way. `workers` caps the
    threads, and never changes a bit of the result. Data of probability zero raises ImpossibleSequenceError, except in
    `log_likelihood`; with `on_impossible="skip"`, such a sequence gets blank rows and is listed in `impossible`.
    `known_states` has a state for each step, or -1 or a missing value; or it names a column of them. Results are then
    for the data and those states together.
    """

    emission: Emission
    n_states: int
    columns: Names | None
    state_names: StateNames | None
    core: Core
    """How the rest of the library reaches the model. It is not public API."""

    def __init__(
        self,
        transition: ArrayLike | Linear | Rates,
        emission: Emission,
        initial: ArrayLike | Linear | None = None,
        *,
        columns: Iterable[str] | None = None,
        min_duration: ArrayLike | None = None,
        durations: Emission | None = None,
        state_names: Iterable[Label] | None = None,
    ) -> None:
        self._build(transition, emission, initial, columns, min_duration, durations, state_names)
        if initial is None and not self.core.initial.all():
            check_recurrent(transition_part(self.core.table()), "give the law of the first state as initial=")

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
        transition: ArrayLike | Linear | Rates,
        emission: Emission,
        initial: ArrayLike | Linear | None = None,
        columns: Iterable[str] | None = None,
        min_duration: ArrayLike | None = None,
        durations: Emission | None = None,
        state_names: Iterable[Label] | None = None,
    ) -> None:
        chain = with_stays(transition_of(transition), durations, min_duration)
        n = chain.n_states
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(means, variances), not {emission!r:.80}")
        if emission.n_states not in (n, None):
            raise ValueError(f"emission has {emission.n_states} states, but transition has {n}")
        opening = opening_of(initial) if isinstance(initial, Linear) else None
        if opening is not None:
            law = opening.typical_laws()[0]
        else:
            law = chain.stationary_law() if initial is None else distributions("initial", cast(ArrayLike, initial), 1)
        if len(law) != n:
            raise ValueError(f"initial has {len(law)} states, but transition has {n}")
        family = family_of(emission).bound(n)
        if opening is not None or isinstance(chain, DrivenTransition):
            family = family.as_part()
        if isinstance(chain, StayTransition):
            check_combination(family, opening is not None)
        self._adopt(Core(chain, family, law, initial is None, columns, opening=opening), emission, state_names)
        if self.core.stays is not None:
            check_window(self.core.stay_laws)

    def _adopt(self, core: Core, emission: Emission, state_names: Iterable[Label] | None) -> None:
        self._set(core=core, emission=emission, n_states=core.n_states, columns=core.reader.names)
        self._set(state_names=checked_state_names(state_names, core.n_states))

    @property
    def transition(self) -> Any:
        """The Linear or the Rates; or else an array, which a model with a sparse matrix makes only when it is asked."""
        return self.core.transition.shown()

    @property
    def initial(self) -> Any:
        """The first state's law, or the Linear. None if it is the stationary law of a matrix that is a Linear."""
        core = self.core
        if core.form.opening is not None:
            return core.form.opening.linear
        return None if core.is_stationary and isinstance(core.transition, LogitTransition) else core.initial

    @property
    def min_duration(self) -> int | Integers:
        return 1 if self.core.stays is None else self.core.stays.minimum

    @property
    def durations(self) -> Any:
        """None if the stays are geometric."""
        return self.core.stays and self.core.stays.durations

    @property
    def mean_durations(self) -> Floats:
        """(N,): the mean stay in each state, in steps; or under Rates, in units of time."""
        return self.core.transition.mean_stays()

    @property
    def stationary(self) -> Floats:
        """(N,): the share of the time that the chain spends in each state, in the long run."""
        self.core.transition.mean_stays()  # which refuses a chain that depends on inputs
        return self.core.transition.stationary_law()

    def _fields(self) -> dict[str, Any]:
        transition = self.core.transition.stored()
        initial = None if self.core.is_stationary else self.initial
        fields = {"transition": transition, "emission": self.emission, "initial": initial, "columns": self.columns}
        fields |= {} if self.state_names is None else {"state_names": self.state_names}
        return fields if self.core.stays is None else fields | self.core.stays.fields()

    def with_columns(self, names: Iterable[str] | None) -> Self:
        """The same model with these names for its columns, or with none."""
        return replaced(self, columns=names)

    def with_state_names(self, names: Iterable[Label] | None) -> Self:
        """The same model with these names for its states, or with none."""
        return replaced(self, state_names=names)

    def _repr_html_(self) -> str:
        return parameter_report(self.core, lambda: self.parameter_labels, self.state_names).html()

    @property
    def parameter_labels(self) -> list[str]:
        """As `parameter_names`, but with the names of states, columns, inputs and symbols, wherever it has them."""
        return labels_of(self.core, self.state_names)

    @property
    def parameters(self) -> Floats:
        """The non-zero off-diagonal transitions, row by row; any coefficients of `initial`; then the emission's."""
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

    def _given(
        self, y: Any, given: Given, transitions: ArrayLike | None, known_states: Any, workers: int | None
    ) -> tuple[Core, Sequences]:
        """The model and the data of one call. Only the kernels can read its values, unless they are `materialised`."""
        reader = self.core.reader
        known, y = (None, y) if known_states is None else KnownStates.read(known_states, y)
        data = reader.inputs.attach_in_place(reader.observations(y, *given))
        core = self.core
        if transitions is not None:
            core = core.under(transitions, len(data.values), worker_count(workers), data)
        if known is not None:
            core = core.knowing(lined_up_with(known.numbered(self.state_names, self.n_states), data))
        return core, data

    @overload
    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[False] = ...,
        inputs: Any = ...,
        by: By = ...,
        transitions: ArrayLike | None = ...,
        known_states: Any = ...,
        workers: int | None = ...,
    ) -> float: ...

    @overload
    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = ...,
        *,
        per_sequence: Literal[True],
        inputs: Any = ...,
        by: By = ...,
        transitions: ArrayLike | None = ...,
        known_states: Any = ...,
        workers: int | None = ...,
    ) -> Floats: ...

    def log_likelihood(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        per_sequence: bool = False,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        workers: int | None = None,
    ) -> float | Floats:
        """log P(y), which is -inf for impossible data: in total, or as an array with one for each sequence."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        log_probs = core.log_likelihoods(data, worker_count(workers))
        return np.atleast_1d(log_probs) if per_sequence else total_of(log_probs)

    def filter(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        on_impossible: OnImpossible = "raise",
        workers: int | None = None,
    ) -> FilterResult:
        """The law of each state given the observations so far."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        return result_of(Core.filter, core, data, on_impossible, worker_count(workers)).named(self.state_names)

    def smooth(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        lag: int | None = None,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        on_impossible: OnImpossible = "raise",
        workers: int | None = None,
    ) -> SmoothResult:
        """The law of each state given its whole sequence, or given only the `lag` observations after its own."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        if lag is None or whole_number("lag", lag, 0) >= len(data.values):
            return result_of(Core.smooth, core, data, on_impossible, worker_count(workers)).named(self.state_names)
        return result_of(
            lambda own, rows, n_workers: own.smooth_at_lag(rows, lag, n_workers),
            core,
            materialised(data),
            on_impossible,
            worker_count(workers),
        ).named(self.state_names)

    def sample_paths(
        self,
        y: Any,
        n: int = 1,
        rng: Seed = None,
        *,
        lengths: ArrayLike | None = None,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        workers: int | None = None,
    ) -> NDArray[np.int32]:
        """(n, T): independent paths from the posterior."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        count = whole_number("n", n, 0)
        return data.as_given(
            core.sample_paths(materialised(data), count, random_generator(rng), worker_count(workers)).T
        ).T

    def viterbi(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        out: NDArray[Any] | None = None,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        on_impossible: OnImpossible = "raise",
        workers: int | None = None,
    ) -> ViterbiResult:
        """The most probable path; of equally probable ones, the lexicographically smallest.

        `out` receives the path in place of a new int32 array. It may be any integer array of shape (T,) that can
        hold the states, such as an int8 memory map.
        """
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        states = None if out is None else _checked_path(out, data.values, self.n_states)
        return path_of(core, data, on_impossible, worker_count(workers), states).named(self.state_names)

    def best_paths(
        self,
        y: Any,
        n: int,
        *,
        inputs: Any = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
    ) -> BestPaths:
        """The `n` most probable paths of one sequence, best first; or all, if fewer are possible."""
        return best_paths(*self._given(y, Given(None, inputs, None), transitions, known_states, 1), n)

    def tangent(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        workers: int | None = None,
    ) -> TangentResult:
        """The predictive filter, its derivative in `parameters`, and each observation's score. O(T N^2 r)."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        return lined_up(core.tangent(data, worker_count(workers)), data)

    def gradient(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        workers: int | None = None,
    ) -> Floats:
        """d log P(y) / d `parameters`, in O(T N^2) time and without storing the filter."""
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        return core.gradient(core.expect(data, worker_count(workers)))

    def pseudo_residuals(
        self,
        y: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        by: By = None,
        transitions: ArrayLike | None = None,
        known_states: Any = None,
        workers: int | None = None,
    ) -> Floats:
        """Each observation's quantile in its one-step forecast, as a normal deviate. NaN where y is missing.

        Under a right model they are independent and standard normal. Counts and symbols take the middle of their step.
        """
        core, data = self._given(y, Given(lengths, inputs, by), transitions, known_states, workers)
        return pseudo_residuals(core, materialised(data), worker_count(workers))

    def sample(
        self,
        n: int,
        rng: Seed = None,
        *,
        inputs: Any = None,
        transitions: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Sample:
        """One sequence of `n` steps, drawn on one thread. `rng` is a seed or a NumPy generator."""
        generator = random_generator(rng)
        n = whole_number("n", n, 0)
        worker_count(workers)
        check_size("the sample", (n, self.core.reader.n_columns))
        core = self.core if transitions is None else self.core.under(transitions, n, 1)
        return core.sample(core.reader.unobserved(n, inputs), generator)

    def transition_at(self, inputs: Any) -> Floats:
        """(T, N, N): the matrix into a step that has each row of `inputs`. Under Rates, the first is the identity.

        It takes a frame or a dict; or an array with all of the model's inputs, or with only those of its transitions.
        """
        rows = transition_rows(inputs, self.core.transition.sources(True), self.core.reader.sources)
        check_size("the matrices", (len(rows), self.n_states, self.n_states))
        return self.core.transition.matrices(rows, slice(0, len(rows)))


def model_of(
    table: Floats,
    like: Family,
    is_stationary: bool,
    columns: Names | None = None,
    form: ChainForm = CONSTANT_CHAIN,
    state_names: StateNames | None = None,
) -> HMM:
    """The model with this parameter table, whose emission has the form of `like`."""
    emission = like.with_table(form.layout(table.shape[1]).emission(table)).as_emission()
    driven, opening = form.at(table)
    transition = transition_part(table) if driven is None else driven.stored()
    initial = None if is_stationary else initial_part(table) if opening is None else opening.linear
    fields = {"transition": transition, "emission": emission, "initial": initial, "columns": columns}
    fields["state_names"] = state_names
    return restored(HMM, fields | (driven.fields() if isinstance(driven, StayTransition) else {}))


def with_table(model: HMM, table: Floats, is_stationary: bool | None = None) -> HMM:
    """The same model with another parameter table, which may be flat."""
    core = model.core
    is_stationary = core.is_stationary if is_stationary is None else is_stationary
    table = table.reshape(-1, model.n_states)
    return model_of(table, core.family, is_stationary, model.columns, core.form, model.state_names)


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
    columns = observations.columns if isinstance(observations, SideBySide) else [observations]
    if any(np.may_share_memory(out, column) and np.shares_memory(out, column) for column in columns):
        raise ValueError("out overlaps y, which it would overwrite before it is read")
    return out
