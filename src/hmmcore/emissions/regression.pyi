import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class LagRegression(Emission): ...

def simulate(coefficients: Floats, states: NDArray[np.int32], values: Floats) -> None: ...
