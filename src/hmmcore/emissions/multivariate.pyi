from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class MultivariateGaussian(Emission):
    def __init__(self, means: Floats, covariances: Floats, offsets: Floats | None = None) -> None: ...
