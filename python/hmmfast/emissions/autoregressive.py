"""A series whose dependence on its own past switches with the state."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import autoregressive
from hmmfast._checks import Floats, batches, real_array, require
from hmmfast._failures import check_observations
from hmmfast._gaps.forecasts import lag_moments
from hmmfast._gaps.past import Past
from hmmfast._lags import with_lags
from hmmfast._parameters import Group, free_entries
from hmmfast._sequences import gather
from hmmfast.emissions.base import Emission, slots_of
from hmmfast.emissions.gaussian import Normal, normal_tails
from hmmfast.emissions.multivariate import packed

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

    n_states: int
    intercepts: Floats
    coefficients: Floats
    variances: Floats
    _design: Floats
    """The kernel's rows for the lags' moments: an estimator's, or else a guess. No likelihood depends on them."""
    _tails_see_gaps = True

    def __init__(self, intercepts: ArrayLike, coefficients: ArrayLike, variances: ArrayLike) -> None:
        intercepts, variances = real_array("intercepts", intercepts, 1), real_array("variances", variances, 0, 1)
        coefficients, n = real_array("coefficients", coefficients, 1, 2), len(intercepts)
        if len(coefficients) != n:
            raise ValueError(f"coefficients has shape {coefficients.shape}, but it needs a row for each of {n} states")
        if variances.shape not in ((n,), ()):
            raise ValueError(f"variances has shape {variances.shape}, but it must be one number or one a state, ({n},)")
        if (order := coefficients[0].size) > MAX_ORDER:
            raise ValueError(f"coefficients has {order} lags, but the limit is {MAX_ORDER}")
        require(variances > 0, "variances", variances, "positive")
        self._set(n_states=n, intercepts=intercepts, coefficients=coefficients, variances=variances, _n_lags=order)
        self._set(_design=self._guessed_design())

    def _fields(self) -> dict[str, Any]:
        return {"intercepts": self.intercepts, "coefficients": self.coefficients, "variances": self.variances}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine must centre its statistics on the same design."""
        return *super().__reduce__(), {"_design": self._design}

    def _tables(self) -> tuple[Floats, Floats]:
        return self.coefficients.reshape(self.n_states, -1), np.broadcast_to(self.variances, self.n_states)

    def _level(self) -> float:
        """The constant series that the states, taken together, would least depart from."""
        pulls = 1 - self._tables()[0].sum(axis=1)
        return float(self.intercepts @ pulls / (pulls @ pulls + 1e-12))

    def _guessed_design(self) -> Floats:
        (coefficients, variances), lags = self._tables(), np.arange(self._n_lags)
        with np.errstate(all="ignore"):
            level, persistence = self._level(), np.clip(coefficients.sum(axis=1).mean(), -0.95, 0.95)
            drifts = self.intercepts - (1 - coefficients.sum(axis=1)) * level
            variance = variances.mean() / (1 - persistence**2) + np.mean(drifts**2) / (1 - persistence) ** 2
            column = np.append(np.full(len(lags), level), packed(variance * persistence ** abs(lags - lags[:, None])))
        return np.tile(np.nan_to_num(column)[:, None], self.n_states)

    def _kernel(self, n_states: int) -> autoregressive.Autoregressive:
        return autoregressive.Autoregressive(self._raw(), self._n_lags, self.variances.ndim == 0)

    def _parts(self) -> list[tuple[Emission, slice]]:
        """The lags are no columns of the user's."""
        return [(self, slice(0, 1))]

    def _width(self, n_states: int | None = None) -> int:
        raise TypeError("Autoregressive takes one series by itself, so it cannot be a part of another family")

    def _complaint(self, value: str, place: str) -> str:
        return super()._complaint(value, place.removesuffix(", column 0"))

    def log_density(self, y: Floats) -> Floats:
        """(T, N), for one sequence: zero where a lag is missing, since the density then depends on the chain too."""
        data = with_lags(gather(y, None, 1), self._n_lags)
        check_observations(self, data)
        return self._kernel(self.n_states).log_densities(data.values)

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.autoregressive import AutoregressiveFamily

        return AutoregressiveFamily(self, sample)

    def _with_shared_variance(self) -> Self:
        return type(self)(self.intercepts, self.coefficients, self.variances.mean())

    def _raw(self) -> Floats:
        coefficients, variances = self._tables()
        return np.vstack([self.intercepts, coefficients.T, variances, self._design])

    def _with_raw(self, raw: Floats) -> Self:
        p = self._n_lags
        coefficients = raw[1 : p + 1].T.reshape(-1, *self.coefficients.shape[1:])
        emission = type(self)(raw[0], coefficients, raw[p + 1] if self.variances.ndim else raw[p + 1, 0])
        emission._set(_design=raw[p + 2 :].copy())
        return emission

    def _groups(self) -> list[Group]:
        count = self.variances.size
        copies = slots_of(self.intercepts, self._n_lags + 1).reshape(count, -1)
        return [
            free_entries("intercepts", slots_of(self.intercepts), positive=False),
            free_entries("coefficients", slots_of(self.coefficients, 1), positive=False),
            Group("variances", self.variances.shape, np.arange(count), copies),
        ]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        p, variances = self._n_lags, self._tables()[1]
        count, (residuals, *_, squares) = statistics[0], statistics[-p - 2 :]
        lags = statistics[-p - 1 : -1] + self._design[:p] * residuals
        slopes = np.vstack([residuals, lags, (squares / variances - count) / 2]) / variances
        return np.vstack([slopes, np.zeros(self._design.shape)])

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        coefficients, variances = self._tables()
        residuals = values[:, :, 0] - self.intercepts - values[:, 0, 1:] @ coefficients.T
        return normal_tails((residuals / np.sqrt(variances))[:, :, None])

    def _forecast(self, transition: Floats, laws: Floats, past: Past) -> tuple[Floats, Floats]:
        """Means and variances, given the laws of the states ahead. They are exact if the last p values are known.

        It carries E[z z^T; state] for z = (1, lags), measured from the latest value so that no offset cancels.
        """
        (coefficients, variances), n = self._tables(), self.n_states
        origin, moments = lag_moments(past, transition, self._n_lags)
        maps = np.tile(np.eye(self._n_lags + 1, k=-1), (n, 1, 1))
        maps[:, 0, 0], maps[:, 1, 1:] = 1, coefficients
        maps[:, 1, 0] = self.intercepts - (1 - coefficients.sum(axis=1)) * origin
        moments, found = laws[:1].sum(axis=0)[:, None, None] * moments, np.empty((len(laws), 2))
        for step, law in enumerate(laws):
            moments = maps @ moments @ maps.swapaxes(1, 2)
            moments[:, 1, 1] += law * variances
            found[step] = moments[:, 1, :2].sum(axis=0)
            moments = np.tensordot(transition.T, moments, 1)
        return origin + found[:, 0], found[:, 1] - found[:, 0] ** 2

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator", before: Floats | None = None) -> Floats:
        """`before` is the p values that came last, in order of time. By default the series has been at its level."""
        (coefficients, variances), p = self._tables(), self._n_lags
        values = np.empty(p + len(states))
        values[:p], drawn = self._level() if before is None else before, values[p:]
        for rows in batches(len(states), p):
            part, own = rng.standard_normal(out=drawn[rows]), np.ascontiguousarray(states[rows], np.int32)
            part *= np.sqrt(variances).take(own)
            part += self.intercepts.take(own)
            autoregressive.simulate(coefficients, own, values[rows.start : rows.stop + p])
            if not np.isfinite(part[-1]):
                step = rows.start + np.isfinite(part).argmin()
                raise ValueError(f"the series is explosive, and overflows at step {step}")
        return drawn
