"""What a fit is told beyond the data: fixed parameters, a shared variance, and states that are known."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hmmfast._checks import Floats, require
from hmmfast._sequences import Sequences, gather
from hmmfast.emissions.gaussian import Normal
from hmmfast.learning.em import Mask
from hmmfast.learning.families import Family
from hmmfast.learning.search import renumbered
from hmmfast.model import HMM, model_of


def read_fixed(fixed: Any, model: HMM) -> tuple[Mask, list[str]]:
    """Which of the model's parameters `fixed` picks, and the names in it that pick none."""
    if isinstance(fixed, Mapping) or not isinstance(fixed, Iterable | None):
        raise TypeError(f"fixed must be names, positions or a mask, with the values in the start model, not {fixed!r}")
    items = [fixed] if isinstance(fixed, str) else [] if fixed is None else list(fixed)
    is_fixed = np.zeros(len(model.parameters), bool)
    if not all(isinstance(item, str) for item in items):
        try:
            is_fixed[np.asarray(items)] = True
        except IndexError:
            raise ValueError(f"fixed is {fixed!r}, which does not index the {len(is_fixed)} parameters") from None
        return is_fixed, []
    names = [name.replace(" ", "") for name in model.parameter_names] if items else []
    others = []
    for item in items:
        picked = [item.replace(" ", "") in (name, name.partition("[")[0]) for name in names]
        is_fixed |= np.array(picked, bool)
        if not any(picked):
            others.append(item)
    return is_fixed, others


def free_mask(start: HMM | None, fixed: Any, raw: Floats) -> Mask:
    """Which raw numbers a fit may change. Zeros aside: those are never changed."""
    is_free = np.ones(raw.shape, bool)
    if start is None or fixed is None:
        return is_free
    n, (is_fixed, others) = start.n_states, read_fixed(fixed, start)
    parts: dict[str, slice | int] = {"transition": np.s_[:n], "emission": np.s_[n:-1], "initial": np.s_[-1]}
    for name in others:
        if name not in parts:
            raise ValueError(
                f"fixed has {name!r}, which is not one of parameter_names, their stems, or {', '.join(parts)}"
            )
        is_free[parts[name]] = False
    rows, columns, values = start._parameters.jacobian()
    is_free.flat[rows[is_fixed[columns] & (values > 0)]] = False
    return is_free


def with_shared_variance(model: HMM) -> HMM:
    if not isinstance(model.emission, Normal):
        raise ValueError(f"shared_variance is for Gaussian emissions, not {type(model.emission).__name__}")
    return HMM(model.transition, model.emission._with_shared_variance(), model._fields()["initial"])


def known_labels(known_states: Any, data: Sequences, n_states: int) -> Floats:
    """A state or NaN for each step."""
    labels = gather(known_states).values.astype(np.float64)
    if labels.shape != (len(data.values),):
        raise ValueError(f"known_states has shape {labels.shape}, but y has {len(data.values)} observations")
    labels[labels == -1] = np.nan
    is_valid = np.isnan(labels) | np.isin(labels, np.arange(n_states))
    require(is_valid, "known_states", labels, f"a state from 0 to {n_states - 1}, or -1 or NaN")
    return labels


def labelled_start(family: Family, data: Sequences, labels: Floats, raw: Floats) -> list[Floats]:
    """An unsupervised fit renumbered to agree with the labels, and the same with each labelled state refitted."""
    from scipy.optimize import linear_sum_assignment

    n, known = raw.shape[1], np.flatnonzero(labels == labels)
    model = model_of(raw, family.emission(raw[n:-1]), False)
    posterior = model._smooth(data, None).posterior[known]
    agreement = np.array([posterior[labels[known] == state].sum(axis=0) for state in range(n)])
    matched = renumbered(raw, linear_sum_assignment(agreement, maximize=True)[1])
    refitted = matched.copy()
    for state in np.unique(labels[known]).astype(int):
        window = np.asarray(data.values[labels == state], np.float64)
        refitted[n:-1, state] = family.local(window.reshape(1, len(window), -1))[:, 0]
    family.tied(refitted[n:-1])
    return [matched, refitted]
