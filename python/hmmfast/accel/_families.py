"""hmmlearn's parameters as emission kernels, and the kernels' sums as hmmlearn's statistics."""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from hmmcore.base.types import Floats, Observations
from hmmcore.emissions.base import Emission
from hmmcore.emissions.categorical import Categorical
from hmmcore.emissions.gaussian import Gaussian
from hmmcore.emissions.mixture import GaussianMixture
from hmmcore.emissions.multinomial import Multinomial
from hmmcore.emissions.multivariate import MultivariateGaussian
from hmmcore.emissions.poisson import Poisson
from hmmfast.accel._arrays import finite
from hmmfast.accel._patches import require

FAINT = 1e-150
"""The M-step divides by expected counts, and the kernels may flush terms far below this, which the host keeps."""

_TINY = np.finfo(float).tiny
_MOST_CANCELLATION = 1e6
_LONGEST_TABLE = 1024


class Family:
    """A model's emissions, as they stand, for one array of observations."""

    def __init__(self, model: Any, observations: Observations, is_variational: bool) -> None:
        self.model = model
        self.observations = observations
        self.is_variational = is_variational
        self.shape = model.n_components, observations.shape[1]

    def kernel(self) -> Emission:
        raise NotImplementedError

    def log_table(self) -> Floats | None:
        """The host's own (M, N) log-densities of the numbers 0 to M - 1, if `observations` can be made such.

        Discrete data often tie, and then the last bit of a log-density decides Viterbi's path.
        """
        return None

    def narrow(self) -> None:
        """Drop whatever only the statistics need."""

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        """From the (S, N) sums of the kernel that was last made."""
        raise NotImplementedError


class CategoricalFamily(Family):
    def __init__(self, model: Any, observations: Observations, is_variational: bool) -> None:
        super().__init__(model, observations, is_variational)
        require(observations.dtype.kind in "iu" and observations.shape[1] == 1)
        self.table: Any = getattr(model, "emissionprob_log_subnorm_" if is_variational else "emissionprob_", None)
        require(type(self.table) is np.ndarray and self.table.ndim == 2)

    def narrow(self) -> None:
        """A short sequence must not pay for a large alphabet."""
        symbols = self.observations[:, 0]
        if len(symbols) < self.table.shape[1] and symbols.min() >= 0 and symbols.max() < self.table.shape[1]:
            self.table = self.table[:, symbols]
            self.observations = np.arange(len(symbols))

    def kernel(self) -> Emission:
        shape = self.shape[0], self.table.shape[1]
        if self.is_variational:
            return Categorical(np.exp(finite(self.table, shape, -700)))
        return Categorical(finite(self.table, shape, 0))

    def log_table(self) -> Floats:
        finite(self.table, (self.shape[0], self.table.shape[1]), 0)
        with np.errstate(divide="ignore"):
            return np.log(self.table.T.copy())

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        if "e" not in self.model.params:
            return {}
        require(len(sums) == self.model.n_features and (self.is_variational or sums.sum(axis=0).min() > FAINT))
        return {"obs": sums.T}


class CountFamily(Family):
    def number_rows(self) -> Floats | None:
        """If the counts are small, replace each row by a number, and return the (M, 1, D) rows in that order."""
        counts = self.observations
        size = self.shape[1]
        base = int(counts.max()) + 1
        if base < 1 or size > _LONGEST_TABLE.bit_length() or base**size > _LONGEST_TABLE:
            return None
        if counts.dtype.kind == "f" and (counts != np.floor(counts)).any():
            return None
        if size > 1:
            if counts.min() < 0:
                return None
            self.observations = (counts.astype(np.int64, copy=False) @ base ** np.arange(size))[:, None]
        return (np.arange(base**size)[:, None, None] // base ** np.arange(size) % base).astype(np.float64)


class PoissonFamily(CountFamily):
    def rates(self) -> Floats:
        return finite(getattr(self.model, "lambdas_", None), self.shape, 0)

    def kernel(self) -> Emission:
        return Poisson(self.rates())

    def log_table(self) -> Floats | None:
        rates = self.rates()
        counts = self.number_rows()
        return None if counts is None else (xlogy(counts, rates) - gammaln(counts + 1) - rates).sum(axis=2)

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        if "l" not in self.model.params:
            return {}
        require(sums[0].min() > FAINT)
        return {"post": sums[0], "obs": sums[1::2].T}


class MultinomialFamily(CountFamily):
    def probs(self) -> Floats:
        require(self.observations.dtype.kind in "iu")
        probs = finite(getattr(self.model, "emissionprob_", None), self.shape, 0)
        # SciPy adjusts, or refuses, rows that are any further from a distribution.
        require(np.abs(1 - probs.sum(axis=1)).max() <= 1e-15 and probs.max() <= 1)
        return probs

    def kernel(self) -> Emission:
        return Multinomial(self.probs())

    def log_table(self) -> Floats | None:
        probs = self.probs()
        counts = self.number_rows()
        if counts is None:
            return None
        return gammaln(counts.sum(axis=2) + 1) + (xlogy(counts, probs) - gammaln(counts + 1)).sum(axis=2)

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        if "e" not in self.model.params:
            return {}
        require(sums[-1].min() > FAINT)
        return {"obs": sums[:-1].T}


class GaussianFamily(Family):
    def kernel(self) -> Emission:
        model = self.model
        if not self.is_variational:
            self.means = finite(getattr(model, "means_", None), self.shape)
            return gaussian_kernel(self.means, getattr(model, "_covars_", None), model.covariance_type, self.shape)
        # The expected log-density is a normal one plus a constant of the state, which shows at the state's mean.
        self.means = finite(model.means_posterior_, self.shape)
        scales = np.asarray(model.scale_posterior_)
        degrees = finite(
            np.atleast_1d(model.dof_posterior_), np.shape(model.dof_posterior_) or (1,), self.shape[1] - 0.99
        )
        finite(model.beta_posterior_, self.shape[:1], _TINY)
        require(scales.min() >= _TINY or model.covariance_type in ("full", "tied"))
        covariances = scales / degrees.reshape(-1, *(1,) * (scales.ndim - 1))
        if model.covariance_type in ("full", "tied"):
            require(np.abs(scales - scales.swapaxes(-1, -2)).max() <= 1e-13 * np.abs(scales).max())
        plain = gaussian_kernel(self.means, covariances, model.covariance_type, self.shape)
        offsets = np.diagonal(model._compute_subnorm_log_likelihood(self.means) - plain.log_densities(self.means))
        return gaussian_kernel(
            self.means, covariances, model.covariance_type, self.shape, finite(offsets, self.shape[:1])
        )

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        is_full = self.model.covariance_type in ("full", "tied")
        means = self.means
        found = {}
        weights, first, second = _moments(sums.T, self.shape[1], is_full)
        totals = first + weights[:, None] * means
        if self.model._needs_sufficient_statistics_for_mean():
            require(self.is_variational or weights.min() > FAINT)
            found = {"post": weights, "obs": totals}
        if self.model._needs_sufficient_statistics_for_covars():
            # The host's moments are about zero.
            if is_full:
                cross = means[:, :, None] * (first + totals)[:, None, :]
                found["obs*obs.T"] = second + 0.5 * (cross + cross.swapaxes(1, 2))
                before = second.diagonal(0, 1, 2)
                after = found["obs*obs.T"].diagonal(0, 1, 2)
            else:
                found["obs**2"] = second + means * (first + totals)
                before = second
                after = found["obs**2"]
            require((before <= _MOST_CANCELLATION * after + FAINT).all())
        return found


class MixtureFamily(Family):
    def kernel(self) -> Emission:
        model = self.model
        n_states, size = self.shape
        weights = finite(getattr(model, "weights_", None), (n_states, model.n_mix), _TINY)  # the host warns of a zero
        self.means = finite(getattr(model, "means_", None), (*weights.shape, size))
        covars = getattr(model, "covars_", None)
        kind = model.covariance_type
        if kind == "full":
            covariances = _definite(covars, (*weights.shape, size, size))
        elif kind == "tied":
            covariances = _definite(covars, (n_states, size, size))[:, None]
        elif kind == "spherical":
            covariances = _floored(covars, weights.shape)[..., None]
        else:
            require(kind == "diag")
            covariances = _floored(covars, self.means.shape)
        return GaussianMixture(weights, self.means, covariances)

    def statistics(self, sums: Floats) -> dict[str, Floats]:
        kind = self.model.covariance_type
        n_states, n_mix, size = self.means.shape
        weights, first, second = _moments(sums[n_mix:].T.reshape(n_states, n_mix, -1), size, kind in ("full", "tied"))
        require(weights.min() > FAINT or not {"w", "m", "c"} & set(self.model.params))
        found = {"post_mix_sum": weights, "post_sum": weights.sum(axis=1)}
        if "m" in self.model.params:
            found["m_n"] = first + weights[..., None] * self.means
        if "c" in self.model.params:
            found["c_n"] = second.sum(axis={"tied": 1, "spherical": 2}.get(kind, ()))
        return found


def _moments(sums: Floats, size: int, is_full: bool) -> tuple[Floats, Floats, Floats]:
    """The weighted sums of 1, of y - mean and of its square, from a Gaussian kernel's along the last axis."""
    if not is_full:
        return sums[..., 0], sums[..., 1::3], sums[..., 2::3]
    index = np.arange(size + 1)
    row = np.maximum(index, index[:, None])
    column = np.minimum(index, index[:, None])
    square = sums[..., row * (row + 1) // 2 + column]
    return square[..., 0, 0], square[..., 0, 1:], square[..., 1:, 1:]


def _floored(variances: Any, shape: tuple[int, ...]) -> Floats:
    """As the host has them, once a component has collapsed on to a point."""
    return np.maximum(finite(variances, shape), _TINY)


def _definite(covariances: Any, shape: tuple[int, ...]) -> Floats:
    """The host pads a matrix that it cannot factor, and rounding decides that for one that is nearly singular."""
    covariances = finite(covariances, shape)
    try:
        pivots = np.linalg.cholesky(covariances).diagonal(0, -1, -2)
    except np.linalg.LinAlgError:
        pivots = np.zeros(shape[:-1])
    require(pivots.min() > 1e-150)
    require((pivots > 1e-6 * np.sqrt(covariances.diagonal(0, -1, -2))).all())
    return covariances


def gaussian_kernel(means: Any, covars: Any, kind: Any, shape: tuple[int, int], offsets: Any = None) -> Emission:
    means = finite(means, shape)
    n_states, size = shape
    if kind in ("full", "tied") and size == 1:  # the kernels' statistics are laid out alike
        variances = finite(covars, (n_states, 1, 1) if kind == "full" else (1, 1), _TINY)
        return Gaussian(means, variances.reshape(-1, 1), offsets)
    if kind == "full":
        return MultivariateGaussian(means, _definite(covars, (n_states, size, size)), offsets)
    if kind == "tied":
        return MultivariateGaussian(means, _definite(covars, (size, size))[None], offsets)
    require(kind in ("diag", "spherical") and isinstance(covars, np.ndarray))
    if kind == "spherical" and covars.shape in ((n_states,), (n_states, 1)):
        covars = np.broadcast_to(covars.reshape(-1, 1), shape)
    return Gaussian(means, _floored(covars, shape), offsets)


_FAMILIES = {
    "BaseCategoricalHMM": CategoricalFamily,
    "BaseGaussianHMM": GaussianFamily,
    "BaseGMMHMM": MixtureFamily,
    "BaseMultinomialHMM": MultinomialFamily,
    "BasePoissonHMM": PoissonFamily,
}


def family_of(
    model: Any, X: Observations, is_variational: bool = False, infers: bool = False, expected: str | None = None
) -> Family:
    names = [cls.__name__ for cls in type(model).__mro__ if cls.__module__ == "hmmlearn._emissions"]
    require(len(names) == 1 and expected in (None, names[0]))
    family = _FAMILIES[names[0]](model, X, is_variational)
    if infers:
        family.narrow()
    return family
