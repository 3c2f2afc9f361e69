from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Categorical(Emission):
    def __init__(self, probs: Floats) -> None: ...
