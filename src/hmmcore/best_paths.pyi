import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def best_paths(
    chain: Chain, emission: Emission, observations: Observations, count: int
) -> tuple[NDArray[np.int32], Floats]: ...
