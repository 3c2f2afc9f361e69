from numpy.typing import ArrayLike

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Tabulated(Emission):
    units: Floats
    def __init__(self, parameters: Floats, is_positive: ArrayLike, units: Floats, has_slopes: bool) -> None: ...
