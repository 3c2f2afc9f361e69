from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats, Observations

class Emission(Estimable):
    n_columns: int
    def log_densities(self, observations: Observations) -> Floats: ...
