from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from hmmcore.base.types import Floats

class SideBySide:
    columns: Sequence[NDArray[Any]]
    shape: tuple[int, int]
    def __init__(self, columns: Sequence[NDArray[Any]], lags: Sequence[int]) -> None: ...
    def __len__(self) -> int: ...
    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats: ...
