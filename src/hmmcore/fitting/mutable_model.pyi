import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

class MutableModel:
    def __init__(
        self, emission: Emission, table: Floats, is_free: NDArray[np.bool_], floors: Floats, chain: Chain | None = None
    ) -> None: ...
    def natural_units(self) -> Floats: ...
    def trial_counts(self) -> Floats: ...
