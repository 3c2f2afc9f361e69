"""Log-densities of scipy.stats families, for a block of observations in every state, without SciPy's overheads.

Parameters come as a dict of (N, 1) arrays, and results are (N, T). A short cut may give anything that is not finite
outside the support or on its edge, and SciPy is then asked about those observations.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from hmmfast._util.checks import Floats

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
                densities[:, odd] = self.family.logpdf(self.y[odd], **values)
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


class StudentT(Form):
    def interior(self, values: Values) -> Floats:
        df = values["df"]
        result = self.standardised(values)
        result *= result
        result *= 1 / df
        np.log1p(result, out=result)
        result *= -(df + 1) / 2
        result += np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df) / values.get("scale", 1))
        return result


class Cauchy(StudentT):
    def interior(self, values: Values) -> Floats:
        return super().interior(values | {"df": np.ones_like(next(iter(values.values())))})


class OfLogs(Form):
    @cached_property
    def logs(self) -> Floats:
        return np.log(self.y)


class LogNormal(OfLogs):
    def interior(self, values: Values) -> Floats:
        s = values["s"]
        result = self.logs - np.log(values.get("scale", np.ones_like(s)))
        result *= result
        result *= -0.5 / s**2
        result -= self.logs
        result -= np.log(s * np.sqrt(2 * np.pi))
        return result


class Weibull(OfLogs):
    def interior(self, values: Values) -> Floats:
        c = values["c"]
        result = self.logs - np.log(values.get("scale", np.ones_like(c)))
        result *= c
        for row in result:
            row -= np.exp(row) + self.logs
        result += np.log(c)
        return result


class Linear(Form):
    """An exponential family: a constant, plus a coefficient times each feature of y."""

    def features(self) -> list[Floats]:
        raise NotImplementedError

    def coefficients(self, values: Values) -> list[Any]:
        """For each feature, and then the constant."""
        raise NotImplementedError

    @cached_property
    def _features(self) -> list[Floats]:
        with np.errstate(all="ignore"):
            return self.features()

    def interior(self, values: Values) -> Floats:
        first, second, constant = self.coefficients(values)
        result = first * self._features[0]
        for row, coefficient in zip(result, np.broadcast_to(second, constant.shape), strict=True):
            row += coefficient * self._features[1]
        result += constant
        return result

    def totals(self, weights: Floats) -> Callable[[Values], Floats] | None:
        with np.errstate(all="ignore"):
            sums = [*(np.einsum("it,t->i", weights, feature) for feature in self._features), weights.sum(axis=1)]
        if not np.isfinite(sums).all():
            return None
        return lambda values: (np.hstack(np.broadcast_arrays(*self.coefficients(values))).T * sums).sum(axis=0)


class Gamma(Linear):
    def features(self) -> list[Floats]:
        return [np.log(self.y), self.y]

    def coefficients(self, values: Values) -> list[Any]:
        a = values["a"]
        scale = values.get("scale", 1.0)
        return [a - 1, -1 / scale, -special.gammaln(a) - a * np.log(scale)]


class Beta(Linear):
    def features(self) -> list[Floats]:
        return [np.log(self.y), np.log1p(-self.y)]

    def coefficients(self, values: Values) -> list[Any]:
        return [values["a"] - 1, values["b"] - 1, -special.betaln(values["a"], values["b"])]


class VonMises(Linear):
    def features(self) -> list[Floats]:
        """cos y - 1 and sin y, from the tangent of half the angle, which NumPy takes many times faster."""
        tangent = np.tan(self.y / 2)
        sine = 2 * tangent / (1 + tangent * tangent)
        return [-tangent * sine, sine]

    def coefficients(self, values: Values) -> list[Any]:
        kappa = values["kappa"]
        loc = values.get("loc", 0.0)
        constant = kappa * special.cosm1(loc) - np.log(2 * np.pi * special.i0e(kappa))
        return [kappa * np.cos(loc), kappa * np.sin(loc), constant]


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


class NegativeBinomial(Discrete):
    def _by_level(self, values: Values) -> Floats:
        """For a large n, by the difference of Stirling's series. SciPy's own form cancels just where a fit needs it."""
        n = values["n"]
        p = values["p"]
        k = self.levels
        with np.errstate(all="ignore"):
            series = k * np.log(n) + ((n + k - 0.5) * np.log1p(k / n) - k) + (_stirling(n + k) - _stirling(n))
            rising = np.where(n > 100, series, special.gammaln(n + k) - special.gammaln(n))
            densities = rising - special.gammaln(k + 1) + n * np.log(p) + special.xlog1py(k, -p)
        return np.where((k >= 0) & (k < np.inf) & (k == np.floor(k)), densities, -np.inf)


def _stirling(x: Floats) -> Floats:
    """log Gamma(x), less its leading terms, for x above 100."""
    return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x


# For each family with a form of its own, the parameters that the form allows for.
_FORMS: dict[str, tuple[type[Form], set[str]]] = {
    "beta": (Beta, {"a", "b"}),
    "cauchy": (Cauchy, {"loc", "scale"}),
    "gamma": (Gamma, {"a", "scale"}),
    "lognorm": (LogNormal, {"s", "scale"}),
    "nbinom": (NegativeBinomial, {"n", "p"}),
    "t": (StudentT, {"df", "loc", "scale"}),
    "vonmises": (VonMises, {"kappa", "loc"}),
    "weibull_min": (Weibull, {"c", "scale"}),
}


def shape_names(family: Any) -> list[str]:
    return (family.shapes or "").replace(",", " ").split()


def form_of(family: Any, name: str | None, given: set[str]) -> type[Form]:
    """`name` is the family's in scipy.stats, if it is from there."""
    general = Discrete if isinstance(family, stats.rv_discrete) else Form
    form, allowed = _FORMS.get(name or "", (general, given))
    return form if given <= allowed else general
