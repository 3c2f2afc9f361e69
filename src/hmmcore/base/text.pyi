from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Integers

SKIPPED: int
FILLED: int
BLANK: int
EMPTY_CELLS: int

def count(text: bytes | memoryview, wanted: int) -> int: ...
def join_rows(columns: Sequence[Integers | list[str]], separator: str) -> bytes: ...
def one_line_per_row(text: bytes, delimiters: bytes) -> bytes: ...
def row_kinds(text: bytes | memoryview, delimiter: int) -> NDArray[np.uint8]: ...
def translate(text: bytes | memoryview, table: bytes) -> NDArray[np.uint8]: ...
