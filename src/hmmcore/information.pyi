from hmmcore.base.types import Floats, Integers, Observations
from hmmcore.emissions.base import Emission

def score_variance(
    emission: Emission,
    observations: Observations,
    bounds: Integers,
    transition: Floats,
    filtered: Floats,
    posterior: Floats,
    scales: Floats,
    workers: int,
) -> Floats | None: ...
def weighted_statistics(emission: Emission, observations: Observations, posterior: Floats) -> Floats: ...
