from typing import Any

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

class FilterStep:
    def __init__(self, chain: Chain, emission: Emission, codes: dict[Any, int] | None) -> None: ...
    def resume(self, chunk: Any, state: Floats) -> tuple[Floats, float, Floats, Floats, float] | None: ...
