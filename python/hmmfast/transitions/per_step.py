"""A matrix for each step of one call's data, in place of the model's own."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.transitions.chain import Chain
from hmmcore.transitions.per_step import are_stochastic
from hmmfast._data.sequences import Sequences, as_array
from hmmfast._util.checks import Floats, normalisers, regular_array, require
from hmmfast._util.parameters import Group
from hmmfast.transitions.base import Transition
from hmmfast.transitions.constant import is_sparse

if TYPE_CHECKING:
    from hmmcore.transitions.openings import Opening


class PerStepTransition(Transition):
    """The model's own transition, `usual`, keeps its parameters, on which the steps do not depend."""

    moves_with_table = False
    steps: Floats

    def __init__(
        self, usual: Transition, transitions: ArrayLike, length: int, workers: int, data: Sequences | None
    ) -> None:
        self._usual = usual
        self.n_states = usual.n_states
        self.steps = _checked_steps(transitions, usual.n_states, length, workers, data)

    def kernel(self, initial: Floats, opening: "Opening | None" = None) -> Chain:
        return Chain.varying(self.steps, initial)

    def table(self) -> Floats:
        return self._usual.table()

    def parameter_groups(self) -> list[Group]:
        return self._usual.parameter_groups()

    def matrices(self, inputs: Floats, times: slice) -> Floats:
        return self.steps[times]


def _checked_steps(transitions: ArrayLike, n_states: int, length: int, workers: int, data: Sequences | None) -> Floats:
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
    steps = np.require(given if data is None else data.arranged(given), np.float64, ("C", "A"))
    if are_stochastic(steps.reshape(-1, n_states), workers):
        return steps
    steps = steps.copy() if np.may_share_memory(steps, given) else steps
    steps[[0] if data is None else data.starts] = 1 / n_states
    require((steps >= 0) & (steps < np.inf), "transitions", steps, "a probability")
    divisors = normalisers("transitions", steps @ np.ones(n_states), steps)
    if divisors is not None:
        steps /= divisors[..., None]
    return steps
