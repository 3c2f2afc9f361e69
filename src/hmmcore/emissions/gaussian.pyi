from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Gaussian(Emission):
    def __init__(self, means: Floats, variances: Floats, offsets: Floats | None = None) -> None: ...
