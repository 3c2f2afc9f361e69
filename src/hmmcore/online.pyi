from typing import Any

from hmmcore._types import Floats, Integers, Jacobian, Observations
from hmmcore.estimate import Estimate

def tails_after(n_observed: float, highest: float, lowest: float) -> Floats: ...

class Online:
    def first_state(self) -> dict[str, Any]: ...
    def update(
        self, observations: Observations, starts: Integers, state: dict[str, Any], filtered: Floats
    ) -> tuple[dict[str, Any], Floats]: ...

class Scores(Online):
    def __init__(self, estimate: Estimate, jacobian: Jacobian, period: int, is_guarded: bool) -> None: ...
