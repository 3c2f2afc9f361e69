from hmmcore.base.types import Floats, Integers, Jacobian
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.fitting.online import Online

class GradientAscent(Online):
    def __init__(
        self,
        model: MutableModel,
        jacobian: Jacobian,
        theta: Floats,
        gain: tuple[float, float, float],
        domain: tuple[Floats, Floats, Integers, Floats],
        max_step: float,
        remedy: str,
    ) -> None: ...
