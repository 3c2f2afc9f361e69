"""States that are known at some steps, or at all of them, and the starts that they give."""

from typing import Any

import numpy as np

from hmmfast._checks import Floats, require
from hmmfast._sequences import Sequences, gather
from hmmfast.learning.families import Family
from hmmfast.learning.search import renumbered
from hmmfast.model import model_of


def known_labels(known_states: Any, data: Sequences, n_states: int) -> Floats:
    """A state or NaN for each step."""
    labels = gather(known_states, name="known_states").values.astype(np.float64)
    if labels.shape != (len(data.values),):
        raise ValueError(f"known_states has shape {labels.shape}, but y has {len(data.values)} observations")
    labels[labels == -1] = np.nan
    is_valid = np.isnan(labels) | np.isin(labels, np.arange(n_states))
    require(is_valid, "known_states", labels, f"a state from 0 to {n_states - 1}, or -1 or NaN")
    return labels


def is_supervised(labels: Floats, n_states: int) -> bool:
    """Whether the labels leave nothing to search for: they are at every step, or at most and name every state."""
    known = labels[labels == labels]
    return len(known) == len(labels) or (2 * len(known) >= len(labels) and len(np.unique(known)) == n_states)


def counted_starts(
    family: Family, data: Sequences, labels: Floats, form: Floats, rng: "np.random.Generator"
) -> list[Floats]:
    """From the labelled steps alone. There is one, unless the components of a mixture are still to be found."""
    starts = [_refitted(family, data, labels, form, None)]
    return starts + [_refitted(family, data, labels, form, rng) for _ in range(family.n_inner_starts)]


def matched_starts(family: Family, data: Sequences, labels: Floats, raw: Floats) -> list[Floats]:
    """An unsupervised fit renumbered to agree with the labels, and the same with each labelled state refitted."""
    from scipy.optimize import linear_sum_assignment

    n, known = raw.shape[1], np.flatnonzero(labels == labels)
    model = model_of(raw, family.emission(raw[n:-1]), False)
    posterior = model._smooth(data, None).posterior[known]
    agreement = np.array([posterior[labels[known] == state].sum(axis=0) for state in range(n)])
    matched = renumbered(raw, linear_sum_assignment(agreement, maximize=True)[1])
    return [matched, _refitted(family, data, labels, matched, None)]


def _refitted(
    family: Family, data: Sequences, labels: Floats, raw: Floats, shuffle: "np.random.Generator | None"
) -> Floats:
    """`raw` with each labelled state's emission estimated from its own steps, in their order or shuffled."""
    n, refitted = raw.shape[1], raw.copy()
    for state in np.unique(labels[labels == labels]).astype(int):
        rows = np.flatnonzero(labels == state)
        window = np.asarray(data.values[rows if shuffle is None else shuffle.permutation(rows)], np.float64)
        refitted[n:-1, state] = family.local(window.reshape(1, len(window), -1))[:, 0]
    family.tied(refitted[n:-1])
    return refitted
