from hmmcore._types import Floats
from hmmcore.estimate import Estimate
from hmmcore.online import Online

class Blocks(Online):
    def __init__(self, estimate: Estimate, visits: Floats, memory: float) -> None: ...
