"""Pieces for data that breaks a model's assumptions."""

import numpy as np
from scipy.optimize import linear_sum_assignment

STICKY = [[0.98, 0.02], [0.02, 0.98]]


def chain(rng, n_states, n_steps, stay=0.98):
    return ((rng.random(n_steps) > stay) * rng.integers(1, n_states, n_steps)).cumsum() % n_states


def accuracy(found, true):
    """The share of steps on which two paths agree, under the best renumbering."""
    table = np.zeros((max(found.max(), true.max()) + 1,) * 2)
    np.add.at(table, (found, true), 1)
    return table[linear_sum_assignment(-table)].sum() / len(true)
