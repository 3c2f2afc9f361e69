"""The base of a family whose columns are independent, each with the same scalar law. gamma.py is the pattern to follow.

It does the shapes and the sharing of parameters, their dependence on inputs, and their table.
"""

import importlib
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmfast._data.inputs import Columns, Observed
from hmmfast._util.arrays import consecutive
from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.scalars import Role, Scalar, Value, common_shape, scalar_of
from hmmfast.linear import Linear, Predictor, Wanted

if TYPE_CHECKING:
    from hmmcore.emissions import elementwise


class Elementwise(Family):
    """Each parameter is (N,) or (N, D); or, to share it, one number or an array whose first axis has length 1.

    Any of them may be a `Linear`. A family gives the class attributes, `is_outside_support`, `draw`, `moments_of` and
    `tails_of`. Those three take an array for each parameter, and all have the same shape or broadcast to it.
    """

    law: ClassVar[str]
    """In hmmcore.laws, as "module.Class". Going by name spares a new family a stub for its kernel."""
    roles: ClassVar[dict[str, Role]]
    """By name, in the order of the constructor and of the kernel."""
    has_exact_m_step = False

    n_states: int
    scalars: tuple[Scalar, ...]
    """The parameters, in the kernel's order."""
    _shape: tuple[int, ...]
    """Of a parameter that is not shared."""

    def __init__(self, *parameters: Value) -> None:
        given = {
            name: role.checked(name, value) for (name, role), value in zip(self.roles.items(), parameters, strict=True)
        }
        self._adopt(given, self.roles)

    def _adopt(self, values: dict[str, Any], roles: dict[str, Role]) -> None:
        shape = common_shape(values)
        scalars = tuple(scalar_of(name, roles[name], value, shape) for name, value in values.items())
        self._set(**values, n_states=shape[0], _shape=shape, scalars=scalars)
        if linear := [value for value in values.values() if isinstance(value, Linear)]:
            observed = tuple(range(self.width()))
            inputs = [source for value in linear for source in Wanted.of(value).sources(observed)]
            self._set(inputs=Columns([*map(Observed, observed), *inputs]), has_linear=True)

    def _fields(self) -> dict[str, Any]:
        return {scalar.name: scalar.value for scalar in self.scalars}

    def remade(self, values: list[Any]) -> Self:
        """With these for its parameters, in the kernel's order."""
        return type(self)(*values)

    # What a family gives

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> NDArray[Any]:
        raise NotImplementedError

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        """The means and the variances."""
        raise NotImplementedError

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        """As `log_tails`."""
        raise NotImplementedError

    def remedy(self, value: float) -> str | None:
        """What to do about an observation that is outside the support."""
        return None

    def new_law(self) -> object:
        return law_named(self.law)

    # Its form

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        return cls(*[np.full((2, *columns), 0.5)] * len(cls.roles))

    def width(self, n_states: int | None = None) -> int:
        return self._shape[1] if len(self._shape) > 1 else 1

    def complaint(self, value: str, place: str) -> str:
        remedy = self.remedy(float({"False": 0, "True": 1}.get(value, value)))
        need = f"{self.subject()} must be {self.support} (NaN is missing)"
        return f"y has {value} at {place}, but {need}" + (f"; {remedy}" if remedy else "")

    def subject(self) -> str:
        return f"a {self.class_name} observation"

    def linear_names(self) -> list[str]:
        return [scalar.name for scalar in self.scalars]

    def depending_on(self, name: str, wanted: Wanted) -> Self:
        return self.remade([own.flat(wanted) if own.name == name else own.value for own in self.scalars])

    def without_inputs(self) -> Self:
        return self.remade([own.constant().value for own in self.scalars])

    # Its table

    def _rows(self) -> list[slice]:
        return consecutive([scalar.n_rows for scalar in self.scalars])

    def _input_columns(self) -> list[slice]:
        return consecutive([self.width(), *(scalar.n_inputs or 0 for scalar in self.scalars)])[1:]

    def kernel_class(self) -> "type[elementwise.Elementwise]":
        from hmmcore.emissions import elementwise

        return elementwise.Elementwise

    def kernel(self, n_states: int) -> Kernel:
        forms = [(scalar.n_inputs, *scalar.sharing()) for scalar in self.scalars]
        return self.kernel_class()(self.new_law(), self.table(), self.width(), forms)

    def table(self) -> Floats:
        return np.concatenate([scalar.table() for scalar in self.scalars])

    def with_table(self, table: Floats) -> Self:
        return self.remade([own.value_in(table[rows]) for own, rows in zip(self.scalars, self._rows(), strict=True)])

    def parameter_groups(self) -> list[Group]:
        return [
            group.shifted(rows.start * self.n_states)
            for scalar, rows in zip(self.scalars, self._rows(), strict=True)
            for group in scalar.groups()
        ]

    def table_gradient(self, statistics: Floats) -> Floats:
        return self.kernel(self.n_states).gradient(statistics)

    def by_parameter(self, table: Floats) -> list[Floats]:
        """Views of each one's rows."""
        return [table[rows] for rows in self._rows()]

    def tied(self, table: Floats) -> Floats:
        """The table, with shared parameters made equal in place."""
        for scalar, rows in zip(self.scalars, self.by_parameter(table), strict=True):
            scalar.tie(rows)
        return table

    def predictors(self) -> list[Predictor]:
        return [
            predictor.shifted(rows.start, columns.start)
            for scalar, rows, columns in zip(self.scalars, self._rows(), self._input_columns(), strict=True)
            for predictor in scalar.predictors()
        ]

    def from_levels(self, levels: Floats) -> Floats:
        parts = np.split(levels, np.cumsum([scalar.n_levels for scalar in self.scalars])[:-1])
        return np.concatenate([scalar.from_levels(own) for scalar, own in zip(self.scalars, parts, strict=True)])

    def to_levels(self, plain: Floats) -> Floats:
        parts = np.split(plain, np.cumsum([scalar.constant().n_rows for scalar in self.scalars])[:-1])
        return np.concatenate([scalar.to_levels(own) for scalar, own in zip(self.scalars, parts, strict=True)])

    # Its law

    def _at(self, rows: Floats | None) -> list[Floats]:
        """The parameters at each of the kernel's rows: (T, N) or (T, N, D), or with 1 for T where they are constant."""
        if rows is None and self.has_linear:
            raise TypeError(f"this {self.class_name} depends on inputs, so its states have no one law")
        inputs = [None if rows is None else rows[:, own] for own in self._input_columns()]
        return [scalar.at(own) for scalar, own in zip(self.scalars, inputs, strict=True)]

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        return self.draw(rng, *(value[0].take(states, axis=0) for value in self._at(None)))

    def sample_given(self, states: NDArray[np.int32], rng: "np.random.Generator", rows: Floats) -> NDArray[Any]:
        steps = np.arange(len(states))
        return self.draw(rng, *(value[steps if len(value) > 1 else 0, states] for value in self._at(rows)))

    def moments(self) -> tuple[Floats, Floats]:
        return self.moments_of(*(value[0] for value in self._at(None)))

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        return self.mixed(laws, *np.broadcast_arrays(*self.moments_of(*self._at(rows))))

    def parameters_by_column(self, rows: Floats) -> list[Floats]:
        """At each of the kernel's rows: (T, N, D), or with 1 for T where they are constant."""
        return [value.reshape(len(value), self.n_states, self.width()) for value in self._at(rows)]

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        return self.tails_of(values[:, :, : self.width()], *self.parameters_by_column(values[:, 0]))


def law_named(name: str) -> object:
    module, kind = name.split(".")
    return getattr(importlib.import_module(f"hmmcore.laws.{module}"), kind)()
