import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.scores import Scores

class Arcs:
    def __init__(
        self,
        matrix: tuple[Integers, NDArray[np.int32], Floats],
        initial: Floats | None,
        final: Floats | None,
        columns: NDArray[np.int32] | None,
    ) -> None: ...
    def best_paths(self, scores: Scores, workers: int) -> tuple[NDArray[np.int32], Floats] | None: ...
