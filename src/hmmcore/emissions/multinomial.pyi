from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Multinomial(Emission):
    def __init__(self, probs: Floats, trials: Floats | float = 1.0) -> None: ...
