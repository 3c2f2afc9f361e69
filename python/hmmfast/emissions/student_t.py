"""Readings with heavy tails, such as returns."""

from typing import ClassVar

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.emissions.normal_scale import NearlyNormal
from hmmfast.emissions.scalars import POSITIVE, REAL, Role, Value
from hmmfast.emissions.tails import continuous_tails


class StudentT(NearlyNormal):
    """Independent columns, in each of which (y - mean) / scale has Student's t law.

    Parameters
    ----------
    means, scales, dfs : as for Gamma
        `dfs` are the degrees of freedom. With 2 or fewer the variance is infinite, and `means` are then the medians.
    """

    family_name = "student_t"
    support = "finite"
    law = "normal.StudentT"
    roles: ClassVar[dict[str, Role]] = {"means": REAL, "scales": POSITIVE, "dfs": POSITIVE}
    spread_power = 0.5
    third = 6.0, 0.5  # with fewer degrees, a state could sit on one repeated value and still reach all the others

    means: Floats
    scales: Floats
    dfs: Floats

    def __init__(self, means: Value, scales: Value, dfs: Value) -> None:
        super().__init__(means, scales, dfs)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        means, scales, dfs = parameters
        return means + scales * rng.standard_t(dfs)

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, scales, dfs = parameters
        with np.errstate(divide="ignore"):
            return means, scales**2 * dfs / np.maximum(dfs - 2, 0)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import t

        means, scales, dfs = parameters
        law = t(dfs, means, scales)
        return continuous_tails(law, values)

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return first, second**2

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, np.sqrt(variance)
