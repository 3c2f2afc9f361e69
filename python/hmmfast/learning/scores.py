"""The derivative recursion as a stream, for what needs every score but cannot hold the whole tangent."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Jacobian
from hmmcore.fitting.online import Scores
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps import online
from hmmfast._inference.structure import mutable_copy
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, Integers
from hmmfast.model import HMM

NO_STARTS = np.empty(0, np.int64)

_LONGEST_TANGENT = 1 << 15


def starts_within(starts: Integers, first: int, end: int) -> Integers:
    """The starts of sequences among rows first to end - 1, counted from `first`."""
    return starts[starts.searchsorted(first) : starts.searchsorted(end)] - first if len(starts) else starts


def jacobian_along(basis: Floats, model: HMM) -> Jacobian:
    """For the parameters that move the model's numbers along the columns of `basis`."""
    n = model.n_states
    rows, columns = np.divmod(np.flatnonzero(basis[:-n]), max(basis.shape[1], 1))
    return rows, columns, basis[rows, columns], ratio(basis[-n:], model.core.initial[:, None])


class ScoreSums(NamedTuple):
    outer: Floats
    """Of g g^T, where g is each observation's score."""
    total: Floats
    """Of g."""
    visits: Floats
    """Of the filtered laws."""


def score_sums(model: HMM, jacobian: Jacobian, values: NDArray[Any], starts: Integers) -> ScoreSums:
    """Over data that is possible."""
    period = 512
    r = jacobian[3].shape[1]
    kernel = Scores(mutable_copy(model.core), jacobian, period, False)
    state = kernel.first_state()
    outer = np.zeros((r, r))
    total = np.zeros(r)
    visits = np.zeros(model.n_states)
    for first, end in pairwise([*range(0, len(values), period), len(values)]):
        rows = values[first : end + model.core.n_ahead]
        outputs = online.Outputs(np.zeros((len(rows), model.n_states)), np.empty(len(rows)))
        begun = starts_within(starts, first, end)
        state, _ = online.update(kernel, model.core.n_lags, rows, begun, state, outputs, len(rows) - (end - first))
        scores = state["scores"][: end - first]
        outer += scores.T @ scores
        total += scores.sum(axis=0)
        visits += outputs.filtered.sum(axis=0)
    return ScoreSums(outer, total, visits)


def score_sums_along(model: HMM, basis: Floats, values: NDArray[Any], starts: Integers) -> ScoreSums:
    """For the parameters that move the model's numbers along the columns of `basis`."""
    if model.core.stays is None:
        return score_sums(model, jacobian_along(basis, model), values, starts)
    # Its tangent is held whole, so long sequences are cut, which adds a few starts.
    sums = []
    for first in range(0, len(values), _LONGEST_TANGENT):
        rows = values[first : first + _LONGEST_TANGENT]
        bounds = np.union1d(starts_within(starts, first, first + len(rows)), [0, len(rows)])
        found = model.core.tangent(Sequences(rows, bounds), 0, basis)
        sums.append((found.scores.T @ found.scores, found.scores.sum(axis=0), found.predicted.sum(axis=0)))
    return ScoreSums(*(np.sum(parts, axis=0) for parts in zip(*sums, strict=True)))
