from hmmcore.base.types import Floats
from hmmcore.transitions.chain import Chain
from hmmcore.trellis.scores import Scores

def chain_of_steps(matrices: Scores, tops: Floats, n_states: int) -> Chain: ...
