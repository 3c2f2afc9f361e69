from hmmcore.base.softmax import Softmax
from hmmcore.emissions.base import Emission

class LinearCategorical(Emission):
    def __init__(self, softmax: Softmax) -> None: ...
