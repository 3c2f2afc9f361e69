import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers

MARGIN: float

class Points:
    spread: float
    def __init__(self, points: Floats, origin: Floats) -> None: ...
    def labels(self, centres: Floats) -> NDArray[np.int32]: ...

def choose_seeds(points: Points, first: Integers, draws: Floats, workers: int) -> Integers: ...
def refine(
    points: Points, centres: Floats, n_steps: Integers, tolerance: float, workers: int
) -> tuple[Floats, NDArray[np.uint64]]: ...
