from hmmcore.base.types import Floats
from hmmcore.stays.laws import StayLaws
from hmmcore.transitions.chain import Chain

class StayChain(Chain):
    laws: StayLaws
    def __init__(self, mean_matrix: Floats, initial: Floats, laws: StayLaws) -> None: ...
