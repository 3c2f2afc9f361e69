"""Log-densities of scipy.stats families, for a block of observations in every state, without SciPy's overheads.

Parameters come as a dict of (N, 1) arrays, and results are (N, T). A short cut may give anything that is not finite
outside the support or on its edge, and SciPy is then asked about those observations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hmmcore.laws import direct
from hmmfast._util.checks import Floats
from hmmfast.emissions.beta import Beta
from hmmfast.emissions.elementwise import Elementwise, law_named
from hmmfast.emissions.gamma import Gamma, LogNormal, Weibull
from hmmfast.emissions.negative_binomial import NegativeBinomial
from hmmfast.emissions.student_t import StudentT
from hmmfast.emissions.von_mises import VonMises

Values = dict[str, Floats]


class Form:
    """Of any continuous family, for the observations `y`."""

    def __init__(self, family: Any, y: Floats) -> None:
        self.family = family
        self.y = y

    def __call__(self, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            densities = self.interior(values)
            if not np.isfinite(densities.sum()):
                odd = np.flatnonzero(~np.isfinite(densities).all(axis=0))
                scipys = self.family.logpmf if isinstance(self.family, stats.rv_discrete) else self.family.logpdf
                densities[:, odd] = scipys(self.y[odd], **values)
        return densities

    def standardised(self, values: Values) -> Floats:
        deviates = self.y - values.get("loc", np.zeros_like(next(iter(values.values()))))
        if "scale" in values:
            deviates /= values["scale"]
        return deviates

    def interior(self, values: Values) -> Floats:
        """Through `_logpdf`, which a family defines for the inside of its standard support."""
        if type(self.family).logpdf is not stats.rv_continuous.logpdf:
            return self.family.logpdf(self.y, **values)
        shapes = [values[name] for name in shape_names(self.family)]
        result = self.standardised(values)
        ends = (np.broadcast_to(end, (len(result), 1))[:, 0] for end in self.family.support(*shapes))
        for row, low, high, *own in zip(result, *ends, *shapes, strict=True):
            if low < row.min() and row.max() < high:
                row[:] = self.family._logpdf(row, *own)
                continue
            is_inside = (low < row) & (row < high)
            densities = self.family._logpdf(row[is_inside], *own) if is_inside.any() else ()
            row[:] = np.nan
            row[is_inside] = densities
        if "scale" in values:
            result -= np.log(values["scale"])
        return result

    def totals(self, weights: Floats) -> Callable[[Values], Floats] | None:
        """Each state's weighted sum, from statistics whose size does not grow with T; if there are such."""
        return None


class Discrete(Form):
    """Of any discrete family. Each value that occurs is evaluated once."""

    def __init__(self, family: Any, y: Floats) -> None:
        super().__init__(family, y)
        low = y.min()
        high = y.max()
        if high - low < len(y) and np.array_equal(y, np.floor(y)):
            self.levels = low + np.arange(high - low + 1)
            self.codes = (y - low).astype(np.intp)
        else:
            self.levels, self.codes = np.unique(y, return_inverse=True)

    def _by_level(self, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(np.isinf(self.levels), -np.inf, self.family.logpmf(self.levels, **values))

    def __call__(self, values: Values) -> Floats:
        return self._by_level(values).take(self.codes, axis=1, mode="clip")

    def totals(self, weights: Floats) -> Callable[[Values], Floats]:
        counts = np.array([np.bincount(self.codes, row, len(self.levels)) for row in weights])
        return lambda values: (counts * np.where(counts > 0, self._by_level(values), 0)).sum(axis=1)


class Twin(NamedTuple):
    """A built-in family that has the same densities, as long as only these parameters are given."""

    kind: type[Elementwise]
    allowed: set[str]
    convert: Callable[..., tuple[Any, ...]]
    """From SciPy's parameters to its own."""


TWINS = {
    "beta": Twin(Beta, {"a", "b"}, lambda a, b: (a / (a + b), a + b)),
    "cauchy": Twin(StudentT, {"loc", "scale"}, lambda loc=0, scale=1: (loc, scale, 1)),
    "gamma": Twin(Gamma, {"a", "scale"}, lambda a, scale=1: (a * scale, a)),
    "lognorm": Twin(LogNormal, {"s", "scale"}, lambda s, scale=1: (np.log(scale), s * s)),
    "nbinom": Twin(NegativeBinomial, {"n", "p"}, lambda n, p: (n * (1 - p) / p, n)),
    "t": Twin(StudentT, {"df", "loc", "scale"}, lambda df, loc=0, scale=1: (loc, scale, df)),
    "vonmises": Twin(VonMises, {"kappa", "loc"}, lambda kappa, loc=0: (loc, kappa)),
    "weibull_min": Twin(Weibull, {"c", "scale"}, lambda c, scale=1: (scale, c)),
}


class Compiled(Form):
    """Of a family that has a twin."""

    def interior(self, values: Values) -> Floats:
        twin = TWINS[self.family.name]
        parameters = np.hstack(np.broadcast_arrays(*twin.convert(**values))).T.astype(np.float64, order="C")
        return direct.log_densities(law_named(twin.kind.law), parameters, np.ascontiguousarray(self.y, np.float64))


class CompiledDiscrete(Discrete):
    def _by_level(self, values: Values) -> Floats:
        return Compiled(self.family, self.levels)(values)


def shape_names(family: Any) -> list[str]:
    return (family.shapes or "").replace(",", " ").split()


def form_of(family: Any, name: str | None, given: set[str]) -> type[Form]:
    """`name` is the family's in scipy.stats, if it is from there."""
    has_twin = name in TWINS and given <= TWINS[name].allowed
    if isinstance(family, stats.rv_discrete):
        return CompiledDiscrete if has_twin else Discrete
    return Compiled if has_twin else Form
