"""The observed information by Louis's identity: that of the complete data, less the variance of their score.

It takes one pass of the derivative recursion, where differences of the gradient take two passes for each parameter.
"""

from collections.abc import Iterator

import numpy as np

from hmmcore.information import score_variance, weighted_statistics
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.parts import Expectations
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.table import emission_part, transition_part
from hmmfast.learning.uncertainty import CURVATURE_STEP
from hmmfast.transitions.stationary import stationary_sensitivity

FEWEST_MOVES = 24
"""With fewer, differences of the gradient are quicker, since their passes fill the lanes."""

_MOST_ENTRIES = 1 << 25  # steps times states, whose laws are held
_MOST_FEATURES_A_MOVE = 3  # with more, as in a sparse chain or with much fixed, differences are cheaper


def observed_information(
    model: Core, data: Sequences, expected: Expectations, basis: Floats, workers: int
) -> Floats | None:
    """Along the columns of `basis`, which are moves of the table of about one standard error.

    None for a model or data that the identity does not cover, or on which it does not repay.
    """
    n = model.n_states
    is_covered = model.form.is_plain and model.family.is_compiled and not model.family.n_earlier_states
    if not is_covered or model.has_gaps(data) or len(data.values) * n > _MOST_ENTRIES:
        return None
    if basis.shape[1] < FEWEST_MOVES or len(basis) > _MOST_FEATURES_A_MOVE * basis.shape[1]:
        return None
    table = model.table()
    moves = basis.reshape(len(table), n, -1)
    transition, moved = transition_part(table), moves[:n]
    scales = np.abs(moves[n:-1]).max(axis=2, initial=0).T.copy()
    posterior = model.smooth(data, workers).posterior
    laws = model.filter(data, workers).filtered, posterior
    variance = score_variance(model.kernel, data.values, data.bounds, transition, *laws, scales, workers)
    if variance is None:
        return None

    of_moves = ratio(moved, transition[:, :, None])
    of_first = ratio(moves[-1], model.initial[:, None])
    complete = _of_emission(model, data, posterior, moves[n:-1])
    if model.is_stationary:
        sensitivity = stationary_sensitivity(transition, model.initial)
        of_first = sensitivity.T @ np.tensordot(model.initial, moved, 1)
        bend = (model.initial[:, None] * of_first).T @ np.tensordot(moved, sensitivity @ expected.first_states, (1, 0))
        complete -= bend + bend.T
    for slopes, counts in (of_moves.reshape(n * n, -1), model.moves(expected)), (of_first, expected.first_states):
        complete += slopes.T @ (counts.reshape(-1, 1) * slopes)
    of_emission = ratio(moves[n:-1].swapaxes(0, 1), scales[:, :, None])
    scores = np.concatenate([of_moves, of_emission, of_first[:, None]], axis=1).reshape(len(basis), -1)
    return complete - scores.T @ variance @ scores


def _of_emission(model: Core, data: Sequences, posterior: Floats, moves: Floats) -> Floats:
    """The complete data's information along (K, N, r) moves, by differences of the gradient under a fixed posterior."""
    table = emission_part(model.table())

    def gradient_after(change: Floats) -> Floats:
        family = model.family.with_table(table + change)
        return family.table_gradient(weighted_statistics(family.kernel(model.n_states), data.values, posterior))

    touches = np.count_nonzero(moves, axis=0) > 0
    information = np.zeros((moves.shape[2], moves.shape[2]))
    for together in _apart(touches):
        change = CURVATURE_STEP * moves[:, :, together].sum(axis=2)
        response = (gradient_after(-change) - gradient_after(change)) / (2 * CURVATURE_STEP)
        information[:, together] = np.einsum("kir,ki->ri", moves, response) @ touches[:, together]
    return (information + information.T) / 2


def _apart(touches: Mask) -> Iterator[Integers]:
    """Sets of moves that can be made at once, since no two touch the same state. `touches` is (N, r)."""
    n_touched = touches.sum(axis=0)
    yield from np.flatnonzero(n_touched > 1)[:, None]
    is_own = touches & (n_touched == 1)
    ranks = (is_own.cumsum(axis=1) * is_own).max(axis=0)
    for rank in range(1, ranks.max(initial=0) + 1):
        yield np.flatnonzero(ranks == rank)
