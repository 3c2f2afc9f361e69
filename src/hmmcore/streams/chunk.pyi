from typing import Any

from hmmcore.base.types import Floats, Observations
from hmmcore.emissions.base import Emission
from hmmcore.transitions.chain import Chain

class ChunkSolver:
    runs_backward: bool
    has_second_pass: bool
    guessed_entry: Floats
    guessed_closing: Floats | None
    def __init__(self, name: str, chain: Chain, emission: Emission) -> None: ...
    def first_passes_agree(self, left: Floats, right: Floats) -> bool: ...
    def second_passes_agree(self, left: Floats, right: Floats, first_pass: Floats) -> bool: ...
    def solve(
        self,
        observations: Observations,
        entry: Floats | None,
        closing: Floats | None,
        with_second_pass: bool,
        n_ahead: int = 0,
    ) -> tuple[float, Floats, Floats, Any]: ...
