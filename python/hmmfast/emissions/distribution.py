"""Any univariate family of scipy.stats."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, real_array, require
from hmmfast.emissions.interpreted import learner  # noqa: F401  (declares the learner of a Formula)
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.emissions.interpreted.named import Interval, NamedParameters
from hmmfast.emissions.interpreted.pages import DensityPages
from hmmfast.emissions.tails import discrete_tails
from hmmfast.emissions.von_mises import VonMises, circular_tails

# SciPy takes longer to import than all the rest, so it waits until a family is made.
if TYPE_CHECKING:
    from hmmfast.emissions.interpreted.scipy_forms import Form

_REAL_COUNTS = "nbinom", "betanbinom"  # SciPy lists their n as a whole number, and takes any


class Distribution(Formula):
    """A continuous or discrete family of scipy.stats, such as `Distribution(stats.gamma, a=[1, 5], scale=2)`.

    Parameters
    ----------
    scipy_family : a family such as `scipy.stats.gamma`, or its name
    **parameters : (N,), or one number that the states share
        Under SciPy's names, and kept as attributes. Those left out keep SciPy's defaults. `fit` estimates those that
        are given, except whole numbers such as a binomial's n.
    """

    n_states: int
    scipy_family: Any
    parameters: dict[str, Interval]
    _name: str | None
    _given: dict[str, Floats]
    _columns: dict[str, Floats]
    """The same, each as an (N, 1) array."""
    _form: "type[Form]"

    def __init__(self, /, scipy_family: Any, **parameters: ArrayLike) -> None:
        from scipy import stats

        from hmmfast.emissions.interpreted.scipy_forms import form_of, shape_names

        family = checked_family(scipy_family)
        name = family.name if family is vars(stats).get(family.name, False) else None
        domains = domains_of(family)
        for key in parameters.keys() - domains:
            raise TypeError(f"{family.name} has no parameter {key!r}: it takes {', '.join(domains)}")
        for key in (key for key in shape_names(family) if key not in parameters):
            raise TypeError(f"{family.name} needs the parameter {key!r}")
        given = {key: real_array(key, value, 0, 1) for key, value in parameters.items()}
        lengths = {key: len(value) for key, value in given.items() if value.ndim}
        if len(set(lengths.values())) != 1:
            raise ValueError(
                f"the parameters have different numbers of states: {lengths}"
                if lengths
                else f"at least one parameter of {family.name} must have a value for each state"
            )
        estimated = {key: bounds for key in given if (bounds := domains[key]) is not None}
        self._set(**given, n_states=max(lengths.values()), scipy_family=family, parameters=estimated)
        self._set(_columns={key: np.full(self.n_states, value)[:, None] for key, value in given.items()})
        self._set(is_discrete=self._has_mass_function())
        self._set(_name=name, _given=given, _form=form_of(family, name, set(given)))
        self._check_values(domains)

    def _check_values(self, domains: dict[str, Interval | None]) -> None:
        for key, value in self._given.items():
            if domains[key] is None:
                require(value == np.floor(value), key, value, "a whole number")
        self.named_parameters()  # which checks the bounds
        with np.errstate(all="ignore"):
            is_invalid = np.isnan(self.scipy_family.support(**self._columns)[0])
        if is_invalid.any():
            state = int(is_invalid.argmax())
            values = ", ".join(f"{key}={column[state, 0]}" for key, column in self._columns.items())
            raise ValueError(f"state {state} has {values}, which {self.scipy_family.name} does not allow")

    def _fields(self) -> dict[str, Any]:
        if self._name is None:
            raise TypeError(f"{self.scipy_family.name} is not in scipy.stats, so it cannot be saved; pickle it instead")
        # The keys of a JSON object have no order, and `parameters` follows that of the arguments.
        return {"scipy_family": self._name, **self._given, "order": list(self._given)}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        order = fields.get("order", ())
        given = {key: value for key, value in fields.items() if key != "order"}
        return cls(**{key: given[key] for key in order} | given)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self._name or self.scipy_family, **self._given), ()

    def __repr__(self) -> str:
        if self._name is None:
            return f"Distribution({self.scipy_family.name}, {self._given})"
        return super().__repr__().replace(f", order={list(self._given)}", "")

    def width(self, n_states: int | None = None) -> int:
        return 1

    def named_parameters(self) -> NamedParameters:
        return NamedParameters(self, self.parameters, self.n_states)

    def _log_density_of(self, data: Sequences, n_states: int) -> Floats:
        return DensityPages(self, n_states).log_densities(data)

    def title(self) -> str:
        return f"the {self.scipy_family.name} family"

    def is_invalid(self, values: Floats) -> Mask:
        return np.isinf(values) | (self._has_mass_function() & (values > np.floor(values)))

    def _has_mass_function(self) -> bool:
        return hasattr(self.scipy_family, "logpmf")

    def complaint(self, value: str, place: str) -> str:
        need = "a whole number" if self._has_mass_function() else "finite"
        return f"y has {value} at {place}, but an observation of {self.title()} must be {need} (NaN is missing)"

    def log_densities(self, values: Floats, n_states: int) -> Floats:
        densities = self._form(self.scipy_family, values)(self._columns)
        if not -np.inf < values.min() <= values.max() < np.inf:
            densities[:, np.isinf(values)] = -np.inf
        return densities

    def evaluator(self, values: Floats) -> Callable[[Floats], Floats]:
        return self._of_table(self._form(self.scipy_family, values))

    def totals(self, values: Floats, weights: Floats) -> Callable[[Floats], Floats] | None:
        totals = self._form(self.scipy_family, values).totals(weights)
        return totals and self._of_table(totals)

    def _of_table(self, function: Callable[[dict[str, Floats]], Floats]) -> Callable[[Floats], Floats]:
        return lambda table: function(self._columns | dict(zip(self.parameters, table[:, :, None], strict=True)))

    def remade(self, values: dict[str, Any]) -> Self:
        return type(self)(self.scipy_family, **self._given | values)

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self.scipy_family.stats(**self._given, moments="mv")
        return mean, variance

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        family = self.scipy_family
        given = {key: column[None] for key, column in self._columns.items()}
        if self._has_mass_function():
            return discrete_tails(family(**given), values)
        if self._name == "vonmises":
            return circular_tails(values, given.get("loc", np.zeros(1)), given["kappa"])
        return family.logcdf(values, **given), family.logsf(values, **given)

    def forecast_tails(self, values: Floats, laws: Floats) -> tuple[Floats, Floats]:
        if self._name != "vonmises":
            return self.log_tails(values)
        return VonMises(self._columns.get("loc", 0), self._columns["kappa"]).forecast_tails(values, laws)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        drawn = np.empty(len(states), np.int64 if self._has_mass_function() else np.float64)
        for state in np.unique(states):
            # Some families are slow for parameters that vary from draw to draw.
            own = {key: column[state, 0] for key, column in self._columns.items()}
            own = {key: value if key in self.parameters else int(value) for key, value in own.items()}
            is_in = states == state
            drawn[is_in] = self.scipy_family.rvs(**own, size=np.count_nonzero(is_in), random_state=rng)
        return drawn


def checked_family(family: Any) -> Any:
    from scipy import stats

    if isinstance(family, str):
        if not isinstance(vars(stats).get(family), stats.rv_continuous | stats.rv_discrete):
            raise ValueError(f"scipy_family is {family!r}, which is not a univariate family of scipy.stats")
        return vars(stats)[family]
    if isinstance(getattr(family, "dist", None), stats.rv_continuous | stats.rv_discrete):
        raise TypeError(f"scipy_family is frozen: give scipy.stats.{family.dist.name}, and its parameters by name")
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise TypeError(f"scipy_family must be a univariate family such as scipy.stats.gamma, not {family!r:.80}")
    if family.name == "poisson_binom":
        raise TypeError("poisson_binom takes a vector for each state, so it needs a subclass of Emission")
    return family


def domains_of(family: Any) -> dict[str, Interval | None]:
    """The bounds of each parameter, or None for a whole number."""
    from hmmfast.emissions.interpreted.scipy_forms import shape_names

    domains: dict[str, Interval | None] = dict.fromkeys(shape_names(family), (-np.inf, np.inf))
    for shape in getattr(family, "_shape_info", list)():  # which a user's own family lacks
        is_whole = shape.integrality and family.name not in _REAL_COUNTS
        lower, upper = getattr(shape, "endpoints", shape.domain)
        domains[shape.name] = None if is_whole else (float(lower), float(upper))
    if hasattr(family, "logpmf"):
        return domains | {"loc": None}
    return domains | {"loc": (-np.inf, np.inf), "scale": (0.0, np.inf)}
