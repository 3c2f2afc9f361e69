from typing import Any

from hmmcore.base.types import Floats, LogProbs
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def smooth_at_lag(
    chain: Chain,
    emission: Emission,
    observations: Any,
    offsets: Any,
    workers: int,
    lag: int,
    posterior: Floats,
    state: Floats | None = None,
    n_wanted: int | None = None,
) -> LogProbs: ...
