"""Counts of outcomes, given their total."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import multinomial
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers, distributions, whole_number
from hmmfast._util.parameters import COLUMNS, Group, probability_rows
from hmmfast._util.table import slots_of
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.learner import Learner, normalised, window_means
from hmmfast.emissions.poisson import is_no_count
from hmmfast.emissions.quantiles import mixture_quantile
from hmmfast.emissions.tails import discrete_tails


class Multinomial(Family):
    """A row of M counts, given its own total. Where some are missing, the others are taken given their total.

    Parameters
    ----------
    probs : (N, M)
        Each row is a state's law of one trial.
    n_trials : int
        The total of a row that is sampled or forecast. No likelihood depends on it; estimators set it to the mean.
    """

    family_name = "multinomial"
    is_discrete = True
    support = "a whole number of at least 0"

    n_states: int
    probs: Floats
    n_trials: int
    _trials: Floats
    """The mean total in each state."""
    tails_see_gaps = True

    def __init__(self, probs: ArrayLike, n_trials: int = 1) -> None:
        probs = distributions("probs", probs, 2)
        n_trials = whole_number("n_trials", n_trials, 1)
        self._set(n_states=len(probs), probs=probs, n_trials=n_trials, _trials=np.full(len(probs), float(n_trials)))

    def _fields(self) -> dict[str, Any]:
        return {"probs": self.probs, "n_trials": self.n_trials}

    @classmethod
    def example(cls, columns: tuple[int, ...], options: Options) -> Self:
        if (n_outcomes := math.prod(columns)) < 2:
            raise ValueError("the multinomial family needs a column of counts for each outcome; y has one column")
        return cls(np.ones((2, n_outcomes)) / n_outcomes)

    def kernel(self, n_states: int) -> multinomial.Multinomial:
        return multinomial.Multinomial(self.probs, self._trials)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return is_no_count(values)

    def complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a multinomial count must be a whole number, at least 0 (NaN is missing)"

    def table(self) -> Floats:
        return np.vstack([self.probs.T, self._trials])

    def with_table(self, table: Floats) -> Self:
        emission = type(self)(table[:-1].T, round(float(np.clip(table[-1].mean(), 1, 2**62))))
        emission._set(_trials=table[-1].copy())
        return emission

    def parameter_groups(self) -> list[Group]:
        return [probability_rows("probs", self.probs, slots_of(self.probs)).over(COLUMNS)]

    def table_gradient(self, statistics: Floats) -> Floats:
        return np.vstack([ratio(statistics[:-1], self.probs.T), np.zeros(self.n_states)])

    def moments(self) -> tuple[Floats, Floats]:
        return self.n_trials * self.probs, self.n_trials * self.probs * (1 - self.probs)

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        from scipy.stats import binom

        law = binom(self.n_trials, self.probs)
        return mixture_quantile(level, laws, lambda x: (law.logcdf(x[:, None]), law.logsf(x[:, None])), self.width())

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """Of each count's binomial law."""
        from scipy.stats import binom

        is_seen = values == values
        counts = np.where(is_seen, values, 0)
        shares = ratio(self.probs * is_seen, (self.probs * is_seen).sum(axis=2, keepdims=True))
        return discrete_tails(binom(counts.round().sum(axis=2, keepdims=True), shares), counts)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Integers:
        return rng.multinomial(self.n_trials, self.probs.take(states, axis=0))


class MultinomialLearner(Learner, family=Multinomial):
    """The last row of a table is the mean number of trials."""

    example: Multinomial

    def __init__(self, example: Multinomial, sample: Floats) -> None:
        super().__init__(example, sample)
        self.is_counted = np.arange(self.size)[:, None] < self.size - 1
        self.overall = normalised(window_means(sample[None], 1, 0.5)[0].T)

    def local(self, windows: Floats) -> Floats:
        means = window_means(windows, 0, 1e-9)[0].T
        width = windows.shape[1]
        probs = normalised(means + self.overall * max(1 / width, 0.1))
        return np.vstack([probs, np.maximum(means.sum(axis=0), 1)])

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        trials = share * left[-1:] + (1 - share) * right[-1:]
        return np.concatenate([super().pooled(left[:-1], right[:-1], share * left[-1:] / trials), trials])

    def entropy(self, table: Floats) -> Floats:
        return table[-1] * super().entropy(table[:-1])

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return np.vstack(
            [normalised(table[:-1] * np.exp(0.4 * noise[:-1] / np.sqrt(table[:-1] * table[-1] + 1))), table[-1]]
        )

    def order(self, table: Floats) -> Integers:
        return np.argsort(np.arange(len(table) - 1) @ table[:-1], kind="stable")
