"""Learning laws of trials. The last row of a table is the mean number of trials."""

from typing import Any

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.multinomial import Multinomial
from hmmfast.learning.families.base import Family, normalised, window_means


class MultinomialFamily(Family):
    example: Multinomial

    def __init__(self, example: Multinomial, sample: Floats) -> None:
        super().__init__(example, sample)
        self.is_counted = np.arange(self.size)[:, None] < self.size - 1
        self.overall = normalised(window_means(sample[None], 1, 0.5)[0].T)

    def emission(self, raw: Floats) -> Multinomial:
        return self.example._with_raw(raw)

    def local(self, windows: Floats) -> Floats:
        means, width = window_means(windows, 0, 1e-9)[0].T, windows.shape[1]
        probs = normalised(means + self.overall * max(1 / width, 0.1))
        return np.vstack([probs, np.maximum(means.sum(axis=0), 1)])

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        trials = share * left[-1:] + (1 - share) * right[-1:]
        return np.concatenate([super().pooled(left[:-1], right[:-1], share * left[-1:] / trials), trials])

    def entropy(self, raw: Floats) -> Floats:
        return raw[-1] * super().entropy(raw[:-1])

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return np.vstack([normalised(raw[:-1] * np.exp(0.4 * noise[:-1] / np.sqrt(raw[:-1] * raw[-1] + 1))), raw[-1]])

    def order(self, raw: Floats) -> Integers:
        return np.argsort(np.arange(len(raw) - 1) @ raw[:-1], kind="stable")
