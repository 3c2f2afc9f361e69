"""Most probable paths of hidden Markov models whose state is a real number."""

from hmmfast.continuous.decoder import Decoder
from hmmfast.continuous.grid import GridModel
from hmmfast.continuous.linear import LinearModel
from hmmfast.continuous.log_concave import LogConcaveModel
from hmmfast.continuous.noise import Huber, Laplace, LightTailedNormal, Normal, PowerExponential

__all__ = [
    "Decoder",
    "GridModel",
    "Huber",
    "Laplace",
    "LightTailedNormal",
    "LinearModel",
    "LogConcaveModel",
    "Normal",
    "PowerExponential",
]
