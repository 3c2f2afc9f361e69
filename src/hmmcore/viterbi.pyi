from typing import Any

from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers, LogProbs, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def viterbi(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    states: NDArray[Any],
) -> LogProbs: ...
def viterbi_forward(
    log_transition: Floats,
    log_initial: Floats,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    states: NDArray[Any],
    prefers_last: bool,
) -> LogProbs: ...
