from hmmcore.base.types import Floats, Integers
from hmmcore.emissions.base import Emission

class Patches:
    def __init__(self, log_densities: Floats, weights: Floats | None = None, slopes: Floats | None = None) -> None: ...

class Marking(Emission):
    def __init__(self, family: Emission, rows: Floats, steps: Integers) -> None: ...
