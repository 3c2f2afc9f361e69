from hmmcore._types import Floats, Integers, Jacobian
from hmmcore.estimate import Estimate
from hmmcore.online import Online

class GradientAscent(Online):
    def __init__(
        self,
        estimate: Estimate,
        jacobian: Jacobian,
        theta: Floats,
        gain: tuple[float, float, float],
        domain: tuple[Floats, Floats, Integers, Floats],
        max_step: float,
        remedy: str,
    ) -> None: ...
