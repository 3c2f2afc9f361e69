"""States that are known at some steps, or at all of them, and the starts that they give."""

from typing import Any

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._data.state_labels import lined_up_with
from hmmfast._util.checks import Floats
from hmmfast.emissions.learner import Learner
from hmmfast.model import model_of
from hmmfast.transitions.form import ChainForm


def known_labels(known_states: Any, data: Sequences) -> Floats:
    """A state or NaN for each step, from numbered Sequences or from such an array in the order of the user's rows."""
    states = lined_up_with(known_states if isinstance(known_states, Sequences) else Sequences(known_states), data)
    return np.where(states < 0, np.nan, states)


def is_supervised(labels: Floats, n_states: int) -> bool:
    """Whether the labels leave nothing to search for: they are at every step, or at most and name every state."""
    known = labels[labels == labels]
    return len(known) == len(labels) or (2 * len(known) >= len(labels) and len(np.unique(known)) == n_states)


def counted_starts(
    learner: Learner, data: Sequences, labels: Floats, form: Floats, rng: "np.random.Generator"
) -> list[Floats]:
    """From the labelled steps alone. There is one, unless the components of a mixture are still to be found."""
    starts = [_refitted(learner, data, labels, form, None)]
    return starts + [_refitted(learner, data, labels, form, rng) for _ in range(learner.n_inner_starts)]


def matched_starts(learner: Learner, data: Sequences, labels: Floats, table: Floats, chain: ChainForm) -> list[Floats]:
    """An unsupervised fit renumbered to agree with the labels, and the same with each labelled state refitted."""
    from scipy.optimize import linear_sum_assignment

    n = table.shape[1]
    known = np.flatnonzero(labels == labels)
    model = model_of(table, learner.example, False, form=chain)
    posterior = model.core.smooth(data, 0).posterior[known]
    agreement = np.array([posterior[labels[known] == state].sum(axis=0) for state in range(n)])
    matched = chain.renumbered(table, linear_sum_assignment(agreement, maximize=True)[1])
    return [matched, _refitted(learner, data, labels, matched, None)]


def _refitted(
    learner: Learner, data: Sequences, labels: Floats, table: Floats, shuffle: "np.random.Generator | None"
) -> Floats:
    """`table` with each labelled state's emission estimated from its own steps, in their order or shuffled."""
    refitted = table.copy()
    emission = refitted[-1 - learner.size : -1]
    for state in np.unique(labels[labels == labels]).astype(int):
        rows = np.flatnonzero(labels == state)
        window = np.asarray(data.values[rows if shuffle is None else shuffle.permutation(rows)], np.float64)
        emission[:, state] = learner.local(window.reshape(1, len(window), -1)[:, :, : learner.sample.shape[1]])[:, 0]
    learner.tied(emission)
    return refitted
