"""One parameter of an element-wise family: a number for each state and column, which may be shared or a Linear."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hmmfast import linear
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, real_array, require
from hmmfast._util.parameters import COLUMNS, Axis, Group
from hmmfast._util.table import slots_of
from hmmfast.linear import Linear, Predictor, Wanted

Value: TypeAlias = "ArrayLike | Linear"
Sharing = tuple[bool, bool]
"""Whether the states share a number, and whether the columns do too."""

_LARGEST_PREDICTOR = 650  # as in the kernel


class Role(NamedTuple):
    """What a parameter may be. It mirrors hmmcore.laws.base.Role."""

    link: str
    need: str
    is_valid: Callable[[Floats], Mask]
    is_counted: bool = False
    """Whether a zero is structure and no parameter, as for what is estimated by counting events."""

    def checked(self, name: str, value: Value) -> Any:
        if isinstance(value, Linear):
            require(value.intercepts > -np.inf, f"{name}.intercepts", value.intercepts, "finite")
            return value
        array = real_array(name, value, 0, 1, 2)
        if self.link != "identity":
            require(self.is_valid(array), name, array, self.need)
        return array

    def to_link(self, values: Floats) -> Floats:
        if self.link == "identity":
            return values
        logs = np.log(np.maximum(values, 1e-300))
        return logs if self.link == "log" else logs - np.log(np.maximum(1 - values, 1e-16))

    def from_link(self, predictors: Floats) -> Floats:
        if self.link == "identity":
            return predictors
        weights = np.exp(predictors.clip(-_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))
        return weights if self.link == "log" else np.minimum(weights / (1 + weights), 1 - 1e-16)


REAL = Role("identity", "finite", np.isfinite)
POSITIVE = Role("log", "positive", lambda values: values > 0)
RATE = Role("log", "at least 0", lambda values: values >= 0, True)
PROBABILITY = Role("logit", "a probability, from 0 to 1", lambda values: (values >= 0) & (values <= 1), True)
FRACTION = Role("logit", "between 0 and 1", lambda values: (values > 0) & (values < 1))


def common_shape(values: dict[str, Any]) -> tuple[int, ...]:
    """Of a parameter that is not shared."""
    shapes = {name: (value.intercepts if isinstance(value, Linear) else value).shape for name, value in values.items()}
    # The first that has several states is trusted, so that an error blames the later one.
    shape = max(shapes.values(), key=lambda shape: (shape[:1] > (1,), shape != ()))
    if not shape:
        raise ValueError(f"at least one of {', '.join(values)} must have a value for each state")
    for name, own in shapes.items():
        if own not in (shape, (1, *shape[1:]), ()):
            raise ValueError(
                f"{name} has shape {own}, but it must be {shape}; or, if it is shared, one number or {(1, *shape[1:])}"
            )
    return shape


class Scalar:
    """A constant, with a row of the table for each column. `shape` is what it would have if it were not shared."""

    n_inputs: int | None = None
    rows_in_cell = 1

    def __init__(self, name: str, role: Role, value: Any, shape: tuple[int, ...]) -> None:
        self.name = name
        self.role = role
        self.value = value
        self.shape = shape
        self.n_columns = shape[1] if len(shape) > 1 else 1

    @property
    def n_rows(self) -> int:
        return self.n_columns * self.rows_in_cell

    @property
    def n_levels(self) -> int:
        """Its rows, if a predictor counts as one."""
        return self.n_rows

    def _sharing_of(self, shape: tuple[int, ...]) -> Sharing:
        return shape != self.shape, shape == ()

    def sharing(self) -> tuple[Sharing, Sharing]:
        """Of its value or its intercepts, and of its slopes."""
        return self._sharing_of(self.value.shape), (False, False)

    def _spread(self, array: Floats, *more: int) -> Floats:
        """(N, D, ...)."""
        if array.shape != (*self.shape, *more):
            array = np.broadcast_to(array, (*self.shape, *more))
        return array.reshape(self.shape[0], self.n_columns, *more)

    def _narrowed(self, cells: Any, like: tuple[int, ...], *more: int) -> Any:
        """The inverse, for any number of states. `like` is the shape that it had, without `more`."""
        if like == self.shape:
            return cells.reshape(len(cells), *self.shape[1:], *more)
        return cells[:1, : self.n_columns if like else 1].reshape((*like, *more))

    def _group(self, name: str, shape: tuple[int, ...], slots: Any, is_positive: bool, *more: Axis) -> Group:
        size = int(np.prod(shape))
        axes = (COLUMNS, *more) if len(shape) - len(more) == 2 else more
        return Group(name, shape, np.arange(size), slots.reshape(-1, size).T, None, is_positive, axes=axes)

    def table(self) -> Floats:
        return self._spread(self.value).T

    def value_in(self, rows: Floats) -> Any:
        return self._narrowed(rows.T, self.value.shape)

    def groups(self) -> list[Group]:
        group = self._group(self.name, self.value.shape, slots_of(np.empty(self.shape)), self.role.link != "identity")
        if self.role.link == "logit":
            group = group._replace(bounds=(0, 1))
        if not self.role.is_counted:
            return [group]
        entries = np.flatnonzero(self.value)
        return [group._replace(entries=entries, slots=group.slots[entries])]

    def tie(self, rows: Floats) -> None:
        _tie(rows, self.sharing()[0])

    def at(self, inputs: Floats | None) -> Floats:
        """(T, N) or (T, N, D), with 1 for T if it is constant."""
        return np.broadcast_to(self.value, (1, *self.shape))

    def constant(self) -> "Scalar":
        """Where the inputs are zero."""
        return self

    def flat(self, wanted: Wanted) -> Linear:
        """A Linear that has its value whatever the inputs."""
        return wanted.flat(self.role.to_link(self.constant().value))

    def predictors(self) -> list[Predictor]:
        return []

    def from_levels(self, levels: Floats) -> Floats:
        """As `Family.from_levels`."""
        return levels

    def to_levels(self, rows: Floats) -> Floats:
        return rows


class Chance(Scalar):
    """A probability that is not shared. Each column has a second row, for the complement, and so a law of two."""

    rows_in_cell = 2

    def table(self) -> Floats:
        return _with_complements(self._spread(self.value).T)

    def value_in(self, rows: Floats) -> Any:
        # A complement too small to show in the probability must not turn into structure.
        return self._narrowed(np.where(rows[1::2] > 0, np.minimum(rows[::2], 1 - 2**-53), 1).T, self.shape)

    def groups(self) -> list[Group]:
        slots = slots_of(np.empty((self.shape[0], self.n_rows)))
        entries = np.flatnonzero((self.value > 0) & (self.value < 1))
        own, complements = slots[:, ::2].ravel()[entries, None], slots[:, 1::2].ravel()[entries]
        return [Group(self.name, self.shape, entries, own, complements, axes=(None, COLUMNS)[: len(self.shape)])]


class LinearScalar(Scalar):
    value: Linear
    n_inputs: int

    def __init__(self, name: str, role: Role, value: Linear, shape: tuple[int, ...]) -> None:
        super().__init__(name, role, value, shape)
        self.n_inputs = value.slopes.shape[-1]
        self.rows_in_cell = linear.count_rows(self.n_inputs)

    @property
    def n_levels(self) -> int:
        return self.n_columns

    def sharing(self) -> tuple[Sharing, Sharing]:
        return self._sharing_of(self.value.intercepts.shape), self._sharing_of(self.value.slopes.shape[:-1])

    def table(self) -> Floats:
        slopes = self._spread(self.value.slopes, self.n_inputs)
        return linear.table_of(self.value, self._spread(self.value.intercepts), slopes)

    def value_in(self, rows: Floats) -> Linear:
        intercepts, slopes, design = linear.cells_in(rows, self.n_inputs)
        slopes = self._narrowed(slopes, self.value.slopes.shape[:-1], self.n_inputs)
        return linear.estimated(self.value, self._narrowed(intercepts, self.value.intercepts.shape), slopes, design)

    def groups(self) -> list[Group]:
        slots: Any = np.arange(self.n_rows * self.shape[0]).reshape(self.n_rows, -1)
        intercepts, slopes, _ = linear.cells_in(slots, self.n_inputs)
        return [
            self._group(f"{self.name}.intercepts", self.value.intercepts.shape, intercepts, False),
            self._group(f"{self.name}.slopes", self.value.slopes.shape, slopes, False, self.value.on),
        ]

    def tie(self, rows: Floats) -> None:
        of_intercepts, of_slopes = self.sharing()
        for coefficient in range(1 + self.n_inputs):
            _tie(rows[coefficient :: self.rows_in_cell], of_slopes if coefficient else of_intercepts)

    def at(self, inputs: Floats | None) -> Floats:
        assert inputs is not None
        slopes = np.broadcast_to(self.value.slopes, (*self.shape, self.n_inputs))
        return self.role.from_link(self.value.intercepts + np.tensordot(np.nan_to_num(inputs), slopes, (1, -1)))

    def constant(self) -> Scalar:
        return scalar_of(self.name, self.role, np.asarray(self.role.from_link(self.value.intercepts)), self.shape)

    def predictors(self) -> list[Predictor]:
        return linear.predictors_of(self.n_columns, self.n_inputs, self.role.link != "identity")

    def from_levels(self, levels: Floats) -> Floats:
        values = self.role.from_link(levels)
        return _with_complements(values) if self.constant().rows_in_cell == 2 else values

    def to_levels(self, rows: Floats) -> Floats:
        return self.role.to_link(rows[:: self.constant().rows_in_cell])


def scalar_of(name: str, role: Role, value: Any, shape: tuple[int, ...]) -> Scalar:
    if isinstance(value, Linear):
        return LinearScalar(name, role, value, shape)
    if role is PROBABILITY and value.shape == shape:
        return Chance(name, role, value, shape)
    if role is PROBABILITY:
        require(value < 1, name, value, "under 1, if the states share it")
    return Scalar(name, role, value, shape)


def _with_complements(probabilities: Floats) -> Floats:
    return np.stack([probabilities, 1 - probabilities], axis=1).reshape(-1, *probabilities.shape[1:])


def _tie(rows: Floats, sharing: Sharing) -> None:
    if sharing[0]:
        rows[:] = rows.mean(axis=None if sharing[1] else 1, keepdims=True)
