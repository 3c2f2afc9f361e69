"""Learning laws of symbols."""

import numpy as np

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.categorical import Categorical
from hmmfast.learning.families.base import Family, normalised


class CategoricalFamily(Family):
    example: Categorical

    def emission(self, raw: Floats) -> Categorical:
        return Categorical(raw.T, self.example.symbols)

    def local(self, windows: Floats) -> Floats:
        n_windows, n_symbols = len(windows), self.example.probs.shape[1]
        window, step = np.nonzero(windows[:, :, 0] == windows[:, :, 0])
        cells = windows[window, step, 0].astype(np.intp) * n_windows + window
        counts = np.bincount(cells, minlength=n_symbols * n_windows).reshape(n_symbols, n_windows)
        overall = counts.sum(axis=1, keepdims=True) + 0.5
        return normalised(counts + overall * (max(1, 0.1 * windows.shape[1]) / overall.sum()))

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return normalised(raw * np.exp(0.4 * noise))

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Each symbol goes mostly to one state."""
        overall = self.local(self.sample[None, :8192])
        return normalised(overall * (rng.dirichlet(np.full(local.shape[1], 0.3), len(local)) + 0.01))

    def order(self, raw: Floats) -> Integers:
        return np.argsort(np.arange(len(raw)) @ raw, kind="stable")

    def distance(self, left: Floats, right: Floats) -> float:
        return float((left != right).mean())
