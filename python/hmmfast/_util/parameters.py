"""How the free parameters theta map onto a model's numbers, which the kernels hold as one flat table."""

from typing import NamedTuple

import numpy as np

from hmmfast._util.checks import Floats, Integers

COLUMNS = "columns"
"""Among a Group's axes, one that runs over its family's columns."""
Axis = str | tuple[object, ...] | None
"""COLUMNS, a label for each index, or None for plain numbers."""


class Group(NamedTuple):
    """The parameters that come from one array of a model. The map is linear."""

    name: str
    shape: tuple[int, ...]
    entries: Integers
    """For each parameter, its flat index in that array."""
    slots: Integers
    """(parameters, copies): the numbers that equal each parameter."""
    implied: Integers | None = None
    """For probabilities, the number that falls as each parameter rises."""
    positive: bool | np.ndarray = True
    """For all of the parameters; or for each, if they are the lower triangles of covariance matrices."""
    bounds: tuple[float, float] | None = None
    """Their range, if it is not what `implied` and `positive` say."""
    is_angle: bool = False
    axes: tuple[Axis, ...] = ()
    """What the last axes of the array run over."""
    part: tuple[str, slice] | None = None
    """For a family beside others: the name that it gives the array itself, and its columns of the observations."""

    @property
    def positive_slots(self) -> Integers:
        return self.slots[np.broadcast_to(self.positive, len(self.slots))]

    def names(self) -> list[str]:
        if not self.shape:
            return [self.name]
        indices = np.column_stack(np.unravel_index(self.entries, self.shape))
        return [f"{self.name}{index}" for index in indices.tolist()]

    def over(self, *axes: Axis) -> "Group":
        return self._replace(axes=axes)

    def shifted(self, offset: int) -> "Group":
        return self._replace(slots=self.slots + offset, implied=None if self.implied is None else self.implied + offset)


def free_entries(name: str, slots: Integers, is_free: np.ndarray | None = None, positive: bool = True) -> Group:
    """One parameter for each (free) entry of an array whose numbers are `slots`."""
    entries = np.arange(slots.size) if is_free is None else np.flatnonzero(is_free)
    return Group(name, slots.shape, entries, slots.ravel()[entries, None], None, positive)


def probability_rows(name: str, rows: Floats, slots: Integers, preferred: Integers | None = None) -> Group:
    """The non-zero entries of each row but one: its `preferred` entry if that is not zero, or else its last."""
    is_free = rows > 0
    each = np.arange(len(rows))
    implied = rows.shape[1] - 1 - is_free[:, ::-1].argmax(axis=1)
    if preferred is not None:
        implied = np.where(is_free[each, preferred], preferred, implied)
    is_free[each, implied] = False
    return free_entries(name, slots, is_free)._replace(implied=np.repeat(slots[each, implied], is_free.sum(axis=1)))


class Parameters:
    """The groups of a whole model, at its numbers: the parameter table, flattened."""

    def __init__(self, groups: list[Group], table: Floats) -> None:
        self.groups = groups
        self.table = table
        self.slots = np.concatenate([group.slots[:, 0] for group in groups])
        self.implied = np.concatenate(
            [np.full(len(group.slots), -1) if group.implied is None else group.implied for group in groups]
        )
        self.theta = table[self.slots]
        copies = np.concatenate([np.full(len(group.slots), group.slots.shape[1]) for group in groups])
        self._copies = np.concatenate([group.slots.ravel() for group in groups])
        self._originals = np.repeat(np.arange(len(self.theta)), copies)
        self._probabilities = np.flatnonzero(self.implied >= 0)

    def names(self) -> list[str]:
        return [name for group in self.groups for name in group.names()]

    def jacobian(self) -> tuple[Integers, Integers, Floats]:
        """The non-zero entries of d table / d theta, as rows, columns and values, in order of row."""
        rows = np.concatenate([self._copies, self.implied[self._probabilities]])
        columns = np.concatenate([self._originals, self._probabilities])
        values = np.concatenate([np.ones(len(self._copies)), -np.ones(len(self._probabilities))])
        order = np.argsort(rows, kind="stable")
        return rows[order], columns[order], values[order]

    @property
    def matrix(self) -> Floats:
        """The same, dense."""
        rows, columns, values = self.jacobian()
        matrix = np.zeros((len(self.table), len(self.theta)))
        matrix[rows, columns] = values
        return matrix

    def pull_back(self, table_gradient: Floats) -> Floats:
        gradient = np.bincount(self._originals, table_gradient[self._copies], len(self.theta)).astype(np.float64)
        gradient[self._probabilities] -= table_gradient[self.implied[self._probabilities]]
        return gradient

    def table_at(self, theta: Floats) -> Floats:
        table = self.table.copy()
        moved = self._probabilities
        table[self._copies] = theta[self._originals]
        # By the change and not from the sum, so that an implied entry of 1e-20 survives in a row left alone.
        table -= np.bincount(self.implied[moved], (theta - self.theta)[moved], len(table))
        implied = self.implied[moved]
        table[implied[(table[implied] < 0) & (table[implied] > -1e-14)]] = 0
        return table
