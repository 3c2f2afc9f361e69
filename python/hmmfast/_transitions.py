"""Checks on transitions that are not one plain matrix: SciPy sparse ones, and those that change over time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.transitions.per_step import are_stochastic
from hmmfast._checks import MAX_SPARSE_STATES, Floats, frozen, normalisers, regular_array, require
from hmmfast._sequences import Sequences, as_array


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def sparse_transition(matrix: Any) -> Any:
    """A private CSR copy whose rows are laws."""
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"transition has shape {matrix.shape}, but it must be square")
    if matrix.shape[0] > MAX_SPARSE_STATES:
        raise ValueError(f"transition has {matrix.shape[0]} states, but the limit is {MAX_SPARSE_STATES}")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"transition must hold real numbers, not {matrix.dtype}")
    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    is_valid = (rows.data >= 0) & (rows.data < np.inf)
    if not is_valid.all():
        at = is_valid.argmin()
        place = f"[{np.searchsorted(rows.indptr, at, side='right') - 1}][{rows.indices[at]}]"
        raise ValueError(f"transition{place} is {rows.data[at]}, but it must be a probability")
    rows.eliminate_zeros()
    divisors = normalisers("transition", rows @ np.ones(rows.shape[1]), rows)
    if divisors is not None:
        rows.data /= np.repeat(divisors, np.diff(rows.indptr))
    frozen(rows.data)
    return rows


def step_transitions(transitions: ArrayLike, n_states: int, length: int, data: Sequences | None = None) -> Floats:
    """(T, N, N) laws, copied only if they must be changed. The entries that open a sequence may be anything."""
    if is_sparse(transitions):
        raise TypeError(f"transitions must be a dense array of shape {(length, n_states, n_states)}, not a sparse one")
    if isinstance(transitions, list | tuple):
        transitions = regular_array("transitions", transitions)
    given = as_array(transitions, "transitions")
    if given.dtype.kind not in "biuf":
        raise TypeError(f"transitions must hold real numbers, not {given.dtype}")
    if given.shape != (length, n_states, n_states):
        raise ValueError(
            f"transitions has shape {given.shape}, but it must be {(length, n_states, n_states)}: "
            "a matrix for each step, of which entry t leads into step t"
        )
    steps = np.require(given, np.float64, ("C", "A"))
    if are_stochastic(steps.reshape(-1, n_states)):
        return steps
    steps = steps.copy() if np.may_share_memory(steps, given) else steps
    steps[[0] if data is None else data.starts] = 1 / n_states
    require((steps >= 0) & (steps < np.inf), "transitions", steps, "a probability")
    divisors = normalisers("transitions", steps @ np.ones(n_states), steps)
    if divisors is not None:
        steps /= divisors[..., None]
    return steps
