import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.scores import Scores

def best_labels(
    scores: Scores, tokens: Integers, token_offsets: Integers | None, blank: int, workers: int
) -> tuple[NDArray[np.int32], Floats, list[int]]: ...
