"""What a model asks of an emission family."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmcore.transitions.chain import Chain
from hmmfast._checks import Floats, Integers, whole_number
from hmmfast._parameters import Group
from hmmfast._sequences import Sequences, as_numbers
from hmmfast.emissions import own
from hmmfast.emissions.named import Named
from hmmfast.storage import Immutable

if TYPE_CHECKING:
    from hmmcore.streams.decoder import Decoding
    from hmmfast.emissions.tables import Interpreted
    from hmmfast.learning.families import Family


class Emission(Immutable):
    """The law of an observation given the state. Subclass it, and write `log_density`, for a family of your own.

    `sample`, `cdf`, `maximise` and the attributes are optional. There is no need to call `super().__init__`.

    Attributes
    ----------
    n_states : int
        If it is given, it is checked against the model's.
    n_columns : int
        How many numbers make one observation. The default is 1.
    parameters : dict
        What `gradient` and `fit` work on: from a name to its bounds, such as (0, None) or None; or just the names.
        Each is an argument of the constructor, kept as an attribute of the same name. If its first axis has length
        N, entry i belongs to state i; otherwise the states share it.
    """

    # The private methods serve a family that is written in Python; a compiled one overrides them. A family's *raw*
    # numbers are a (K, N) table, K for each state, in the order that its kernel holds them.

    n_states: int | None
    """None if any number will do."""
    _splits_text = False
    _n_lags = 0
    _tails_see_gaps = False
    _is_compiled = False
    _is_own = False
    """Whether it is a user's class."""
    _n_assumed = 0
    """For one with no `n_states`, that of the last model that it went into."""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def log_density(self, y: Floats) -> ArrayLike:
        """(T, N): the log-density of each observation in each state, which is -inf where it is impossible.

        `y` is a block of float64 observations, (T,) or (T, n_columns), with no row that is wholly missing. Each row
        of the result must depend on its own observation alone: blocks come in any order, and some come twice.
        """
        if self._is_own:
            raise NotImplementedError(f"{type(self).__name__} must define log_density(y)")
        if self.n_states is None:
            raise TypeError(f"{type(self).__name__} emissions have no law of the observations")
        from hmmfast.emissions.tables import log_densities

        return log_densities(self, y)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> ArrayLike:
        """An observation for each of `states`. `HMM.sample` needs it."""
        if self._is_own:
            raise TypeError(f"to draw observations, {type(self).__name__} must define sample(states, rng)")
        return self._sample(states, rng)

    def cdf(self, y: Floats) -> ArrayLike:
        """(T, N), or (T, N, n_columns): P(Y < y) + P(Y = y) / 2 in each state. `pseudo_residuals` needs it."""
        raise TypeError(f"for pseudo-residuals, {type(self).__name__} must define cdf(y)")

    def maximise(self, y: Floats, weights: Floats) -> Mapping[str, ArrayLike] | Self:
        """The parameters, by name, that maximise `(weights * log_density(y)).sum()`. Without it, `fit` searches."""
        raise NotImplementedError

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("hmmfast."):
            cls._is_compiled = cls._kernel is not Emission._kernel
        elif all(base in Emission.__mro__ or not base.__module__.startswith("hmmfast.") for base in cls.__mro__):
            for name in _RESERVED.intersection(vars(cls)) - {"_is_own"}:
                raise TypeError(f"{cls.__name__} defines {name}, a name that Emission uses itself")
            cls._is_own = True
        elif "log_density" in vars(cls):
            raise TypeError(f"{cls.__name__} extends a built-in family, which never calls log_density: extend Emission")

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        if cls._is_own:
            self.__dict__["_arguments"] = arguments, keywords
            if not hasattr(cls, "n_states"):  # a default on the class would become a dataclass's own
                self.__dict__["n_states"] = None
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if not self._is_own:
            super().__setattr__(name, value)
        if name in _RESERVED:
            raise AttributeError(f"{type(self).__name__} sets {name}, a name that Emission uses itself")
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        (object if self._is_own else Immutable).__delattr__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Emission.__new__, (type(self),), self.__getstate__()) if self._is_own else super().__reduce__()

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[0] != "_" and name != "n_states"}

    def _title(self) -> str:
        return f"{type(self).__name__}.log_density"

    def _state_count(self) -> int:
        return self.n_states or self._n_assumed

    def _width(self, n_states: int | None = None) -> int:
        """The number of its columns in the data."""
        if self._is_compiled:
            return self._kernel(n_states or self.n_states or 1).n_columns
        return whole_number("n_columns", getattr(self, "n_columns", 1), 1, 2**24)

    def _parts(self) -> list[tuple["Emission", slice]]:
        """The families that it is made of, each with its columns."""
        return [(self, slice(None))]

    def _kernel(self, n_states: int) -> Kernel:
        from hmmfast.emissions.tables import Interpreted

        for part in (self, *(part for part, _ in self._parts())):
            if part.n_states is None:
                part._set(_n_assumed=n_states)
        return Interpreted(self, n_states)

    def _run(self, recursion: Any, chain: Chain, kernel: Kernel, data: Sequences, workers: int, *rest: Any) -> Any:
        """One of hmmcore's recursions over whole sequences. `kernel` is this family's."""
        if self._is_compiled:
            return recursion(chain, kernel, data.values, data.offsets, workers, *rest)
        return cast("Interpreted", kernel).run(recursion, chain, data, *rest)

    def _readable(self, kernel: Kernel, data: Sequences) -> tuple[Kernel, NDArray[Any]]:
        """A kernel and its observations, for a call whose results are (T, N) in any case."""
        return (kernel, data.values) if self._is_compiled else cast("Interpreted", kernel).readable(data)

    def _decode(
        self, decoding: "Decoding", kernel: Kernel, data: Sequences, workers: int
    ) -> "tuple[Decoding, NDArray[np.int32]] | None":
        """Decoding.advanced, for one that was made with the kernel from `_readable`."""
        if self._is_compiled:
            return decoding.advanced(data.values, workers)
        return cast("Interpreted", kernel).decode(decoding, data, workers)

    def _family(self, sample: Floats) -> "Family":
        """What the estimators need to know about this family, given a sample of the data."""
        from hmmfast.learning.families.own import OwnFamily

        return OwnFamily(self, sample)

    def _encode(self, y: Any, name: str) -> NDArray[Any]:
        values = as_numbers(y, name)
        if self._is_own and values.ndim == 2 and values.shape[1] > 1 and not hasattr(self, "n_columns"):
            raise ValueError(
                f"{name} has shape {values.shape}, but {type(self).__name__} takes one column unless it sets n_columns"
            )
        return values

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        """Which entries of (T, D) observations the family cannot take. Missing ones are valid."""
        return np.zeros(values.shape, bool)

    def _complaint(self, value: str, place: str) -> str:
        raise NotImplementedError

    def _log_densities(self, values: Floats, n_states: int) -> Floats:
        """(N, T), for observations as `log_density` takes them. NaN and +inf are left for the caller to judge."""
        return own.called(self, "log_density", (len(values), n_states), values.copy()).astype(np.float64, copy=False).T

    def _evaluator(self, values: Floats) -> Callable[[Floats], Floats]:
        """The same, as a function of the raw numbers."""
        return own.evaluator(self, values)

    def _totals(self, values: Floats, weights: Floats) -> Callable[[Floats], Floats] | None:
        """A short cut, if there is one, to each state's sum of log-densities under (N, T) weights."""
        return None

    def _declared(self) -> Any:
        """An M-step with no `parameters` beside it is taken to be for the constructor's arrays of floats."""
        if hasattr(self, "parameters") or type(self).maximise is Emission.maximise:
            return getattr(self, "parameters", ())
        return own.float_arguments(self)

    def _remade(self, values: dict[str, Any]) -> Self:
        return own.remade(self, values)

    def _raw(self) -> Floats:
        return Named(self).raw

    def _with_raw(self, raw: Floats) -> Self:
        return self._remade(Named(self).values(raw)) if len(raw) else self

    def _groups(self) -> list[Group]:
        return list(Named(self).groups())

    def _raw_gradient(self, statistics: Floats) -> Floats:
        """d log L / d raw, from the kernel's expected sufficient statistics."""
        return statistics

    def _moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance in each state, both (N,) or (N, D)."""
        raise TypeError(f"{type(self).__name__} emissions do not give the mean and variance of an observation")

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """For (T, 1, D) values, the (T, N, D) log-probabilities of less and of more, each with half of equality."""
        if self._is_compiled:
            raise TypeError(f"{type(self).__name__} emissions have no law of the observations")
        rows = values[:, 0, 0] if values.shape[2] == 1 else values[:, 0]
        below = own.called(self, "cdf", (len(rows), self._state_count(), values.shape[2]), rows.copy()).clip(0, 1)
        return np.log(below), np.log1p(-below)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        shape = (len(states),) if self._width() == 1 else (len(states), self._width())
        return own.called(self, "sample", shape, states.copy(), rng)


_RESERVED = frozenset(name for name in [*dir(Emission), "_arguments"] if name[0] == "_" and name[1] != "_")


def slots_of(values: Floats, first_row: int = 0) -> Integers:
    """The raw slot of each entry of an (N,) or (N, K) array whose transpose starts at this row of the table."""
    return np.arange(values.size).reshape(values.shape[::-1]).T + first_row * len(values)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)
