"""The *parameter table*: all of a model's numbers in one array with a column for each state.

Its rows are the transitions', then the emission's, and last the initial law. Estimators work on such tables, and on
masks, floors and errors of the same shape. Each part below is a view, so it may be assigned to.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Floats, Integers

Table = TypeVar("Table", bound=NDArray[Any])


def transition_part(table: Table) -> Table:
    """(N, N): row i is the law of the state that follows state i."""
    return table[: table.shape[1]]  # type: ignore[return-value]


def emission_part(table: Table) -> Table:
    """(K, N): column i holds state i's numbers, in the order of the family's kernel."""
    return table[table.shape[1] : -1]  # type: ignore[return-value]


def initial_part(table: Table) -> Table:
    """(N,): the law of the first state."""
    return table[-1]


def joined(transition: Floats, emission: Floats, initial: Floats | None = None) -> Floats:
    """The table of these parts. The initial law is uniform by default."""
    n_states = len(transition)
    return np.vstack([transition, emission, np.full(n_states, 1 / n_states) if initial is None else initial])


def renumbered(table: Floats, order: Integers) -> Floats:
    """The same model, in which state i is what was state order[i]."""
    return joined(transition_part(table)[order], emission_part(table), initial_part(table))[:, order]


def slots_of(values: Floats, first_row: int = 0) -> Integers:
    """The flat place in a table of each entry of an (N,) or (N, K) array, whose transpose starts at this row."""
    return np.arange(values.size).reshape(values.shape[::-1]).T + first_row * len(values)


class Layout(NamedTuple):
    """For a chain that has inputs, whose coefficients come between the matrix and the emission.

    The functions above take those rows for the emission's, so a table that has them is made `plain` first.
    """

    n_coefficient_rows: int = 0
    """Of the transitions."""
    n_opening_rows: int = 0
    """Of the first state's law."""

    def first_emission_row(self, n_states: int) -> int:
        return n_states + self.n_coefficient_rows + self.n_opening_rows

    def transition(self, table: Table) -> Table:
        """The matrix and its coefficients."""
        return table[: table.shape[1] + self.n_coefficient_rows]  # type: ignore[return-value]

    def coefficients(self, table: Table) -> Table:
        return self.transition(table)[table.shape[1] :]  # type: ignore[return-value]

    def opening(self, table: Table) -> Table:
        return table[table.shape[1] + self.n_coefficient_rows :][: self.n_opening_rows]  # type: ignore[return-value]

    def emission(self, table: Table) -> Table:
        return table[self.first_emission_row(table.shape[1]) : -1]  # type: ignore[return-value]

    def plain(self, table: Floats) -> Floats:
        """As a constant chain would have it. That is the table itself, or else a copy."""
        return table if self == PLAIN else joined(transition_part(table), self.emission(table), initial_part(table))

    def exposures(self, visits: Floats, n_rows: int) -> Floats:
        """For each number of a table, the visits to the state that informs it.

        `visits` has an entry for each state, and ends with the number of sequences, which inform the first state's law.
        """
        n = len(visits) - 1
        table = joined(np.tile(visits[:n, None], n), np.tile(visits[:n], (n_rows - n - 1, 1)), np.full(n, visits[n]))
        self.opening(table)[:] = visits[n]
        return table


PLAIN = Layout()
