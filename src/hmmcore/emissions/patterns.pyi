from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Patterns(Emission):
    def __init__(self, family: Emission, patterns: Floats) -> None: ...
