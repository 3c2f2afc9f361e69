import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.scores import Scores

def best_labels(
    scores: Scores, tokens: Integers, token_offsets: Integers | None, blank: int, workers: int
) -> tuple[NDArray[np.int32], Floats, list[int]]: ...
def plain_alignment(scores: object, tokens: object, blank: object) -> tuple[NDArray[np.int32], float] | None: ...
