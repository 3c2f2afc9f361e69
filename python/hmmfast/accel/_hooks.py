"""Which of hmmlearn's methods a model has changed: in a subclass, on the instance, or on the host's own class."""

import sys
from types import FunctionType
from typing import Any

from hmmfast.accel._patches import original_of

_MODULES = frozenset(f"hmmlearn.{name}" for name in ("base", "_emissions", "hmm", "vhmm", "stats"))

COMPONENTS = frozenset({"_compute_log_weighted_gaussian_densities"})
DENSITY = COMPONENTS | {"_compute_likelihood", "_compute_log_likelihood"}
POSTERIORS = frozenset({"_compute_posteriors_log", "_compute_posteriors_scaling"})
VITERBI = DENSITY | {"_decode_viterbi"}
MAP = DENSITY | POSTERIORS | {"_check", "_decode_map", "score_samples", "_score", "_score_log", "_score_scaling"}
E_STEP = (
    DENSITY
    | POSTERIORS
    | {"_estep_begin", "_fit_log", "_fit_scaling", "_compute_subnorm_likelihood", "_compute_subnorm_log_likelihood"}
    | {f"_accumulate_sufficient_statistics{suffix}" for suffix in ("", "_log", "_scaling")}
)


def is_stock(function: Any) -> bool:
    """By where its code was written: a name proves nothing, since functools.wraps copies it."""
    function = original_of(function)
    return isinstance(function, FunctionType) and function.__globals__.get("__name__") in _MODULES


def overrides(model: Any, hooks: frozenset[str]) -> bool:
    """Every class counts, not only the first to define a hook, since super() reaches the others."""
    if not hooks.isdisjoint(vars(model)):
        return True
    ancestors = type(model).__mro__
    stock_classes = {cls.__name__ for cls in ancestors if cls.__module__ in _MODULES}
    for cls in ancestors:
        members = vars(cls)
        for name in members.keys() & hooks:
            if not is_stock(members[name]):
                return True
            # It may be the host's, but borrowed from another family, or the host's wrapper around a user's method.
            owner, _, own_name = members[name].__qualname__.partition(".")
            if owner not in stock_classes or own_name != name:
                return True
    return hooks >= COMPONENTS and _has_own_density()


def _has_own_density() -> bool:
    emissions = sys.modules.get("hmmlearn._emissions")
    return emissions is not None and not is_stock(emissions.log_multivariate_normal_density)
