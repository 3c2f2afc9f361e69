"""What learning needs to know about an emission family, given a sample of the data.

Tables here have the shape (K, ...), with states or windows along the other axes. Everything is relative to the data's
own location and scale, so that a fit does not depend on its units.
"""

from functools import cached_property, singledispatch

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import MAX_STATES, Floats, Integers
from hmmfast.emissions.family import Family
from hmmfast.emissions.support import Support
from hmmfast.linear import Linear, count_rows

# An estimate never reaches zero, which would change the model's structure and make new data impossible.
LEAST_PROBABILITY = 1e-14


class Learner:
    """This one is for a family with no parameters. Another is declared as `class X(Learner, family=ItsFamily)`."""

    is_counted: bool | Mask = True
    """Whether its parameters, or each of (K, 1), are estimated by counting events, and so may be near zero."""
    floor_powers: float | Floats = 1.0
    """As what power of a variance its floors, or each of (K, 1), would grow if the readings were coarser."""
    n_first_starts = 2
    """How many a recursive estimator's warm-up tries."""
    n_inner_starts = 0
    """How many further starts it needs when the states are known."""
    cost = 1.0
    """Rough nanoseconds for a state, or a history, in one step of an E-step."""
    most_states = MAX_STATES
    """That a search may try on its way to fewer."""

    def __init_subclass__(cls, family: type) -> None:
        _declared.register(family, cls)

    def __init__(self, example: Family, sample: Floats) -> None:
        """`example` has the form that is wanted, with any number of states; `sample` is (T, D)."""
        self.example = example
        self.sample = sample
        self.size = len(example.table())

    @property
    def n_numbers(self) -> int:
        """What a state's emission is priced by: its rows, without the design of any Linear."""
        return self.size - self._n_design_rows

    @cached_property
    def _n_design_rows(self) -> int:
        return sum(count_rows(own.n_inputs) - 1 - own.n_inputs for own in self.example.predictors())

    def family(self, table: Floats) -> Family:
        """The emission of a whole parameter table."""
        return self.example.with_table(table[-1 - self.size : -1])

    def allow_for_slopes(self, n_slopes: int) -> None:
        """From now on each column has this many more parameters, and so needs more observations to bear it out."""

    def floors(self) -> Floats | float:
        """The least value of each parameter, (K, 1). It keeps a variance from collapsing, and a symbol possible."""
        return LEAST_PROBABILITY

    def local(self, windows: Floats) -> Floats:
        """(K, W): an estimate from each of (W, width, D) windows, drawn a little towards the whole sample's."""
        return np.empty((0, len(windows)))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        """The estimate from two states' data together, of which `share` is the left one's."""
        return share * left + (1 - share) * right

    def entropy(self, table: Floats) -> Floats:
        """Minus the mean log-density at the maximum, up to terms that pooling leaves unchanged."""
        return -(table * np.log(np.where(table > 0, table, 1))).sum(axis=0)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        """Moved by about half a deviation, in the direction of standard normal `noise`."""
        return table

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Random states for a chain that is not sticky, from estimates on single observations."""
        return self.nudged(local, rng.standard_normal(local.shape))

    def tied(self, table: Floats) -> Floats:
        """With shared parameters made equal."""
        return table

    def levelled(self, table: Floats) -> Floats:
        """With every state as wide as they are on average, for a family that has widths."""
        return table

    def order(self, table: Floats) -> Integers:
        """The states by their mean, in the first column that tells them apart."""
        return np.lexsort(table[::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        """The mean, between paired observations."""
        return float(np.nanmean(np.append(np.abs(left - right), 0)))

    def support(self, table: Floats, occupancy: Floats) -> Support:
        """How far the data bears out each state's narrowness. A law of counts or symbols has none to bear out."""
        return Support.full(len(occupancy))

    def has_twin_parts(self, table: Floats, occupancy: Floats) -> Mask:
        """For each state, whether it is a mixture with two components that are the same."""
        return np.zeros(len(occupancy), bool)

    def pooling_losses(self, table: Floats, occupancy: Floats) -> Floats:
        """(N, N): `pooling_loss` for each pair of states, and infinity on the diagonal."""
        visits = occupancy + 1e-9
        losses = self.pooling_loss(table[:, :, None], table[:, None], visits[:, None], visits)
        np.fill_diagonal(losses, np.inf)
        return losses

    def hosts(self, table: Floats, occupancy: Floats, is_few: Mask) -> Integers:
        """For each state that `is_few`, the larger one that would best take its observations. Others keep their own."""
        hosts = np.arange(len(occupancy))
        larger = np.flatnonzero(~is_few) if not is_few.all() else np.array([occupancy.argmax()])
        for state in np.flatnonzero(is_few):
            losses = self.pooling_loss(table[:, larger], table[:, [state]], occupancy[larger], occupancy[state] + 1e-9)
            hosts[state] = larger[losses.argmin()]
        return hosts

    def pooling_loss(
        self, left: Floats, right: Floats, left_count: Floats | float, right_count: Floats | float
    ) -> Floats:
        """The log-likelihood that two states' observations lose by sharing their parameters."""
        total = left_count + right_count
        together = total * self.entropy(self.pooled(left, right, left_count / total))
        return together - left_count * self.entropy(left) - right_count * self.entropy(right)


@singledispatch
def _declared(example: Family, sample: Floats) -> Learner:
    return Learner(example, sample)


def learner_of(example: Family, sample: Floats) -> Learner:
    """The learner that was declared for the example's class; or for Linear, if it has one.

    `sample` is rows of the data, which may end with the chain's inputs.
    """
    make = _declared.dispatch(Linear if example.has_linear else type(example))
    return make(example, sample[:, : example.n_kernel_columns])


def window_means(windows: Floats, prior: Floats | float, weight: float) -> tuple[Floats, Floats]:
    """For (W, width, D) windows: each one's mean, as if `weight` more values were `prior`; and how many it has."""
    counts = (windows == windows).sum(axis=1)
    return (np.nansum(windows, axis=1) + weight * prior) / (counts + weight), counts


def normalised(columns: Floats) -> Floats:
    return columns / columns.sum(axis=0)
