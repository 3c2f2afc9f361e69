from typing import Any

from numpy.typing import NDArray

from hmmcore._types import Integers, LogProbs, Observations
from hmmcore.chain import Chain
from hmmcore.emissions.base import Emission

def viterbi(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    states: NDArray[Any],
) -> LogProbs: ...
