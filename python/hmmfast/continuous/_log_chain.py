"""A finite chain held in logarithms, for data that forces a step too unlikely to be held as a probability."""

from typing import NamedTuple

import numpy as np

from hmmcore.continuous.log_product import PADDING, log_product
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.viterbi import viterbi_forward
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers


class Forward(NamedTuple):
    log_likelihoods: Floats
    """One for each sequence."""
    log_filtered: Floats
    log_predicted: Floats
    """The weight of each state before its observation, which need not sum to one."""


class _Step:
    """Applies one matrix, whose rows are the targets, to vector after vector."""

    def __init__(self, log_matrix: Floats) -> None:
        n = len(log_matrix)
        self._matrix = np.full((n, n + -n % PADDING), -np.inf)
        self._matrix[:, :n] = log_matrix
        self._vector = np.full(self._matrix.shape[1], -np.inf)

    def apply(self, log_vector: Floats, out: Floats) -> None:
        self._vector[: len(log_vector)] = log_vector
        log_product(self._matrix, self._vector, out)


def _log_sum(logs: Floats) -> float:
    top = logs.max()
    return float(top + np.log(np.exp(logs - top).sum()))


def laws(log_weights: Floats) -> Floats:
    """Each row of (T, N) logarithms as probabilities."""
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


class LogChain(NamedTuple):
    """Every state has weight one at the start of a sequence, and the data must be possible."""

    log_steps: Floats
    """(N, N): the weight of state j after state i."""
    log_densities: Sequences
    """(T, N)."""

    def forward(self) -> Forward:
        log_densities = self.log_densities.values
        step = _Step(self.log_steps.T)
        log_filtered = np.empty(log_densities.shape)
        log_predicted = np.zeros(log_densities.shape)
        log_likelihoods = np.zeros(len(self.log_densities.bounds) - 1)
        for sequence, rows in enumerate(self.log_densities.slices()):
            for t in range(rows.start, rows.stop):
                if t > rows.start:
                    step.apply(log_filtered[t - 1], log_predicted[t])
                level = log_densities[t].max()
                joint = log_predicted[t] + (log_densities[t] - level)
                normaliser = _log_sum(joint)
                log_filtered[t] = joint - normaliser
                log_likelihoods[sequence] += level + normaliser
        return Forward(log_likelihoods, log_filtered, log_predicted)

    def posterior(self, forward: Forward) -> Floats:
        log_densities = self.log_densities.values
        step = _Step(self.log_steps)
        log_future = np.zeros(log_densities.shape)
        for rows in self.log_densities.slices():
            for t in reversed(range(rows.start + 1, rows.stop)):
                ahead = log_future[t] + (log_densities[t] - log_densities[t].max())
                step.apply(ahead - ahead.max(), log_future[t - 1])
        return laws(forward.log_filtered + log_future)

    def viterbi(self, workers: int) -> tuple[Floats, Integers]:
        """The log-weight of each sequence's best path, and the paths."""
        data = self.log_densities
        n = len(self.log_steps)
        levels = data.values.max(axis=1)
        states = np.empty(len(data.values), np.int64)
        levelled = data.values - levels[:, None]
        log_weights = viterbi_forward(
            self.log_steps, np.zeros(n), Precomputed(n), levelled, data.bounds, workers, states, prefers_last=False
        )
        return log_weights + np.array([levels[rows].sum() for rows in data.slices()]), states
