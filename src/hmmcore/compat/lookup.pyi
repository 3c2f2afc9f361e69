from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Lookup(Emission):
    def __init__(self, logs: Floats) -> None: ...
