"""How an autoregression runs on several series, beside other families, or under a chain that has inputs.

Each of its rows stands by itself: it holds enough lags for the kernel to bridge a gap. Users see only `Autoregressive`.
"""

from functools import cached_property
from operator import methodcaller
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.lag_window import CASES
from hmmcore.emissions.vector_autoregressive import VectorAutoregressive as Kernel
from hmmfast._util.checks import Floats, batches
from hmmfast._util.parameters import Group
from hmmfast.emissions.dynamics import Dynamics
from hmmfast.emissions.gaussian import Normal, normal_tails
from hmmfast.emissions.lag_rows import SPARE_LAGS, LagRows
from hmmfast.emissions.path_mixtures import Paths


class VectorAutoregression(Normal):
    """The family that runs for `shown`, an `Autoregressive`, which keeps the parameters."""

    n_states: int
    shown: Normal
    dynamics: Dynamics
    is_shared: bool
    """Whether the states have one covariance."""
    step_shape: tuple[int, ...]
    """Of one observation, as the user has it: (D,), or () for a plain series."""
    has_exact_m_step = False  # across gaps
    tails_see_gaps = True

    def __init__(self, shown: Normal, dynamics: Dynamics, is_shared: bool, step_shape: tuple[int, ...]) -> None:
        self._set(shown=shown, dynamics=dynamics, is_shared=is_shared, step_shape=step_shape, n_states=shown.n_states)
        self._set(inputs=LagRows(dynamics.size, dynamics.order + SPARE_LAGS), n_conditioned=dynamics.order)

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("as_part"), (self.shown,)

    def __repr__(self) -> str:
        return repr(self.shown)

    @property
    def class_name(self) -> str:
        return self.shown.class_name

    def as_emission(self) -> Normal:
        return self.shown

    def width(self, n_states: int | None = None) -> int:
        return self.dynamics.size

    def kernel(self, n_states: int) -> Kernel:
        order = self.dynamics.order
        return Kernel(self.table(), self.dynamics.size, order, order + SPARE_LAGS, self.is_shared)

    def shortcut(self, rows: NDArray[Any]) -> tuple[Kernel, NDArray[Any]] | None:
        """Without gaps the spare lags are never used, and reading them would take a third of the time."""
        order = self.dynamics.order
        size = self.dynamics.size
        if rows.shape[1] > self.inputs.n_recent:  # the chain's inputs come after them
            return None
        for part in batches(len(rows), rows.shape[1]):
            lacking = rows[part][np.isnan(np.einsum("tj->t", rows[part, : (order + 1) * size]))]
            if not np.isnan(lacking[:, order * size :]).all():  # as they are at the start of a sequence
                return None
        return Kernel(self.table(), size, order, order, self.is_shared), rows[:, : (order + 1) * size]

    @cached_property
    def _kernel(self) -> Kernel:
        """For calls that do not change it."""
        return self.kernel(self.n_states)

    def with_shared_variance(self) -> Self:
        return cast(Self, self.shown.with_shared_variance().as_part())

    def table(self) -> Floats:
        return self.shown.table()

    def with_table(self, table: Floats) -> Self:
        return cast(Self, self.shown.with_table(table).as_part())

    def parameter_groups(self) -> list[Group]:
        return self.shown.parameter_groups()

    def table_gradient(self, statistics: Floats) -> Floats:
        return self._kernel.gradient(statistics)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        return self.shown.sample(states, rng)

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """Of each series by itself, given the earlier steps."""
        size = self.dynamics.size
        weights = self.dynamics.weights()
        variances = self.dynamics.covariances.diagonal(0, 1, 2)
        lags = values[:, 0, size : size + weights.shape[2]]
        residuals = values[:, :, :size] - self.dynamics.intercepts - np.tensordot(lags, weights, (1, 2))
        below, above = normal_tails(residuals / np.sqrt(variances))
        lacking = np.flatnonzero(np.isnan(lags).any(axis=1))
        for part in batches(len(lacking), self.n_states * weights.shape[2] ** 2):
            steps = lacking[part]
            below[steps], above[steps] = self._tails_across_gaps(values[steps, 0])
        return below, above

    def _tails_across_gaps(self, rows: Floats) -> Floats:
        """(2, T, N, D), under the mixture that the kernel's density has."""
        weights = self.dynamics.weights()
        variances = self.dynamics.covariances.diagonal(0, 1, 2)
        means, covariances = self._kernel.lag_laws(np.ascontiguousarray(rows))
        residuals = rows[:, None, : self.width()] - self.dynamics.intercepts - np.einsum("ndj,tnj->tnd", weights, means)
        spreads = ((weights @ covariances) * weights).sum(axis=3)
        terms = [
            np.log(probability) + np.array(normal_tails(residuals / np.sqrt(variances + widening * spreads)))
            for probability, widening in (CASES if self.n_states > 1 else [(1.0, 1.0)])
        ]
        return np.logaddexp.reduce(terms)

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """They are exact if the last p steps are complete. A missing lag has its law under the next step's state."""
        if len(laws) == 0:
            return np.empty((0, *self.step_shape)), np.empty((0, *self.step_shape))
        mean, variance = self.dynamics.forecast(laws, matrices, *self._lag_moments(laws[0], rows))
        return mean.reshape(-1, *self.step_shape), variance.reshape(-1, *self.step_shape)

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        origin, moments = self._lag_moments(laws[0], rows)
        return Paths.of_states(laws[0], moments).quantile(level, self.dynamics, matrices, origin)

    def _lag_moments(self, law: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """The origin and the moments that `Dynamics.forecast` takes."""
        means, covariances = (law[0] for law in self._kernel.lag_laws(np.array(rows[:1], np.float64)))
        if np.isnan(means).any():
            order = self.dynamics.order
            raise ValueError(
                f"a forecast of the observations needs one to have been seen {order} to {order + SPARE_LAGS} steps "
                "before it starts"
            )
        origin = means[law.argmax(), : self.dynamics.size]
        z = np.column_stack([np.ones(self.n_states), means - np.tile(origin, self.dynamics.order)])
        moments = z[:, :, None] * z[:, None]
        moments[:, 1:, 1:] += covariances
        return origin, moments
