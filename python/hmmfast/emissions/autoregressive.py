"""Series whose dependence on their own past switches with the state."""

import math
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import autoregressive
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._data.inputs import Lags
from hmmfast._data.lagged_rows import with_lags_filled
from hmmfast._data.past import Past
from hmmfast._util.checks import Floats, Integers, real_array, require, whole_number
from hmmfast._util.parameters import COLUMNS, Group, free_entries
from hmmfast.emissions import vector_learner  # noqa: F401 (importing a learner declares it)
from hmmfast.emissions.covariances import (
    checked_covariances,
    covariance_group,
    matrices_of,
    packed,
    pooled_moments,
    rows_of,
    window_moments,
)
from hmmfast.emissions.dynamics import Dynamics
from hmmfast.emissions.family import Options
from hmmfast.emissions.gaussian import Normal, normal_tails
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.path_mixtures import Paths
from hmmfast.emissions.support import POINTS_A_PARAMETER, Scales, Support, normal_support
from hmmfast.emissions.vector_autoregression import VectorAutoregression

MAX_ORDER = 512  # and the most lagged values of several series together


class Autoregressive(Normal):
    """y[t] = intercept + coefficients . (y[t - 1], ..., y[t - p]) + normal noise, all by the state at t.

    The likelihood is conditional on the first p observations of each sequence. Those steps have states, but say
    nothing about them.

    Parameters
    ----------
    intercepts : (N,); or (N, D) for D series
    coefficients : (N, p), or (N,) for one lag; or (N, p, D, D), as [state, lag, to, from]
    variances : (N,), or one number shared by all; or (N, D, D) covariances, or (D, D) or (1, D, D) shared by all

    Notes
    -----
    One series by itself has its missing values summed out, over the states inside each gap too.

    With several series, inside `Independent`, or under a chain that has inputs, a step's missing values are
    marginalised exactly. Its missing lags get their normal law given the p + 4 steps before it, had its own state held
    through them. In case it did not, the density gives 2% to a forecast in which their covariance is 100 times as
    large. A step that has no reading from p to p + 4 steps before it is conditioned on, as the first p are.
    """

    family_name = "autoregressive"
    option_names = ("shared_variance", "order")

    n_states: int
    intercepts: Floats
    coefficients: Floats
    variances: Floats
    _design: Floats
    """The kernel's rows for the lags' moments: an estimator's, or else a guess. No likelihood depends on them."""
    tails_see_gaps = True

    def __init__(self, intercepts: ArrayLike, coefficients: ArrayLike, variances: ArrayLike) -> None:
        intercepts = real_array("intercepts", intercepts, 1, 2)
        check = _checked_for_one if intercepts.ndim == 1 else _checked_for_several
        coefficients, variances = check(intercepts, coefficients, variances)
        self._set(n_states=len(intercepts), intercepts=intercepts, coefficients=coefficients, variances=variances)
        self._set(_design=self._dynamics.guessed_design(), n_conditioned=self._dynamics.order)
        self._set(inputs=self.as_part().inputs if self._is_vector else Lags(self._dynamics.order))

    def _fields(self) -> dict[str, Any]:
        return {"intercepts": self.intercepts, "coefficients": self.coefficients, "variances": self.variances}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine must centre its statistics on the same design."""
        return *super().__reduce__(), {"_design": self._design}

    @classmethod
    def checked_options(cls, options: Options) -> Options:
        return options._replace(
            order=1 if options.order is None else whole_number("order", options.order, 1, MAX_ORDER)
        )

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        order = options.order or 1
        size = math.prod(columns)
        if size == 1:
            return cls([0, 0], np.zeros((2, order)), 1.0 if options.shared_variance else [1, 1])
        _check_lagged_values(order, size)
        identity = np.eye(size)
        variances = identity if options.shared_variance else [identity, identity]
        return cls(np.zeros((2, size)), np.zeros((2, order, size, size)), variances).bound(2)

    @property
    def _is_vector(self) -> bool:
        return self.intercepts.ndim == 2

    @property
    def _is_shared(self) -> bool:
        if self._is_vector:
            return self.variances.ndim == 2 or len(self.variances) < self.n_states
        return self.variances.ndim == 0

    @cached_property
    def _dynamics(self) -> Dynamics:
        n = self.n_states
        size = self.intercepts[0].size
        covariances = np.broadcast_to(self.variances.reshape(-1, size, size), (n, size, size))
        return Dynamics(self.intercepts.reshape(n, size), self.coefficients.reshape(n, -1, size, size), covariances)

    def _tables(self) -> tuple[Floats, Floats]:
        """Of one series."""
        return self.coefficients.reshape(self.n_states, -1), np.broadcast_to(self.variances, self.n_states)

    def bound(self, n_states: int) -> Self:
        """Only one series by itself runs as this class, under the mixture filter."""
        return cast(Self, self.as_part()) if self._is_vector else self

    def as_part(self) -> VectorAutoregression:
        return VectorAutoregression(self, self._dynamics, self._is_shared, self.intercepts.shape[1:])

    def kernel(self, n_states: int) -> Kernel:
        if self._is_vector:
            return self.as_part().kernel(n_states)
        return autoregressive.Autoregressive(self.table(), self.n_lags, self._is_shared)

    def width(self, n_states: int | None = None) -> int:
        return self._dynamics.size

    def with_shared_variance(self) -> Self:
        if self._is_vector and self._is_shared:
            return self
        return type(self)(self.intercepts, self.coefficients, self.variances.mean(axis=0 if self._is_vector else None))

    def table(self) -> Floats:
        return np.vstack([self._dynamics.table(), self._design])

    def with_table(self, table: Floats) -> Self:
        intercepts, coefficients, covariances = Dynamics.of_table(table, self._dynamics.size, self._dynamics.order)
        emission = type(self)(
            intercepts.reshape(-1, *self.intercepts.shape[1:]),
            coefficients.reshape(-1, *self.coefficients.shape[1:]),
            covariances[0].reshape(self.variances.shape)
            if self._is_shared
            else covariances.reshape(-1, *self.variances.shape[1:]),
        )
        emission._set(_design=table[-len(self._design) :].copy())
        return emission

    def parameter_groups(self) -> list[Group]:
        n_rows = len(self.table()) - len(self._design)
        places: Any = np.arange(n_rows * self.n_states).reshape(n_rows, -1)
        slots: Any = Dynamics.of_table(places, self._dynamics.size, self._dynamics.order)
        variances = covariance_group(self.variances.shape, self._is_vector, packed(slots.covariances))
        intercepts = free_entries("intercepts", slots.intercepts.reshape(self.intercepts.shape), positive=False)
        coefficients = free_entries("coefficients", slots.coefficients.reshape(self.coefficients.shape), positive=False)
        if self._is_vector:
            intercepts, coefficients = intercepts.over(COLUMNS), coefficients.over(COLUMNS, COLUMNS)
        return [intercepts, coefficients, variances._replace(name="variances")]

    def table_gradient(self, statistics: Floats) -> Floats:
        p = self.n_lags
        variances = self._tables()[1]
        count, (residuals, *_, squares) = statistics[0], statistics[-p - 2 :]
        lags = statistics[-p - 1 : -1] + self._design[:p] * residuals
        slopes = np.vstack([residuals, lags, (squares / variances - count) / 2]) / variances
        return np.vstack([slopes, np.zeros(self._design.shape)])

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        coefficients, variances = self._tables()
        residuals = values[:, :, 0] - self.intercepts - values[:, 0, 1:] @ coefficients.T
        return normal_tails((residuals / np.sqrt(variances))[:, :, None])

    def forecast_with_lags(self, transition: Floats, laws: Floats, past: Past) -> tuple[Floats, Floats]:
        """Means and variances, given the laws of the states ahead. They are exact if the last p values are known."""
        origin, moments = _lag_moments(past, transition, self.n_lags)
        matrices = np.broadcast_to(transition, (len(laws), *transition.shape))
        means, variances = self._dynamics.forecast(laws, matrices, np.array([origin]), moments)
        return means[:, 0], variances[:, 0]

    def quantile_with_lags(self, level: float, transition: Floats, laws: Floats, past: Past) -> Floats:
        origin, moments = _lag_moments(past, transition, self.n_lags)
        matrices = np.broadcast_to(transition, (len(laws), *transition.shape))
        return Paths.of_states(laws[0], moments).quantile(level, self._dynamics, matrices, np.array([origin]))

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator", before: Floats | None = None) -> Floats:
        """`before` is the p steps that came last, in order of time. By default the series has been at its level."""
        drawn = self._dynamics.sample(states, rng, before)
        return drawn if self._is_vector else drawn[:, 0]


def _checked_for_one(intercepts: Floats, coefficients: ArrayLike, variances: ArrayLike) -> tuple[Floats, Floats]:
    """The coefficients and the variances of one series."""
    variances = real_array("variances", variances, 0, 1)
    coefficients = real_array("coefficients", coefficients, 1, 2)
    n = len(intercepts)
    if len(coefficients) != n:
        raise ValueError(f"coefficients has shape {coefficients.shape}, but it needs a row for each of {n} states")
    if variances.shape not in ((n,), ()):
        raise ValueError(f"variances has shape {variances.shape}, but it must be one number or one a state, ({n},)")
    if (order := coefficients[0].size) > MAX_ORDER:
        raise ValueError(f"coefficients has {order} lags, but the limit is {MAX_ORDER}")
    require(variances > 0, "variances", variances, "positive")
    return coefficients, variances


def _checked_for_several(intercepts: Floats, coefficients: ArrayLike, variances: ArrayLike) -> tuple[Floats, Floats]:
    """The coefficients and the covariances of D series."""
    coefficients = real_array("coefficients", coefficients, 0, 1, 2, 3, 4)
    variances = real_array("variances", variances, 0, 1, 2, 3)
    n, d = intercepts.shape
    if coefficients.ndim != 4 or coefficients.shape != (n, coefficients.shape[1], d, d):
        raise ValueError(
            f"coefficients has shape {coefficients.shape}, but with intercepts {intercepts.shape} it must be "
            f"({n}, p, {d}, {d}), as [state, lag, to, from]"
        )
    if variances.shape not in ((n, d, d), (1, d, d), (d, d)):
        raise ValueError(
            f"variances has shape {variances.shape}, but with intercepts {intercepts.shape} it must hold covariance "
            f"matrices: {(n, d, d)}, or {(d, d)} if shared"
        )
    _check_lagged_values(coefficients.shape[1], d)
    return coefficients, checked_covariances(variances, "variances")


def _check_lagged_values(order: int, size: int) -> None:
    if order * size > MAX_ORDER:
        raise ValueError(
            f"{size} series at order {order} have {order * size} lagged values, but the limit is {MAX_ORDER}"
        )


class AutoregressiveLearner(Learner, family=Autoregressive):
    """With its lags' moments, a state is a normal law of (lags, observation), and pools as one."""

    example: Autoregressive
    is_counted = False

    def __init__(self, example: Autoregressive, sample: Floats) -> None:
        whole = sample[~np.isnan(sample).any(axis=1)]
        if 2 * len(whole) < np.count_nonzero(~np.isnan(sample[:, 0])):
            filled = with_lags_filled(sample, example.n_lags)
            whole = filled[~np.isnan(filled).any(axis=1)]
        super().__init__(example, whole)
        self.p = p = example.n_lags
        self.cost = 1 + self.size / 30
        self.scales = Scales(sample[:, :1])
        self.centre = np.full(p + 1, self.scales.centre)
        self.least = self.scales.least_variances[:, None]
        rows = np.roll(self.sample[None, :: len(self.sample) // 8192 + 1], -1, axis=2)
        self.prior = window_moments(rows, self.centre, self.scales.noise**2 * np.eye(p + 1), 1)[1][0]

    def _joint(self, table: Floats) -> Floats:
        p = self.p
        coefficients = table[1 : p + 1]
        means = table[p + 2 : 2 * p + 2]
        lags = table[2 * p + 2 :]
        across = np.einsum("...ij,j...->i...", matrices_of(lags), coefficients)
        mean = table[0] + (coefficients * means).sum(axis=0)
        variance = table[p + 1] + (coefficients * across).sum(axis=0)
        return np.concatenate([means, mean[None], lags, across, variance[None]])

    def _regressed(self, joint: Floats) -> Floats:
        p = self.p
        means = joint[:p]
        lags = joint[p + 1 : -p - 1]
        across = joint[-p - 1 : -1]
        steadied = matrices_of(lags) + np.eye(p) * (1e-12 * lags[0, ..., None, None] + 1e-6 * self.least)
        coefficients = np.moveaxis(np.linalg.solve(steadied, np.moveaxis(across, 0, -1)[..., None])[..., 0], -1, 0)
        intercept = joint[p] - (coefficients * means).sum(axis=0)
        variance = np.maximum(joint[-1] - (coefficients * across).sum(axis=0), self.least.item())
        return np.concatenate([intercept[None], coefficients, variance[None], means, lags])

    def floors(self) -> Floats:
        return np.where(np.arange(self.size)[:, None] == self.p + 1, self.least, -np.inf)

    def local(self, windows: Floats) -> Floats:
        rows = np.where(np.isnan(windows).any(axis=2, keepdims=True), np.nan, np.roll(windows, -1, axis=2))
        return self._regressed(rows_of(*window_moments(rows, self.centre, self.prior, self.p + 1)))

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return self._regressed(pooled_moments(self._joint(left), self._joint(right), share, self.p + 1))

    def entropy(self, table: Floats) -> Floats:
        return 0.5 * np.log(table[self.p + 1])

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        p = self.p
        moved = table.copy()
        direction = 0.5 * noise[: p + 1] / np.linalg.norm(noise[: p + 1], axis=0)
        changes = direction[1:] * np.sqrt(table[p + 1] / np.maximum(table[2 * p + 2], table[p + 1]))
        moved[0] += direction[0] * np.sqrt(table[p + 1]) - (changes * table[p + 2 : 2 * p + 2]).sum(axis=0)
        moved[1 : p + 1] += changes
        moved[p + 1] *= 0.8 * np.exp(0.4 * noise[p + 1])
        return moved

    def tied(self, table: Floats) -> Floats:
        if self.example.variances.ndim == 0:
            table[self.p + 1] = table[self.p + 1].mean()
        return table

    def order(self, table: Floats) -> Integers:
        return np.argsort(self._joint(table)[self.p], kind="stable")

    def support(self, table: Floats, occupancy: Floats) -> Support:
        scales = self.scales
        variances = table[None, self.p + 1]
        counts = np.outer(scales.observed_share * ~scales.is_constant, occupancy)
        handful = POINTS_A_PARAMETER * (self.p + 2) if self.example.variances.ndim else 0
        cells = scales.unit[:, None]
        return normal_support(variances, self.least, cells, counts, handful, partial(self.hosts, table, occupancy))


def _lag_moments(past: Past, transition: Floats, n_lags: int) -> tuple[float, Floats]:
    """A level near the latest value; and E[z z^T] given each next state, for z = (1, the lags less that level)."""
    mixture = past.mixture
    lags = past.values[::-1][:n_lags]
    n = len(transition)
    if len(lags) < n_lags or (mixture is not None and mixture.n_given > 0):
        raise ValueError(
            f"a forecast of the observations needs the last {n_lags} to be known, or {2 * n_lags} to have been seen"
        )
    unknown = np.flatnonzero(np.isnan(lags))
    if mixture is None or len(unknown) == 0:
        z = np.append(1, lags - lags[0])
        return float(lags[0]), np.tile(np.outer(z, z), (n, 1, 1))

    log_weights, means, covariances = mixture.components(n, len(unknown))
    filled = np.tile(lags, (len(means), 1))
    filled[:, unknown] = means
    level = float(filled[log_weights.argmax(), 0])
    z = np.column_stack([np.ones(len(means)), filled - level])
    moments = z[:, :, None] * z[:, None, :]
    moments[:, 1 + unknown[:, None], 1 + unknown] += covariances
    with np.errstate(divide="ignore"):
        log_joint = log_weights[:, None] + np.log(transition[np.arange(len(means)) % n])
    shares = np.exp(log_joint - np.maximum(log_joint.max(axis=0), np.finfo(np.float64).min))
    return level, np.tensordot((shares / np.maximum(shares.sum(axis=0), 1)).T, moments, 1)
