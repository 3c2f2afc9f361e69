from hmmcore._types import Floats
from hmmcore.gaps.carried import Stop
from hmmcore.gaps.mixture import MixtureFilter

class Differentiated:
    log_densities: Floats
    stop: Stop
    def __init__(self, recursion: MixtureFilter) -> None: ...
    def gradient(self, weights: Floats, on_exit: Floats | None = None) -> tuple[Floats, Floats | None]: ...
