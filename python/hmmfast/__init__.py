"""Fast, exact hidden Markov models."""

import importlib
from typing import TYPE_CHECKING, Any

import hmmcore  # noqa: F401  (chooses the instruction set)
from hmmfast._version import __version__

if TYPE_CHECKING:
    from hmmfast._info import info
    from hmmfast.diagnostics import diagnose
    from hmmfast.emissions.autoregressive import Autoregressive
    from hmmfast.emissions.base import Emission
    from hmmfast.emissions.categorical import Categorical
    from hmmfast.emissions.distribution import Distribution
    from hmmfast.emissions.gaussian import Gaussian
    from hmmfast.emissions.independent import Independent
    from hmmfast.emissions.mixture import GaussianMixture
    from hmmfast.emissions.multinomial import Multinomial
    from hmmfast.emissions.multivariate import MultivariateGaussian
    from hmmfast.emissions.poisson import Poisson
    from hmmfast.emissions.precomputed import Precomputed
    from hmmfast.errors import ImpossibleSequenceError
    from hmmfast.learning.fit import fit
    from hmmfast.learning.gradient import Domain, Gain
    from hmmfast.learning.recursive import RecursiveEstimator
    from hmmfast.learning.selection import select
    from hmmfast.model import HMM
    from hmmfast.parametric import ParametricHMM
    from hmmfast.regeneration import settling
    from hmmfast.storage import load
    from hmmfast.streams.decoder import Decoder
    from hmmfast.streams.filter import Filter
    from hmmfast.streams.smoother import FixedLagSmoother

# Each name is loaded on first use, so that a program starts as quickly as what it needs allows.
_SUBPACKAGES = ("accel", "continuous", "distributed", "plot")
_LAZY = {
    "info": "_info",
    "diagnose": "diagnostics",
    "Emission": "emissions.base",
    "Categorical": "emissions.categorical",
    "Gaussian": "emissions.gaussian",
    "Poisson": "emissions.poisson",
    "Precomputed": "emissions.precomputed",
    "Autoregressive": "emissions.autoregressive",
    "Distribution": "emissions.distribution",
    "GaussianMixture": "emissions.mixture",
    "Independent": "emissions.independent",
    "Multinomial": "emissions.multinomial",
    "MultivariateGaussian": "emissions.multivariate",
    "ImpossibleSequenceError": "errors",
    "fit": "learning.fit",
    "Domain": "learning.gradient",
    "Gain": "learning.gradient",
    "RecursiveEstimator": "learning.recursive",
    "select": "learning.selection",
    "HMM": "model",
    "ParametricHMM": "parametric",
    "settling": "regeneration",
    "load": "storage",
    "Decoder": "streams.decoder",
    "Filter": "streams.filter",
    "FixedLagSmoother": "streams.smoother",
}

__all__ = [
    "HMM",
    "Autoregressive",
    "Categorical",
    "Decoder",
    "Distribution",
    "Domain",
    "Emission",
    "Filter",
    "FixedLagSmoother",
    "Gain",
    "Gaussian",
    "GaussianMixture",
    "ImpossibleSequenceError",
    "Independent",
    "Multinomial",
    "MultivariateGaussian",
    "ParametricHMM",
    "Poisson",
    "Precomputed",
    "RecursiveEstimator",
    "__version__",
    "diagnose",
    "fit",
    "info",
    "load",
    "select",
    "settling",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"hmmfast.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'hmmfast' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"hmmfast.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
