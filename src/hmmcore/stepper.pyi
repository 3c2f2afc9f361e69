from typing import Any

from hmmcore._types import Floats
from hmmcore.chain import Chain
from hmmcore.emissions.base import Emission

class Stepper:
    def __init__(self, chain: Chain, emission: Emission, codes: dict[Any, int] | None) -> None: ...
    def resume(self, chunk: Any, state: Floats) -> tuple[Floats, float, Floats, Floats] | None: ...
