"""Hamilton's model: a series whose deviations from its state's mean are an autoregression."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import hamilton
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import MAX_HISTORIES, Floats, Integers, real_array, require, whole_number
from hmmfast._util.parameters import Group, free_entries
from hmmfast._util.table import slots_of
from hmmfast.emissions.dynamics import Dynamics
from hmmfast.emissions.family import Options
from hmmfast.emissions.gaussian import Gaussian, GaussianLearner, Normal, normal_tails
from hmmfast.emissions.lag_rows import SPARE_LAGS, LagRows
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.path_mixtures import Paths
from hmmfast.emissions.support import Support

_HIGHEST_ORDER = MAX_HISTORIES.bit_length() - 2  # at which two states have that many histories
_HISTORIES_IN_A_SEARCH = 100


class Hamilton(Normal):
    """y[t] = the mean of the state at t + d[t], where d[t] = coefficients . (d[t - 1], ..., d[t - p]) + normal noise.

    A change of state moves the series at once, whereas under `Autoregressive` it drifts to its new level. A density
    depends on p + 1 states, so a step costs N^(p + 2) and not N^2. Results are in the N states.

    The likelihood is conditional on the first p observations of each sequence. A step that lacks some of its p
    lags is forecast from the others. One with no reading from p to p + 4 steps before it is conditioned on too.

    Parameters
    ----------
    means : (N,)
    coefficients : (p,) or (1, p), shared by the states; or (N, p), by the state at t
    variances : one number, shared by the states; or (N,), by the state at t
    """

    family_name = "hamilton"
    option_names = ("order", "shared_variance")
    has_exact_m_step = False
    tails_see_gaps = True

    n_states: int
    means: Floats
    coefficients: Floats
    variances: Floats

    def __init__(self, means: ArrayLike, coefficients: ArrayLike, variances: ArrayLike) -> None:
        means = real_array("means", means, 1)
        coefficients = real_array("coefficients", coefficients, 0, 1, 2)
        variances = real_array("variances", variances, 0, 1)
        n = len(means)
        n_sets, order = np.atleast_2d(coefficients).shape
        if n_sets not in (1, n):
            raise ValueError(f"coefficients has shape {coefficients.shape}, but it must be (p,), or ({n}, p)")
        if variances.size not in (1, n):
            raise ValueError(f"variances has shape {variances.shape}, but it must be one number or one a state, ({n},)")
        if max(n, 2) ** (order + 1) > MAX_HISTORIES:
            raise ValueError(
                f"Hamilton's model of order {order} with {n} states has over {MAX_HISTORIES:,} histories, which is "
                "the limit: lower either, or use Autoregressive, whose cost does not grow that way"
            )
        require(variances > 0, "variances", variances, "positive")
        self._set(n_states=n, means=means, coefficients=coefficients, variances=variances)
        self._set(inputs=LagRows(1, order + SPARE_LAGS), n_conditioned=order, n_earlier_states=order)

    def _fields(self) -> dict[str, Any]:
        return {"means": self.means, "coefficients": self.coefficients, "variances": self.variances}

    @classmethod
    def checked_options(cls, options: Options) -> Options:
        order = 1 if options.order is None else whole_number("order", options.order, 1, _HIGHEST_ORDER)
        return options._replace(order=order)

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        return cls([0, 0], np.zeros(options.order or 1), 1.0)

    @property
    def _shares_coefficients(self) -> bool:
        return self.coefficients.size == self.n_earlier_states

    def width(self, n_states: int | None = None) -> int:
        return 1

    def kernel(self, n_states: int) -> hamilton.Hamilton:
        depth = self.n_earlier_states + SPARE_LAGS
        return hamilton.Hamilton(self.table(), depth, self._shares_coefficients, self.variances.size == 1)

    def with_shared_variance(self) -> Self:
        return type(self)(self.means, self.coefficients, self.variances.mean())

    def table(self) -> Floats:
        table = np.empty((self.n_earlier_states + 2, self.n_states))
        table[0] = self.means
        table[1:-1] = np.atleast_2d(self.coefficients).T
        table[-1] = self.variances
        return table

    def with_table(self, table: Floats) -> Self:
        coefficients = table[1:-1, 0].reshape(self.coefficients.shape) if self._shares_coefficients else table[1:-1].T
        variances = table[-1, 0].reshape(self.variances.shape) if self.variances.size == 1 else table[-1]
        return type(self)(table[0], coefficients, variances)

    def tied(self, table: Floats) -> Floats:
        if self._shares_coefficients:
            table[1:-1] = table[1:-1].mean(axis=1, keepdims=True)
        if self.variances.size == 1:
            table[-1] = table[-1].mean()
        return table

    def parameter_groups(self) -> list[Group]:
        slots = slots_of(self.table().T)
        of_lags = slots[:, 1:-1].T if self._shares_coefficients else slots[:, 1:-1].reshape(-1, 1)
        of_noise = slots[:, -1].reshape(self.variances.size, -1)
        return [
            free_entries("means", slots[:, 0], positive=False),
            Group("coefficients", self.coefficients.shape, np.arange(len(of_lags)), of_lags, positive=False),
            Group("variances", self.variances.shape, np.arange(len(of_noise)), of_noise),
        ]

    def table_gradient(self, statistics: Floats) -> Floats:
        return self.kernel(self.n_states).gradient(statistics)

    def _log_density_of(self, data: Sequences, n_states: int) -> Floats:
        raise TypeError("under Hamilton's model a density depends on the earlier states too, so no state has its own")

    def _histories(self) -> Integers:
        """(N^(p + 1), p + 1): for each history, its state at each lag from 0."""
        places = self.n_states ** np.arange(self.n_earlier_states + 2)
        return np.arange(places[-1])[:, None] // places[:-1] % self.n_states

    def _dynamics(self) -> Dynamics:
        """Of the deviations."""
        return Dynamics.of_table(np.vstack([np.zeros(self.n_states), self.table()[1:]]), 1, self.n_earlier_states)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        return self._dynamics().sample(states, rng, None)[:, 0] + self.means.take(states)

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """For each history."""
        return normal_tails(self.kernel(self.n_states).deviates(np.ascontiguousarray(values[:, 0]))[:, :, None])

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Exact. `laws` are those of the histories."""
        n = self.n_states
        if len(laws) == 0:
            return np.empty(0), np.empty(0)
        lags = self._deviations(rows)
        moments = np.einsum("hi,hj,h->hij", lags, lags, laws[0]).reshape(-1, n, *lags.shape[1:] * 2).sum(axis=0)
        state_laws = laws.reshape(len(laws), -1, n).sum(axis=1)
        moments /= np.maximum(moments[:, :1, :1], np.finfo(np.float64).tiny)
        first, second = self._dynamics().moments_ahead(state_laws, matrices, np.zeros(1), moments)
        mean = state_laws @ self.means + first[:, :, 0].sum(axis=1)
        offsets = self.means - mean[:, None]
        return mean, (state_laws * offsets**2 + 2 * offsets * first[:, :, 0] + second[:, :, 0]).sum(axis=1)

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        lags = self._deviations(rows)
        paths = Paths(laws[0], self._histories()[:, 0], lags[:, :, None] * lags[:, None])
        return paths.quantile(level, self._dynamics(), matrices, np.zeros(1), self.means)

    def _deviations(self, rows: Floats) -> Floats:
        """For each history: a one, and then the first row's lags less their states' means."""
        recent = rows[0, 1 : 1 + self.n_earlier_states]
        if np.isnan(recent).any():
            raise ValueError(f"a forecast of the observations needs the last {self.n_earlier_states} to be known")
        deviations = recent - self.means[self._histories()[:, 1:]]
        return np.column_stack([np.ones(len(deviations)), deviations])


class HamiltonLearner(Learner, family=Hamilton):
    """States are told apart as Gaussian ones are. The coefficients start at zero, and one M-step finds them."""

    example: Hamilton
    is_counted = False

    def __init__(self, example: Hamilton, sample: Floats) -> None:
        super().__init__(example, sample)
        self._levels = GaussianLearner(Gaussian([0, 0], 1 if example.variances.size == 1 else [1, 1]), sample[:, :1])
        self.cost = 1.5 * self.size
        self.most_states = max(int(_HISTORIES_IN_A_SEARCH ** (1 / (1 + example.n_earlier_states))), 2)

    def _between(self, levels: Floats, coefficients: Floats | float) -> Floats:
        """A table from one of means and variances."""
        table = np.empty((self.size, *levels.shape[1:]))
        table[[0, -1]] = levels
        table[1:-1] = coefficients
        return table

    def floors(self) -> Floats:
        return self._between(self._levels.floors(), -np.inf)

    def local(self, windows: Floats) -> Floats:
        return self._between(self._levels.local(windows[:, :, :1]), 0)

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        levels = self._levels.pooled(left[[0, -1]], right[[0, -1]], share)
        return self._between(levels, super().pooled(left[1:-1], right[1:-1], share))

    def entropy(self, table: Floats) -> Floats:
        return self._levels.entropy(table[[0, -1]])

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        levels = self._levels.nudged(table[[0, -1]], noise[[0, -1]])
        return self._between(levels, table[1:-1] + 0.2 * noise[1:-1] / (self.size - 2))

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def order(self, table: Floats) -> Integers:
        return self._levels.order(table[[0, -1]])

    def support(self, table: Floats, occupancy: Floats) -> Support:
        return self._levels.support(table[[0, -1]], occupancy)
