from hmmcore.base.types import Floats
from hmmcore.gaps.carried import Stop
from hmmcore.gaps.mixture import MixtureFilter

INFORMATIVE_STEPS: int

class Differentiated:
    log_densities: Floats
    stop: Stop
    order: int
    def __init__(self, recursion: MixtureFilter) -> None: ...
    def gradient(
        self, weights: Floats, design: Floats, on_exit: Floats | None = None, following: Floats = ...
    ) -> tuple[Floats, Floats | None, Floats]: ...
