"""Each element-wise family, with three states' parameters and its law by SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import hmmfast as hf
from own_families import STICKY


class Link(NamedTuple):
    forth: Callable
    back: Callable


SAME, LOG, LOGIT = Link(np.positive, np.positive), Link(np.log, np.exp), Link(special.logit, special.expit)


class Case(NamedTuple):
    make: Callable
    parameters: list
    links: list
    law: Callable
    """From the parameters to something with `log_density` and `below`."""

    def model(self, parameters=None):
        return hf.HMM(STICKY, self.make(*(self.parameters if parameters is None else parameters)))


class Frozen(NamedTuple):
    law: object

    def log_density(self, y):
        return self.law.logpmf(y) if hasattr(self.law, "pmf") else self.law.logpdf(y)

    def below(self, y):
        """With half of equality."""
        if self.law.dist.name == "vonmises":
            return self.law.cdf(y) - self.law.cdf(-np.pi)
        return self.law.cdf(y) - (self.law.pmf(y) / 2 if hasattr(self.law, "pmf") else 0)


class Inflated(NamedTuple):
    zero: np.ndarray
    inner: Frozen

    def log_density(self, y):
        with np.errstate(all="ignore"):
            own = np.log1p(-self.zero) + self.inner.log_density(y)
            at_zero = np.logaddexp(np.log(self.zero), own if hasattr(self.inner.law, "pmf") else -np.inf)
        return np.where(y == 0, at_zero, own)

    def below(self, y):
        return self.zero * np.where(y == 0, 0.5, 1) + (1 - self.zero) * self.inner.below(y)


def _case(make, parameters, links, law):
    return Case(make, [np.array(own, float) for own in parameters], links, lambda *own: Frozen(law(*own)))


def _inflated(case):
    return Case(
        lambda zero, *own: hf.ZeroInflated(zero, case.make(*own)),
        [np.array([0.3, 0.05, 0.15]), *case.parameters],
        [LOGIT, *case.links],
        lambda zero, *own: Inflated(zero, case.law(*own)),
    )


CASES = {
    "bernoulli": _case(hf.Bernoulli, [[0.05, 0.5, 0.95]], [LOGIT], stats.bernoulli),
    "poisson": _case(hf.Poisson, [[2, 9, 30]], [LOG], stats.poisson),
    "negative_binomial": _case(
        hf.NegativeBinomial, [[2, 15, 90], [1.5, 5, 20]], [LOG, LOG], lambda m, s: stats.nbinom(s, s / (s + m))
    ),
    "student_t": _case(
        hf.StudentT, [[-4, 0.5, 6], [1, 0.5, 2], [3, 5, 2]], [SAME, LOG, LOG], lambda m, s, v: stats.t(v, m, s)
    ),
    "gamma": _case(hf.Gamma, [[0.5, 4, 30], [0.7, 6, 20]], [LOG, LOG], lambda m, k: stats.gamma(k, scale=m / k)),
    "weibull": _case(hf.Weibull, [[0.5, 4, 12], [0.8, 3, 9]], [LOG, LOG], lambda s, k: stats.weibull_min(k, scale=s)),
    "log_normal": _case(
        hf.LogNormal, [[-1, 1, 4], [1, 0.1, 0.5]], [SAME, LOG], lambda m, v: stats.lognorm(v**0.5, scale=np.exp(m))
    ),
    "beta": _case(hf.Beta, [[0.1, 0.5, 0.9], [6, 30, 12]], [LOGIT, LOG], lambda m, p: stats.beta(m * p, p - m * p)),
    "von_mises": _case(hf.VonMises, [[-1.5, 0.5, 3.1], [30, 2, 6]], [SAME, LOG], lambda m, k: stats.vonmises(k, m)),
}
CASES |= {
    f"zero_inflated_{name}": _inflated(CASES[name])
    for name in ("gamma", "weibull", "log_normal", "beta", "poisson", "negative_binomial")
}


def forms_of(case):
    """Its parameters on one column and on two, and with each in turn shared."""
    columns = [np.column_stack([own, own[::-1]]) for own in case.parameters]
    yield case.parameters
    yield columns
    for at in range(len(columns) if len(columns) > 1 else 0):
        for whole, shared in ((case.parameters, case.parameters[at][1:2]), (columns, columns[at][:1])):
            yield [*whole[:at], shared, *whole[at + 1 :]]
    if len(columns) > 1:
        yield [np.array(case.parameters[0][1]), *columns[1:]]


def reference_log_densities(case, parameters, y):
    """(T, N)."""
    terms = case.law(*parameters).log_density(y[:, None])
    terms = np.where(np.isnan(y[:, None]), 0, terms)
    return terms.sum(axis=2) if y.ndim == 2 else terms
