from typing import Any

from hmmcore._types import Floats, Observations
from hmmcore.chain import Chain
from hmmcore.emissions.base import Emission

class Stretches:
    runs_backward: bool
    has_trace: bool
    guessed_entry: Floats
    guessed_closing: Floats | None
    def __init__(self, name: str, chain: Chain, emission: Emission) -> None: ...
    def sweeps_agree(self, left: Floats, right: Floats) -> bool: ...
    def traces_agree(self, left: Floats, right: Floats, swept: Floats) -> bool: ...
    def solve(
        self, observations: Observations, entry: Floats | None, closing: Floats | None, with_trace: bool
    ) -> tuple[float, Floats, Floats, Any]: ...
