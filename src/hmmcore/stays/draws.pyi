from typing import Any

from hmmcore.base.types import Floats, LogProbs
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def sample_paths(
    chain: Chain, emission: Emission, observations: Any, offsets: Any, workers: int, uniforms: Floats, paths: Any
) -> LogProbs: ...
