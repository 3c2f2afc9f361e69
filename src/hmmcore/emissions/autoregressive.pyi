import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission
from hmmcore.emissions.patches import Patches

class Autoregressive(Emission):
    patches: Patches | None
    def __init__(self, parameters: Floats, order: int, is_shared: bool) -> None: ...

def simulate(coefficients: Floats, states: NDArray[np.int32], values: Floats) -> None: ...
