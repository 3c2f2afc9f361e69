"""Counts that vary more than Poisson's do."""

from typing import ClassVar

import numpy as np

from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.normal_scale import NearlyNormal, NearlyNormalLearner
from hmmfast.emissions.poisson import Count
from hmmfast.emissions.scalars import POSITIVE, RATE, Role, Value
from hmmfast.emissions.tails import discrete_tails

_OFFSET = 0.5  # added to a count before its logarithm is taken


class NegativeBinomial(Count, NearlyNormal):
    """Independent negative binomial columns, each with the variance mean + mean^2 / size.

    Parameters
    ----------
    means, sizes : as for Gamma
        A mean of zero is structure, not a parameter: that state emits only zeros.
    """

    family_name = "negative_binomial"
    law = "counts.NegativeBinomial"
    roles: ClassVar[dict[str, Role]] = {"means": RATE, "sizes": POSITIVE}

    means: Floats
    sizes: Floats

    def __init__(self, means: Value, sizes: Value) -> None:
        super().__init__(means, sizes)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Integers:
        means, sizes = parameters
        return rng.poisson(rng.gamma(sizes, means / sizes))

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, sizes = parameters
        return means, means + means**2 / sizes

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import nbinom

        means, sizes = parameters
        # Beyond this the law is Poisson's, and SciPy's probability would round to one.
        sizes = np.minimum(sizes, 1e8 * means + 1e-300)
        law = nbinom(sizes, sizes / (sizes + means))
        # SciPy's logpmf cancels under a large size, so it serves only where the mass underflows.
        masses = law.pmf(values)
        return discrete_tails(law, values, np.where(masses > 1e-300, np.log(masses), law.logpmf(values)))

    def normal_scale(self, values: Floats) -> Floats:
        return np.log(values + _OFFSET)

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """As for the log-normal law that has the same two moments."""
        variance = np.log1p((self.moments_of(first, second)[1] + 1e-9) / (first + _OFFSET) ** 2)
        return np.log(first + _OFFSET) - variance / 2, variance

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        variance = np.minimum(variance, 6)
        means = np.maximum(np.exp(mean + variance / 2) - _OFFSET, 1e-3)
        excess = np.expm1(variance) * (means + _OFFSET) ** 2 - means
        return means, np.maximum(means**2 / np.maximum(excess, means / 50), 0.05)


class NegativeBinomialLearner(NearlyNormalLearner, family=NegativeBinomial):
    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        """By moments. The way back from the normal scale keeps clear of the limits, so twins there would seem apart."""
        (left, left_sizes), (right, right_sizes) = np.split(left, 2), np.split(right, 2)
        means = share * left + (1 - share) * right
        left, right = (left + 1e-100) / (means + 1e-100), (right + 1e-100) / (means + 1e-100)
        within = share * left**2 / left_sizes + (1 - share) * right**2 / right_sizes
        return np.concatenate([means, 1 / (within + share * (1 - share) * (left - right) ** 2)])
