from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats

class Chain:
    n_states: int
    initial: Floats
    def __init__(self, transition: Any, initial: Floats, changes: bool = False) -> None: ...
    @staticmethod
    def varying(transitions: Floats, initial: Floats) -> Chain: ...
    def later(self, time: int) -> Chain: ...
    def walk(self, uniforms: Floats) -> NDArray[np.int32]: ...
