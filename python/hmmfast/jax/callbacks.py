"""What JAX calls back, on views of its arrays. A compiled program cannot raise, so invalid weights give NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.types import Floats
from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.crf import Field
from hmmcore.trellis.graph import Graph

Arrays = tuple[NDArray[Any], ...]


def _field_of(scores: Any, transition: Any, initial: Any, final: Any, lengths: Any) -> Field | None:
    batch = batch_of(np.asarray(scores), np.asarray(lengths))
    try:
        return Field(Graph.dense(np.asarray(transition), np.asarray(initial), np.asarray(final), None), batch)
    except ValueError:
        return None


def _marked(field: Field, log_zs: Floats) -> Floats:
    """With NaN for each sequence whose -inf comes from an invalid score."""
    for sequence in np.flatnonzero(log_zs == -np.inf).tolist():
        if not (field.lattice.batch.sequence(sequence) < np.inf).all():
            log_zs[sequence] = np.nan
    return log_zs


def log_partitions(*arguments: Any) -> Arrays:
    scores = arguments[0]
    field = _field_of(*arguments)
    log_zs = np.full(len(scores), np.nan) if field is None else _marked(field, field.values())
    return (log_zs.astype(scores.dtype),)


def with_gradients(*arguments: Any) -> Arrays:
    """log Z, and the gradients of its sum: in the scores, and in the rest as `Field.gradients` has them."""
    scores = arguments[0]
    n = scores.shape[2]
    on_scores = np.empty(scores.shape, scores.dtype)
    if (field := _field_of(*arguments)) is None:
        log_zs, on_weights = np.full(len(scores), np.nan), np.full((n + 2, n), np.nan)
    else:
        log_zs, posterior, counts = field.expectations()
        on_weights = field.gradients((log_zs > -np.inf).astype(np.float64), on_scores, (posterior, counts))
    if field is None or np.isnan(_marked(field, log_zs)).any():
        on_scores[np.isnan(log_zs)] = on_weights[:] = np.nan
    return log_zs.astype(scores.dtype), on_scores, on_weights.astype(scores.dtype)


def on_transition(shares: Any, *arguments: Any) -> Arrays:
    """The gradient of a weighted sum of log Z."""
    n = arguments[0].shape[2]
    field = _field_of(*arguments)
    counts = np.full((n, n), np.nan) if field is None else field.lattice.smooth(0, np.array(shares, float)).counts()
    return (counts.astype(shares.dtype),)


def best_paths(*arguments: Any) -> Arrays:
    field = _field_of(*arguments)
    return (np.full(arguments[0].shape[:2], -1, np.int32) if field is None else field.padded_paths(np.int32)[0],)


def mapped(callback: Callable[..., Arrays], n_own_axes: int, *arguments: Any) -> Arrays:
    """Call it for each index of the axes that vmap has put first. The first argument has so many of its own."""
    arrays = [_from_words(np.asarray(argument)) for argument in arguments]
    n_mapped = arrays[0].ndim - n_own_axes
    if n_mapped == 0:
        return tuple(map(_as_words, callback(*arrays)))
    shape = np.broadcast_shapes(*(array.shape[:n_mapped] for array in arrays))
    arrays = [np.broadcast_to(array, shape + array.shape[n_mapped:]) for array in arrays]
    results = [callback(*(array[index] for array in arrays)) for index in np.ndindex(shape)]
    return tuple(_as_words(np.reshape(parts, shape + parts[0].shape)) for parts in zip(*results, strict=True))


def _from_words(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array).view(np.float64)[..., 0] if array.dtype == np.uint32 else array


def _as_words(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., None].view(np.uint32) if array.dtype == np.float64 else array
