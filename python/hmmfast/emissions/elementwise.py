"""The base of a family whose columns are independent, each with the same scalar law. gamma.py is the pattern to follow.

It does the shapes and the sharing of parameters, their table, and the starts of a fit.
"""

import importlib
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.emissions import elementwise
from hmmfast._util.checks import Floats, Integers, real_array, require
from hmmfast._util.parameters import Group
from hmmfast._util.table import slots_of
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.gaussian import Gaussian, GaussianLearner
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.support import Support

_LEAST_POSITIVE = 1e-200


class Elementwise(Family):
    """Each parameter is (N,) or (N, D); or, to share it, one number or an array whose first axis has length 1.

    A family gives the class attributes, `is_outside_support`, `sample`, `moments` and `log_tails`; and the three
    methods that liken it to a normal law, from which its fits start.
    """

    kernel_class: ClassVar[str]
    """In hmmcore.emissions, as "module.Class". Going by name spares a new family a stub for its kernel."""
    parameter_is_positive: ClassVar[dict[str, bool]]
    """By name, in the order of the constructor and of the kernel."""

    n_states: int
    _shape: tuple[int, ...]
    """Of a parameter that is not shared."""

    def __init__(self, *parameters: ArrayLike) -> None:
        given = {}
        for (name, is_positive), value in zip(self.parameter_is_positive.items(), parameters, strict=True):
            given[name] = real_array(name, value, 0, 1, 2)
            if is_positive:
                require(given[name] > 0, name, given[name], "positive")
        shape = max((value.shape for value in given.values()), key=lambda shape: (len(shape), shape))
        if not shape:
            raise ValueError(f"at least one of {', '.join(given)} must have a value for each state")
        for name, value in given.items():
            if value.shape not in (shape, (1, *shape[1:]), ()):
                raise ValueError(
                    f"{name} has shape {value.shape}, but it must be {shape}; or, if it is shared, one number or "
                    f"{(1, *shape[1:])}"
                )
        self._set(**given, n_states=shape[0], _shape=shape)

    def _fields(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in self.parameter_is_positive}

    @classmethod
    def normal_scale(cls, values: Floats) -> Floats:
        """The observations on a scale on which each state's are roughly normal."""
        return values

    @classmethod
    def to_normal(cls, *parameters: Floats) -> tuple[Floats, Floats]:
        """Roughly, the mean and the variance on that scale."""
        raise NotImplementedError

    @classmethod
    def from_normal(cls, mean: Floats, variance: Floats) -> tuple[Floats, ...]:
        """The exact inverse of `to_normal`."""
        raise NotImplementedError

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        ones = np.ones((2, *columns))
        return cls(*cls.from_normal(ones, ones))

    def each_state(self) -> list[Floats]:
        """The parameters, each (N,) or (N, D) whether or not it is shared."""
        return [np.broadcast_to(value, self._shape) for value in self._fields().values()]

    def sharing(self) -> list[tuple[bool, bool]]:
        """For each parameter, whether the states and whether the columns share it."""
        return [(value.shape != self._shape, value.ndim == 0) for value in self._fields().values()]

    def complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a {self.class_name} observation must be {self.support} (NaN is missing)"

    def kernel(self, n_states: int) -> elementwise.Elementwise:
        module, name = self.kernel_class.split(".")
        return getattr(importlib.import_module(f"hmmcore.emissions.{module}"), name)(self.table(), self.sharing())

    def table(self) -> Floats:
        return np.hstack([value.reshape(self.n_states, -1) for value in self.each_state()]).T

    def with_table(self, table: Floats) -> Self:
        parameters = []
        for old, rows in zip(self._fields().values(), np.split(table, len(self.parameter_is_positive)), strict=True):
            is_shared = old.shape != self._shape
            parameters.append(
                rows.T.flat[: old.size].reshape(old.shape) if is_shared else rows.T.reshape(-1, *self._shape[1:])
            )
        return type(self)(*parameters)

    def parameter_groups(self) -> list[Group]:
        groups = []
        full = np.empty(self._shape)
        for index, (name, value) in enumerate(self._fields().items()):
            copies = slots_of(full, index * full[0].size).reshape(-1, value.size).T
            groups.append(
                Group(name, value.shape, np.arange(value.size), copies, None, self.parameter_is_positive[name])
            )
        return groups

    def table_gradient(self, statistics: Floats) -> Floats:
        return self.kernel(self.n_states).gradient(statistics)


class ElementwiseLearner(Learner, family=Elementwise):
    """It starts, splits, pools and judges states as the Gaussian learner would on the family's normal scale."""

    example: Elementwise
    is_counted = False

    def __init__(self, example: Elementwise, sample: Floats) -> None:
        super().__init__(example, sample)
        ones = np.ones((2, sample.shape[1]))
        self._normal = GaussianLearner(Gaussian(ones, ones), example.normal_scale(sample))

    def _by_parameter(self, table: Floats) -> list[Floats]:
        return np.split(table, len(self.example.parameter_is_positive))

    def _to_normal(self, table: Floats) -> Floats:
        return np.concatenate(self.example.to_normal(*self._by_parameter(table)))

    def _from_normal(self, normal_table: Floats) -> Floats:
        return np.concatenate(self.example.from_normal(*np.split(normal_table, 2)))

    def floors(self) -> Floats:
        least = np.where(list(self.example.parameter_is_positive.values()), _LEAST_POSITIVE, -np.inf)
        return np.repeat(least, self.size // len(least))[:, None]

    def local(self, windows: Floats) -> Floats:
        return self._from_normal(self._normal.local(self.example.normal_scale(windows)))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return self._from_normal(self._normal.pooled(self._to_normal(left), self._to_normal(right), share))

    def entropy(self, table: Floats) -> Floats:
        return self._normal.entropy(self._to_normal(table))

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        normal_table = self._to_normal(table)
        return self._from_normal(self._normal.nudged(normal_table, np.resize(noise, normal_table.shape)))

    def tied(self, table: Floats) -> Floats:
        for rows, (by_states, by_columns) in zip(self._by_parameter(table), self.example.sharing(), strict=True):
            if by_states:
                rows[:] = rows.mean(axis=None if by_columns else 1, keepdims=True)
        return table

    def levelled(self, table: Floats) -> Floats:
        return self._from_normal(self._normal.levelled(self._to_normal(table)))

    def order(self, table: Floats) -> Integers:
        means = self.example.with_table(table).moments()[0]
        return np.lexsort(means.reshape(len(means), -1).T[::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        return super().distance(self.example.normal_scale(left), self.example.normal_scale(right))

    def support(self, table: Floats, occupancy: Floats) -> Support:
        return self._normal.support(self._to_normal(table), occupancy)
