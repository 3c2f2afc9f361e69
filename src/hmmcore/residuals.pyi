from hmmcore.base.types import Floats

def normal_residuals(
    laws: Floats, values: Floats, means: Floats, inverse_deviations: Floats, out: Floats, workers: int
) -> None: ...
