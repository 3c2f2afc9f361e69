"""Fast, exact hidden Markov models."""

from hmmfast._info import info
from hmmfast._version import __version__
from hmmfast.emissions.base import Emission
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.gaussian import Gaussian
from hmmfast.emissions.poisson import Poisson
from hmmfast.emissions.precomputed import Precomputed
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning.gradient import Domain, Gain
from hmmfast.learning.recursive import RecursiveEstimator
from hmmfast.model import HMM
from hmmfast.regeneration import settling
from hmmfast.storage import load
from hmmfast.streams.decoder import Decoder
from hmmfast.streams.filter import Filter
from hmmfast.streams.smoother import FixedLagSmoother

__all__ = [
    "HMM",
    "Categorical",
    "Decoder",
    "Domain",
    "Emission",
    "Filter",
    "FixedLagSmoother",
    "Gain",
    "Gaussian",
    "ImpossibleSequenceError",
    "Poisson",
    "Precomputed",
    "RecursiveEstimator",
    "__version__",
    "info",
    "load",
    "settling",
]
