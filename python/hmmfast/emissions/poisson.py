"""Counts."""

from typing import ClassVar

import numpy as np

from hmmcore.emissions import poisson
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.learner import Learner, window_means
from hmmfast.emissions.scalars import RATE, Role, Value
from hmmfast.emissions.tails import discrete_tails


def is_no_count(values: Floats) -> Mask:
    return (values < 0) | (values > np.floor(values)) | np.isinf(values)


class Count(Elementwise):
    is_discrete = True
    support = "a whole number, at least 0"

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return is_no_count(values)

    def subject(self) -> str:
        return f"a {self.class_name} count"

    def remedy(self, value: float) -> str | None:
        return 'give the raw counts, or use "gamma" for amounts' if 0 < value < np.inf else None


class Poisson(Count):
    """Independent Poisson columns.

    Parameters
    ----------
    rates : (N,) or (N, D), or a Linear
        A rate of zero is structure, not a parameter: that state emits only zeros.
    """

    family_name = "poisson"
    law = "counts.Poisson"
    roles: ClassVar[dict[str, Role]] = {"rates": RATE}

    rates: Floats

    def __init__(self, rates: Value) -> None:
        super().__init__(rates)
        self._set(has_exact_m_step=not self.has_linear)

    def kernel(self, n_states: int) -> Kernel:
        """Constant rates have a kernel of their own, which is quicker."""
        return super().kernel(n_states) if self.has_linear else poisson.Poisson(self.table().T)

    def table_gradient(self, statistics: Floats) -> Floats:
        if self.has_linear:
            return super().table_gradient(statistics)
        return ratio(statistics[1::2], self.table()) - statistics[0::2]

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Integers:
        return rng.poisson(parameters[0])

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        return parameters[0], parameters[0]

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import poisson as law

        return discrete_tails(law(*parameters), values)


class PoissonLearner(Learner, family=Poisson):
    example: Poisson

    def local(self, windows: Floats) -> Floats:
        overall = window_means(windows.reshape(1, -1, windows.shape[2]), 1, 1)[0]
        return window_means(windows, np.minimum(overall, 1), 0.5)[0].T

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return table * np.exp(0.5 * noise / np.linalg.norm(noise, axis=0) / np.sqrt(table + 1))
