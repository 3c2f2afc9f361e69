"""A series whose dependence on its own past switches with the state."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import autoregressive
from hmmfast._data.inputs import Lags
from hmmfast._data.lagged_rows import with_lags_filled
from hmmfast._data.past import Past
from hmmfast._util.checks import Floats, Integers, batches, real_array, require, whole_number
from hmmfast._util.parameters import Group, free_entries
from hmmfast._util.table import slots_of
from hmmfast.emissions.covariances import matrices_of, packed, pooled_moments, rows_of, window_moments
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.gaussian import Normal, normal_tails
from hmmfast.emissions.learner import Learner
from hmmfast.emissions.support import POINTS_A_PARAMETER, Scales, Support, normal_support

MAX_ORDER = 512


class Autoregressive(Normal):
    """y[t] = intercept + coefficients . (y[t - 1], ..., y[t - p]) + normal noise, all by the state at t.

    The likelihood is conditional on the first p observations of each sequence. Those steps have states, but say
    nothing about them. Missing values are summed out.

    Parameters
    ----------
    intercepts : (N,)
    coefficients : (N, p); or (N,) for one lag
    variances : (N,); or one number, shared by all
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
        intercepts, variances = real_array("intercepts", intercepts, 1), real_array("variances", variances, 0, 1)
        coefficients = real_array("coefficients", coefficients, 1, 2)
        n = len(intercepts)
        if len(coefficients) != n:
            raise ValueError(f"coefficients has shape {coefficients.shape}, but it needs a row for each of {n} states")
        if variances.shape not in ((n,), ()):
            raise ValueError(f"variances has shape {variances.shape}, but it must be one number or one a state, ({n},)")
        if (order := coefficients[0].size) > MAX_ORDER:
            raise ValueError(f"coefficients has {order} lags, but the limit is {MAX_ORDER}")
        require(variances > 0, "variances", variances, "positive")
        self._set(n_states=n, intercepts=intercepts, coefficients=coefficients, variances=variances, inputs=Lags(order))
        self._set(_design=self._guessed_design(), n_conditioned=order)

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
        return cls([0, 0], np.zeros((2, options.order or 1)), 1.0 if options.shared_variance else [1, 1])

    def _tables(self) -> tuple[Floats, Floats]:
        return self.coefficients.reshape(self.n_states, -1), np.broadcast_to(self.variances, self.n_states)

    def _level(self) -> float:
        """The constant series that the states, taken together, would least depart from."""
        pulls = 1 - self._tables()[0].sum(axis=1)
        return float(self.intercepts @ pulls / (pulls @ pulls + 1e-12))

    def _guessed_design(self) -> Floats:
        coefficients, variances = self._tables()
        lags = np.arange(self.n_lags)
        with np.errstate(all="ignore"):
            level = self._level()
            persistence = np.clip(coefficients.sum(axis=1).mean(), -0.95, 0.95)
            drifts = self.intercepts - (1 - coefficients.sum(axis=1)) * level
            variance = variances.mean() / (1 - persistence**2) + np.mean(drifts**2) / (1 - persistence) ** 2
            column = np.append(np.full(len(lags), level), packed(variance * persistence ** abs(lags - lags[:, None])))
        return np.tile(np.nan_to_num(column)[:, None], self.n_states)

    def kernel(self, n_states: int) -> autoregressive.Autoregressive:
        return autoregressive.Autoregressive(self.table(), self.n_lags, self.variances.ndim == 0)

    def as_part(self) -> Family:
        raise TypeError("Autoregressive takes one series by itself, so it cannot be a part of another family")

    def width(self, n_states: int | None = None) -> int:
        return 1

    def with_shared_variance(self) -> Self:
        return type(self)(self.intercepts, self.coefficients, self.variances.mean())

    def table(self) -> Floats:
        coefficients, variances = self._tables()
        return np.vstack([self.intercepts, coefficients.T, variances, self._design])

    def with_table(self, table: Floats) -> Self:
        p = self.n_lags
        coefficients = table[1 : p + 1].T.reshape(-1, *self.coefficients.shape[1:])
        emission = type(self)(table[0], coefficients, table[p + 1] if self.variances.ndim else table[p + 1, 0])
        emission._set(_design=table[p + 2 :].copy())
        return emission

    def parameter_groups(self) -> list[Group]:
        count = self.variances.size
        copies = slots_of(self.intercepts, self.n_lags + 1).reshape(count, -1)
        return [
            free_entries("intercepts", slots_of(self.intercepts), positive=False),
            free_entries("coefficients", slots_of(self.coefficients, 1), positive=False),
            Group("variances", self.variances.shape, np.arange(count), copies),
        ]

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
        """Means and variances, given the laws of the states ahead. They are exact if the last p values are known.

        It carries E[z z^T; state] for z = (1, lags), measured from the latest value so that no offset cancels.
        """
        coefficients, variances = self._tables()
        n = self.n_states
        origin, moments = _lag_moments(past, transition, self.n_lags)
        maps = np.tile(np.eye(self.n_lags + 1, k=-1), (n, 1, 1))
        maps[:, 0, 0] = 1
        maps[:, 1, 1:] = coefficients
        maps[:, 1, 0] = self.intercepts - (1 - coefficients.sum(axis=1)) * origin
        moments = laws[:1].sum(axis=0)[:, None, None] * moments
        found = np.empty((len(laws), 2))
        for step, law in enumerate(laws):
            moments = maps @ moments @ maps.swapaxes(1, 2)
            moments[:, 1, 1] += law * variances
            found[step] = moments[:, 1, :2].sum(axis=0)
            moments = np.tensordot(transition.T, moments, 1)
        return origin + found[:, 0], found[:, 1] - found[:, 0] ** 2

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator", before: Floats | None = None) -> Floats:
        """`before` is the p values that came last, in order of time. By default the series has been at its level."""
        coefficients, variances = self._tables()
        p = self.n_lags
        values = np.empty(p + len(states))
        values[:p], drawn = self._level() if before is None else before, values[p:]
        for rows in batches(len(states), p):
            part = rng.standard_normal(out=drawn[rows])
            own = np.ascontiguousarray(states[rows], np.int32)
            part *= np.sqrt(variances).take(own)
            part += self.intercepts.take(own)
            autoregressive.simulate(coefficients, own, values[rows.start : rows.stop + p])
            if not np.isfinite(part[-1]):
                step = rows.start + np.isfinite(part).argmin()
                raise ValueError(f"the series is explosive, and overflows at step {step}")
        return drawn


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
