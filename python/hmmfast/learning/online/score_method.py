"""The paper's algorithm (10)-(12): a step along each score, in the model's own parameters."""

from hmmcore.score import GradientAscent
from hmmfast._inference.structure import mutable_copy
from hmmfast.learning.gradient import Scheme
from hmmfast.learning.online.method import Method
from hmmfast.model import HMM


class ScoreMethod(Method):
    name = "gradient"

    def __init__(self, start: HMM, scheme: Scheme) -> None:
        gain = scheme.gain
        limits, floors = scheme.domain._around(start)
        self.start = start
        self._kernel = GradientAscent(
            mutable_copy(start.core, floors),
            start.core.jacobian(),
            start.parameters,
            (gain.scale, gain.offset, gain.power),
            limits,
            scheme.max_step,
            scheme.on_exit,
        )
        self.first_state = self._opened(self._kernel.first_state())
