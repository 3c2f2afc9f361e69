from hmmcore.base.types import Floats, Integers
from hmmcore.emissions.base import Emission

class GaussianMixture(Emission):
    sources: Integers
    def __init__(self, weights: Floats, means: Floats, covariances: Floats) -> None: ...
