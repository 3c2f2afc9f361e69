from hmmcore.base.types import Floats, Integers, Jacobian, LogProbs, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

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
