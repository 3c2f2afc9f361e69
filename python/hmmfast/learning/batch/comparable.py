"""Fits made to count the same observations, though their models condition on different numbers of first steps."""

import numpy as np

from hmmfast._data.inputs import Observed
from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Integers
from hmmfast.learning.batch.result import FitResult, Recipe
from hmmfast.learning.batch.training import Training


def _observed_sources(result: FitResult) -> dict[int, Observed]:
    """By their columns of the rows."""
    return {index: own for index, own in enumerate(result.model.core.reader.sources) if isinstance(own, Observed)}


def steps_into_sequences(data: Sequences) -> Integers:
    """For each row, how many come before it in its sequence."""
    return np.arange(len(data.values)) - np.repeat(data.bounds[:-1], np.diff(data.bounds))


def hidden(result: FitResult, is_hidden: Mask) -> Training:
    """A fit's data with some of its (T, D) or (T, 1) observations missing, as lags of later steps too."""
    training = result._recipe.training
    data = training.data
    rows = np.array(data.values, np.float64).reshape(len(data.values), -1)
    places = steps_into_sequences(data)
    for index, (column, lag) in _observed_sources(result).items():
        steps = np.flatnonzero(is_hidden[:, column % is_hidden.shape[1]]) + lag
        steps = steps[steps < len(rows)]
        rows[steps[places[steps] >= lag], index] = np.nan
    return training._replace(data=data._replace(values=rows.reshape(data.values.shape)))


def _orders(result: FitResult) -> Integers:
    """For each observed column, on how many first steps its family conditions."""
    core = result.model.core
    return np.concatenate([np.full(part.width(core.n_states), part.n_conditioned) for part, _ in core.family.parts()])


def present_values(result: FitResult) -> Mask:
    """(T, D): which of a fit's observations are not missing."""
    rows = result.fitted_data.values.reshape(len(result.fitted_data.values), -1)
    values = rows[:, [index for index, own in _observed_sources(result).items() if own.lag == 0]]
    return values == values


def _count_scored(result: FitResult) -> int:
    """The values that the likelihood has a density for."""
    core = result.model.core
    if core.n_lags:
        return result.n_observations
    rows = result.fitted_data.values.reshape(len(result.fitted_data.values), -1)
    count = 0
    for part, columns in core.family.parts():
        own = rows[:, columns][:, : len(part.sources(core.n_states))]
        is_present = own == own
        width = part.width(core.n_states)
        # A step with no reading from its deepest lag on is conditioned on.
        is_scored = is_present[:, width * part.n_conditioned :].any(axis=1)
        count += int(is_present[is_scored, :width].sum())
    return count


def _count_earlier(is_present: Mask, data: Sequences) -> Integers:
    """For each value, how many of its column come before it in its sequence."""
    before: Integers = np.cumsum(is_present, axis=0) - is_present
    return before - before[np.arange(len(before)) - steps_into_sequences(data)]


def on_same_observations(results: list[FitResult]) -> list[FitResult]:
    """A model of a lower order than the highest is fitted again, with its first observations missing to make up."""
    orders = [_orders(result) for result in results]
    names = {frozenset(result.model.columns) for result in results if result.model.columns}
    if len(names) > 1 or len({*map(len, orders)}) > 1:
        raise ValueError("the start models observe different columns, so no criterion can compare them")
    if all((own == orders[0]).all() for own in orders):
        return results
    highest = np.max(orders, axis=0)
    evened = []
    for result, own in zip(results, orders, strict=True):
        if (own < highest).any():
            training = hidden(result, _count_earlier(present_values(result), result.fitted_data) < highest - own)
            labels = result._source.labels
            recipe = Recipe(training, result._recipe.refit)
            result = recipe.refit(training, known_states=None if labels is None else training.data.as_given(labels))
            result._recipe = recipe
        evened.append(result)
    if len(counts := {*map(_count_scored, evened)}) > 1:
        raise ValueError(
            f"y has gaps after which models of different orders score different observations, from {min(counts)} to "
            f"{max(counts)} of them: part the sequences at long gaps, and begin each with a run of readings"
        )
    for result in evened:
        result.n_observations = min(own.n_observations for own in evened)
    return evened
