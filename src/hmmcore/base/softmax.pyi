from typing import Any

from numpy.typing import NDArray

from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Floats, Integers

class Softmax(Estimable):
    def __init__(self, table: Floats, is_possible: NDArray[Any], references: Integers, n_inputs: int) -> None: ...
