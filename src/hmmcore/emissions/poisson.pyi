from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Poisson(Emission):
    def __init__(self, rates: Floats) -> None: ...
