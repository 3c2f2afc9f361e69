"""What every family answers, and the answers for an emission that has no parameters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.base import Emission
from hmmfast.learning.families.support import Support

# An estimate never reaches zero, which would change the model's structure and make new data impossible.
LEAST_PROBABILITY = 1e-14
LARGEST_VALUE = 1e140  # so that sums of squares stay finite


class Family:
    """For an emission with no parameters; the others extend it."""

    is_counted: bool | NDArray[np.bool_] = True
    """Whether its parameters, or each of (K, 1), are estimated by counting events, and so may be near zero."""
    n_first_starts = 2
    """How many a recursive estimator's warm-up tries."""
    n_inner_starts = 0
    """How many further starts it needs when the states are known."""
    cost = 1.0
    """Rough nanoseconds for a state in one step of an E-step."""

    def __init__(self, example: Emission, sample: Floats) -> None:
        """`example` has the form that is wanted, with any number of states; `sample` is (T, D)."""
        self.example, self.sample = example, sample
        self.size = len(example._raw())

    def emission(self, raw: Floats) -> Emission:
        return self.example

    def floors(self) -> Floats | float:
        """(K, 1)."""
        return LEAST_PROBABILITY

    def local(self, windows: Floats) -> Floats:
        """(K, W): an estimate from each of (W, width, D) windows, drawn a little towards the whole sample's."""
        return np.empty((0, len(windows)))

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        """The estimate from two states' data together, of which `share` is the left one's."""
        return share * left + (1 - share) * right

    def entropy(self, raw: Floats) -> Floats:
        """Minus the mean log-density at the maximum, up to terms that pooling leaves unchanged."""
        return -(raw * np.log(raw)).sum(axis=0)

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        """Moved by about half a deviation, in the direction of standard normal `noise`."""
        return raw

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Random states for a chain that is not sticky, from estimates on single observations."""
        return self.nudged(local, rng.standard_normal(local.shape))

    def tied(self, raw: Floats) -> Floats:
        """With shared parameters made equal."""
        return raw

    def levelled(self, raw: Floats) -> Floats:
        """With every state as wide as they are on average, for a family that has widths."""
        return raw

    def order(self, raw: Floats) -> Integers:
        """The states by their mean, in the first column that tells them apart."""
        return np.lexsort(raw[::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        """The mean, between paired observations."""
        return float(np.nanmean(np.append(np.abs(left - right), 0)))

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        """How far the data bears out each state's narrowness. A law of counts or symbols has none to bear out."""
        return Support.full(len(occupancy))

    def has_twin_parts(self, raw: Floats, occupancy: Floats) -> NDArray[np.bool_]:
        """For each state, whether it is a mixture with two components that are the same."""
        return np.zeros(len(occupancy), bool)

    def pooling_losses(self, raw: Floats, occupancy: Floats) -> Floats:
        """(N, N): `pooling_loss` for each pair of states, and infinity on the diagonal."""
        visits = occupancy + 1e-9
        losses = self.pooling_loss(raw[:, :, None], raw[:, None], visits[:, None], visits)
        np.fill_diagonal(losses, np.inf)
        return losses

    def hosts(self, raw: Floats, occupancy: Floats, is_few: NDArray[np.bool_]) -> Integers:
        """For each state that `is_few`, the larger one that would best take its observations. Others keep their own."""
        hosts = np.arange(len(occupancy))
        larger = np.flatnonzero(~is_few) if not is_few.all() else occupancy.argmax(keepdims=True)
        for state in np.flatnonzero(is_few):
            losses = self.pooling_loss(raw[:, larger], raw[:, [state]], occupancy[larger], occupancy[state] + 1e-9)
            hosts[state] = larger[losses.argmin()]
        return hosts

    def pooling_loss(self, left: Floats, right: Floats, left_count: Any, right_count: Any) -> Floats:
        """The log-likelihood that two states' observations lose by sharing their parameters."""
        total = left_count + right_count
        together = total * self.entropy(self.pooled(left, right, left_count / total))
        return together - left_count * self.entropy(left) - right_count * self.entropy(right)


def window_means(windows: Floats, prior: Floats | float, weight: float) -> tuple[Floats, Floats]:
    counts = (windows == windows).sum(axis=1)
    return (np.nansum(windows, axis=1) + weight * prior) / (counts + weight), counts


def normalised(columns: Floats) -> Floats:
    return columns / columns.sum(axis=0)


def family_of(example: Emission, sample: Floats) -> Family:
    return (
        example._family(sample) if example.n_states is not None or not example._is_compiled else Family(example, sample)
    )
