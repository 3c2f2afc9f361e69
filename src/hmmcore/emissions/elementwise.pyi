from collections.abc import Sequence

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Elementwise(Emission):
    def __init__(self, table: Floats, sharing: Sequence[tuple[bool, bool]]) -> None: ...
