"""A parameter that depends on inputs."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.base.softmax import Softmax
from hmmfast._data.inputs import Input, Key, Needed, checked_keys
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import MAX_INPUTS, Floats, Integers, frozen, real_array, regular_array, require
from hmmfast._util.parameters import Axis, Group
from hmmfast.storage import Immutable


class Linear(Immutable):
    """Stands in for a parameter, whose link is then `intercepts + slopes @ x[t]` at step t.

    The link is the parameter's own: the identity for a location, the logarithm for a positive number, the logit for a
    probability, and for a row of probabilities their logarithms, up to a constant. There an intercept of -inf is a
    structural zero.

    Parameters
    ----------
    intercepts : the parameter's shape
    slopes : that shape plus (K,)
        In a family of independent columns, a first axis of length 1 shares them between the states.
    on : list of names or positions, optional
        The K inputs. A name is a column of the frame, or of `inputs=`. By default they are all of `inputs=`.
    """

    intercepts: Floats
    slopes: Floats
    on: tuple[Key, ...] | None
    _design: Floats | None = None
    """The kernel's rows for the inputs' moments, if an estimator has found them. No likelihood depends on them."""

    def __init__(self, intercepts: ArrayLike, slopes: ArrayLike, on: Key | Iterable[Key] | None = None) -> None:
        given = regular_array("intercepts", intercepts)
        is_zero = given == -np.inf if given.dtype.kind == "f" else np.zeros(given.shape, bool)
        intercepts = real_array("intercepts", np.where(is_zero, 0, given) if is_zero.any() else given, 0, 1, 2)
        slopes = real_array("slopes", slopes, 1, 2, 3)
        if slopes.shape[:-1] not in (intercepts.shape, (1, *intercepts.shape[1:])[: intercepts.ndim]):
            raise ValueError(
                f"slopes has shape {slopes.shape}, but it must have that of intercepts, {intercepts.shape}, and then "
                "an axis for the inputs"
            )
        if slopes.shape[-1] > MAX_INPUTS:
            raise ValueError(f"slopes has {slopes.shape[-1]} inputs, but the limit is {MAX_INPUTS}")
        keys = None if on is None else checked_keys("on", on)
        if keys is not None and len(keys) != slopes.shape[-1]:
            raise ValueError(f"on has {len(keys)} input(s), but slopes has {slopes.shape[-1]} along its last axis")
        self._set(intercepts=frozen(np.where(is_zero, -np.inf, intercepts)), slopes=slopes, on=keys)

    def _fields(self) -> dict[str, Any]:
        return {"intercepts": self.intercepts, "slopes": self.slopes, "on": self.on}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine must centre its statistics on the same design."""
        return *super().__reduce__(), {"_design": self._design}


class Wanted(NamedTuple):
    """The inputs of a Linear that does not exist yet."""

    on: tuple[Key, ...] | None
    n_inputs: int

    @classmethod
    def of(cls, linear: Linear) -> Self:
        return cls(linear.on, linear.slopes.shape[-1])

    def flat(self, intercepts: Floats) -> Linear:
        """With no slopes."""
        return Linear(intercepts, np.zeros((*np.shape(intercepts), self.n_inputs)), self.on)

    def sources(self, needed: Needed) -> tuple[Input, ...]:
        if self.on is None:
            return tuple(Input(place, needed, place, self.n_inputs) for place in range(self.n_inputs))
        return tuple(Input(key, needed, place) for place, key in enumerate(self.on))


class Predictor(NamedTuple):
    """Where one linear predictor is, for each state. Its rows are as hmmcore.base.regression has them."""

    row: int
    """Of its intercept, in the table. The slopes follow, and then the design."""
    column: int
    """Of its first input, in the kernel's rows."""
    n_inputs: int
    has_link: bool

    @property
    def slopes(self) -> slice:
        return slice(self.row + 1, self.row + 1 + self.n_inputs)

    @property
    def information_row(self) -> int:
        return self.slopes.stop

    @property
    def inputs(self) -> slice:
        return slice(self.column, self.column + self.n_inputs)

    def shifted(self, n_rows: int, n_columns: int) -> Self:
        return self._replace(row=self.row + n_rows, column=self.column + n_columns)


def count_rows(n_inputs: int) -> int:
    """That one predictor takes in a table."""
    return (1 + n_inputs) * (4 + n_inputs) // 2


def predictors_of(n_cells: int, n_inputs: int, has_link: bool) -> list[Predictor]:
    """One after another from row zero, all on the same inputs."""
    return [Predictor(cell * count_rows(n_inputs), 0, n_inputs, has_link) for cell in range(n_cells)]


def table_of(linear: Linear, intercepts: Floats, slopes: Floats) -> Floats:
    """The rows of (N, C) intercepts and (N, C, K) slopes, cell by cell, with the design that `linear` has."""
    n_states, n_cells, n_inputs = slopes.shape
    cells = np.zeros((n_states, n_cells, count_rows(n_inputs)))
    cells[:, :, 0] = intercepts
    cells[:, :, 1 : 1 + n_inputs] = slopes
    if linear._design is not None and linear._design.shape[:2] == (n_states, n_cells):
        cells[:, :, 1 + n_inputs :] = linear._design
    return cells.reshape(n_states, -1).T


def cells_in(table: Floats, n_inputs: int) -> tuple[Floats, Floats, Floats]:
    """The inverse: the intercepts, the slopes and the design. It serves a table of slots too."""
    cells = table.T.reshape(table.shape[1], -1, count_rows(n_inputs))
    return cells[:, :, 0], cells[:, :, 1 : 1 + n_inputs], cells[:, :, 1 + n_inputs :]


def estimated(like: Linear, intercepts: Floats, slopes: Floats, design: Floats) -> Linear:
    linear = Linear(intercepts, slopes, like.on)
    linear._set(_design=design.copy())
    return linear


class Logits:
    """A Linear that stands for rows of probabilities. Its parameters are the log-odds against one entry of each row.

    That reference is the row's last possible entry; or with `is_square`, its diagonal one if that is possible. One row
    by itself, as the first state has, lies in the first of the table's columns.
    """

    def __init__(self, name: str, linear: Linear, ndim: int, is_square: bool = False) -> None:
        shape = linear.intercepts.shape
        if len(shape) != ndim or linear.slopes.shape[:-1] != shape or (is_square and shape[0] != shape[1]):
            need = "(N,) and (N, K)" if ndim == 1 else "(N, N) and (N, N, K)" if is_square else "(N, M) and (N, M, K)"
            raise ValueError(f"{name} has intercepts {shape} and slopes {linear.slopes.shape}, but they must be {need}")
        self.name = name
        self.linear = linear
        self.wanted = Wanted.of(linear)
        self._is_square = is_square
        self.is_possible: Mask = np.atleast_2d(linear.intercepts > -np.inf)
        self.n_laws, self.n_outcomes = self.is_possible.shape
        largest = linear.intercepts.max(axis=-1)
        require(largest > -np.inf, f"the largest of {name}'s intercepts", largest, "finite: something must be possible")
        self.references: Integers = self.n_outcomes - 1 - self.is_possible[:, ::-1].argmax(axis=1)
        if is_square:
            self.references = np.where(self.is_possible.diagonal(), np.arange(self.n_laws), self.references)

    @property
    def _n_columns(self) -> int:
        return self.n_outcomes if self.linear.intercepts.ndim == 1 else self.n_laws

    def predictors(self) -> list[Predictor]:
        return predictors_of(self.n_outcomes, self.wanted.n_inputs, True)

    def laws(self, inputs: Floats | None = None) -> Floats:
        """At (T, K) inputs, with a first axis for the steps; or else where the inputs are zero."""
        logs = self.linear.intercepts
        if inputs is not None:
            logs = logs + np.tensordot(np.nan_to_num(inputs), self.linear.slopes, (1, -1))
        weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def typical_laws(self) -> Floats:
        """(laws, M): at the means of the design, with no possible outcome rarer than one in a million."""
        intercepts, slopes, design = cells_in(self.table()[:, : self.n_laws], self.wanted.n_inputs)
        logs = np.where(
            self.is_possible, intercepts + (slopes * design[:, :, 1 : 1 + slopes.shape[2]]).sum(axis=2), -np.inf
        )
        weights = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -14)) * self.is_possible
        return weights / weights.sum(axis=1, keepdims=True)

    def table(self) -> Floats:
        coefficients = np.concatenate([self.linear.intercepts[..., None], self.linear.slopes], axis=-1)
        coefficients = coefficients.reshape(self.n_laws, self.n_outcomes, -1)
        coefficients = coefficients - coefficients[np.arange(self.n_laws), self.references, None]
        coefficients[~self.is_possible] = 0
        table = table_of(self.linear, coefficients[:, :, 0], coefficients[:, :, 1:])
        return table if self._n_columns == self.n_laws else np.pad(table, ((0, 0), (0, self._n_columns - 1)))

    def with_table(self, table: Floats) -> "Logits":
        """With as many laws and outcomes as the table has. Only if those are its own are its zeros kept."""
        ndim = self.linear.intercepts.ndim
        intercepts, slopes, design = cells_in(table[:, :1] if ndim == 1 else table, self.wanted.n_inputs)
        if intercepts.shape == self.is_possible.shape:
            intercepts = np.where(self.is_possible, intercepts, -np.inf)
        rough = self._remade(intercepts, slopes, design)
        intercepts, slopes, _ = cells_in(rough.table()[:, : rough.n_laws], self.wanted.n_inputs)
        return self._remade(np.where(rough.is_possible, intercepts, -np.inf), slopes, design)

    def _remade(self, intercepts: Floats, slopes: Floats, design: Floats) -> "Logits":
        ndim = self.linear.intercepts.ndim
        if ndim == 1:
            intercepts, slopes = intercepts[0], slopes[0]
        return Logits(self.name, estimated(self.linear, intercepts, slopes, design), ndim, self._is_square)

    def flat_table(self, laws: Floats) -> Floats:
        """For these laws, one in each row, whatever the inputs."""
        cells = np.zeros((laws.shape[1], count_rows(self.wanted.n_inputs), len(laws)))
        cells[:, 0] = np.log(np.maximum(laws.T, 1e-14))
        table = cells.reshape(-1, len(laws))
        return table if self.linear.intercepts.ndim > 1 else np.pad(table, ((0, 0), (0, laws.shape[1] - 1)))

    def parameter_groups(self, outcomes: Axis = None) -> list[Group]:
        shape = self.n_outcomes * count_rows(self.wanted.n_inputs), self._n_columns
        slots: Any = np.arange(shape[0] * shape[1]).reshape(shape)[:, : self.n_laws]
        is_free = self.is_possible & (np.arange(self.n_outcomes) != self.references[:, None])
        groups = []
        for part, own in zip(("intercepts", "slopes"), cells_in(slots, self.wanted.n_inputs), strict=False):
            entries = np.flatnonzero(np.broadcast_to(is_free.T, own.T.shape).T)
            shape = getattr(self.linear, part).shape
            own_slots: Any = own.ravel()[entries, None]
            axes = (outcomes, self.linear.on) if part == "slopes" else (outcomes,)
            groups.append(Group(f"{self.name}.{part}", shape, entries, own_slots, positive=False, axes=axes))
        return groups

    def kernel(self) -> Softmax:
        return Softmax(self.table(), self.is_possible, self.references, self.wanted.n_inputs)


def with_outcomes_renumbered(table: Floats, order: Integers) -> Floats:
    """The rows of a Logits whose outcomes are the states. Its columns stay as they are."""
    return table.reshape(len(order), -1, table.shape[1])[order].reshape(table.shape)
