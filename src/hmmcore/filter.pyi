from hmmcore.base.types import Floats, Integers, LogProbs, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

def forward(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    offsets: Integers | None,
    workers: int,
    *results: Floats,
) -> LogProbs: ...
def start_state(chain: Chain) -> Floats: ...
def log_likelihood_of(state: Floats) -> float: ...
def resume(
    chain: Chain,
    emission: Emission,
    observations: Observations,
    state: Floats,
    *results: Floats,
    afresh: bool = False,
    n_ahead: int = 0,
) -> tuple[Floats, float]: ...
