"""What learning needs to know about a family that is written in Python."""

from typing import Any

import numpy as np

from hmmfast._checks import Floats
from hmmfast.emissions.base import Emission
from hmmfast.emissions.differences import SAMPLE_SIZE, natural_units
from hmmfast.emissions.named import Named
from hmmfast.emissions.tables import observed, page_size
from hmmfast.learning.families.base import Family
from hmmfast.learning.families.support import POINTS_A_PARAMETER, Column, Support
from hmmfast.learning.m_step import inner_bounds, maximised

_BACKGROUND = 2.0  # observations' worth of the whole sample, beside each window


class OwnFamily(Family):
    """For the example's number of states only."""

    is_counted = False

    def __init__(self, example: Emission, sample: Floats) -> None:
        super().__init__(example, sample)
        self.named = Named(example)

    def emission(self, raw: Floats) -> Emission:
        return self.example._with_raw(raw)

    def floors(self) -> Floats:
        return inner_bounds(self.named)[0]

    def local(self, windows: Floats) -> Floats:
        """By M-steps from the example, with a window for each state."""
        raw, values = self.named.raw, observed(self.sample)[0]
        if raw.size == 0 or len(values) == 0:
            return np.resize(raw.T, (len(windows), len(raw))).T
        n, background, estimates = raw.shape[1], values[:: -(-len(values) // SAMPLE_SIZE)], []
        for first in range(0, len(windows), n):
            stretches = [observed(window)[0] for window in windows[first : first + n]]
            rows = np.concatenate([*stretches, background])
            weights = np.eye(n, len(stretches) + 1).repeat([*map(len, stretches), len(background)], axis=1)
            weights[:, -len(background) :] = _BACKGROUND / len(background)
            weights *= np.isfinite(self.example._log_densities(rows, n))
            estimates.append(maximised(self.example, rows, weights, np.ones(raw.shape, bool))[0])
        return self.tied(np.hstack(estimates)[:, : len(windows)].clip(*inner_bounds(self.named)))

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        """In the example's natural units, and never more than half of the way to a bound."""
        values = observed(self.sample)[0]
        if raw.size == 0 or len(values) == 0:
            return raw
        evaluate = self.example._evaluator(values[:: -(-len(values) // SAMPLE_SIZE)])
        units = np.median(natural_units(self.named, evaluate, self.named.raw), axis=1, keepdims=True)
        steps = np.minimum(units, self.named.room(raw)) * ~self.named.is_shared
        return raw + 0.5 * steps * noise / np.linalg.norm(noise, axis=0)

    def tied(self, raw: Floats) -> Floats:
        raw[:] = np.where(self.named.is_shared, raw.mean(axis=1, keepdims=True), raw)
        return raw

    def pooling_loss(self, left: Floats, right: Floats, left_count: Any, right_count: Any) -> Floats:
        """Only a distance, by which to spread random starts."""
        return (((left - right) / (left.std(axis=1, keepdims=True) + 1e-300)) ** 2).sum(axis=0)

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        """A state has narrowed onto one value if its density there is far above any probability, and holds its weight."""
        values, n = observed(self.sample)[0], len(occupancy)
        if raw.size == 0 or len(values) == 0:
            return Support.full(n)
        emission, size = self.emission(raw), page_size(n)
        peaks, n_at_peak, rows = np.zeros(n), np.zeros(n), np.zeros(n, np.intp)
        for first in range(0, len(values), size):
            densities = emission._log_densities(values[first : first + size], n)
            highest = np.maximum(peaks, densities.max(axis=1))
            rows = np.where(highest > peaks, first + densities.argmax(axis=1), rows)
            n_at_peak = n_at_peak * (highest == peaks) + (densities == highest[:, None]).sum(axis=1)
            peaks = highest
        expected = occupancy * len(self.sample) / occupancy.sum()
        is_on_one_value = (peaks > 5) & (n_at_peak >= 0.9 * expected) & (n_at_peak < 1.1 * expected + 1)
        if not is_on_one_value.any():
            return Support.full(n)
        is_handful = is_on_one_value & (occupancy < POINTS_A_PARAMETER * (len(raw) + 1))
        # What the value is due: its whole cell, or for a handful the range of ordinary changes.
        log_widths = np.zeros(n)
        for readings in values.reshape(len(values), -1).T:
            column = Column(readings)
            cells = np.maximum(column.cell_at(readings[rows]), column.resolution)
            log_widths += np.log(np.where(is_handful, column.noise, cells))
        return Support(is_on_one_value * occupancy * np.maximum(peaks + log_widths, 0), is_handful)
