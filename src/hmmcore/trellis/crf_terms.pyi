from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers
from hmmcore.trellis.scores import Scores

def offsets_of_mask(mask: NDArray[np.uint8]) -> Integers | None: ...
def joined_paths(paths: Integers, offsets: Integers, n_states: int) -> NDArray[np.int32] | None: ...
def less_path_weights(log_zs: Floats, scores: Scores, transition: Floats, states: NDArray[np.int32]) -> Floats: ...
def fill_gradients(
    posterior: Floats,
    offsets: Integers,
    shares: Floats,
    states: NDArray[np.int32] | None,
    on_scores: NDArray[Any],
    on_weights: Floats,
) -> None: ...
def reversed_lists(states: NDArray[np.int32], offsets: Integers) -> list[list[int]]: ...
