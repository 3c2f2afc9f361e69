"""Correlated normal columns."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import multivariate
from hmmfast._checks import Floats, Integers, frozen, real_array, require
from hmmfast._parameters import Group, free_entries
from hmmfast.emissions.base import slots_of
from hmmfast.emissions.gaussian import Normal

MAX_COLUMNS = 1024  # under a full covariance


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(f"there are {count} columns, but the limit for full covariances is {MAX_COLUMNS}")


def checked_covariances(matrices: Floats) -> Floats:
    """Positive definite matrices along the last two axes. Asymmetry at the level of rounding is removed."""
    check_columns(matrices.shape[-1])
    is_diagonal = np.eye(matrices.shape[-1], dtype=bool)
    require((matrices > 0) | ~is_diagonal, "covariances", matrices, "positive, being a variance")
    deviations = np.sqrt(matrices[..., is_diagonal])
    scales, mirrored = deviations[..., None] * deviations[..., None, :], matrices.swapaxes(-1, -2)
    require(np.abs(matrices - mirrored) <= 1e-6 * scales, "covariances", matrices, "equal to its mirror image")
    matrices = np.where(matrices == mirrored, matrices, matrices / 2 + mirrored / 2)
    if not _is_definite(matrices):
        index = next(index for index in np.ndindex(matrices.shape[:-2]) if not _is_definite(matrices[index]))
        raise ValueError(
            f"covariances{''.join(f'[{i}]' for i in index)} is not positive definite: as correlations, its least "
            f"eigenvalue is {np.linalg.eigvalsh((matrices / scales)[index])[0]:.3g}"
        )
    return frozen(matrices)


def _is_definite(matrices: Floats) -> bool:
    try:
        pivots = np.linalg.cholesky(matrices).diagonal(0, -1, -2) ** 2
    except np.linalg.LinAlgError:
        return False
    return bool((pivots > 1e-15 * matrices.diagonal(0, -1, -2)).all())


def packed(matrices: NDArray[Any]) -> NDArray[Any]:
    """The lower triangles, row by row."""
    return matrices[..., np.tri(matrices.shape[-1], dtype=bool)]


def unpacked(triangles: Floats) -> Floats:
    index = np.arange(int(np.sqrt(2 * triangles.shape[-1])))
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return triangles[..., high * (high + 1) // 2 + low]


def covariance_group(shape: tuple[int, ...], is_full: bool, slots: Integers) -> Group:
    """For an array of this shape whose distinct numbers have `slots`, (N, count), whether or not states share them."""
    entries = np.arange(int(np.prod(shape))).reshape(shape)
    entries = (packed(entries) if is_full else entries).ravel()
    is_positive = entries // shape[-1] % shape[-1] == entries % shape[-1] if is_full else True
    return Group("covariances", shape, entries, slots.reshape(-1, len(entries)).T, None, is_positive)


def full_gradient(covariances: Floats, statistics: Floats) -> Floats:
    """For the multivariate kernel's parameters, from its statistics."""
    sums, precisions = unpacked(statistics.T), np.linalg.inv(covariances)
    slopes = precisions @ (sums[:, 1:, 1:] - sums[:, :1, :1] * covariances) @ precisions
    return np.hstack([(precisions @ sums[:, 1:, :1])[..., 0], packed(slopes * (1 - np.eye(slopes.shape[1]) / 2))]).T


def correlated_draws(means: Floats, covariances: Floats, laws: NDArray[Any], rng: "np.random.Generator") -> Floats:
    """A row from each of `laws`, which index (L, D) means and (L, D, D) covariances."""
    values, roots = rng.standard_normal((len(laws), means.shape[1])), np.linalg.cholesky(covariances).swapaxes(1, 2)
    size = max(64 * len(means), (1 << 16) // means.shape[1])  # rows that stay in cache
    for first in range(0, len(laws), size):
        part, chosen = values[first : first + size], laws[first : first + size]
        order = np.argsort(chosen.astype(np.min_scalar_type(len(means))), kind="stable")
        ends = np.cumsum(np.bincount(chosen, minlength=len(means))).tolist()
        draws = np.empty_like(part)
        for law, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            np.matmul(part[start:end], roots[law], out=draws[start:end])
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        np.add(draws.take(ranks, axis=0), means.take(chosen, axis=0), out=part)
    return values


class MultivariateGaussian(Normal):
    """Correlated normal columns. Missing ones are marginalised.

    Parameters
    ----------
    means : (N, D)
    covariances : (N, D, D); or (D, D), shared by the states
        Positive definite. The model's parameters are their lower triangles, row by row.
    """

    n_states: int
    means: Floats
    covariances: Floats

    def __init__(self, means: ArrayLike, covariances: ArrayLike) -> None:
        means, covariances = real_array("means", means, 2), real_array("covariances", covariances, 2, 3)
        n, d = means.shape
        if covariances.shape not in ((n, d, d), (d, d)):
            raise ValueError(
                f"covariances has shape {covariances.shape}, but with means {means.shape} it must be {(n, d, d)}, or "
                f"{(d, d)} if shared; Gaussian takes variances alone"
            )
        self._set(n_states=n, means=means, covariances=checked_covariances(covariances))

    def _fields(self) -> dict[str, Any]:
        return {"means": self.means, "covariances": self.covariances}

    def _each(self) -> Floats:
        return np.broadcast_to(self.covariances, (*self.means.shape, self.means.shape[1]))

    def _kernel(self, n_states: int) -> multivariate.MultivariateGaussian:
        return multivariate.MultivariateGaussian(self.means, self.covariances.reshape(-1, *self.covariances.shape[-2:]))

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.multivariate import MultivariateFamily

        return MultivariateFamily(self, sample)

    def _with_shared_variance(self) -> Self:
        return self if self.covariances.ndim == 2 else type(self)(self.means, self.covariances.mean(axis=0))

    def _raw(self) -> Floats:
        return np.hstack([self.means, packed(self._each())]).T

    def _with_raw(self, raw: Floats) -> Self:
        d = self.means.shape[1]
        return type(self)(raw[:d].T, unpacked(raw[d:].T if self.covariances.ndim == 3 else raw[d:, 0]))

    def _groups(self) -> list[Group]:
        slots = slots_of(packed(self._each()), self.means.shape[1])
        return [
            free_entries("means", slots_of(self.means), positive=False),
            covariance_group(self.covariances.shape, True, slots),
        ]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return full_gradient(self._each(), statistics)

    def _moments(self) -> tuple[Floats, Floats]:
        return self.means, self._each().diagonal(0, 1, 2)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        return correlated_draws(self.means, self._each(), states, rng)
