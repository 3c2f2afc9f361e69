"""Fast, exact hidden Markov models."""

import importlib
from typing import TYPE_CHECKING, Any

import hmmcore  # noqa: F401  (chooses the instruction set)
from hmmfast._version import __version__ as __version__

if TYPE_CHECKING:
    from hmmfast._util.info import info as info
    from hmmfast.alignment import align as align
    from hmmfast.diagnostics import diagnose as diagnose
    from hmmfast.emissions.base import Emission as Emission
    from hmmfast.emissions.registry import *  # noqa: F403
    from hmmfast.errors import ImpossibleSequenceError as ImpossibleSequenceError
    from hmmfast.learning.batch.fit import fit as fit
    from hmmfast.learning.batch.selection import select as select
    from hmmfast.learning.gradient import Domain as Domain
    from hmmfast.learning.gradient import Gain as Gain
    from hmmfast.learning.recursive import RecursiveEstimator as RecursiveEstimator
    from hmmfast.linear import Linear as Linear
    from hmmfast.loading import load as load
    from hmmfast.model import HMM as HMM
    from hmmfast.parametric import ParametricHMM as ParametricHMM
    from hmmfast.regeneration import settling as settling
    from hmmfast.streams.decoder import Decoder as Decoder
    from hmmfast.streams.filter import Filter as Filter
    from hmmfast.streams.smoother import FixedLagSmoother as FixedLagSmoother
    from hmmfast.transitions.rates import Rates as Rates
    from hmmfast.trellis import Trellis as Trellis

# Each name is loaded on first use, so that a program starts as quickly as what it needs allows.
_SUBPACKAGES = ("accel", "continuous", "distributed", "plot")
_MODULES = {
    "info": "_util.info",
    "diagnose": "diagnostics",
    "Emission": "emissions.base",
    "ImpossibleSequenceError": "errors",
    "fit": "learning.batch.fit",
    "select": "learning.batch.selection",
    "Domain": "learning.gradient",
    "Gain": "learning.gradient",
    "RecursiveEstimator": "learning.recursive",
    "Linear": "linear",
    "Rates": "transitions.rates",
    "load": "loading",
    "HMM": "model",
    "Trellis": "trellis",
    "align": "alignment",
    "ParametricHMM": "parametric",
    "settling": "regeneration",
    "Decoder": "streams.decoder",
    "Filter": "streams.filter",
    "FixedLagSmoother": "streams.smoother",
}


def _families() -> dict[str, Any]:
    from hmmfast.emissions.lookup import BY_CLASS_NAME

    return BY_CLASS_NAME


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"hmmfast.{name}")
    if name in _MODULES:
        globals()[name] = getattr(importlib.import_module(f"hmmfast.{_MODULES[name]}"), name)
    elif name == "__all__":
        globals()[name] = sorted([*_MODULES, *_families(), "__version__"])
    elif name[:1].isupper() and name in _families():
        globals()[name] = _families()[name]
    else:
        raise AttributeError(f"module 'hmmfast' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_SUBPACKAGES]
