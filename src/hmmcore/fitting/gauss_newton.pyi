from hmmcore.base.types import Floats, Jacobian
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.fitting.online import Online

class GaussNewton(Online):
    def __init__(self, model: MutableModel, jacobian: Jacobian, visits: Floats, memory: float) -> None: ...
