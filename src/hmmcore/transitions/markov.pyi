import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats, Integers

def distances(transition: Floats, origin: int) -> Integers: ...
def stationary_law(transition: Floats) -> Floats: ...
def walk(cumulative: Floats, row: int, uniforms: Floats) -> NDArray[np.int32]: ...
def draw(cumulative: Floats, rows: NDArray[np.int32], uniforms: Floats) -> Integers: ...
def walk_back(
    transitions: Floats,
    filtered: Floats,
    exponents: Floats | None,
    opens: NDArray[np.uint8],
    uniforms: Floats,
    onward: Floats,
) -> NDArray[np.int32]: ...
