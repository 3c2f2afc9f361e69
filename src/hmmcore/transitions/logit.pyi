from hmmcore.base.softmax import Softmax
from hmmcore.base.types import Floats
from hmmcore.transitions.driven import DrivenTransition

class LogitTransition(DrivenTransition):
    def __init__(self, mean_matrix: Floats, initial: Floats, softmax: Softmax) -> None: ...
