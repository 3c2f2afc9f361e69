"""How narrow the data can show a state to be.

A density grows without bound as its variance shrinks, so a likelihood alone would prefer a state on a few points that
happen to lie close, or on one value of a rounded reading. Such narrowness is *unearned*, and fits are compared without
it. A state that reads one value hundreds of times keeps its due: the whole probability of that value, and no more.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers

POINTS_A_PARAMETER = 4
"""A state with fewer observations than this, for each parameter of one column's law, rests on a handful."""

FLOOR_IN_CELLS = 0.01
"""The least deviation of a state, as a share of the gap between neighbouring values."""

_NARROW = 25  # times less variance than the state that would otherwise take its observations
_NARROW_BEYOND_A_HANDFUL = 100
_GRAIN = 1e-9  # of the noise
_RUN_OF_GAPS = 15
_MOST_VALUES = 512
_TIGHTER = 1000
_SHARE_OF_TIES = 0.1  # from which a column is taken to be rounded


class Support(NamedTuple):
    """For each state."""

    unearned: Floats
    """The nats of its log-likelihood that come from narrowness which the data cannot show."""
    is_handful: Mask
    """Whether it is narrow, with only a handful of observations behind it."""

    @classmethod
    def full(cls, n_states: int) -> "Support":
        return cls(np.zeros(n_states), np.zeros(n_states, bool))


class Column:
    """The scales of one column of a sample.

    Attributes
    ----------
    centre, noise : float
        A middle value, and the typical change from one step to the next.
    resolution : float
        The gap between neighbouring values where they lie closest, among some hundreds that are spread over them all.
    unit : float
        What the readings are rounded to, or zero.
    """

    def __init__(self, values: Floats) -> None:
        seen = values[values == values]
        changes = np.abs(np.diff(seen))
        self.observed_share = len(seen) / max(len(values), 1)
        self.is_constant = not changes.any()
        self.centre = _middle(seen) if len(seen) else 0.0
        self.noise = self.resolution = abs(self.centre) / 1000 or 1.0
        self.unit = self.widest_cell = 0.0
        if self.is_constant:
            return
        self.noise = _middle(changes[changes > 0])
        # Arithmetic on rounded readings, such as taking differences, leaves equal values a few bits apart.
        grain = max(_GRAIN * self.noise, 1e-150)
        distinct, counts = np.unique(np.round(seen / grain) * grain if self.noise > grain else seen, return_counts=True)
        gaps = np.diff(distinct)
        is_repeated = counts > 1
        closest = _least_gap(gaps)
        # More data lies closer, but should give the same floor; unless a small cluster is far tighter than the rest.
        thinned = np.diff(distinct[:: -(-len(distinct) // _MOST_VALUES)])
        between_ties = gaps[(counts[1:] > 2) & (counts[:-1] > 2)].min(initial=np.inf)
        self.resolution = min(_least_gap(thinned), _TIGHTER * closest, between_ties)
        if len(distinct) <= (1 - _SHARE_OF_TIES) * len(seen):
            self.unit = min(closest, between_ties)
        cells = np.maximum(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)), self.unit)
        self._repeated = distinct[is_repeated]
        self._cells = cells[is_repeated]
        self.widest_cell = float(self._cells.max(initial=0))

    def cell_at(self, means: Floats) -> Floats:
        """For a mean that sits on a repeated value, the distance to the next value; otherwise zero."""
        if self.widest_cell == 0:
            return np.zeros(len(means))
        nearest = np.searchsorted(self._repeated + self._cells / 2, means).clip(max=len(self._cells) - 1)
        cells = self._cells[nearest]
        return np.where(np.abs(means - self._repeated[nearest]) <= cells / 2, cells, 0)


def _least_gap(gaps: Floats) -> float:
    """The least of the medians of short runs, which passes over a few values that are close by chance."""
    size = min(len(gaps), _RUN_OF_GAPS)
    runs = gaps[: len(gaps) // size * size].reshape(-1, size)
    return float(np.sort(runs, axis=1)[:, (size - 1) // 2].min())


def _middle(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


class Scales:
    """The same for all of the columns of a (T, D) sample, as arrays."""

    def __init__(self, sample: Floats) -> None:
        self._columns = [Column(values) for values in np.ascontiguousarray(sample.T)]
        self.centre = np.array([column.centre for column in self._columns])
        self.noise = np.array([column.noise for column in self._columns])
        self.is_constant = np.array([column.is_constant for column in self._columns])
        self.observed_share = np.array([column.observed_share for column in self._columns])
        self.unit = np.array([column.unit for column in self._columns])
        self._widest_cell = np.array([column.widest_cell for column in self._columns])
        resolution = np.array([column.resolution for column in self._columns])
        self.least_variances = np.maximum((resolution * FLOOR_IN_CELLS) ** 2, 1e-300)

    def cells(self, means: Floats, variances: Floats) -> Floats:
        """(D, N), as the arguments are: the width of the range for which each state's likeliest reading stands."""
        cells = np.repeat(self.unit[:, None], means.shape[1], axis=1)
        for index in np.flatnonzero(variances.min(axis=1) < self._widest_cell**2 / 4):
            local = self._columns[index].cell_at(means[index])
            cells[index] = np.where(variances[index] < local**2 / 4, local, cells[index])
        return cells


def excess_over_cell(variances: Floats, cells: Floats) -> Floats:
    """How far a normal law's mean log-density exceeds what any law of this variance gives to rounded readings.

    The best such law has one neighbouring value, with the probability p = variance / cell².
    """
    is_narrow = variances < cells**2 / 4
    if not is_narrow.any():
        return np.zeros(variances.shape)
    p = np.maximum(np.divide(variances, cells**2, out=np.full(variances.shape, 0.25), where=is_narrow), 1e-300)
    entropy = -p * np.log(p) - (1 - p) * np.log1p(-p)
    return np.maximum(entropy - 0.5 * np.log(2 * np.pi * np.e * p), 0)


def normal_support(
    variances: Floats,
    floors: Floats,
    cells: Floats,
    counts: Floats,
    handfuls: Floats | float,
    hosts_of: Callable[[Mask], Integers],
) -> Support:
    """For normal states. The arrays are (D, N), or broadcast to that; `counts` are the expected observations.

    A narrow state on fewer than `handfuls` is credited only with the variance of its host, which would otherwise take
    its observations. Its credit then grows, and is whole at twice as many. `hosts_of` is as `Family.hosts`.
    """
    is_at_floor = variances <= 1.01 * floors
    # Residuals cost half a nat each, unless the floor holds the variance above them.
    excess = excess_over_cell(variances, cells) + 0.5 * (is_at_floor & (cells > 0))
    doubted = np.clip(2 * handfuls - counts, 0, counts)
    if not doubted.any():
        return Support((counts * excess).sum(axis=0), np.zeros(counts.shape[1], bool))
    host_variances = variances[:, hosts_of(doubted.max(axis=0) > 0)]
    ratios = np.where(counts < handfuls, _NARROW, _NARROW_BEYOND_A_HANDFUL)
    is_narrow = (doubted > 0) & ((variances < host_variances / ratios) | is_at_floor)
    narrowness = np.maximum(0.5 * (np.log(host_variances) - np.log(variances)) - excess, 0)
    unearned = counts * excess + doubted * narrowness * is_narrow.any(axis=0)
    return Support(unearned.sum(axis=0), (is_narrow & (counts < handfuls)).max(axis=0))
