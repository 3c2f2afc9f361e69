"""log Z and the best paths of a padded batch of tensors."""

from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.crf import Field, check_shapes
from hmmcore.trellis.graph import Graph
from hmmfast.torch import plain
from hmmfast.torch.autograd import Evaluation, Weights, array_of, is_transformed


def log_partition(
    scores: Tensor, transition: Tensor, initial: Tensor | None = None, final: Tensor | None = None, lengths: Any = None
) -> Tensor:
    """(B,): the logarithm of the summed weight of all paths through each sequence. Its gradient is the posterior.

    Parameters
    ----------
    scores : (B, T, N)
        A log-weight for each state at each step. (T, N) is one sequence, and gives one number.
    transition : (N, N)
        `transition[i, j]` is the log-weight of a move from state i to state j. -inf forbids it.
    initial, final : (N,), optional
        The log-weights of beginning and of ending in each state.
    lengths : (B,) integers, optional
        The steps beyond these are padding, and are never read.

    Notes
    -----
    A sequence without a path gets -inf, and no gradient. NaN or +inf raises ValueError.
    """
    if torch.compiler.is_compiling():
        return torch.compiler.disable(log_partition)(scores, transition, initial, final, lengths)
    weights, counts, is_single = _batched(scores, transition, initial, final, lengths)
    dtype = reduce(torch.promote_types, [part.dtype for part in weights if part is not None])
    in_plain_operations = partial(_in_plain_operations, counts, dtype)
    if is_transformed():
        result = in_plain_operations(*weights)
    else:
        field = _field_of(weights, counts)
        result = Evaluation(field, field.lattice.failures, in_plain_operations, dtype).result(weights)
    return result[0] if is_single else result


def viterbi(
    scores: Tensor, transition: Tensor, initial: Tensor | None = None, final: Tensor | None = None, lengths: Any = None
) -> Tensor:
    """(B, T) int64: the best paths, with -1 in the padding and for a sequence without a path. See `log_partition`."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(viterbi)(scores, transition, initial, final, lengths)
    weights, counts, is_single = _batched(scores, transition, initial, final, lengths)
    field = _field_of(weights, counts)
    paths, log_probs = field.padded_paths(np.int64)
    field.lattice.failures(log_probs)
    return torch.from_numpy(paths[0] if is_single else paths).to(weights[0].device)


def _floats(name: str, value: Any) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.tensor(value)
    if tensor.is_complex() or tensor.dtype is torch.bool:
        raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}")
    return tensor if tensor.is_floating_point() else tensor.to(torch.get_default_dtype())


def _batched(scores: Any, transition: Any, initial: Any, final: Any, lengths: Any) -> tuple[Weights, Any, bool]:
    """Tensors of checked shapes, the lengths, and whether the scores were of one sequence and not of a batch."""
    scores = _floats("scores", scores)
    others = (
        _floats("transition", transition),
        None if initial is None else _floats("initial", initial),
        None if final is None else _floats("final", final),
    )
    if lengths is not None:
        lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    shapes: Any = [None if part is None else tuple(part.shape) for part in (scores, *others, lengths)]
    check_shapes(*shapes)
    is_single = scores.ndim == 2
    return (scores[None] if is_single else scores, *others), None if lengths is None else lengths.reshape(-1), is_single


def _field_of(weights: Weights, lengths: Tensor | None) -> Field:
    arrays: Any = [None if part is None else array_of(part) for part in (*weights, lengths)]
    scores, transition, initial, final, counts = arrays
    return Field(Graph.dense(transition, initial, final, None), batch_of(scores, counts))


def _in_plain_operations(lengths: Tensor | None, dtype: torch.dtype, scores: Tensor, *others: Any) -> Tensor:
    if lengths is None:
        lengths = torch.full(scores.shape[:1], scores.shape[1])
    working = torch.promote_types(dtype, torch.float32)
    arguments: Any = [None if part is None else part.to(scores.device, working) for part in (scores, *others)]
    return plain.log_partitions(*arguments, lengths=lengths.to(scores.device)).to(dtype)  # type: ignore[misc]
