"""What learning needs to know about a family that is written in Python."""

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.emissions.interpreted.differences import SAMPLE_SIZE, units_by_differences
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.emissions.interpreted.m_step import inner_bounds, maximised
from hmmfast.emissions.interpreted.pages import observed, page_size
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.support import POINTS_A_PARAMETER, Column, Support

_BACKGROUND = 2.0  # observations' worth of the whole sample, beside each window


class InterpretedLearner(Learner, family=Formula):
    """For the example's number of states only."""

    example: Formula
    is_counted = False

    def __init__(self, example: Formula, sample: Floats) -> None:
        super().__init__(example, sample)
        self.named = example.named_parameters()

    def floors(self) -> Floats:
        return inner_bounds(self.named)[0]

    def local(self, windows: Floats) -> Floats:
        """By M-steps from the example, with a window for each state."""
        table = self.named.table
        values = observed(self.sample)[0]
        if table.size == 0 or len(values) == 0:
            return np.resize(table.T, (len(windows), len(table))).T
        n = table.shape[1]
        background = values[:: -(-len(values) // SAMPLE_SIZE)]
        estimates = []
        for first in range(0, len(windows), n):
            stretches = [observed(window)[0] for window in windows[first : first + n]]
            rows = np.concatenate([*stretches, background])
            weights = np.eye(n, len(stretches) + 1).repeat([*map(len, stretches), len(background)], axis=1)
            weights[:, -len(background) :] = _BACKGROUND / len(background)
            weights *= np.isfinite(self.example.log_densities(rows, n))
            estimates.append(maximised(self.example, rows, weights, np.ones(table.shape, bool))[0])
        return self.tied(np.hstack(estimates)[:, : len(windows)].clip(*inner_bounds(self.named)))

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        """In the example's natural units, and never more than half of the way to a bound."""
        values = observed(self.sample)[0]
        if table.size == 0 or len(values) == 0:
            return table
        evaluate = self.example.evaluator(values[:: -(-len(values) // SAMPLE_SIZE)])
        units = np.median(units_by_differences(self.named, evaluate, self.named.table), axis=1, keepdims=True)
        steps = np.minimum(units, self.named.room(table)) * ~self.named.is_shared
        return table + 0.5 * steps * noise / np.linalg.norm(noise, axis=0)

    def tied(self, table: Floats) -> Floats:
        table[:] = np.where(self.named.is_shared, table.mean(axis=1, keepdims=True), table)
        return table

    def pooling_loss(
        self, left: Floats, right: Floats, left_count: Floats | float, right_count: Floats | float
    ) -> Floats:
        """Only a distance, by which to spread random starts."""
        return (((left - right) / (left.std(axis=1, keepdims=True) + 1e-300)) ** 2).sum(axis=0)

    def support(self, table: Floats, occupancy: Floats) -> Support:
        """A state has narrowed onto one value if its density there is far above one, and holds its weight."""
        values = observed(self.sample)[0]
        n = len(occupancy)
        if table.size == 0 or len(values) == 0:
            return Support.full(n)
        emission = self.example.with_table(table)
        size = page_size(n)
        peaks = np.zeros(n)
        n_at_peak = np.zeros(n)
        rows = np.zeros(n, np.intp)
        for first in range(0, len(values), size):
            densities = emission.log_densities(values[first : first + size], n)
            highest = np.maximum(peaks, densities.max(axis=1))
            rows = np.where(highest > peaks, first + densities.argmax(axis=1), rows)
            n_at_peak = n_at_peak * (highest == peaks) + (densities == highest[:, None]).sum(axis=1)
            peaks = highest
        expected = occupancy * len(self.sample) / occupancy.sum()
        is_on_one_value = (peaks > 5) & (n_at_peak >= 0.9 * expected) & (n_at_peak < 1.1 * expected + 1)
        if not is_on_one_value.any():
            return Support.full(n)
        is_handful = is_on_one_value & (occupancy < POINTS_A_PARAMETER * (len(table) + 1))
        # What the value is due: its whole cell, or for a handful the range of ordinary changes.
        log_widths = np.zeros(n)
        for readings in values.reshape(len(values), -1).T:
            column = Column(readings)
            cells = np.maximum(column.cell_at(readings[rows]), column.resolution)
            log_widths += np.log(np.where(is_handful, column.noise, cells))
        return Support(is_on_one_value * occupancy * np.maximum(peaks + log_widths, 0), is_handful)
