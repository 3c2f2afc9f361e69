from hmmcore.emissions.base import Emission

class Precomputed(Emission):
    def __init__(self, n_states: int) -> None: ...
