"""Angles, such as an animal's turns and the wind's direction."""

from typing import ClassVar, Self

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, frozen
from hmmfast._util.parameters import Group
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.gaussian import Gaussian, GaussianLearner
from hmmfast.emissions.learner import Learner, window_means
from hmmfast.emissions.quantiles import mixture_quantile
from hmmfast.emissions.scalars import RATE, REAL, Role, Value
from hmmfast.emissions.support import Support
from hmmfast.errors import at
from hmmfast.linear import Linear

_LARGEST_ANGLE = 1e15  # as in the kernel
_LARGEST_LEARNED = 4 * np.pi  # a fit takes anything beyond for degrees or hours


def wrapped(angles: Floats) -> Floats:
    """Into (-pi, pi]. Those that are there already keep their bits."""
    return np.where((-np.pi < angles) & (angles <= np.pi), angles, np.pi - (np.pi - angles) % (2 * np.pi))


def circular_tails(angles: Floats, means: Floats, concentrations: Floats) -> tuple[Floats, Floats]:
    """All states must count from the same angle, -pi. SciPy's distribution function gains one with each turn."""
    from scipy.stats import vonmises

    below = vonmises.cdf(wrapped(angles), concentrations, means) - vonmises.cdf(-np.pi, concentrations, means)
    return np.log(np.clip(below, 1e-16, 1)), np.log(np.clip(1 - below, 1e-16, 1))


class VonMises(Elementwise):
    """Independent angles, in radians, each with a density proportional to exp(concentration cos(y - mean)).

    Its variances, in a forecast too, are circular ones: one less the mean cosine about the mean direction.

    Parameters
    ----------
    means, concentrations : as for Gamma
        The means are reported in (-pi, pi]. A concentration of zero is structure, not a parameter: that state's angles
        are uniform.
    """

    family_name = "von_mises"
    support = "a finite angle, in radians"
    law = "von_mises.VonMises"
    roles: ClassVar[dict[str, Role]] = {"means": REAL, "concentrations": RATE}

    means: Floats
    concentrations: Floats

    def __init__(self, means: Value, concentrations: Value) -> None:
        super().__init__(means, concentrations)
        # The table keeps the angles as they were given, so that it is smooth in them for a ParametricHMM.
        if not isinstance(self.means, Linear):
            self._set(means=frozen(wrapped(self.means)))

    def with_table(self, table: Floats) -> Self:
        table = table.copy()
        intercepts = self.by_parameter(table)[0][:: self.scalars[0].rows_in_cell]
        intercepts[:] = wrapped(intercepts)
        return super().with_table(table)

    def parameter_groups(self) -> list[Group]:
        means, *others = super().parameter_groups()
        return [means._replace(is_angle=True), *others]

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return np.abs(values) >= _LARGEST_ANGLE

    def check_learnable(self, values: Floats, data: Sequences) -> None:
        if (is_large := np.abs(values) > _LARGEST_LEARNED).any():
            row, column = np.argwhere(is_large)[0]
            message = (
                f"y has {values[row, column]} at {data.place_of(row)}, which is over two turns, but a VonMises "
                "observation is in radians: convert degrees by np.radians(y), or wrap angles by y % (2 * np.pi)"
            )
            raise at(data.place_of(row), ValueError(message))

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        return rng.vonmises(parameters[0], parameters[1])

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.special import i0e, i1e

        means, concentrations = parameters
        return wrapped(means), 1 - i1e(concentrations) / i0e(concentrations)

    def mixed(self, laws: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        resultants = (1 - variances) * np.exp(1j * means)
        resultant = (laws.reshape(laws.shape + (1,) * (means.ndim - 2)) * resultants).sum(axis=1)
        return wrapped(np.angle(resultant)), 1 - np.abs(resultant)

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        """From the angle opposite the mean, as `forecast_tails` counts."""
        centres = self.forecast(laws, matrices, rows)[0].reshape(len(laws), self.width())

        def angles(turns: Floats) -> Floats:
            return centres + turns.clip(1e-12 - np.pi, np.pi - 1e-12)

        turns = mixture_quantile(level, laws, lambda own: self.tails_at(angles(own), laws, rows), self.width())
        return wrapped(angles(turns))

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        return circular_tails(values, *parameters)

    def forecast_tails(self, values: Floats, laws: Floats) -> tuple[Floats, Floats]:
        """They count from the angle opposite the forecast's mean, so they do not depend on where zero is."""
        means, concentrations = self.parameters_by_column(values[:, 0])
        centres = self.mixed(laws, *self.moments_of(means, concentrations))[0][:, None]
        return circular_tails(values[:, :, : self.width()] - centres, means - centres, concentrations)


class VonMisesLearner(Learner, family=VonMises):
    """A state is summed up by its *resultant*, the mean of exp(i y), of length about k / (1/2 + sqrt(k^2 + 9/4))."""

    example: VonMises
    is_counted = False
    cost = 2.0

    def __init__(self, example: VonMises, sample: Floats) -> None:
        super().__init__(example, sample)
        ones = np.ones((2, sample.shape[1]))
        self._normal = GaussianLearner(Gaussian(ones, ones), wrapped(sample))

    def _resultants(self, table: Floats) -> Floats:
        means, concentrations = np.split(table, 2)
        return concentrations / (0.5 + np.hypot(concentrations, 1.5)) * np.exp(1j * means)

    def _table_of(self, resultants: Floats) -> Floats:
        lengths = np.abs(resultants).clip(1e-3, 1 - 1e-11)
        concentrations = lengths * (0.5 + np.sqrt(2.25 - 2 * lengths**2)) / (1 - lengths**2)
        return np.concatenate([np.angle(resultants), concentrations])

    def floors(self) -> Floats:
        return np.repeat([-np.inf, 1e-10], self.size // 2)[:, None]

    def local(self, windows: Floats) -> Floats:
        cosines, sines = (window_means(part(windows), 0, 1)[0] for part in (np.cos, np.sin))
        return self._table_of((cosines + 1j * sines).T)

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return self._table_of(share * self._resultants(left) + (1 - share) * self._resultants(right))

    def entropy(self, table: Floats) -> Floats:
        """Minus the integral of k over that length, roughly."""
        squares = np.abs(self._resultants(table)) ** 2
        return 0.5 * (np.log1p(-np.minimum(squares, 1 - 1e-12)) - squares).sum(axis=0)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        means, concentrations = np.split(table, 2)
        turns, changes = np.split(noise, 2)
        return np.vstack([means + 0.5 * turns / np.sqrt(concentrations + 0.25), concentrations * np.exp(0.4 * changes)])

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def order(self, table: Floats) -> np.ndarray:
        return np.lexsort(wrapped(np.split(table, 2)[0])[::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        return super().distance(wrapped(left - right), np.zeros(1))

    def support(self, table: Floats, occupancy: Floats) -> Support:
        means, concentrations = np.split(table, 2)
        return self._normal.support(np.vstack([wrapped(means), 1 / (concentrations + 0.3)]), occupancy)
