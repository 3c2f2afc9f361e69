"""The *parameter table*: all of a model's numbers in one array with a column for each state.

Its rows are the transitions', then the emission's, and last the initial law. Estimators work on such tables, and on
masks, floors and errors of the same shape. Each part below is a view, so it may be assigned to.
"""

from typing import Any, TypeVar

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


def exposures(visits: Floats, n_rows: int) -> Floats:
    """For each number of a table, the visits to the state that informs it.

    `visits` has an entry for each state, and ends with the number of sequences, which inform the initial law.
    """
    n = len(visits) - 1
    return joined(np.tile(visits[:n, None], n), np.tile(visits[:n], (n_rows - n - 1, 1)), np.full(n, visits[n]))


def slots_of(values: Floats, first_row: int = 0) -> Integers:
    """The flat place in a table of each entry of an (N,) or (N, K) array, whose transpose starts at this row."""
    return np.arange(values.size).reshape(values.shape[::-1]).T + first_row * len(values)
