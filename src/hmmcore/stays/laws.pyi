from typing import Any

from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class StayLaws(Estimable):
    window: int
    lost_mass: float
    def __init__(
        self,
        table: Floats,
        minimums: Any,
        extra: Emission | None,
        n_outcomes: int,
        is_stationary: bool,
        window: int | None = None,
        is_elastic: bool = False,
    ) -> None: ...
    def log_tables(self) -> tuple[Floats, Floats, Floats]: ...
    def slopes(self) -> Floats: ...
