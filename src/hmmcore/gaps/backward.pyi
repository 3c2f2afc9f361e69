import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.gaps.carried import Trail

class BackwardPass:
    def __init__(self, steps: Integers, trail: Trail, transitions: Floats) -> None: ...
    def hindsight(self, series: Floats, reach: int) -> Floats: ...

class Smoother(BackwardPass):
    def __init__(
        self,
        steps: Integers,
        trail: Trail,
        transitions: Floats,
        mantissas: Floats,
        exponents: Floats,
        opens: NDArray[np.uint8],
    ) -> None: ...
    def smooth(self, posterior: Floats) -> None: ...
    def smooth_at_lag(self, lag: int, posterior: Floats) -> None: ...
    def walk_back(self, uniforms: Floats) -> NDArray[np.int32]: ...
