from hmmcore._types import Floats, Integers, Jacobian, LogProbs, Observations
from hmmcore.chain import Chain
from hmmcore.emissions.base import Emission

def tangent(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    jacobian: Jacobian,
    predicted: Floats,
    derivatives: Floats,
    scores: Floats,
) -> LogProbs: ...
