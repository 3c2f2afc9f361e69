from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hmmcore._types import Integers

SKIPPED: int

def count(text: bytes | memoryview, wanted: int) -> int: ...
def join_rows(columns: Sequence[Integers | list[str]], separator: str) -> bytes: ...
def translate(text: bytes | memoryview, table: bytes) -> NDArray[np.uint8]: ...
