"""What the mixture filter hands on: to the next chunk of a sequence, to a backward pass, and to forecasts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats


class Mixture(NamedTuple):
    """The law of the latest states and of the k missing values among the lags, as a mixture of C normal laws."""

    n_lags: int
    """The steps since the sequence's first observed value, up to p."""
    n_given: int
    """How many more observed values the likelihood may condition on."""
    numbers: Floats
    """The N log-weights of the latest state; then the components' log-weights, means and covariances."""
    slopes: Floats | None = None
    """The derivatives of `numbers`, with a column for each of the model's numbers."""

    def components(self, n_states: int, n_unknown: int) -> tuple[Floats, Floats, Floats]:
        """Log-weights (C,), means (C, k) and covariances (C, k, k). The latest state of component c is c mod N."""
        rest = self.numbers[n_states:]
        count = len(rest) // (1 + n_unknown + n_unknown**2)
        means = rest[count : count * (1 + n_unknown)].reshape(count, n_unknown)
        return rest[:count], means, rest[count * (1 + n_unknown) :].reshape(count, n_unknown, n_unknown)


Stop = tuple[Mixture, int] | None
"""Where a pass of the filter ended: its mixture, and the row that this precedes. It is None if no gap is near, so that
the latest LEAD_IN + p + 1 values, read as a new sequence, would do as well."""


class Trail(NamedTuple):
    """What a backward pass needs to know of each of G gap steps. Rows are padded to the widest."""

    sizes: NDArray[np.int32]
    """(G, 2): how many branches and components it has."""
    branch_shares: Floats
    """(G, B): each branch's part of its component."""
    component_shares: Floats
    """(G, C): each component's part of its latest state."""
    log_filtered: Floats
    """(G, N), up to a constant in each row."""


class Forecasts(NamedTuple):
    """For each of G gap steps, the normal law that each branch gives its value. The state of branch b is b mod N."""

    log_shares: Floats
    """(G, B): each branch's part of its state. -inf for padding, and NaN for a step that the likelihood omits."""
    means: Floats
    variances: Floats
