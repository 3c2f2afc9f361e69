import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.stays.laws import StayLaws

def best_segmentations(
    laws: StayLaws, matrix: Floats, initial: Floats, log_densities: Floats, count: int
) -> tuple[NDArray[np.int32], Floats]: ...
