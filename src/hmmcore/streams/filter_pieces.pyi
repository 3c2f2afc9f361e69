from hmmcore.base.types import Floats, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def resume(
    chain: Chain, emission: Emission, observations: Observations, state: Floats, workers: int, *results: Floats
) -> tuple[Floats, float]: ...
