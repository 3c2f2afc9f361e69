import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.transitions.chain import Chain

def chain_of_weights(matrix: Floats | tuple[Integers, NDArray[np.int32], Floats], n_states: int) -> Chain: ...
