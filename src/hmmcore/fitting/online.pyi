from typing import Any

from hmmcore.base.types import Floats, Integers, Jacobian, Observations
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.gaps.moving import MovingPatches

def tails_after(n_observed: float, highest: float, lowest: float) -> Floats: ...

class Online:
    def first_state(self) -> dict[str, Any]: ...
    def peek(
        self, row: Observations, opens: bool, state: dict[str, Any], filtered: Floats, log_scores: Floats
    ) -> float: ...
    def update(
        self,
        observations: Observations,
        starts: Integers,
        state: dict[str, Any],
        filtered: Floats,
        log_scores: Floats | None = None,
        gaps: MovingPatches | None = None,
        n_ahead: int = 0,
    ) -> tuple[dict[str, Any], Floats]: ...

class Scores(Online):
    def __init__(self, model: MutableModel, jacobian: Jacobian, period: int, is_guarded: bool) -> None: ...
