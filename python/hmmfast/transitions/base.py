"""What a model asks of its hidden chain. It mirrors `emissions.family.Family`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.transitions.chain import Chain
from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group


class Transition:
    """The law of each state given the one before. Immutable."""

    n_states: int
    moves_with_table = True
    """Whether the steps of the chain depend on `table()`, and so have derivatives in it."""
    steps: Floats | None = None
    """(T, N, N), if the matrix differs from step to step: entry t leads into step t."""

    def kernel(self, initial: Floats) -> Chain:
        """The compiled chain, which begins in this law."""
        raise NotImplementedError

    def stored(self) -> Any:
        """What `HMM` takes as its `transition` to make this again."""
        raise NotImplementedError

    def table(self) -> Floats:
        """Its rows of the parameter table."""
        raise NotImplementedError

    def parameter_groups(self) -> list[Group]:
        """How its free parameters map onto those rows."""
        raise NotImplementedError

    def matrices(self, length: int) -> Floats:
        """(T, N, N): the matrix into each step of the data, as a view where they are all the same."""
        raise NotImplementedError

    def walk(self, initial: Floats, length: int, rng: "np.random.Generator") -> NDArray[np.int32]:
        """A random path."""
        return self.kernel(initial).walk(rng.random(length))
