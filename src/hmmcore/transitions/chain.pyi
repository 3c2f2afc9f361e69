from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats
from hmmcore.transitions.driven import DrivenTransition
from hmmcore.transitions.openings import Opening

class Chain:
    n_states: int
    n_carried: int
    n_inputs: int
    initial: Floats
    is_mixing: bool
    def __init__(
        self, transition: Any, initial: Floats, changes: bool = False, opening: Opening | None = None
    ) -> None: ...
    @staticmethod
    def driven(transition: DrivenTransition, opening: Opening | None) -> Chain: ...
    def parts(self) -> list[Estimable]: ...
    @staticmethod
    def varying(transitions: Floats, initial: Floats) -> Chain: ...
    def mass_of(self, vector: Floats) -> float: ...
    def later(self, time: int) -> Chain: ...
    def walk(self, uniforms: Floats) -> NDArray[np.int32]: ...
