"""A family of scipy.stats as `family=`: which of its parameters are estimated, and where they start.

The search for the states is too long for densities in Python, so a built-in family *stands in* for it.
"""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import stats

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats
from hmmfast.emissions import registry
from hmmfast.emissions.distribution import Distribution, checked_family, domains_of
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.interpreted.m_step import maximised
from hmmfast.emissions.interpreted.named import Interval
from hmmfast.emissions.interpreted.scipy_forms import TWINS, shape_names
from hmmfast.errors import at

_OF_COUNTS = registry.NegativeBinomial, registry.Poisson
_OF_FRACTIONS = (registry.Beta,)
_OF_AMOUNTS = registry.Gamma, registry.LogNormal
_OF_ANYTHING = registry.StudentT, registry.Gaussian
_N_QUANTILES = 200  # of a state's observations, to which its start is fitted


def _estimated(family: Any) -> list[str]:
    """The shapes; the scale, unless the support is bounded at both ends; and the location, if it is at neither."""
    n_open_ends = 0 if isinstance(family, stats.rv_discrete) else int(np.isinf([family.a, family.b]).sum())
    is_circular = family.name == "vonmises"
    return shape_names(family) + (["loc"] if is_circular else ["loc", "scale"][2 - n_open_ends :])


def _inside(bounds: Interval) -> float:
    lower, upper = bounds
    return (lower + upper) / 2 if upper - lower < np.inf else float(np.clip(0.1, lower + 2, upper - 2))


def scipy_kind(scipy_family: Any) -> type[Family]:
    """What `fit` knows that family as, in place of a built-in class."""
    family = checked_family(scipy_family)
    domains = domains_of(family)
    needs_start = f"{family.name} cannot start itself, since {{}}: fit from a start model with a Distribution"
    values = {}
    for name in _estimated(family):
        if (bounds := domains[name]) is None:
            raise ValueError(needs_start.format(f"its {name} is a whole number"))
        values[name] = np.full(2, _inside(bounds))
    if not values or np.isnan(family.support(**values)).any():
        raise ValueError(needs_start.format("its parameters are the ends of its support"))

    class Unstarted(Distribution):
        family_name = family.name
        class_name = "Distribution"

        @classmethod
        def example(cls, columns: tuple[int, ...], options: Options) -> Any:
            return cls(family, **values)

        def check_learnable(self, values: Floats, data: Sequences) -> None:
            _check_support(self, values[:, 0].astype(np.float64), data)
            stand_ins(self, values)[0].check_learnable(values, data)

    return Unstarted


def _check_support(example: Distribution, values: Floats, data: Sequences) -> None:
    family = example.scipy_family
    lower, upper = (min(family.a, 0), max(family.b, 0)) if "scale" in example.parameters else (family.a, family.b)
    rows = np.flatnonzero((values <= lower) | (values >= upper))
    for row in rows[example.log_densities(values[rows], 2)[0] == -np.inf] if len(rows) else ():
        message = (
            f"y has {values[row]} at {data.place_of(row)}, but {example.title()} takes values above {lower:g} and "
            f"below {upper:g}: shift or rescale y, or fit from a start model whose Distribution has a loc"
        )
        raise at(data.place_of(row), ValueError(message))


def stand_ins(example: Distribution, values: Floats) -> list[Elementwise]:
    """Examples of one or two built-in families that can take these observations."""
    family = example.scipy_family
    kinds: tuple[type[Elementwise], ...] = ()
    if family.name in TWINS:
        kinds = (TWINS[family.name].kind,)
    elif isinstance(family, stats.rv_discrete):
        kinds = _OF_COUNTS
    elif family.a >= 0:
        kinds = _OF_FRACTIONS if "scale" not in example.parameters else _OF_AMOUNTS
    able = [kind for kind in kinds if not kind.is_outside_support(values).any()]
    return [kind.example((), Options()) for kind in able or _OF_ANYTHING]


def started(example: Distribution, values: Floats, posterior: Floats) -> Distribution:
    """With each state fitted to its share of the observations, none of which is missing. `posterior` is (T, N)."""
    order = np.argsort(values)
    shares = np.cumsum(posterior[order] + 1e-12, axis=0).T
    levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    samples = np.array([values[order[np.searchsorted(own, levels * own[-1])]] for own in shares])
    # The support may move with the parameters, and leave some observation to no state. Then the extremes go to
    # their own states' samples, or at last to all.
    ends = order[[0, -1]]
    for owners in (np.zeros((len(samples), 2), bool), posterior[ends].max(axis=1) == posterior[ends].T, True):
        samples[:, [0, -1]] = np.where(owners, values[ends], samples[:, [0, -1]])
        start = _fitted(example, samples)
        if np.isfinite(start.log_densities(values, len(samples)).max(axis=0)).all():
            break
    return start


def _fitted(example: Distribution, samples: Floats) -> Distribution:
    """A state for each row. SciPy fits only continuous families, so a discrete one takes M-steps."""
    family = example.scipy_family
    table = np.column_stack([_scipys_fit(example, sample) for sample in samples])
    start = Distribution(family, **dict(zip(example.parameters, table, strict=True)))
    weights = np.eye(len(samples)).repeat(samples.shape[1], axis=1)
    for _ in range(3 if isinstance(family, stats.rv_discrete) else 0):
        start = start.with_table(maximised(start, samples.ravel(), weights, np.ones(table.shape, bool)).table)
    return start


def _scipys_fit(example: Distribution, sample: Floats) -> Floats:
    """A column of the table. SciPy's optimiser has absolute tolerances, so it gets a standardised sample."""
    family = example.scipy_family
    names = example.parameters
    is_circular = family.name == "vonmises"
    centre = float(np.median(sample)) if "loc" in names and not is_circular else 0.0
    unit = float(np.abs(sample - centre).mean() or abs(centre) / 1000 or 1) if "scale" in names else 1.0
    held: dict[str, Any] = {f"f{name}": value for name, value in (("loc", 0), ("scale", 1)) if name not in names}
    named = example.named_parameters()
    found = dict(zip(names, named.table[:, 0], strict=True))
    if isinstance(family, stats.rv_continuous):
        with warnings.catch_warnings(action="ignore"), suppress(ArithmeticError, RuntimeError, ValueError):
            estimates = family.fit((sample - centre) / unit, **held)
            fitted = dict(zip([*shape_names(family), "loc", "scale"], estimates, strict=True))
            if (named.room(np.array([[fitted[name]] for name in names])) > 0).all():
                found = fitted
    found |= {"loc": centre + unit * found.get("loc", 0), "scale": unit * found.get("scale", 1)}
    return np.array([found[name] for name in names])
