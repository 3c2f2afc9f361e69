"""Full covariance matrices, for the families that have them. A table holds their lower triangles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.checks import Floats, Integers, frozen, require
from hmmfast._util.parameters import COLUMNS, Group
from hmmfast.emissions.learner import window_means

MAX_COLUMNS = 1024  # under a full covariance


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(f"there are {count} columns, but the limit for full covariances is {MAX_COLUMNS}")


def checked_covariances(matrices: Floats, name: str = "covariances") -> Floats:
    """Positive definite matrices along the last two axes. Asymmetry at the level of rounding is removed."""
    check_columns(matrices.shape[-1])
    is_diagonal = np.eye(matrices.shape[-1], dtype=bool)
    require((matrices > 0) | ~is_diagonal, name, matrices, "positive, being a variance")
    deviations = np.sqrt(matrices[..., is_diagonal])
    scales = deviations[..., None] * deviations[..., None, :]
    mirrored = matrices.swapaxes(-1, -2)
    require(np.abs(matrices - mirrored) <= 1e-6 * scales, name, matrices, "equal to its mirror image")
    matrices = np.where(matrices == mirrored, matrices, matrices / 2 + mirrored / 2)
    if not _is_definite(matrices):
        index = next(index for index in np.ndindex(matrices.shape[:-2]) if not _is_definite(matrices[index]))
        raise ValueError(
            f"{name}{''.join(f'[{i}]' for i in index)} is not positive definite: as correlations, its least "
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
    high = np.maximum.outer(index, index)
    low = np.minimum.outer(index, index)
    return triangles[..., high * (high + 1) // 2 + low]


def covariance_group(shape: tuple[int, ...], is_full: bool, slots: Integers) -> Group:
    """For an array of this shape whose distinct numbers have `slots`, (N, count), whether or not states share them."""
    entries = np.arange(int(np.prod(shape))).reshape(shape)
    entries = (packed(entries) if is_full else entries).ravel()
    is_positive = entries // shape[-1] % shape[-1] == entries % shape[-1] if is_full else True
    group = Group("covariances", shape, entries, slots.reshape(-1, len(entries)).T, None, is_positive)
    return group.over(COLUMNS, COLUMNS) if is_full else group.over(COLUMNS) if len(shape) == 3 else group


def full_gradient(covariances: Floats, statistics: Floats) -> Floats:
    """For the multivariate kernel's parameters, from its statistics."""
    sums = unpacked(statistics.T)
    precisions = np.linalg.inv(covariances)
    slopes = precisions @ (sums[:, 1:, 1:] - sums[:, :1, :1] * covariances) @ precisions
    return np.hstack([(precisions @ sums[:, 1:, :1])[..., 0], packed(slopes * (1 - np.eye(slopes.shape[1]) / 2))]).T


def correlated_draws(means: Floats, covariances: Floats, laws: NDArray[Any], rng: "np.random.Generator") -> Floats:
    """A row from each of `laws`, which index (L, D) means and (L, D, D) covariances."""
    values = rng.standard_normal((len(laws), means.shape[1]))
    roots = np.linalg.cholesky(covariances).swapaxes(1, 2)
    size = max(64 * len(means), (1 << 16) // means.shape[1])  # rows that stay in cache
    for first in range(0, len(laws), size):
        part = values[first : first + size]
        chosen = laws[first : first + size]
        order = np.argsort(chosen.astype(np.min_scalar_type(len(means))), kind="stable")
        ends = np.cumsum(np.bincount(chosen, minlength=len(means))).tolist()
        draws = np.empty_like(part)
        for law, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            np.matmul(part[start:end], roots[law], out=draws[start:end])
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        np.add(draws.take(ranks, axis=0), means.take(chosen, axis=0), out=part)
    return values


def matrices_of(rows: Floats) -> Floats:
    """From (triangle, ...) to (..., D, D)."""
    return unpacked(np.moveaxis(rows, 0, -1))


def rows_of(means: Floats, covariances: Floats) -> Floats:
    """From (..., D) and (..., D, D) to (K, ...)."""
    return np.moveaxis(np.concatenate([means, packed(covariances)], axis=-1), -1, 0)


def pooled_moments(left: Floats, right: Floats, share: Floats | float, n_columns: int) -> Floats:
    step = right - left
    both = left + (1 - share) * step
    i, j = np.tril_indices(n_columns)
    both[n_columns:] += share * (1 - share) * step[i] * step[j]
    return both


def window_moments(windows: Floats, centre: Floats, prior: Floats, weight: float) -> tuple[Floats, Floats]:
    """Each window's mean, and its covariance as if `weight` more observations had shown `prior`."""
    means, counts = window_means(windows - centre, 0, 1e-9)
    residuals = np.nan_to_num(windows - centre - means[:, None])
    scales = 1 / np.sqrt(np.maximum(counts - 1, 0) + weight)
    scatter = residuals.swapaxes(1, 2) @ residuals + weight * prior
    return means + centre, scatter * scales[:, :, None] * scales[:, None]
