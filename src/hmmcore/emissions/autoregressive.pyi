from hmmcore.base.types import Floats
from hmmcore.emissions.patches import Patches
from hmmcore.emissions.regression import LagRegression

class Autoregressive(LagRegression):
    patches: Patches | None
    def __init__(self, parameters: Floats, order: int, is_shared: bool) -> None: ...
