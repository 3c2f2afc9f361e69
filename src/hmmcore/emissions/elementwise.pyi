from collections.abc import Sequence

from hmmcore.base.types import Floats
from hmmcore.emissions.base import Emission

Sharing = tuple[bool, bool]

class Elementwise(Emission):
    def __init__(
        self, law: object, table: Floats, n_columns: int, forms: Sequence[tuple[int | None, Sharing, Sharing]]
    ) -> None: ...
