from typing import Any

from hmmcore.base.types import Floats, LogProbs
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def tangent(
    chain: Chain,
    emission: Emission,
    observations: Any,
    offsets: Any,
    workers: int,
    of_chain: tuple[Floats, Floats, Floats],
    of_emission: tuple[Any, Any, Floats],
    predicted: Floats,
    derivatives: Floats,
    scores: Floats,
) -> LogProbs: ...
