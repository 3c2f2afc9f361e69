from typing import Any

from hmmcore._types import Floats, Integers, Jacobian, LogProbs, Observations
from hmmcore.chain import Chain
from hmmcore.emissions.base import Emission

class GradientAscent:
    def __init__(
        self,
        chain: Chain,
        emission: Emission,
        jacobian: Jacobian,
        theta: Floats,
        gain: tuple[float, float, float],
        domain: tuple[Floats, Floats, Integers, Floats, Floats],
        max_step: float,
        remedy: str,
    ) -> None: ...
    def update(
        self, observations: Observations, offsets: Integers | None, state: dict[str, Any], filtered: Floats
    ) -> tuple[dict[str, Any], LogProbs]: ...
