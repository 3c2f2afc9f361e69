"""What learning needs to know about a family that has a Linear among its parameters."""

from functools import cached_property

import numpy as np

from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import Learner, learner_of
from hmmfast.emissions.support import Support
from hmmfast.linear import Linear, Predictor, count_rows

_MOST_ROWS = 4096  # of the sample, for the one-state fit
_LONGEST_NUDGE = 2  # of a predictor under a link


class RegressionLearner(Learner, family=Linear):
    """The family's own learner does what it can with the *plain* table: the parameters at the inputs' mean."""

    def __init__(self, example: Family, sample: Floats) -> None:
        super().__init__(example, sample)
        self._width = example.width()
        self._base = learner_of(example.without_inputs(), sample[:, : self._width])
        self._predictors = example.predictors()
        n_slopes = sum(predictor.n_inputs for predictor in self._predictors)
        self._base.allow_for_slopes(n_slopes // self._width)
        self.cost = self._base.cost + 2 + n_slopes / 2
        self._is_level = np.ones(self.size, bool)
        """The rows of constants and of intercepts."""
        for predictor in self._predictors:
            self._is_level[predictor.row + 1 : predictor.row + count_rows(predictor.n_inputs)] = False
        kinds = [kind for kind, _, _ in example.kernel(example.n_states or 1).rows()]
        self.is_counted = np.isin(kinds, ("rate", "probability"))[:, None]
        self._is_bounded = ~np.isin(kinds, ("location", "design"))[:, None]
        self.floor_powers = self._of_constants(self._base.floor_powers, 1)
        present = sample[~np.isnan(sample[:, : self._width]).all(axis=1)]
        self._present = np.nan_to_num(sample[:1]) if len(present) == 0 else present[:: len(present) // _MOST_ROWS + 1]
        self._centre = self._present.mean(axis=0)

    def _spread(self, predictor: Predictor) -> Floats:
        """The covariance of its inputs."""
        return self._spreads[predictor.column][0]

    @cached_property
    def _spreads(self) -> dict[int, tuple[Floats, Floats]]:
        """By first column: the inputs' covariance, and slopes that each give a predictor of variance one."""
        spreads = {}
        for predictor in {predictor.column: predictor for predictor in self._predictors}.values():
            centred = (self._present - self._centre)[:, predictor.inputs]
            covariance = centred.T @ centred / len(centred)
            scales = np.sqrt(covariance.diagonal())
            scales = np.where(scales > 1e-13 * np.abs(self._centre[predictor.inputs]), scales, np.inf)
            values, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
            spreads[predictor.column] = (
                covariance,
                vectors / np.sqrt(np.where(values > 1e-8, values, np.inf)) / scales[:, None],
            )
        return spreads

    def _turned(self, table: Floats, sign: int) -> Floats:
        """A copy, with the intercepts moved to the inputs' mean or back."""
        turned = table.copy()
        for predictor in self._predictors:
            turned[predictor.row] += sign * np.tensordot(self._centre[predictor.inputs], table[predictor.slopes], 1)
        return turned

    def _plain(self, table: Floats) -> Floats:
        return self.example.from_levels(self._turned(table, 1)[self._is_level])

    def _with_plain(self, table: Floats, plain: Floats) -> Floats:
        """With the slopes and the design of `table`."""
        centred = np.array(np.broadcast_to(table, (self.size, *plain.shape[1:])))
        centred[self._is_level] = self.example.to_levels(plain)
        return self._turned(centred, -1)

    def _fitted(self, start: Floats, windows: Floats, prior_count: float, n_steps: int) -> Floats:
        from hmmcore.fitting.windows import fit_windows

        kernel = self.example.with_table(start).kernel(1)
        return fit_windows(kernel, np.ascontiguousarray(windows), prior_count, n_steps, self.floors()[:, 0])

    @cached_property
    def _overall(self) -> Floats:
        """(K, 1): one state's estimate from the whole sample."""
        flat = self._with_plain(np.zeros((self.size, 1)), self._base.local(self._present[None, :, : self._width]))
        return self._fitted(flat, self._present[None], 1, 10)

    def _of_constants(self, plain: Floats | float, otherwise: float) -> Floats:
        """(K, 1): the plain table's numbers, in the rows of the constants that have bounds."""
        rows = np.zeros((self.size, 1))
        rows[self._is_level] = self.example.to_levels(np.broadcast_to(plain, (self._base.size, 1)))
        return np.where(self._is_bounded, rows, otherwise)

    @cached_property
    def _floors(self) -> Floats:
        return self._of_constants(self._base.floors(), -np.inf)

    def floors(self) -> Floats:
        return self._floors

    def local(self, windows: Floats) -> Floats:
        """A few damped M-steps from the whole sample's estimate."""
        prior_count = 1 + max(predictor.n_inputs for predictor in self._predictors)
        return self._fitted(self._overall, windows, prior_count, 3)

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        plain = self._base.pooled(self._plain(left), self._plain(right), share)
        return self._with_plain(super().pooled(left, right, share), plain)

    def pooling_loss(
        self, left: Floats, right: Floats, left_count: Floats | float, right_count: Floats | float
    ) -> Floats:
        loss = self._base.pooling_loss(self._plain(left), self._plain(right), left_count, right_count)
        count = left_count * right_count / (left_count + right_count)
        for predictor in self._predictors:
            step = left[predictor.slopes] - right[predictor.slopes]
            variance = (step * np.tensordot(self._spread(predictor), step, 1)).sum(axis=0)
            information = (self._information(left, predictor) + self._information(right, predictor)) / 2
            loss = loss + count * information * variance / 2
        return loss

    def _information(self, table: Floats, predictor: Predictor) -> Floats:
        own = table[predictor.information_row]
        return np.where(own > 0, own, self._overall[predictor.information_row, 0] + 1e-300)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        turned = table.copy()
        for predictor in self._predictors:
            length = 0.5 / np.sqrt(self._information(table, predictor) * predictor.n_inputs)
            length = np.minimum(length, _LONGEST_NUDGE) if predictor.has_link else length
            turned[predictor.slopes] += self._spreads[predictor.column][1] @ noise[predictor.slopes] * length
        plain = self._plain(table)
        return self._with_plain(turned, self._base.nudged(plain, np.resize(noise[self._is_level], plain.shape)))

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def levelled(self, table: Floats) -> Floats:
        return self._with_plain(table, self._base.levelled(self._plain(table)))

    def order(self, table: Floats) -> Integers:
        return self._base.order(self._plain(table))

    def distance(self, left: Floats, right: Floats) -> float:
        return self._base.distance(left[:, : self._width], right[:, : self._width])

    def support(self, table: Floats, occupancy: Floats) -> Support:
        return self._base.support(self._plain(table), occupancy)
