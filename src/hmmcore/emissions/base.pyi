from hmmcore._types import Floats, Observations

class Emission:
    n_states: int
    n_columns: int
    def log_densities(self, observations: Observations) -> Floats: ...
