from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

def fit_windows(emission: Emission, windows: Floats, prior_count: float, n_steps: int, floors: Floats) -> Floats: ...
