import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class MutableModel:
    def __init__(self, emission: Emission, table: Floats, is_free: NDArray[np.bool_], floors: Floats) -> None: ...
    def natural_units(self) -> Floats: ...
