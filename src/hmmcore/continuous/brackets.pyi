from typing import TypedDict

from hmmcore.continuous.costs import Chain, Floats

class Tail(TypedDict):
    anchored: bool
    anchor_low: float
    anchor_high: float
    n_settled: int
    due: int

def settle(chain: Chain, tail: Tail, y: Floats, tolerance: float, bound: float) -> tuple[Tail, int, Floats]: ...
def conclude(chain: Chain, tail: Tail, y: Floats) -> Floats | None: ...
