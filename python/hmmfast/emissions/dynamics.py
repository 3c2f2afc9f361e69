"""What an autoregression's parameters imply: its level, its samples and its forecasts. One series is the case D = 1."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.regression import simulate
from hmmfast._util.checks import Floats, batches
from hmmfast.emissions.covariances import correlated_draws, packed, unpacked

_RIDGE = 1e-12  # keeps the level of a series with a unit root finite


class Dynamics(NamedTuple):
    """Each state's parameters, in their full shapes."""

    intercepts: Floats
    """(N, D)."""
    coefficients: Floats
    """(N, p, D, D), as [state, lag, to, from]."""
    covariances: Floats
    """(N, D, D)."""

    @classmethod
    def of_table(cls, table: Floats, size: int, order: int) -> "Dynamics":
        """From the first rows of a table of `size` series."""
        end = (1 + order * size) * size
        coefficients = table[size:end].T.reshape(-1, order, size, size).swapaxes(2, 3)
        return cls(table[:size].T, coefficients, unpacked(table[end : end + size * (size + 1) // 2].T))

    def table(self) -> Floats:
        """The kernel's rows: D coefficients for one and for each lagged value, and then the covariance's triangle."""
        coefficients = self.coefficients.swapaxes(2, 3).reshape(len(self.intercepts), -1)
        return np.vstack([self.intercepts.T, coefficients.T, packed(self.covariances).T])

    @property
    def order(self) -> int:
        return self.coefficients.shape[1]

    @property
    def size(self) -> int:
        """D, the number of series."""
        return self.intercepts.shape[1]

    def weights(self) -> Floats:
        """(N, D, p D): the matrix that multiplies the lags, when they are laid end to end with the latest first."""
        return self.coefficients.swapaxes(1, 2).reshape(len(self.intercepts), self.size, -1)

    def _pulls(self) -> Floats:
        """(N, D, D): a state is at rest at the level that this maps to its intercepts."""
        return np.eye(self.size) - self.coefficients.sum(axis=1)

    def _drifts(self, level: Floats) -> Floats:
        """(N, D): the mean step from a series that has been at this level."""
        return self.intercepts - self._pulls() @ level

    def level(self) -> Floats:
        """(D,): the constant series that the states, taken together, would least depart from."""
        if self.size == 1:
            pulls = self._pulls().ravel()
            return np.array([self.intercepts.ravel() @ pulls / (pulls @ pulls + _RIDGE)])
        deviations = np.sqrt(self.covariances.diagonal(0, 1, 2).mean(axis=0))
        pulls = np.vstack([*(self._pulls() * deviations / deviations[:, None]), np.sqrt(_RIDGE) * np.eye(self.size)])
        targets = np.append(self.intercepts / deviations, np.zeros(self.size))
        if not (np.isfinite(pulls).all() and np.isfinite(targets).all()):
            return np.zeros(self.size)
        return deviations * np.linalg.lstsq(pulls, targets, rcond=None)[0]

    def guessed_design(self) -> Floats:
        """The kernel's rows for the lags' means and covariance, roughly, and the same in every state."""
        lags = np.arange(self.order)
        with np.errstate(all="ignore"):
            level = self.level()
            persistence = np.clip(self.coefficients.sum(axis=1).diagonal(0, 1, 2).mean(), -0.95, 0.95)
            drifts = self._drifts(level)
            between = np.mean(drifts[:, :, None] * drifts[:, None], axis=0) / (1 - persistence) ** 2
            covariance = self.covariances.mean(axis=0) / (1 - persistence**2) + between
            of_lags = np.kron(persistence ** abs(lags - lags[:, None]), covariance)
        column = np.append(np.tile(level, self.order), packed(of_lags))
        return np.tile(np.nan_to_num(column)[:, None], len(self.intercepts))

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator", before: Floats | None) -> Floats:
        """(T, D). `before` is the p steps that came last, in order of time, or None for a series at its level."""
        p = self.order
        in_time_order = np.ascontiguousarray(self._replace(coefficients=self.coefficients[:, ::-1]).weights())
        values = np.empty((p + len(states), self.size))
        values[:p] = self.level() if before is None else np.reshape(before, (-1, self.size))
        drawn = values[p:]
        for rows in batches(len(states), p * self.size**2):
            own = np.ascontiguousarray(states[rows], np.int32)
            drawn[rows] = self._shocks(own, rng)
            simulate(in_time_order, own, values[rows.start : rows.stop + p].reshape(-1))
            if not np.isfinite(drawn[rows.stop - 1]).all():
                step = rows.start + np.isfinite(drawn[rows]).all(axis=1).argmin()
                raise ValueError(f"the series is explosive, and overflows at step {step}")
        return drawn

    def _shocks(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        """(T, D): the intercepts plus noise."""
        if self.size > 1:
            return correlated_draws(self.intercepts, self.covariances, states, rng)
        shocks = rng.standard_normal(len(states))
        shocks *= np.sqrt(self.covariances).take(states)
        shocks += self.intercepts.take(states)
        return shocks[:, None]

    def forecast(self, laws: Floats, matrices: Floats, origin: Floats, moments: Floats) -> tuple[Floats, Floats]:
        """(T, D) means and variances, from the states' laws and the matrices that lead into each step ahead."""
        means, squares = (moment.sum(axis=1) for moment in self.moments_ahead(laws, matrices, origin, moments))
        return origin + means, squares - means**2

    def maps(self, origin: Floats) -> Floats:
        """For each state, the matrix that takes z = (1, the lags less `origin`) a step on, but for the noise."""
        maps = np.tile(np.eye(1 + self.order * self.size, k=-self.size), (len(self.intercepts), 1, 1))
        maps[:, 0, 0] = 1
        maps[:, 1 : 1 + self.size, 1:] = self.weights()
        maps[:, 1 : 1 + self.size, 0] = self._drifts(origin)
        return maps

    def moments_ahead(self, laws: Floats, matrices: Floats, origin: Floats, moments: Floats) -> tuple[Floats, Floats]:
        """E[y - origin; state] and E[(y - origin)^2; state], both (T, N, D).

        It carries E[z z^T; state] for z = (1, the lags less `origin`), which is near them so that no offset cancels.
        `moments` is E[z z^T] given each state of the first step.
        """
        latest = slice(1, 1 + self.size)
        maps = self.maps(origin)
        moments = laws[:1].sum(axis=0)[:, None, None] * moments
        means, squares = np.empty((2, *laws.shape, self.size))
        for step, law in enumerate(laws):
            if step > 0:
                moments = np.tensordot(matrices[step].T, moments, 1)
            moments = maps @ moments @ maps.swapaxes(1, 2)
            moments[:, latest, latest] += law[:, None, None] * self.covariances
            means[step] = moments[:, latest, 0]
            squares[step] = moments[:, latest, latest].diagonal(0, 1, 2)
        return means, squares
