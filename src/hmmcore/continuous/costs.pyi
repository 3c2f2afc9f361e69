from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

class Cost(TypedDict):
    scale: float
    quadratic: float
    weight: float
    power: float
    corner: float

class Chain(TypedDict):
    a: float
    first: Cost
    step: Cost
    observation: Cost

def log_probs(
    chain: Chain, b: float, log_normalisers: tuple[float, ...], y: Floats, x: Floats, bounds: Integers, workers: int
) -> tuple[Floats, float]: ...
def accumulate(a: float, steps: Floats) -> None: ...
