"""The M-step of a family that is written in Python: its own, or damped Newton steps on the weighted log-likelihood."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast.emissions.interpreted.differences import SAMPLE_SIZE, moved, units_by_differences
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.emissions.interpreted.named import NamedParameters
from hmmfast.emissions.interpreted.pages import page_size

Totals = Callable[[Floats], Floats]
"""From a table to each state's weighted sum of log-densities."""

_STEP = 1e-3  # natural units
_LONGEST_MOVE = 3.0  # in the logarithm of a distance to a bound
_MOST_COUPLED = 8  # with more numbers a state, the mixed derivatives cost more than they save
_NO_WEIGHT = 1e-14
_FLAT = 1e-3  # of the curvature along an axis


class Outcome(NamedTuple):
    table: Floats
    """It may touch a bound."""
    units: Floats
    is_on_edge: bool = False
    """Whether a small change would make an observation impossible, or be refused by the family."""


def inner_bounds(named: NamedParameters) -> tuple[Floats, Floats]:
    """(K, 1) each. An estimate never reaches a bound, which would change the model's structure."""
    room = named.room(named.table)
    margin = 1e-14 * np.minimum(np.where(room > 0, room, 1).min(axis=1, keepdims=True, initial=1), 1)
    return (
        np.maximum(named.lower + margin, np.nextafter(named.lower, np.inf)),
        np.minimum(named.upper - margin, np.nextafter(named.upper, -np.inf)),
    )


def weighted_units(emission: Formula, named: NamedParameters, values: Floats, weights: Floats) -> Floats:
    """Natural units, from a sample in which each state has an observation of its own. `weights` are (N, T)."""
    rows = np.union1d(np.arange(0, len(values), -(-len(values) // SAMPLE_SIZE)), weights.argmax(axis=1))
    return units_by_differences(named, emission.evaluator(values[rows]), named.table, weights[:, rows])


def maximised(emission: Formula, values: Floats, weights: Floats, is_free: Mask) -> Outcome:
    named = emission.named_parameters()
    units = weighted_units(emission, named, values, weights)
    is_inside = named.room(named.table) > 0
    if emission.has_own_m_step and (is_free | ~is_inside).all():
        return Outcome(emission.own_m_step(named, values, weights), units)
    search = _Search(named, _totals(emission, values, weights), weights.sum(axis=1), is_free & is_inside)
    with np.errstate(all="ignore"):
        # Near the maximum one step is as good as the exact M-step.
        for _ in range(8):
            if search.step(units) < 0.5:
                break
            units = weighted_units(
                emission := emission.with_table(search.table), emission.named_parameters(), values, weights
            )
    return Outcome(search.table, units, search.is_on_edge)


def _totals(emission: Formula, values: Floats, weights: Floats) -> Totals:
    if (short_cut := emission.totals(values, weights)) is not None:
        return short_cut
    size = page_size(len(weights))
    pages = [(emission.evaluator(values[t : t + size]), weights[:, t : t + size]) for t in range(0, len(values), size)]

    def page_totals(densities: Floats, shares: Floats) -> Floats:
        sums = np.einsum("it,it->i", shares, densities)
        if np.isfinite(sums).all():
            return sums
        # An observation that a state has all but given up must not hold back the edge of its support.
        return np.einsum("it,it->i", shares, np.where(np.isneginf(densities) & (shares < _NO_WEIGHT), 0, densities))

    return lambda table: np.sum([page_totals(evaluate(table), shares) for evaluate, shares in pages], axis=0)


class _Search:
    """It moves in coordinates that have no bounds: each number, or the logarithm of its distance to one, or a logit."""

    def __init__(self, named: NamedParameters, totals: Totals, counts: Floats, is_free: Mask) -> None:
        self.named = named
        self.totals = totals
        self.table = named.table
        self.counts = np.where(named.is_shared, counts.sum(), counts)
        self.is_free = is_free & (self.counts > _NO_WEIGHT)
        self.bounds = inner_bounds(named)
        self.heights = totals(self.table)
        self.is_on_edge = False

    def shifted(self, shifts: Floats) -> Floats:
        table = self.table
        lower = self.named.lower
        upper = self.named.upper
        growth = np.exp(shifts.clip(-_LONGEST_MOVE, _LONGEST_MOVE))
        below = (table - lower) * growth
        above = upper - table
        result = np.select(
            [np.isfinite(upper - lower), np.isfinite(lower), np.isfinite(upper)],
            [lower + (upper - lower) * below / (below + above), lower + below, upper - above / growth],
            table + shifts,
        )
        return np.where(shifts == 0, table, result.clip(*self.bounds))

    def rise(self, shifts: Floats) -> Floats:
        rise = self.totals(self.shifted(shifts)) - self.heights
        return np.where(rise < np.inf, rise, np.nan)

    def move(self, shifts: Floats, rise: Floats) -> None:
        self.table = self.shifted(shifts)
        self.heights = self.heights + rise

    def step(self, units: Floats) -> float:
        """Returns the longest move, in natural units."""
        stretch = 1 / (self.table - self.named.lower) + 1 / (self.named.upper - self.table)
        units = np.where(self.is_free, units * np.where(stretch > 0, stretch, 1), 0)
        axes = {k: moved(np.zeros(units.shape), k, _STEP * units[k]) for k in range(len(units)) if units[k].any()}
        above, below = np.zeros((2, *units.shape))
        for k, axis in axes.items():
            above[k], below[k] = self.rise(axis), self.rise(-axis)
        slopes = (above - below) / (2 * _STEP)
        bends = np.zeros((len(units), *units.shape))
        bends[np.diag_indices(len(units))] = above + below
        if len(axes) <= _MOST_COUPLED:
            for j, k in combinations(axes, 2):
                both = self.rise(axes[j] + axes[k]) + self.rise(-axes[j] - axes[k])
                bends[j, k] = bends[k, j] = (both - bends[j, j] - bends[k, k]) / 2
        is_smooth = np.isfinite(self._pooled(slopes))
        units, bends = np.where(is_smooth, units, 0), np.where(np.isfinite(bends), -bends / _STEP**2, 0)
        length = self._newton(units, slopes, bends)
        self._follow_ridges(np.where(self.named.is_shared, 0, units), bends, stretch > 0)
        self.is_on_edge = bool((self.is_free & ~is_smooth).any())
        for k in np.flatnonzero((self.is_free & ~is_smooth).any(axis=1)).tolist():
            up = self._pooled(above)[k]
            down = self._pooled(below)[k]
            is_rising = (up > 0) | (np.isfinite(down) & (down < 0))
            self._creep(k, axes[k] * np.where(is_rising, 1, -1) * ~is_smooth[k])
        return length

    def _pooled(self, sums: Floats) -> Floats:
        return np.where(self.named.is_shared, sums.sum(axis=1, keepdims=True), sums)

    def _newton(self, units: Floats, slopes: Floats, bends: Floats) -> float:
        """`slopes`, (K, N), and minus the second derivatives, (K, K, N), are in natural units."""
        slots = np.arange(units.size).reshape(units.shape)
        is_moved = units > 0
        coordinates, owners = np.unique(np.where(self.named.is_shared, slots[:, :1], slots), return_inverse=True)
        owners = owners.reshape(units.shape)
        scales = np.where(is_moved, 1 / np.sqrt(self.counts), 0)
        gradient = np.bincount(owners[is_moved], (slopes * scales)[is_moved], len(coordinates))
        information = np.zeros((len(coordinates), len(coordinates)))
        np.add.at(information, (owners[:, None], owners), bends * scales[:, None] * scales)
        values, vectors = np.linalg.eigh(information)
        noise = 1e-14 * (np.abs(self.heights).sum() + self.counts.max(initial=0))
        for damping in (1e-9, 1e-4, *10.0 ** np.arange(-2, 7)):
            step = vectors @ (gradient @ vectors / (np.abs(values) + damping))
            moves = step[owners] * scales
            rise = self.rise(moves * units)
            if np.isfinite(rise).all() and rise.sum() > -noise:
                self.move(moves * units, rise)
                return float(np.abs(moves).max(initial=0))
            if gradient @ step < 100 * noise:
                break
        return 0

    def _follow_ridges(self, units: Floats, bends: Floats, is_bounded: Mask) -> None:
        """Probe each state's flattest direction over a long step, where rounding has hidden it from the short ones.

        A negative binomial that is nearly Poisson has such a ridge.
        """
        is_moved = (units > 0).T
        blocks = bends.T / np.maximum(self.counts.min(axis=0), _NO_WEIGHT)[:, None, None]
        values, vectors = np.linalg.eigh(np.where(is_moved[:, None] & is_moved[:, :, None], blocks, np.eye(len(units))))
        flattest = np.abs(values).argmin(axis=1)
        states = np.arange(len(values))
        shifts = vectors[states, :, flattest].T * units * (np.abs(values[states, flattest]) < _FLAT)
        if not shifts.any():
            return
        shifts /= np.maximum(4 * np.abs(shifts * is_bounded).max(axis=0), 0.03)
        above, below = self.rise(shifts), self.rise(-shifts)
        lengths = np.nan_to_num((above - below) / (2 * np.abs(above + below))).clip(-4, 4)
        rise = self.rise(shifts * lengths)
        self.move(shifts * lengths * (rise > 0), np.where(rise > 0, rise, 0))

    def _creep(self, row: int, shifts: Floats) -> None:
        """Along a row whose numbers are within a step of making an observation impossible, by bisection."""
        for halving in range(-4, 30):
            rise = self.rise(shifts / 2.0**halving)
            gain = rise.sum() if self.named.is_shared[row, 0] else rise
            is_better = np.isfinite(gain) & (gain > 0)
            self.move(shifts / 2.0**halving * is_better, np.where(is_better, rise, 0))
