from hmmcore.base.types import Floats, Integers, LogProbs, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def smooth(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    posterior: Floats,
) -> LogProbs: ...
def expect(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    posterior: Floats | None = None,
) -> tuple[LogProbs, Floats, Floats, Floats]: ...
def smooth_at_lag(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    predicted: Floats,
    lag: int,
    workers: int,
    posterior: Floats,
) -> None: ...
