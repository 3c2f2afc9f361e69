"""Learning rates of counts."""

import numpy as np

from hmmfast._checks import Floats
from hmmfast.emissions.poisson import Poisson
from hmmfast.learning.families.base import Family, window_means


class PoissonFamily(Family):
    example: Poisson

    def emission(self, raw: Floats) -> Poisson:
        return Poisson(raw.T.reshape(-1, *self.example.rates.shape[1:]))

    def local(self, windows: Floats) -> Floats:
        overall = window_means(windows.reshape(1, -1, windows.shape[2]), 1, 1)[0]
        return window_means(windows, np.minimum(overall, 1), 0.5)[0].T

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return raw * np.exp(0.5 * noise / np.linalg.norm(noise, axis=0) / np.sqrt(raw + 1))
