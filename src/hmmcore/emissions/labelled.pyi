from hmmcore.emissions.base import Emission

class Labelled(Emission):
    def __init__(self, family: Emission) -> None: ...
