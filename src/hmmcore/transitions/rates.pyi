from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats
from hmmcore.transitions.driven import DrivenTransition

class Generator(Estimable):
    def __init__(self, table: Floats) -> None: ...

class RatesTransition(DrivenTransition):
    def __init__(self, mean_matrix: Floats, initial: Floats, generator: Generator) -> None: ...
