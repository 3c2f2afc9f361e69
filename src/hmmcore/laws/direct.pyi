import numpy as np
from numpy.typing import NDArray

def log_densities(law: object, parameters: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.float64]: ...
