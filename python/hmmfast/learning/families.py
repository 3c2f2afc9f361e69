"""What learning needs to know about each emission family, given a sample of the data.

Parameters here are raw tables of shape (K, ...), with states or windows along the other axes. Everything is relative
to the data's own location and scale, so that a fit does not depend on its units.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.alphabet import Label
from hmmfast.emissions.base import Emission
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.emissions.poisson import Poisson

# An estimate never reaches zero, which would change the model's structure and make new data impossible.
LEAST_PROBABILITY = 1e-14
LARGEST_VALUE = 1e140  # so that sums of squares stay finite


class Family:
    """For an emission with no parameters; the others extend it."""

    is_counted: ClassVar[bool] = True
    """Whether its parameters are estimated by counting events, and so may be near zero."""

    def __init__(self, example: Emission, sample: Floats) -> None:
        """`example` has the form that is wanted, with any number of states; `sample` is (T, D)."""
        self.example, self.sample = example, sample
        self.size = len(example._raw())

    def emission(self, raw: Floats) -> Emission:
        return self.example

    def floors(self) -> Floats | float:
        """(K, 1)."""
        return LEAST_PROBABILITY

    def local(self, windows: Floats) -> Floats:
        """(K, W): an estimate from each of (W, width, D) windows, drawn a little towards the whole sample's."""
        return np.empty((0, len(windows)))

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        """The estimate from two states' data together, of which `share` is the left one's."""
        return share * left + (1 - share) * right

    def entropy(self, raw: Floats) -> Floats:
        """Minus the mean log-density at the maximum, up to terms that pooling leaves unchanged."""
        return -(raw * np.log(raw)).sum(axis=0)

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        """Moved by about half a deviation, in the direction of standard normal `noise`."""
        return raw

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Random states for a chain that is not sticky, from estimates on single observations."""
        return self.nudged(local, rng.standard_normal(local.shape))

    def tied(self, raw: Floats) -> Floats:
        """With shared parameters made equal."""
        return raw

    def order(self, raw: Floats) -> Integers:
        """The states by their mean, in the first column that tells them apart."""
        return np.lexsort(raw[::-1])

    def distance(self, left: Floats, right: Floats) -> float:
        """The mean, between paired observations."""
        return float(np.nanmean(np.append(np.abs(left - right), 0)))

    def has_collapsed(self, raw: Floats, occupancy: Floats) -> bool:
        return False

    def pooling_loss(self, left: Floats, right: Floats, left_count: Any, right_count: Any) -> Floats:
        """The log-likelihood that two states' observations lose by sharing their parameters."""
        total = left_count + right_count
        together = total * self.entropy(self.pooled(left, right, left_count / total))
        return together - left_count * self.entropy(left) - right_count * self.entropy(right)


def _window_means(windows: Floats, prior: Floats | float, weight: float) -> tuple[Floats, Floats]:
    counts = (windows == windows).sum(axis=1)
    return (np.nansum(windows, axis=1) + weight * prior) / (counts + weight), counts


class GaussianFamily(Family):
    example: Gaussian
    is_counted = False

    def __init__(self, example: Gaussian, sample: Floats) -> None:
        super().__init__(example, sample)
        self.n_columns = sample.shape[1]
        self.centre, self.noise, self.resolution = np.array([_scales(column) for column in sample.T]).T

    def emission(self, raw: Floats) -> Gaussian:
        n, (means, variances) = raw.shape[1], raw.reshape(2, self.n_columns, -1)
        shape = (n, *self.example.means.shape[1:])
        if self.example.variances.shape == self.example.means.shape:
            return Gaussian(means.T.reshape(shape), variances.T.reshape(shape))
        return Gaussian(
            means.T.reshape(shape),
            variances.T.flat[: self.example.variances.size].reshape(self.example.variances.shape),
        )

    def floors(self) -> Floats:
        least = np.maximum((self.resolution / 100) ** 2, 1e-300)
        if self.example.variances.ndim == 0:
            least[:] = least.min()
        return np.append(np.full(self.n_columns, -np.inf), least)[:, None]

    def local(self, windows: Floats) -> Floats:
        centred = windows - self.centre
        means, counts = _window_means(centred, 0, 1e-9)
        variances = (np.nansum((centred - means[:, None]) ** 2, axis=1) + self.noise**2) / np.maximum(counts, 1)
        return np.hstack([means + self.centre, variances]).T

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        step = right - left
        both = left + (1 - share) * step
        both[self.n_columns :] += share * (1 - share) * step[: self.n_columns] ** 2
        return both

    def entropy(self, raw: Floats) -> Floats:
        return 0.5 * np.log(raw[self.n_columns :]).sum(axis=0)

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        d = self.n_columns
        direction = noise[:d] / np.linalg.norm(noise[:d], axis=0)
        return np.vstack([raw[:d] + 0.5 * direction * np.sqrt(raw[d:]), 0.8 * raw[d:] * np.exp(0.2 * noise[d:])])

    def tied(self, raw: Floats) -> Floats:
        if self.example.variances.shape != self.example.means.shape:
            variances = raw[self.n_columns :]
            variances[:] = variances.mean(axis=1 if self.example.variances.ndim else None, keepdims=True)
        return raw

    def has_collapsed(self, raw: Floats, occupancy: Floats) -> bool:
        """Onto one value, or onto a handful that happen to lie close together."""
        variances = raw[self.n_columns :]
        typical = np.exp(np.log(variances) @ occupancy / occupancy.sum())[:, None]
        is_narrow = (variances <= self.floors()[self.n_columns :]) | ((variances < typical / 100) & (occupancy < 8))
        # A column that never varies has collapsed in every fit, and so tells none of them apart.
        varies = self.noise > self.resolution
        return bool(is_narrow[varies if varies.any() else ...].any())


def _scales(column: Floats) -> tuple[float, float, float]:
    """A centre, the typical noise from step to step, and the typical gap between neighbouring values."""
    seen = column[column == column][:4096]
    if len(seen) and seen.min() == seen.max():
        seen = column[column == column]
    ordered = np.sort(seen)
    gaps, steps = np.diff(ordered), np.abs(np.diff(seen))
    if not gaps.any():
        centre = float(seen[0]) if len(seen) else 0.0
        return centre, *2 * (abs(centre) / 1000 or 1.0,)
    resolution = _middle(gaps[gaps > 0])
    return float(ordered[len(seen) // 2]), max(_middle(steps), 1.001 * resolution), resolution


def _middle(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


class PoissonFamily(Family):
    example: Poisson

    def emission(self, raw: Floats) -> Poisson:
        return Poisson(raw.T.reshape(-1, *self.example.rates.shape[1:]))

    def local(self, windows: Floats) -> Floats:
        overall = _window_means(windows.reshape(1, -1, windows.shape[2]), 1, 1)[0]
        return _window_means(windows, np.minimum(overall, 1), 0.5)[0].T

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return raw * np.exp(0.5 * noise / np.linalg.norm(noise, axis=0) / np.sqrt(raw + 1))


class CategoricalFamily(Family):
    example: Categorical

    def emission(self, raw: Floats) -> Categorical:
        return Categorical(raw.T, self.example.symbols)

    def local(self, windows: Floats) -> Floats:
        n_windows, n_symbols = len(windows), self.example.probs.shape[1]
        window, step = np.nonzero(windows[:, :, 0] == windows[:, :, 0])
        cells = windows[window, step, 0].astype(np.intp) * n_windows + window
        counts = np.bincount(cells, minlength=n_symbols * n_windows).reshape(n_symbols, n_windows)
        overall = counts.sum(axis=1, keepdims=True) + 0.5
        return _normalised(counts + overall * (max(1, 0.1 * windows.shape[1]) / overall.sum()))

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return _normalised(raw * np.exp(0.4 * noise))

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Each symbol goes mostly to one state."""
        overall = self.local(self.sample[None, :8192])
        return _normalised(overall * (rng.dirichlet(np.full(local.shape[1], 0.3), len(local)) + 0.01))

    def order(self, raw: Floats) -> Integers:
        return np.argsort(np.arange(len(raw)) @ raw, kind="stable")

    def distance(self, left: Floats, right: Floats) -> float:
        return float((left != right).mean())


def _normalised(columns: Floats) -> Floats:
    return columns / columns.sum(axis=0)


def family_of(example: Emission, sample: Floats) -> Family:
    if isinstance(example, Gaussian):
        return GaussianFamily(example, sample)
    if isinstance(example, Poisson):
        return PoissonFamily(example, sample)
    return (CategoricalFamily if isinstance(example, Categorical) else Family)(example, sample)


FAMILY_NAMES = ("categorical", "gaussian", "poisson")


def example_of(
    name: str, columns: tuple[int, ...], shared_variance: bool, n_symbols: int, symbols: str | Iterable[Label] | None
) -> Emission:
    """Two states of a named family. `columns` is the shape of one observation."""
    ones = np.ones((2, *columns))
    if name == "gaussian":
        return Gaussian(ones, ones if not shared_variance else ones[:1] if columns else 1.0)
    return Poisson(ones) if name == "poisson" else Categorical(np.full((2, n_symbols), 1 / n_symbols), symbols)
