"""Proportions."""

from typing import ClassVar

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast.emissions.normal_scale import NearlyNormal
from hmmfast.emissions.scalars import FRACTION, POSITIVE, Role, Value
from hmmfast.emissions.tails import continuous_tails


class Beta(NearlyNormal):
    """Independent beta columns, each with the variance mean (1 - mean) / (1 + precision).

    Parameters
    ----------
    means, precisions : as for Gamma
    """

    family_name = "beta"
    support = "between 0 and 1, and neither of those"
    law = "beta.Beta"
    roles: ClassVar[dict[str, Role]] = {"means": FRACTION, "precisions": POSITIVE}

    means: Floats
    precisions: Floats

    def __init__(self, means: Value, precisions: Value) -> None:
        super().__init__(means, precisions)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return (values <= 0) | (values >= 1)

    def remedy(self, value: float) -> str | None:
        inwards = "move the ends inwards, as by (y * (len(y) - 1) + 0.5) / len(y)"
        if value == 0:
            return f'for proportions that may be zero, use "zero_inflated_beta", or {inwards}'
        return inwards if value == 1 else "rescale y to that range, as by y / 100 for percentages"

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Floats:
        means, precisions = parameters
        # Under a small shape a draw can round to an end, which could not be read back.
        return rng.beta(means * precisions, (1 - means) * precisions).clip(np.finfo(np.float64).tiny, 1 - 2**-53)

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, precisions = parameters
        return means, means * (1 - means) / (1 + precisions)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        from scipy.stats import beta

        means, precisions = parameters
        law = beta(means * precisions, (1 - means) * precisions)
        return continuous_tails(law, values)

    def normal_scale(self, values: Floats) -> Floats:
        return FRACTION.to_link(values)

    def to_normal(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return FRACTION.to_link(first), 1 / (second * first * (1 - first))

    def from_normal(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        means = FRACTION.from_link(mean.clip(-200, 30))
        return means, 1 / (variance * means * (1 - means))
