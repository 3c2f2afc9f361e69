from hmmcore.base.types import Floats
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.fitting.online import Online

class StepwiseEM(Online):
    def __init__(self, model: MutableModel, visits: Floats, memory: float) -> None: ...
