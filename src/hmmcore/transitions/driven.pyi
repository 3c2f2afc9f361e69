from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats, Observations

class DrivenTransition(Estimable):
    def matrices(self, rows: Observations) -> Floats: ...
