"""Counts of outcomes, given their total."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import multinomial
from hmmfast._checks import Floats, Integers, distributions, whole_number
from hmmfast._parameters import Group, probability_rows
from hmmfast.emissions.base import Emission, ratio, slots_of
from hmmfast.emissions.poisson import is_no_count


class Multinomial(Emission):
    """A row of M counts, given its own total. Where some are missing, the others are taken given their total.

    Parameters
    ----------
    probs : (N, M)
        Each row is a state's law of one trial.
    n_trials : int
        The total of a row that is sampled or forecast. No likelihood depends on it; estimators set it to the mean.
    """

    n_states: int
    probs: Floats
    n_trials: int
    _trials: Floats
    """The mean total in each state."""
    _tails_see_gaps = True

    def __init__(self, probs: ArrayLike, n_trials: int = 1) -> None:
        probs, n_trials = distributions("probs", probs, 2), whole_number("n_trials", n_trials, 1)
        self._set(n_states=len(probs), probs=probs, n_trials=n_trials, _trials=np.full(len(probs), float(n_trials)))

    def _fields(self) -> dict[str, Any]:
        return {"probs": self.probs, "n_trials": self.n_trials}

    def _kernel(self, n_states: int) -> multinomial.Multinomial:
        return multinomial.Multinomial(self.probs, self._trials)

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.multinomial import MultinomialFamily

        return MultinomialFamily(self, sample)

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        return is_no_count(values)

    def _complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a multinomial count must be a whole number, at least 0 (NaN is missing)"

    def _raw(self) -> Floats:
        return np.vstack([self.probs.T, self._trials])

    def _with_raw(self, raw: Floats) -> Self:
        emission = type(self)(raw[:-1].T, round(float(np.clip(raw[-1].mean(), 1, 2**62))))
        emission._set(_trials=raw[-1].copy())
        return emission

    def _groups(self) -> list[Group]:
        return [probability_rows("probs", self.probs, slots_of(self.probs))]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return np.vstack([ratio(statistics[:-1], self.probs.T), np.zeros(self.n_states)])

    def _moments(self) -> tuple[Floats, Floats]:
        return self.n_trials * self.probs, self.n_trials * self.probs * (1 - self.probs)

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """Of each count's binomial law."""
        from scipy.stats import binom

        is_seen = values == values
        counts = np.where(is_seen, values, 0)
        shares = ratio(self.probs * is_seen, (self.probs * is_seen).sum(axis=2, keepdims=True))
        law = binom(counts.sum(axis=2, keepdims=True), shares)
        half = law.logpmf(counts) - np.log(2)
        return np.logaddexp(law.logcdf(counts - 1), half), np.logaddexp(law.logsf(counts), half)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Integers:
        return rng.multinomial(self.n_trials, self.probs.take(states, axis=0))
