"""The families that can be asked for by name, and their options."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

import hmmfast as hf
from hmmfast._checks import Floats, one_of, whole_number
from hmmfast.emissions.alphabet import Label
from hmmfast.emissions.autoregressive import MAX_ORDER
from hmmfast.emissions.base import Emission
from hmmfast.emissions.mixture import COVARIANCE_TYPES, covariance_shapes
from hmmfast.emissions.multivariate import check_columns

MAX_COMPONENTS = 1024

NORMAL_NAMES = ("gaussian", "multivariate_gaussian", "gaussian_mixture", "autoregressive")
FAMILY_NAMES = ("categorical", *NORMAL_NAMES, "poisson", "multinomial")
_OWNERS = {"components": "gaussian_mixture", "covariance_type": "gaussian_mixture", "order": "autoregressive"}


def name_of(emission: Emission) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", type(emission).__name__).lower()


class Options(NamedTuple):
    """What settles the form of a named family's emission. None is the default."""

    shared_variance: bool = False
    components: int | None = None
    covariance_type: str | None = None
    order: int | None = None

    @property
    def sets_form(self) -> bool:
        """In a way that a start model has settled already."""
        return any(getattr(self, option) is not None for option in _OWNERS)

    def checked(self, family: str) -> Self:
        """With the family's defaults in place."""
        if self.shared_variance and family not in NORMAL_NAMES:
            raise ValueError(f"shared_variance is for the gaussian family and its kin, but family is {family!r}")
        for option, owner in _OWNERS.items():
            if getattr(self, option) is not None and family != owner:
                raise ValueError(f"{option} is for the {owner} family, but family is {family!r}")
        if family == "autoregressive":
            return self._replace(order=1 if self.order is None else whole_number("order", self.order, 1, MAX_ORDER))
        if family != "gaussian_mixture":
            return self
        count = 2 if self.components is None else whole_number("components", self.components, 1, MAX_COMPONENTS)
        kind = "diag" if self.covariance_type is None else self.covariance_type
        return self._replace(components=count, covariance_type=one_of("covariance_type", kind, COVARIANCE_TYPES))


def example_of(
    name: str, columns: tuple[int, ...], options: Options, n_symbols: int, symbols: str | Iterable[Label] | None
) -> Emission:
    """Two states of a named family, with checked options. `columns` is the shape of one observation."""
    ones, d, is_shared = np.ones((2, *columns)), int(np.prod(columns)), options.shared_variance
    if name == "gaussian":
        return hf.Gaussian(ones, ones if not is_shared else ones[:1] if columns else 1.0)
    if name == "poisson":
        return hf.Poisson(ones)
    if name == "categorical":
        return hf.Categorical(np.full((2, n_symbols), 1 / n_symbols), symbols)
    if name == "autoregressive":
        return hf.Autoregressive([0, 0], np.zeros((2, options.order or 1)), 1.0 if is_shared else [1, 1])
    if name == "multinomial":
        if d < 2:
            raise ValueError("the multinomial family needs a column of counts for each outcome; y has one column")
        return hf.Multinomial(ones / d)
    k, kind = options.components or 1, options.covariance_type or "full"
    spread: Floats = np.ones(())
    if kind in ("full", "tied"):
        check_columns(d)
        spread = np.eye(d)
    if name == "multivariate_gaussian":
        return hf.MultivariateGaussian(ones.reshape(2, d), spread if is_shared else [spread, spread])
    shape = (covariance_shapes(1, 1, d) if is_shared else covariance_shapes(2, k, d))[kind]
    if not columns:
        shape = (shape[0], 1) if kind == "tied" else shape[:2]
    return hf.GaussianMixture(np.full((2, k), 1 / k), np.ones((2, k, *columns)), np.broadcast_to(spread, shape), kind)
