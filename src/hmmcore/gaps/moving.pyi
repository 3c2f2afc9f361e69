from collections.abc import Callable
from typing import Protocol

from hmmcore.base.types import Floats
from hmmcore.emissions.patches import Patches
from hmmcore.gaps.carried import Stop
from hmmcore.gaps.mixture import MixtureFilter

class Counter(Protocol):
    def mark(self, rows: Floats, table: Floats, entry: Floats | None) -> Patches | None: ...
    def count(self, statistics: Floats) -> None: ...

class MovingPatches(Patches):
    def __init__(self, new_filter: Callable[[], MixtureFilter], counter: Counter | None = None) -> None: ...
    def finish(self) -> Stop: ...
