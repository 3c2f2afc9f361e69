"""How well a fit predicts data that it was not given."""

from itertools import pairwise

import numpy as np

from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Integers
from hmmfast.learning.batch.comparable import hidden, present_values
from hmmfast.learning.batch.result import FitResult
from hmmfast.model import HMM
from hmmfast.results import total_of

_BLOCKS_A_FOLD = 4  # so that a regime which comes only once is seldom held out whole
_SHORTEST_BLOCK = 10
_MOST_OF_THE_DATA = 2 / 3  # a sequence with more is too much to hold out


def _by_sequences(counts: Integers, n_folds: int) -> Integers:
    """The fold of each sequence. They are dealt from the largest, to and fro, so that folds come out about even."""
    n_folds = min(n_folds, int(np.count_nonzero(counts)))
    turns = np.argsort(np.argsort(-counts, kind="stable")) % (2 * n_folds)
    return np.minimum(turns, 2 * n_folds - 1 - turns)


def _folds_of(result: FitResult, n_folds: int) -> tuple[Integers, bool]:
    """The fold of each row, and whether those are whole sequences. Only steps that are observed count for size."""
    bounds = result.fitted_data.bounds
    n_before = np.append(0, present_values(result).any(axis=1).cumsum())
    total = n_before[-1]
    counts = np.diff(n_before[bounds])
    if counts.max() <= _MOST_OF_THE_DATA * total:
        return np.repeat(_by_sequences(counts, n_folds), np.diff(bounds)), True
    if result.n_observations < 2 * n_folds:
        raise ValueError(f"y has {result.n_observations} observations, which are too few for {n_folds} folds")
    n_blocks = n_folds * int(np.clip(total // (n_folds * _SHORTEST_BLOCK), 1, _BLOCKS_A_FOLD))
    return n_before[:-1] * n_blocks // total % n_folds, False


def _only(data: Sequences, is_kept: Mask) -> Sequences:
    """Those rows, which are whole sequences."""
    lengths = np.diff(np.append(data.starts, len(is_kept)))[is_kept[data.starts]]
    return Sequences(data.values[is_kept], np.append(0, np.cumsum(lengths)))


def _score_of_blocks(model: HMM, data: Sequences, is_held_out: Mask) -> float:
    """The log-probability of each run of those rows, given what comes before it in its sequence."""
    edges = np.union1d(data.bounds, np.flatnonzero(np.diff(is_held_out)) + 1)
    total = 0.0
    for first, end in pairwise(edges.tolist()):
        if is_held_out[first]:
            start = first - data.place_of(first).row
            before, after = (_score(model, Sequences(data.values[start:stop])) for stop in (first, end))
            total += after - before if after > -np.inf else after
    return total


def _score(model: HMM, data: Sequences) -> float:
    return total_of(model.core.log_likelihoods(data, 0))


def held_out_log_likelihood(result: FitResult, n_folds: int) -> float:
    """Of all the observations, each under the same fit made afresh without its fold."""
    training, refit = result._recipe
    data = training.data._replace(labels=None, order=None)
    folds, is_whole = _folds_of(result, n_folds)
    labels = result._source.labels
    total = 0.0
    for fold in range(folds.max() + 1):
        is_out = folds == fold
        if is_whole:
            known = None if labels is None else labels[~is_out]
            model = refit(training._replace(data=_only(data, ~is_out)), known_states=known).model
            total += _score(model, _only(data, is_out))
        else:
            rest = data._replace(values=hidden(result, is_out[:, None]).data.values)
            known = None if labels is None else np.where(is_out, np.nan, labels)
            total += _score_of_blocks(refit(training._replace(data=rest), known_states=known).model, data, is_out)
    return total
