import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.gaps.carried import Forecasts, Mixture, Stop, Trail

LEAD_IN: int

class Gaps:
    steps: Integers
    def __init__(self, series: Floats, starts: Integers, order: int, first: int) -> None: ...

class MixtureFilter:
    def __init__(
        self,
        gaps: Gaps,
        numbers: Floats,
        depth: int,
        entry: Mixture | None = None,
        transitions: Floats | None = None,
        known_states: NDArray[np.int32] | None = None,
    ) -> None: ...
    def log_densities(self) -> tuple[Floats, Stop]: ...
    def trail(self, seeds: Floats | None = None) -> tuple[Floats, Trail, Stop]: ...
    def forecasts(self) -> tuple[Forecasts, Stop]: ...
    def slopes(self) -> tuple[Floats, Floats]: ...
