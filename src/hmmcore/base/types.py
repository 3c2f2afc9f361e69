"""Names for the arrays in the kernels' signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Observations = NDArray[Any]
LogProbs = float | Floats
"""One for each sequence, or a float for a call without offsets."""
Jacobian = tuple[Integers, Integers, Floats, Floats]
"""The rows, columns and values of d raw / d theta, then d log initial / d theta."""
