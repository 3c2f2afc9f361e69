from hmmcore._types import Floats, Jacobian
from hmmcore.estimate import Estimate
from hmmcore.online import Online

class GaussNewton(Online):
    def __init__(self, estimate: Estimate, jacobian: Jacobian, visits: Floats, memory: float) -> None: ...
