from collections.abc import Callable

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

class Paged(Emission):
    error: BaseException | None
    def __init__(self, inner: Emission, tabulate: Callable[[int, int], Floats], page_size: int) -> None: ...

class Direct(Emission):
    def __init__(
        self, plain: Emission, with_slopes: Emission, tabulate: Callable[[Floats, bool], Floats], n_columns: int
    ) -> None: ...
