"""Normal observations."""

from functools import partial
from typing import ClassVar, Self

import numpy as np

from hmmcore.emissions import gaussian
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.learner import Learner, window_means
from hmmfast.emissions.scalars import POSITIVE, REAL, Role, Value
from hmmfast.emissions.support import POINTS_A_PARAMETER, Scales, Support, normal_support
from hmmfast.linear import Linear

_LEVEL = 0.03  # deviations: means that differ by less would be ordered by chance


def diagonal_gradient(variances: Floats, statistics: Floats) -> Floats:
    """For the Gaussian kernel's parameters, from its statistics and (N, D) variances."""
    count = statistics[0::3]
    first = statistics[1::3]
    second = statistics[2::3]
    return np.vstack([first / variances.T, (second / variances.T - count) / (2 * variances.T)])


def normal_tails(deviates: Floats) -> tuple[Floats, Floats]:
    from scipy.special import log_ndtr

    return log_ndtr(deviates), log_ndtr(-deviates)


class Normal(Family):
    """What the families with normal noise share."""

    option_names: ClassVar[tuple[str, ...]] = ("shared_variance",)

    def complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a Gaussian observation must be finite (NaN is missing)"

    def with_shared_variance(self) -> Self:
        raise NotImplementedError

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        means, variances = (moment.reshape(len(moment), -1) for moment in self.moments())
        return normal_tails((values - means) / np.sqrt(variances))


class Gaussian(Elementwise, Normal):
    """Independent normal columns.

    Parameters
    ----------
    means : (N,) or (N, D); or a Linear
    variances : the shape of `means`; or one number, shared by all; or (1, D), shared by the states; or a Linear
    """

    family_name = "gaussian"
    law = "normal.Normal"
    roles: ClassVar[dict[str, Role]] = {"means": REAL, "variances": POSITIVE}

    means: Floats
    variances: Floats
    _is_plain: bool
    """Whether it has neither a Linear nor shared means, and so can use a kernel of its own, which is quicker."""

    def __init__(self, means: Value, variances: Value) -> None:
        super().__init__(means, variances)
        is_plain = not self.has_linear and self.means.shape == self._shape
        self._set(_is_plain=is_plain, has_exact_m_step=is_plain)

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        ones = np.ones((2, *columns))
        return cls(ones, ones).with_shared_variance() if options.shared_variance else cls(ones, ones)

    def complaint(self, value: str, place: str) -> str:
        return Normal.complaint(self, value, place)

    def kernel(self, n_states: int) -> Kernel:
        if not self._is_plain:
            return super().kernel(n_states)
        variances = self.variances.reshape(len(self.variances) if self.variances.ndim else 1, -1)
        return gaussian.Gaussian(self.means.reshape(n_states, -1), variances)

    def with_shared_variance(self) -> Self:
        if isinstance(self.variances, Linear):
            raise ValueError("shared_variance is for constant variances: share a Linear by giving it a first axis of 1")
        if self.variances.ndim == 0:
            return self
        return type(self)(self.means, self.variances.mean(axis=0, keepdims=len(self._shape) > 1))

    def table_gradient(self, statistics: Floats) -> Floats:
        if not self._is_plain:
            return super().table_gradient(statistics)
        return diagonal_gradient(self.scalars[1].table().T, statistics)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        means, variances = parameters
        values = rng.standard_normal(means.shape)
        values *= np.sqrt(variances)
        values += means
        return values

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, variances = parameters
        return means, variances

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        means, variances = parameters
        return normal_tails((values - means) / np.sqrt(variances))


class GaussianLearner(Learner, family=Gaussian):
    example: Gaussian
    is_counted = False

    def __init__(self, example: Gaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns = sample.shape[1]
        self.scales = Scales(sample)
        self.is_shared = example.scalars[1].sharing()[0][0]
        self._n_parameters = 2

    def allow_for_slopes(self, n_slopes: int) -> None:
        self._n_parameters = 2 + n_slopes

    def floors(self) -> Floats:
        least = self.scales.least_variances.copy()
        if self.example.variances.ndim == 0:
            least[:] = least.min()
        return np.append(np.full(self.n_columns, -np.inf), least)[:, None]

    def local(self, windows: Floats) -> Floats:
        centred = windows - self.scales.centre
        means, counts = window_means(centred, 0, 1e-9)
        squares = np.nansum((centred - means[:, None]) ** 2, axis=1)
        variances = (squares + self.scales.noise**2) / np.maximum(counts, 1)
        return np.hstack([means + self.scales.centre, variances]).T

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        step = right - left
        both = left + (1 - share) * step
        both[self.n_columns :] += share * (1 - share) * step[: self.n_columns] ** 2
        return both

    def entropy(self, table: Floats) -> Floats:
        return 0.5 * np.log(table[self.n_columns :]).sum(axis=0)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        d = self.n_columns
        direction = noise[:d] / np.linalg.norm(noise[:d], axis=0)
        return np.vstack([table[:d] + 0.5 * direction * np.sqrt(table[d:]), 0.8 * table[d:] * np.exp(0.2 * noise[d:])])

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def levelled(self, table: Floats) -> Floats:
        return with_mean_spread(table, self.n_columns)

    def order(self, table: Floats) -> Integers:
        """By their means, or by their variances where those differ and the means all but coincide, as in returns."""
        order = super().order(table)
        means, variances = table.reshape(2, self.n_columns, -1)
        while True:
            left, right = order[:-1], order[1:]
            is_level = (np.abs(means[:, left] - means[:, right]) <= _LEVEL * np.sqrt(variances[:, left])).all(axis=0)
            swaps = np.flatnonzero(is_level & (variances[0, left] > 2 * variances[0, right]))
            if len(swaps) == 0:
                return order
            order[[swaps[0], swaps[0] + 1]] = order[[swaps[0] + 1, swaps[0]]]

    def support(self, table: Floats, occupancy: Floats) -> Support:
        scales = self.scales
        means, variances = table.reshape(2, self.n_columns, -1)
        # A column that never varies is at its floor in every fit, and so tells none of them apart.
        counts = np.outer(scales.observed_share * ~scales.is_constant, occupancy)
        handful = 0 if self.is_shared else self._n_parameters * POINTS_A_PARAMETER
        cells = scales.unit[:, None] if self.is_shared else scales.cells(means, variances)
        floors = scales.least_variances[:, None]
        return normal_support(variances, floors, cells, counts, handful, partial(self.hosts, table, occupancy))


def with_mean_spread(table: Floats, n_columns: int) -> Floats:
    """A table of means and then variances or covariances, with the latter averaged over the states."""
    levelled = table.copy()
    levelled[n_columns:] = table[n_columns:].mean(axis=1, keepdims=True)
    return levelled
