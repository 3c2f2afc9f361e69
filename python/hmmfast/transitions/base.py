"""What a model asks of its transitions. It mirrors `emissions.family.Family`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.transitions.chain import Chain
from hmmfast._data.inputs import Input
from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group

if TYPE_CHECKING:
    from hmmcore.transitions.openings import Opening


class Transition:
    """The law of each state given the one before. Immutable."""

    n_states: int
    moves_with_table = True
    """Whether the steps of the chain depend on `table()`, and so have derivatives in it."""
    steps: Floats | None = None
    """(T, N, N), if the matrix differs from step to step: entry t leads into step t."""

    def kernel(self, initial: Floats, opening: "Opening | None" = None) -> Chain:
        """The compiled chain, which begins in this law, unless it has an opening."""
        raise NotImplementedError

    def stored(self) -> Any:
        """What `HMM` takes as its `transition` to make this again."""
        raise NotImplementedError

    def shown(self) -> Any:
        """What the user sees as `model.transition`."""
        return self.table()

    def sources(self, is_stationary: bool) -> tuple[Input, ...]:
        """Of the columns that its kernel reads."""
        return ()

    def table(self) -> Floats:
        """Its rows of the parameter table."""
        raise NotImplementedError

    def parameter_groups(self) -> list[Group]:
        """How its free parameters map onto those rows."""
        raise NotImplementedError

    def stationary_law(self) -> Floats:
        raise NotImplementedError

    def mean_stays(self) -> Floats:
        raise ValueError(
            "the transitions depend on inputs, so there is no one mean stay or stationary law: build an HMM on one "
            "of the matrices from model.transition_at"
        )

    def moves(self, statistics: Floats) -> Floats:
        """(N, N): the expected number of each transition, from the first rows of the E-step's statistics."""
        return statistics * self.table()

    def matrices(self, inputs: Floats, times: slice) -> Floats:
        """(T, N, N): the matrix into each of some steps of the data, as a view where they are all the same.

        `inputs` has a row for each of them, with the columns of its sources.
        """
        raise NotImplementedError

    def walk(self, initial: Floats, inputs: Floats, rng: "np.random.Generator") -> NDArray[np.int32]:
        """A random path, with a step for each row of `inputs`."""
        return self.kernel(initial).walk(rng.random(len(inputs)))
