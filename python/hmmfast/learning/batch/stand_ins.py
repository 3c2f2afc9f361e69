"""Starts for a model with a family of scipy.stats, from fits in which a built-in family stands in for it."""

from collections.abc import Callable

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.emissions.distribution import Distribution
from hmmfast.emissions.family import Family
from hmmfast.emissions.independent import Independent
from hmmfast.learning.batch.training import Training
from hmmfast.model import HMM, model_of

_ALIKE = 0.02  # the mean change of a posterior, under which two fits have found the same states


def _joined(parts: list[Family]) -> Family:
    return Independent(*parts) if len(parts) > 1 else parts[0]


def starts_from_stand_ins(training: Training, fit: Callable[[Training], HMM], workers: int) -> list[HMM]:
    """One or two. `fit` searches for the best model of a compiled family."""
    from hmmfast.emissions.scipy_starts import stand_ins, started

    rows = training.data.values.reshape(len(training.data.values), -1)
    parts = [part for part, _ in training.example.parts()]
    columns = {
        index: (part, rows[:, own][:, 0].astype(np.float64))
        for index, (part, own) in enumerate(training.example.parts())
        if isinstance(part, Distribution)
    }
    choices = {index: stand_ins(*column) for index, column in columns.items()}
    starts = []
    found: list[Floats] = []
    for turn in range(max(map(len, choices.values()))):
        for index, own in choices.items():
            parts[index] = own[turn % len(own)]
        core = fit(training._replace(example=_joined(parts))).core
        posterior = core.smooth(training.data, workers).posterior
        if any(np.abs(posterior - other).sum(axis=1).mean() < _ALIKE for other in found):
            continue
        found.append(posterior)
        fitted = [part for part, _ in core.family.parts()]
        for index, (part, values) in columns.items():
            is_seen = values == values
            if not is_seen.any():
                raise ValueError(f"y has no observations of {part.title()} to fit")
            fitted[index] = started(part, values[is_seen], posterior[is_seen])
        family = _joined(fitted)
        table = core.table()
        table = np.vstack([table[: core.layout.first_emission_row(core.n_states)], family.table(), table[-1:]])
        starts.append(model_of(table, family, core.is_stationary, form=core.form))
    return starts
