"""The base of transitions that have coefficients: those that depend on inputs, and semi-Markov ones.

Their rows of the table are the mean matrix, on which no likelihood depends, and then their coefficients. A search
splits and merges states by the mean matrix, and starts the coefficients from it.
"""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.transitions.chain import Chain
from hmmfast._util.checks import Floats, Integers, batches
from hmmfast.linear import Predictor
from hmmfast.transitions.base import Transition
from hmmfast.transitions.stationary import stationary_law

if TYPE_CHECKING:
    from hmmcore.transitions import driven
    from hmmcore.transitions.openings import Opening


class DrivenTransition(Transition):
    mean_matrix: Floats
    """An estimator's, or else a guess. It is zero where no move is possible."""
    least_coefficient = -np.inf

    def _kernel(self, initial: Floats) -> "driven.DrivenTransition":
        raise NotImplementedError

    def coefficients(self) -> Floats:
        """Its rows after the mean matrix. Column i is for the moves out of state i."""
        raise NotImplementedError

    def with_coefficients(self, coefficients: Floats) -> Self:
        """Of the same kind and on the same inputs, for as many states as there are columns."""
        raise NotImplementedError

    def coefficients_for(self, matrix: Floats) -> Floats:
        """Those that give about this matrix, whatever the inputs."""
        raise NotImplementedError

    def renumbered(self, coefficients: Floats, order: Integers) -> Floats:
        """As `_util.table.renumbered`."""
        raise NotImplementedError

    def steadied(self, coefficients: Floats, matrix: Floats, visits: Floats) -> Floats:
        """For a recursion to start from: with those that too few moves bear out started afresh from the matrix."""
        raise NotImplementedError

    def scaled_for(self, inputs: Floats) -> Self:
        """One whose `coefficients_for` suit data with these columns of its sources."""
        return self

    def predictors(self) -> list[Predictor]:
        """Among its coefficients and its sources."""
        return []

    def kernel(self, initial: Floats, opening: "Opening | None" = None) -> Chain:
        return Chain.driven(self._kernel(initial), opening)

    def shown(self) -> object:
        return self.stored()

    def table(self) -> Floats:
        return np.vstack([self.mean_matrix, self.coefficients()])

    def stationary_law(self) -> Floats:
        """It serves only to tell which states recur."""
        return stationary_law(self.mean_matrix)

    def moves(self, statistics: Floats) -> Floats:
        return statistics

    def matrices(self, inputs: Floats, times: slice) -> Floats:
        return self._kernel(np.ones(self.n_states)).matrices(inputs)

    def walk(self, initial: Floats, inputs: Floats, rng: "np.random.Generator") -> NDArray[np.int32]:
        states = np.empty(len(inputs), np.int32)
        for rows in batches(len(inputs), self.n_states**2):
            matrices = self.matrices(inputs[rows], rows)
            law = matrices[0, states[rows.start - 1]] if rows.start else initial
            states[rows] = Chain.varying(matrices, law).walk(rng.random(len(matrices)))
        return states
