from hmmcore.base.types import Floats, Integers, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def smooth_mixing_at_lag(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    predicted: Floats,
    lag: int,
    workers: int,
    posterior: Floats,
) -> None: ...
