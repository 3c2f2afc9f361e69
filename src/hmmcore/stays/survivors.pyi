from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission
from hmmcore.stays.laws import StayLaws
from hmmcore.transitions.chain import Chain

class Survivors:
    def __init__(self, laws: StayLaws, initial: Floats) -> None: ...
    def run(
        self,
        chain: Chain,
        emission: Emission,
        observations: NDArray[Any],
        vector: Floats,
        tails: NDArray[np.int64],
        parents: NDArray[np.int64],
        first: int,
        n_before: int,
    ) -> tuple[Floats, int, int] | None: ...

def trace(parents: NDArray[np.int64], first: int, node: int, end: int) -> NDArray[np.int32]: ...
def is_tree(parents: NDArray[np.int64], first: int, nodes: NDArray[np.int64]) -> bool: ...
