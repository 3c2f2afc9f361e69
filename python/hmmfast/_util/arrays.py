"""Small operations on arrays."""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Floats

Mask = NDArray[np.bool_]


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """The quotient, or zero where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)


def consecutive(sizes: list[int]) -> list[slice]:
    """Slices of these sizes, one after another from zero."""
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def cumulative(rows: Floats) -> Floats:
    """Running sums that reach exactly one at a row's last non-zero entry, so that a zero is never drawn."""
    sums = np.cumsum(rows, axis=1)
    return np.ascontiguousarray(sums / sums[:, -1:])
