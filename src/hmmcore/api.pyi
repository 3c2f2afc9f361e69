import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.base.types import Floats
from hmmcore.trellis.public import Trellis as Trellis
from hmmcore.trellis.public import align as align

def forward(
    log_densities: Floats,
    transition: Floats,
    initial: Floats,
    filtered: Floats | None = None,
    lengths: ArrayLike | None = None,
    workers: int = 0,
) -> float: ...
def smooth(
    log_densities: Floats,
    transition: Floats,
    initial: Floats,
    posterior: Floats,
    counts: Floats | None = None,
    lengths: ArrayLike | None = None,
    workers: int = 0,
) -> float: ...
def viterbi(
    log_densities: Floats,
    transition: Floats,
    initial: Floats,
    states: NDArray[np.int32],
    lengths: ArrayLike | None = None,
    workers: int = 0,
) -> float: ...
