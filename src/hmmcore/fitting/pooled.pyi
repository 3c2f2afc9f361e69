from hmmcore.emissions.base import Emission

class Pooled(Emission):
    def __init__(self, family: Emission, share: float) -> None: ...
