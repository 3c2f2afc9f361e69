from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Hamilton(Emission):
    def __init__(self, table: Floats, shares_coefficients: bool, shares_variance: bool) -> None: ...
