"""What the library asks of an emission family. None of it is public API, apart from the methods of `Emission`.

A family's *table* is its part of the parameter table: (K, N), with K numbers for each state, in its kernel's order.
"""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmfast._data.inputs import NO_INPUTS, Inputs, Source
from hmmfast._data.reader import Reader
from hmmfast._data.sequences import Sequences, as_numbers
from hmmfast._util.arrays import Mask, consecutive
from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group
from hmmfast.emissions.base import Emission
from hmmfast.emissions.quantiles import mixture_quantile
from hmmfast.errors import at
from hmmfast.linear import Predictor, Wanted
from hmmfast.storage import Immutable

_ENTRIES_CHECKED_AT_A_TIME = 1 << 18


class Options(NamedTuple):
    """The arguments of `fit` that settle the form of a named family. None stands for the family's default."""

    shared_variance: bool = False
    components: int | None = None
    covariance_type: str | None = None
    order: int | None = None

    @property
    def sets_form(self) -> bool:
        """Whether any says what a start model has settled already. A start's variances can still be made shared."""
        return self._replace(shared_variance=False) != Options()


class Family(Immutable, Emission):
    """The built-in families extend this. A user's class gets there through `interpreted.adapter.Adapter`."""

    family_name: ClassVar[str | None] = None
    """By which `fit` and the command line know it. A family that has one gives an `example`."""
    option_names: ClassVar[tuple[str, ...]] = ()
    """The fields of Options that it takes."""
    is_discrete: ClassVar[bool] = False
    """Whether its observations are counts or symbols."""
    support: ClassVar[str] = "a finite number that the model can take"
    """What an observation must be, in words."""
    is_compiled = True
    """Whether it has a `kernel`. If not, some of its `parts` compute their densities in Python."""
    inputs: Inputs = NO_INPUTS
    has_linear = False
    """Whether a parameter of its own is a Linear."""
    has_exact_m_step = True
    """If not, its M-step is a step of Newton's method, which may overshoot."""
    n_conditioned = 0
    """How many steps at the start of each sequence the likelihood conditions on."""
    n_earlier_states = 0
    """On how many a density depends. If on any, the recursions run on *histories*: see hmmcore's transitions."""
    splits_text = False
    """Whether a string is a sequence of its symbols."""
    tails_see_gaps = False
    """Whether `log_tails` takes NaN for what is missing. Otherwise it is handed zeros."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "log_density" in vars(cls):
            raise TypeError(f"{cls.__name__} extends a built-in family, which never calls log_density: extend Emission")

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Unlike a user's class, it need not keep its arguments."""
        return object.__new__(cls)

    # Its form

    @classmethod
    def checked_options(cls, options: Options) -> Options:
        """With this family's defaults in place."""
        return options

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        """Any two states of the form that checked options call for. `columns` is the shape of one observation."""
        raise NotImplementedError

    @property
    def n_lags(self) -> int:
        return self.inputs.n_lags

    @property
    def n_kernel_columns(self) -> int | None:
        """Those of a row that are its own, and not the chain's. None if that depends on the number of states."""
        return None if self.n_states is None else len(self.sources(self.n_states))

    @property
    def class_name(self) -> str:
        """For messages."""
        return type(self).__name__

    def bound(self, n_states: int) -> Self:
        """For a model of this many states. Only a user's class that does not say how many it has needs to be told."""
        return self

    def as_emission(self) -> Emission:
        """What the user sees as `model.emission`."""
        return self

    def as_part(self) -> "Family":
        """As it runs beside other families, or under a chain that has inputs."""
        return self

    def sources(self, n_states: int | None = None) -> tuple[Source, ...]:
        """Of the columns that it reads. Unless it is made of parts, the observed ones come first."""
        return self.inputs.sources(self.width(n_states))

    def parts(self) -> list[tuple["Family", slice]]:
        """The families that it is made of, each with its columns of the kernel's rows."""
        return [(self, slice(None))]

    def width(self, n_states: int | None = None) -> int:
        """The number of columns that it observes."""
        return self.kernel(n_states or self.n_states or 1).n_columns - self.inputs.n_columns

    # Its dependence on inputs. A table of *levels* has only the rows of constants and of intercepts.

    def linear_names(self) -> list[str]:
        """The parameters that may be a Linear."""
        return []

    def depending_on(self, name: str, wanted: Wanted) -> Self:
        """With a Linear in place of one of those, which has no slopes yet."""
        raise NotImplementedError

    def without_inputs(self) -> Self:
        """As it is where the inputs are zero."""
        return self

    def predictors(self) -> list[Predictor]:
        return [
            predictor.shifted(rows.start, columns.start)
            for (part, columns), rows in zip(self.parts(), self._part_rows(), strict=True)
            if part is not self
            for predictor in part.predictors()
        ]

    def _part_rows(self) -> list[slice]:
        return consecutive([len(part.table()) for part, _ in self.parts()])

    def from_levels(self, levels: Floats) -> Floats:
        """The table of the family without inputs, whose parameters have these values under their links."""
        return levels

    def to_levels(self, plain: Floats) -> Floats:
        """The inverse."""
        return plain

    def tied(self, table: Floats) -> Floats:
        """The table, with shared parameters made equal in place, for a family that may have a Linear."""
        return table

    # Its observations

    def reader(self, n_columns: int) -> Reader:
        """`n_columns` is the width of its kernel's rows."""
        return Reader(n_columns - self.inputs.n_columns, self.encode, self.splits_text, self.inputs)

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        """One sequence as numbers. `name` is the argument that an error blames."""
        return as_numbers(y, name)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        """Which entries of (T, D) observations no member of the family can take. Missing ones are valid."""
        return np.isinf(values)

    def is_invalid(self, values: Floats) -> Mask:
        """The same for this member, which may take fewer."""
        return self.is_outside_support(values)

    def complaint(self, value: str, place: str) -> str:
        """The message for such an entry."""
        raise NotImplementedError

    def check_learnable(self, values: Floats, data: Sequences) -> None:
        """Raise for valid observations that cannot be what the user means. `values` are its own columns of `data`."""

    def check_values(self, data: Sequences) -> None:
        """Raise for the first observation that is invalid. A lone autoregression's rows may be without their lags."""
        if len(data.values) == 0:
            return
        values = np.asarray(data.values).reshape(len(data.values), -1)[:, : self.n_kernel_columns]
        widths = [max(values[:0, own].shape[1] - part.inputs.n_columns, 1) for part, own in self.parts()]
        owners = np.repeat(np.arange(len(widths)), widths)
        n_rows = max(1, _ENTRIES_CHECKED_AT_A_TIME // values.shape[1])
        for first in range(0, len(values), n_rows):
            block = values[first : first + n_rows]
            parts = [(part, block[:, own][:, :width]) for (part, own), width in zip(self.parts(), widths, strict=True)]
            is_invalid = np.hstack([part.is_invalid(own.astype(np.float64, copy=False)) for part, own in parts])
            if is_invalid.any():
                row, column = np.argwhere(is_invalid)[0].tolist()
                value = str(np.hstack([own[row] for _, own in parts])[column]).removesuffix(".0")
                place = data.place_of(first + row)
                where = f"{place}, column {column}" if len(owners) > 1 else str(place)
                raise at(place, ValueError(parts[owners[column]][0].complaint(value, where)))

    # Its law

    def kernel(self, n_states: int) -> Kernel:
        """A new compiled kernel, which an estimator may change."""
        raise NotImplementedError

    def shortcut(self, rows: NDArray[Any]) -> tuple[Kernel, NDArray[Any]] | None:
        """For batch EM, a new kernel and shorter rows that give the same as these, if there are any."""
        return None

    def log_density(self, y: Any, inputs: Any = None) -> Floats:
        """(T, N): the log-density of each observation in each state. It is zero where a value or a lag is missing."""
        if self.n_states is None:
            raise TypeError(f"{self.class_name} emissions have no law of the observations")
        data = self.reader(self._row_width(self.n_states)).sequences(y, inputs=inputs)
        self.check_values(data)
        return self._log_density_of(data, self.n_states)

    def _row_width(self, n_states: int) -> int:
        return self.kernel(n_states).n_columns if self.is_compiled else len(self.sources(n_states))

    def _log_density_of(self, data: Sequences, n_states: int) -> Floats:
        return self.kernel(n_states).log_densities(data.values)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        """An observation for each of `states`."""
        raise TypeError(f"a model with {self.class_name} emissions has no law of the observations to sample from")

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance in each state, both (N,) or (N, D)."""
        raise TypeError(f"{self.class_name} emissions do not give the mean and variance of an observation")

    def sample_given(self, states: NDArray[np.int32], rng: "np.random.Generator", rows: Floats) -> NDArray[Any]:
        """`sample`, for a family that may have inputs. They are in the kernel's `rows`, whose observations are void."""
        return self.sample(states, rng)

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of each of the next observations, both (T,) or (T, D).

        `laws` are the states', and `matrices` lead into each step. The kernel's `rows` have their inputs, and the lags
        that have been seen.
        """
        return self.mixed(laws, *(moment[None] for moment in self.moments()))

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        """Of each of the next observations, as (T, D). The arguments are those of `forecast`."""
        return mixture_quantile(level, laws, lambda points: self.tails_at(points, laws, rows), self.width())

    def tails_at(self, points: Floats, laws: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """`forecast_tails` with these observations in the rows. A count has all of its own probability below it."""
        values = np.array(rows, np.float64)
        values[:, : self.width()] = np.floor(points.clip(-1, 2.0**50)) + 0.25 if self.is_discrete else points
        return self.forecast_tails(values[:, None], laws)

    def mixed(self, laws: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The moments over the states, which have these (T, N) laws. Their own are (T, N, ...), or (1, N, ...)."""
        return mixed_moments(laws, means, variances)

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """For the kernel's rows, as (T, 1, W), the (T, N, D) log-probabilities of less and of more. Each has half of
        equality. A value may lie between the points of a discrete law.
        """
        raise TypeError(f"{self.class_name} emissions have no law of the observations")

    def forecast_tails(self, values: Floats, laws: Floats) -> tuple[Floats, Floats]:
        """The same, in a forecast under which the states have these (T, N) laws. Only angles need to know those."""
        return self.log_tails(values)

    def beside(self, values: Floats, side: int) -> Floats:
        """Such rows, with each observation moved down (-1) or up (1) past any probability that its own value has."""
        moved = values.copy()
        moved[:, :, : self.width()] += side * (0.25 if self.is_discrete else 1e-300)
        return moved

    # Its parameters. The defaults are for a family that has none.

    def table(self) -> Floats:
        return np.empty((0, 0))

    def with_table(self, table: Floats) -> Self:
        """The family of the same form with these numbers, for as many states as `table` has columns."""
        return self

    def parameter_groups(self) -> list[Group]:
        """How its free parameters map onto its table."""
        return []

    def table_gradient(self, statistics: Floats) -> Floats:
        """d log L / d table, from the kernel's expected sufficient statistics."""
        return statistics


def mixed_moments(laws: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Over the states, which have these (T, N) laws. Their own moments are (T, N, ...), or (1, N, ...)."""
    weights = laws.reshape(laws.shape + (1,) * (means.ndim - 2))
    mean = (weights * means).sum(axis=1)
    squares = np.where(weights > 0, variances + (means - mean[:, None]) ** 2, 0)  # a variance may be infinite
    return mean, (weights * squares).sum(axis=1)
