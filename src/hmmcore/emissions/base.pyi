from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats, Observations

class Emission(Estimable):
    n_columns: int
    n_earlier_states: int
    def log_densities(self, observations: Observations) -> Floats: ...
