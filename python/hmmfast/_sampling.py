"""Random sequences from a model, and random paths from its posterior."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hmmcore.transitions import markov
from hmmfast._checks import batches, check_size
from hmmfast._gaps.bridge import Bridge
from hmmfast._gaps.smoothing import smoother_of
from hmmfast._markov import cumulative
from hmmfast._sequences import Sequences
from hmmfast.results import Sample

if TYPE_CHECKING:
    from hmmfast.model import HMM


def _walk(model: "HMM", length: int, rng: "np.random.Generator") -> NDArray[np.int32]:
    if model._steps is not None or (model._sparse is not None and model.n_states > 64):
        return model._chain.walk(rng.random(length))
    table = cumulative(np.vstack([model.transition, model.initial]))
    states, row = np.empty(length, np.int32), model.n_states
    for rows in batches(length):
        states[rows] = markov.walk(table, row, rng.random(rows.stop - rows.start))
        row = int(states[rows.stop - 1])
    return states


def sample(model: "HMM", length: int, rng: "np.random.Generator") -> Sample:
    states = _walk(model, length, rng)
    # In parts, so that Ctrl-C is heard; but a series with lags must not start afresh.
    cuts = [slice(length)] if length == 0 or model.emission._n_lags else batches(length, model._n_columns)
    parts = [model.emission._sample(states[rows], rng) for rows in cuts]
    return Sample(parts[0] if len(parts) == 1 else np.concatenate(parts), states)


def sample_paths(
    model: "HMM", data: Sequences, count: int, rng: "np.random.Generator", workers: int | None
) -> NDArray[np.int32]:
    length = len(data.values)
    check_size("the paths", (count, length))
    paths, laws = np.empty((count, length), np.int32), model._wide_filter(data, workers)[1]
    if model._has_gaps(data):
        smoother = smoother_of(Bridge.of(model, data), laws)
        for path in paths:
            path[:] = smoother.walk_back(rng.random(length))
        return paths
    if (steps := model._steps) is None:
        steps = np.broadcast_to(np.asfortranarray(model.transition), (length, *model.transition.shape))
    filtered, exponents = laws[::2]
    opens = np.zeros(length, np.uint8)
    opens[data.starts] = True
    for path in paths:
        path[:] = markov.walk_back(steps, filtered, exponents, opens, rng.random(length))
    return paths
