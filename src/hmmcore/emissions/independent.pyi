from collections.abc import Sequence

from hmmcore.emissions.base import Emission

class Independent(Emission):
    def __init__(self, families: Sequence[Emission], keeps_ties: bool) -> None: ...
