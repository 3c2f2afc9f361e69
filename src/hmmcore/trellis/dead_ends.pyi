from hmmcore.base.types import Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def first_dead_end(chain: Chain, emission: Emission, observations: Observations, first: int, end: int) -> int: ...
